import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import motor_jax
from motor_jax import MotorError
from motor_jax.config import load_config
from motor_jax.labels.file import Labels
from motor_jax.methods import cox, probe
from motor_jax.methods.counts import AGE_FEATURES
from tests.builders import column, read_meds, rewrite_meds

each_method = pytest.mark.parametrize("method", ["probe", "cox"])


def with_split(data, labels):
    return pl.read_parquet(labels).join(
        pl.read_parquet(data / "metadata/subject_splits.parquet"), on="subject_id", maintain_order="left"
    )


def hazards(method, data, labels, run, folder, asked):
    folder.mkdir(exist_ok=True)
    labels.write_parquet(folder / "labels.parquet")
    motor_jax.fit(method, data, folder / "labels.parquet", folder / "model", run=run)
    return column(
        motor_jax.predict(folder / "model", data, asked, folder / "p.parquet", split="tuning"),
        "hazards_per_day",
    )


@each_method
def test_a_method_recovers_a_known_hazard_that_falls_with_time(method):
    rng, config = np.random.default_rng(0), load_config("small")
    x = rng.integers(0, 2, (12_000, 4)).astype(float)
    ratio = np.exp(x @ [1.0, -0.5, 0, 0])
    event, censoring = 400 * (rng.exponential(size=len(x)) / ratio) ** (1 / 0.7), rng.uniform(0, 900, len(x))
    labels = Labels(
        Path(),
        pl.DataFrame(
            {"subject_id": range(len(x)), "days": np.minimum(event, censoring), "observed": event < censoring}
        ),
        {},
    )
    is_train = np.arange(len(x)) < 10_000
    if method == "probe":
        fitted, _ = probe.fit_hazards(
            x, labels, is_train, np.tile(np.eye(4), (2, 1, 1)), np.array([0.0, 700]), config.probe
        )
    else:
        x = sparse.csr_array(np.pad(x, [(0, 0), (0, AGE_FEATURES)]))
        fitted, _ = cox.fit_hazards(x, labels, is_train, config.cox)
    for days in (30, 150, 500):
        assert np.abs(fitted(x).survival(days) - np.exp(-ratio * (days / 400) ** 0.7)).max() < 0.035


@each_method
def test_held_out_subjects_and_the_order_of_labels_do_not_affect_a_fit(
    method, data, labels, run, models, tmp_path
):
    table, held_out = with_split(data, labels), pl.col("split") == "held_out"
    hidden = table.filter(held_out)["subject_id"].implode()
    events = read_meds(data).with_columns(
        pl.col("numeric_value") + 1_000 * pl.col("subject_id").is_in(hidden)
    )
    changed = table.with_columns(observed=pl.col("observed") ^ held_out).reverse()
    expected = motor_jax.predict(models[method], data, labels, tmp_path / "p.parquet", split="tuning")
    actual = hazards(
        method, rewrite_meds(data, tmp_path / "data", events), changed, run, tmp_path / "fit", labels
    )
    assert_allclose(actual, column(expected, "hazards_per_day"), rtol=1e-6)


@each_method
def test_a_weight_acts_as_copies_of_a_row(method, data, labels, run, tmp_path):
    table = pl.read_parquet(labels).with_columns(
        weight=1 + 2 * (pl.col("subject_id") % 3 == 0) * ~pl.col("observed")
    )
    # A microsecond later is the same history, and is not refused as a duplicate.
    extra = [
        table.filter(weight=3).with_columns(pl.col("prediction_time") + pl.duration(microseconds=i))
        for i in (1, 2)
    ]
    repeated = pl.concat([table, *extra]).drop("weight")
    assert_allclose(
        hazards(method, data, table, run, tmp_path / "a", labels),
        hazards(method, data, repeated, run, tmp_path / "b", labels),
        rtol=2e-3,
    )


@each_method
def test_a_model_copied_alone_scores_todays_patients(method, data, labels, models, tmp_path):
    model = shutil.copytree(models[method], tmp_path / "copy")
    table = with_split(data, labels)
    table.select("subject_id", "prediction_time").write_csv(tmp_path / "today.csv")
    motor_jax.predict(model, data, tmp_path / "today.csv", tmp_path / "risks.csv", horizons=[365, 1_825])
    risks = pl.read_csv(tmp_path / "risks.csv")
    assert risks.columns == ["subject_id", "prediction_time", "risk_365d", "risk_1825d"]
    held_out = motor_jax.predict(models[method], data, labels, tmp_path / "p.parquet", horizons=[365])
    assert_allclose(
        risks.filter(table["split"] == "held_out")["risk_365d"], column(held_out, "risk_365d"), rtol=1e-4
    )


def test_a_run_is_refused_on_its_own_data_under_another_split(data, labels, run, tmp_path):
    other = rewrite_meds(data, tmp_path / "data", read_meds(data))
    splits = pl.read_parquet(data / "metadata/subject_splits.parquet")
    splits.with_columns(pl.col("split").reverse()).write_parquet(other / "metadata/subject_splits.parquet")
    with pytest.raises(MotorError, match="may have seen subjects that are now held out"):
        motor_jax.fit("probe", other, labels, tmp_path / "model", run=run)


@each_method
def test_labels_made_under_other_time_corrections_are_refused(method, data, run, tmp_path):
    motor_jax.label(
        data, tmp_path / "l.parquet", task="stroke", overrides={"records.midnight_to_end_of_day": False}
    )
    with pytest.raises(MotorError, match=r"made with records\.midnight_to_end_of_day=False"):
        motor_jax.fit(method, data, tmp_path / "l.parquet", tmp_path / "model", run=run)


def test_a_split_without_events_is_refused(data, labels, tmp_path):
    with_split(data, labels).with_columns(
        observed=pl.col("observed") & (pl.col("split") != "tuning")
    ).write_parquet(tmp_path / "l.parquet")
    with pytest.raises(MotorError, match="labels in the tuning split has the outcome"):
        motor_jax.fit("cox", data, tmp_path / "l.parquet", tmp_path / "model")
    assert not (tmp_path / "model").exists()
