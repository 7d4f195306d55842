import re

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

import motor_jax
from motor_jax import MotorError
from motor_jax.labels.file import read_labels
from motor_jax.methods.recalibrate import corrections_for
from motor_jax.predictions.curves import BinaryPredictions, Curves
from motor_jax.predictions.recalibration import corrected
from tests.builders import column, labels_of, read_meds, rewrite_meds, run_here, squeezed, with_split


def test_yes_no_labels_get_the_logistic_regression_on_the_log_odds():
    rng = np.random.default_rng(0)
    z = rng.normal(-2, 1, 5_000)
    outcome = rng.random(5_000) < expit(-1 + 0.6 * z)
    weight = rng.integers(1, 4, 5_000).astype(float)
    predicted = BinaryPredictions(expit(z))
    corrections = corrections_for(predicted, labels_of(boolean_value=outcome, weight=weight))
    theirs = LogisticRegression(C=np.inf, tol=1e-10).fit(z[:, None], outcome, weight)
    assert_allclose(
        logit(corrected(predicted, corrections).probability), theirs.decision_function(z[:, None]), atol=1e-4
    )


def cohort(rows):
    """The model's hazards are too spread out, and too low for the outcome and too high for death."""
    rng = np.random.default_rng(1)
    z = rng.normal(size=(2, rows))
    hazards = 1e-3 * np.exp(0.5 * z)
    times = rng.exponential(1 / hazards)
    days = np.minimum(times.min(axis=0), 300)
    claimed = [scale * np.exp(own)[:, None] * np.ones(2) for scale, own in zip((2e-4, 3e-3), z, strict=True)]
    labels = labels_of(days=days, observed=times[0] == days, competing=times[1] == days)
    return Curves(np.array([0, 100.0]), *claimed), labels, hazards


def test_the_true_hazards_of_the_outcome_and_of_death_are_recovered_and_it_can_be_undone():
    predicted, labels, true = cohort(20_000)
    corrections = corrections_for(predicted, labels)
    after = corrected(predicted, corrections)
    assert_allclose(after.hazards_per_day[:, 1], true[0], rtol=0.12)
    assert_allclose(after.competing_hazards_per_day[:, 0], true[1], rtol=0.12)
    assert_allclose(corrected(after, corrections, undo=True).hazards_per_day, predicted.hazards_per_day)


def test_with_few_events_only_the_level_changes_and_as_many_are_then_expected():
    predicted, labels, _ = cohort(150)
    corrections = corrections_for(predicted, labels)
    assert corrections["outcome"]["slope"] == 1
    expected = corrected(predicted, corrections).cumulative_hazard(labels.days).sum()
    assert expected == pytest.approx(labels.observed.sum())


def test_many_rows_of_a_subject_count_once_toward_the_slope_and_the_interval(caplog):
    caplog.set_level("INFO", "motor_jax")
    for seed in range(100):
        onset = np.repeat(np.random.default_rng(seed).exponential(1_000, 100), 20)
        start = np.tile(np.arange(20) * 30.0, 100)
        table = pl.DataFrame({"subject_id": np.arange(2_000) // 20, "days": np.minimum(onset, 600) - start})
        table = table.with_columns(
            prediction_time=(start * 86_400e6).astype("datetime64[us]"), observed=onset < 600
        )
        labels = read_labels(table.filter(onset > start))
        predicted = Curves(np.zeros(1), np.full((len(labels), 1), 1e-3))
        assert corrections_for(predicted, labels)["outcome"]["slope"] == 1
    intervals = np.array(re.findall(r"about (\S+) to (\S+)\)", caplog.text), float)
    assert len(intervals) == 100
    assert 0.89 <= np.mean((intervals[:, 0] <= 1) & (intervals[:, 1] >= 1)) < 1


def test_a_model_is_put_right_at_another_site_and_the_report_shows_before_and_after(
    data, labels, models, tmp_path
):
    """The site has other ids, and its clock runs three times as fast."""
    moved = pl.col("subject_id") + 10**6
    site = rewrite_meds(data, tmp_path / "site", read_meds(data).with_columns(moved))
    (site / "metadata/subject_splits.parquet").unlink()
    local = pl.read_parquet(labels).with_columns(moved, pl.col("days") / 3)
    local.write_parquet(tmp_path / "local.parquet")
    with pytest.raises(SystemExit, match=r"^0"):
        run_here("recalibrate", models["probe"], site, tmp_path / "local.parquet", tmp_path / "model")
    before, after = (motor_jax.predict(own, site, local) for own in (models["probe"], tmp_path / "model"))
    assert 2 < column(after, "hazards_per_day").mean() / column(before, "hazards_per_day").mean() < 4

    scores = pl.DataFrame(
        motor_jax.evaluate(local, {"a": before, "b": after}, tmp_path / "report", horizons=200, bootstraps=0)
    )
    ratios = scores.filter(metric="observed_over_expected")["value"]
    assert ratios[0] > 1.8 > ratios[1]
    tables = squeezed((tmp_path / "report/metrics.md").read_text())
    for name, ratio in [
        ("a, as fitted", ratios[0]),
        ("b, before recalibration", ratios[0]),
        ("labels", ratios[1]),
    ]:
        assert f"{name} | {ratio:.2f}" in tables
    assert "| b, where it was fitted |" in tables
    assert "External validation" in (tmp_path / "report/report.html").read_text()

    again = motor_jax.recalibrate(tmp_path / "model", site, local)
    assert_allclose(
        column(motor_jax.predict(again, site, local), "hazards_per_day"), column(after, "hazards_per_day")
    )


def test_a_model_is_not_recalibrated_on_labels_in_which_another_kind_of_event_competes(data, tmp_path):
    def labelled(name, competing):
        (tmp_path / f"{name}.yaml").write_text(f"codes: [ICD10CM/I21*]\ncompeting: [{competing}]")
        motor_jax.label(data, tmp_path / f"{name}.parquet", task=tmp_path / f"{name}.yaml")
        return tmp_path / f"{name}.parquet"

    model = motor_jax.fit("age_sex", data, labelled("stroke", "ICD10CM/I63*"))
    with pytest.raises(MotorError, match="competing, but the model has"):
        motor_jax.recalibrate(model, data, labelled("home", "discharge"), split="tuning")


def test_subjects_that_corrected_a_model_are_not_held_out_from_it(data, labels, models):
    held_out = with_split(data, labels).filter(split="held_out").drop("split")
    with pytest.raises(MotorError, match="Pass --split held_out"):
        motor_jax.recalibrate(models["cox"], data, held_out)
    model = motor_jax.recalibrate(models["cox"], data, held_out, split="held_out")
    with pytest.raises(MotorError, match="it learnt from"):
        motor_jax.predict(model, data, labels)
    with pytest.raises(MotorError, match="the 0 labels that can be used"):
        motor_jax.recalibrate(models["cox"], data, labels, split="train")
