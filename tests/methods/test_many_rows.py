"""Labels at every hour: fits stay right on thinned rows, predictions stream, and what cannot fit is refused."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import motor_jax
from eval.results import hourly
from motor_jax import MotorError
from motor_jax.methods import fitted
from motor_jax.methods.features import columns, reader, states
from tests.builders import at, column, events_table


@pytest.fixture(scope="module")
def dense(data, labels):
    """Forty rows for each subject. A yes has a chance of 8% in women, and 2% in men."""
    women = pl.read_parquet(data / "data/*.parquet").filter(code="SEX/F")["subject_id"].implode()
    rows = pl.read_parquet(labels).join(pl.DataFrame({"n": range(40)}), how="cross")
    rows = rows.select(
        "subject_id",
        pl.col("prediction_time") - pl.duration(seconds="n"),
        truth=0.02 + 0.06 * pl.col("subject_id").is_in(women),
    )
    return rows.with_columns(
        boolean_value=np.random.default_rng(0).random(len(rows)) < rows["truth"].to_numpy()
    )


def test_a_fit_on_thinned_rows_gives_the_true_risks(data, dense, run, caplog):
    caplog.set_level("INFO", "motor_jax")
    model = motor_jax.fit("auto", data, dense, run=run, overrides={"fit.most_rows": 1})
    assert "stand for all" in caplog.text
    rows = pl.DataFrame(motor_jax.predict(model, data, dense)).join(dense, ["subject_id", "prediction_time"])
    risks = rows.group_by("truth").agg(pl.col("predicted_boolean_probability").mean()).to_numpy()
    assert_allclose(risks[:, 1], risks[:, 0], atol=0.012)
    assert model.facts["on_tuning"]["mean_risk"][0] == pytest.approx(dense["truth"].mean(), abs=0.01)


def test_thinned_hourly_labels_are_still_for_any_moment():
    rows = [(n, at(0, hour, 7), "HR", 60 + n % 9) for n in range(100) for hour in range(1, 40, 3)]
    labels = pl.DataFrame(
        [(n, at(0, hour, 30), n % 3 == 0 and hour > 30) for n in range(100) for hour in range(1, 40)],
        ["subject_id", "prediction_time", "boolean_value"],
        orient="row",
    )
    whole, thin = (
        motor_jax.fit("logistic", events_table(rows), labels, overrides={"fit.most_rows": most}).moments
        for most in (10_000, 1)
    )
    assert thin == whole
    assert whole.kind == "any day"


@pytest.mark.parametrize("method", ["probe", "cox"])
def test_streamed_predictions_equal_those_made_at_once(method, data, labels, models, monkeypatch):
    rows = pl.read_parquet(labels).select("subject_id", "prediction_time", "days", "observed")
    earlier = rows.with_columns(pl.col("prediction_time") - pl.duration(days=40))
    rows = pl.concat([rows, earlier]).sample(fraction=1, shuffle=True, seed=0)
    whole = motor_jax.predict(models[method], data, rows)
    monkeypatch.setattr(fitted, "_MOST_ROWS_KEPT", 0)
    monkeypatch.setattr(fitted, "_ROWS_AT_ONCE", 71)
    monkeypatch.setattr("motor_jax.records.index.SHARD_EVENTS", 5_000)
    streamed = motor_jax.predict(models[method], data, rows)
    assert streamed["subject_id"] == whole["subject_id"]
    hazards = (
        column(table.select(["hazards_per_day"]).drop_null(), "hazards_per_day")
        for table in (streamed, whole)
    )
    assert_allclose(*hazards, rtol=1e-4)


def test_labels_that_cannot_fit_in_memory_are_refused_before_any_member_is_fitted(
    data, dense, run, monkeypatch
):
    monkeypatch.setattr(reader, "free_memory", lambda: 10**7)
    monkeypatch.setattr(columns, "_MOST_ROWS_UNMEASURED", 1_000)
    monkeypatch.setattr(states, "states_at", None)
    with pytest.raises(MotorError, match=r"would need about .* GB are free\. Lower fit\.most_rows"):
        motor_jax.fit("auto", data, dense, run=run)


def test_the_utility_is_the_challenges():
    """The label turns on at hour 14, so the onset is at hour 20. The second stay has no sepsis."""
    labels = pl.DataFrame({"subject_id": np.repeat([1, 2], 25), "hour": np.tile(np.arange(25), 2)}).select(
        "subject_id",
        prediction_time=at(0) + pl.duration(hours="hour"),
        boolean_value=(pl.col("subject_id") == 1) & (pl.col("hour") >= 14),
    )
    gains = hourly.alarm_gains(labels)
    assert_allclose(gains[[0, 8, 11, 14, 20, 23, 24, 30]], [-0.05, 0, 0.5, 1, 1 / 3 + 4 / 3, 2, 0, -0.05])
    assert hourly.utility(gains, gains > 0, np.ones(50)) == 1
    assert hourly.utility(gains, np.arange(50) >= 25, np.ones(50)) == pytest.approx(-1.25 / 17.5)
    assert hourly.best_threshold(np.array([1, -2, 0.5, 0.4]), np.array([0.9, 0.5, 0.5, 0.1])) == 0.9
