import numpy as np
import polars as pl
import pytest

import motor_jax
from motor_jax import MotorError
from motor_jax.predictions.curves import Curves
from motor_jax.predictions.file import predictions_table
from tests.builders import at


def write(folder, subjects=300, rows_each=1, names=("truth", "noise")):
    rng = np.random.default_rng(0)
    hazard = 0.01 * np.exp(rng.normal(size=subjects))
    event = rng.exponential(1 / hazard)
    labels = pl.DataFrame(
        {"subject_id": range(subjects), "days": np.minimum(event, 200), "observed": event < 200}
    )
    labels = pl.concat([labels.with_columns(prediction_time=at(copy)) for copy in range(rows_each)])
    folder.mkdir(exist_ok=True)
    labels.write_parquet(folder / "task.parquet")
    for name, hazards in zip(names, [hazard, rng.permutation(hazard)], strict=True):
        table = predictions_table(labels, Curves(np.zeros(1), np.tile(hazards, rows_each)[:, None]))
        table.sample(fraction=1, shuffle=True, seed=len(name)).write_parquet(folder / f"{name}.parquet")
    return folder / "task.parquet", [folder / f"{name}.parquet" for name in names], folder / "report"


def evaluate(*paths, **options):
    return pl.DataFrame(motor_jax.evaluate(*paths, **{"bootstraps": 100} | options))


def test_the_report_has_the_contracted_columns_and_finds_a_real_difference(tmp_path):
    evaluate(*write(tmp_path), reference="noise")
    table = pl.read_csv(tmp_path / "report/metrics.csv")
    assert table.columns[:9] == [
        "task",
        "subgroup",
        "method",
        "metric",
        "value",
        "low",
        "high",
        "rows",
        "events",
    ]
    assert table.select("task", "subgroup", "rows").unique().rows() == [("task", "all", 300)]
    truth, noise = table.filter(metric="harrell_c").rows(named=True)
    assert 0.65 < truth["low"] < truth["value"] < truth["high"] < 0.8
    assert noise["low"] < 0.5 < noise["high"]
    assert 0 < truth["difference_low"] < truth["difference"] == pytest.approx(truth["value"] - noise["value"])
    assert f"<strong>{truth['value']:.3f}</strong>" in (tmp_path / "report/report.html").read_text()


def test_resamples_are_paired(tmp_path):
    labels, (truth, other), report = write(tmp_path)
    pl.read_parquet(truth).reverse().write_parquet(other)
    differences = (
        evaluate(labels, [truth, other], report)
        .filter(method="noise")
        .select("difference_low", "difference_high")
    )
    assert differences.unique().rows() == [(0, 0)]


def test_repeating_a_subjects_rows_does_not_narrow_an_interval(tmp_path):
    once, often = (
        evaluate(*write(tmp_path / str(n), rows_each=n)).filter(metric="harrell_c") for n in (1, 5)
    )
    np.testing.assert_allclose(often.select("low", "high"), once.select("low", "high"), atol=1e-9)


def test_predictions_must_cover_the_same_labelled_rows(tmp_path):
    labels, (truth, noise), report = write(tmp_path)
    pl.read_parquet(noise).head(290).write_parquet(noise)
    with pytest.raises(MotorError, match=r"cover different rows \(10 are in only one\)"):
        evaluate(labels, [truth, noise], report)
    assert not report.exists()
    assert set(evaluate(labels, [noise], report)["rows"]) == {290}
    pl.read_parquet(labels).head(295).write_parquet(labels)
    with pytest.raises(MotorError, match="5 rows are not in"):
        evaluate(labels, [truth], report, overwrite=True)


def test_an_outside_score_may_cover_more_subjects_than_the_labels(tmp_path):
    labels, _, _ = write(tmp_path)
    scores = pl.read_parquet(labels).select("subject_id", score=-pl.col("days"))
    assert set(
        motor_jax.evaluate(pl.read_parquet(labels).head(200), scores, bootstraps=0)["rows"].to_pylist()
    ) == {200}


def test_a_metric_that_few_rows_cannot_define_says_so(tmp_path):
    labels, predictions, report = write(tmp_path, subjects=6)
    pl.read_parquet(labels).with_columns(observed=pl.col("days") == pl.col("days").min()).write_parquet(
        labels
    )
    table = evaluate(labels, predictions, report).filter(method="truth")
    assert table["value"].is_null().to_list() == [False, False, True, True]
    assert table["low"].is_null().all()
    assert "undefined" in (report / "report.html").read_text()


def test_a_methods_name_stays_text_everywhere(tmp_path):
    evaluate(*write(tmp_path, names=("=1+1", "<b>a_b|$x^$&")))
    report = tmp_path / "report"
    assert "'=1+1" in pl.read_csv(report / "metrics.csv")["method"]
    assert "&lt;b&gt;a_b|$x^$&amp;" in (report / "report.html").read_text()
    assert r"\<b\>a\_b\|\$x^\$\&" in (report / "metrics.md").read_text()
    assert r"a\_b\textbar{}\$x\textasciicircum{}\$\&" in (report / "metrics.tex").read_text()


def test_calibrations_interval_holds_its_estimate_and_excludes_0_only_when_it_should(tmp_path):
    truth, noise = evaluate(*write(tmp_path)).filter(metric="nd_calibration").rows(named=True)
    assert 0 == truth["low"] < truth["value"] < truth["high"]
    assert 0 < noise["low"] < noise["value"] < noise["high"]
