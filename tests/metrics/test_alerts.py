import datetime

import numpy as np
import polars as pl
import pytest

import motor_jax
from motor_jax import MotorError
from motor_jax.metrics.bootstrap import times_drawn
from tests.builders import EPOCH

NAMES = ["alerts_per_day", "alert_precision", "cases_alerted", "lead_time_days"]
KEYS = ["subject_id", "prediction_time"]


def plain_alerts(rows, threshold, horizon_days, silence_days):
    """The definitions, a row at a time, for subjects who have one stay each."""
    alerts = true_alerts = cases = days = 0
    leads = []
    for subject in rows.sort(KEYS).partition_by("subject_id"):
        last = None
        true_leads = []
        for row in subject.to_dicts():
            is_silenced = last is not None and row["prediction_time"] - last < datetime.timedelta(
                silence_days
            )
            if row["risk"] >= threshold and not is_silenced:
                last = row["prediction_time"]
                alerts += 1
                if row["observed"] and row["days"] <= horizon_days:
                    true_leads.append(row["days"])
        true_alerts += len(true_leads)
        leads += true_leads[:1]
        cases += subject["observed"].any()
        days += (row["prediction_time"] - subject["prediction_time"][0]) / datetime.timedelta(1) + row["days"]
    return dict(
        zip(NAMES, [alerts / days, true_alerts / alerts, len(leads) / cases, np.median(leads)], strict=True)
    )


def hourly(seed, subjects=60):
    rng = np.random.default_rng(seed)
    rows = []
    for subject in range(subjects):
        end, fate = int(rng.integers(2, 50)), rng.integers(3)
        for hour in range(end):
            if rng.random() < 0.85 or not hour:
                risk = rng.random() ** (1.5 if fate == 0 and end - hour < 8 else 6)
                rows.append(
                    (
                        subject,
                        EPOCH + datetime.timedelta(hours=hour),
                        (end - hour) / 24,
                        fate == 0,
                        fate == 1,
                        risk,
                    )
                )
    return pl.DataFrame(rows, [*KEYS, "days", "observed", "competing", "risk"], orient="row").sample(
        fraction=1, shuffle=True, seed=seed
    )


def alerts_in(table, **filters):
    return pl.DataFrame(table).filter(pl.col("metric").is_in(NAMES), **filters)


@pytest.mark.parametrize(
    ("horizon", "silence", "silence_hours"), [(5, None, 5), (7, "2h", 2), (12, 0, 0), (6, "1.5d", 36)]
)
def test_alerts_are_counted_as_their_definitions_say(horizon, silence, silence_hours):
    rows = hourly(horizon)
    predictions = rows.select(*KEYS, pl.col("risk").alias(f"risk_{horizon}h"))
    table = motor_jax.evaluate(
        rows, predictions, alerts=True, silence=silence, thresholds=[0.05, 0.5], bootstraps=0
    )
    for threshold in (0.05, 0.5):
        found = alerts_in(table, threshold=threshold, horizon_days=horizon / 24)
        expected = plain_alerts(rows, threshold, horizon / 24, silence_hours / 24)
        assert dict(found.select("metric", "value").rows()) == pytest.approx(expected)


def test_an_interval_is_paired_and_resamples_whole_subjects():
    rows = hourly(0, 40)
    methods = {
        name: rows.select(*KEYS, risk_6h=pl.col("risk") ** power) for name, power in [("a", 1), ("b", 3)]
    }
    found = alerts_in(
        motor_jax.evaluate(rows, methods, alerts=True, thresholds=0.2, bootstraps=12), method="b"
    )
    leads = []
    for number in range(1, 13):
        drawn = np.repeat(np.arange(40), times_drawn(np.arange(40), number))
        sample = (
            pl.DataFrame({"subject_id": drawn})
            .with_row_index()
            .join(rows, "subject_id")
            .with_columns(subject_id="index")
        )
        a, b = (plain_alerts(sample, threshold, 0.25, 0.25) for threshold in (0.2, 0.2 ** (1 / 3)))
        leads.append([b[name] - a[name] for name in NAMES])
    assert np.allclose(
        found.select("difference_low", "difference_high"), np.quantile(leads, [0.025, 0.975], axis=0).T
    )


def test_a_score_gets_its_alerts_at_each_of_its_levels():
    rows = hourly(1).with_columns(risk=(pl.col("risk") * 4).floor())
    table = motor_jax.evaluate(
        rows, rows.select(*KEYS, score="risk"), alerts=True, horizons="6h", bootstraps=0
    )
    assert alerts_in(table)["threshold"].unique().sort().to_list() == [1, 2, 3]
    assert dict(alerts_in(table, threshold=2).select("metric", "value").rows()) == pytest.approx(
        plain_alerts(rows, 2, 0.25, 0.25)
    )


def test_the_time_between_two_stays_is_no_time_at_risk():
    first = hourly(2).filter(pl.col("observed") | pl.col("competing"))
    both = pl.concat([first, first.with_columns(pl.col("prediction_time") + datetime.timedelta(300))])
    one, two = (
        alerts_in(motor_jax.evaluate(rows, rows.select(*KEYS, risk_6h="risk"), alerts=True, bootstraps=0))[
            "value"
        ]
        for rows in (first, both)
    )
    assert np.allclose(one, two)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda rows: rows.select(*KEYS, boolean_value="observed"), {"horizons": 1}, "yes/no labels"),
        (lambda rows: rows.with_columns(weight=1 + pl.col("risk")), {"horizons": 1}, "only a sample"),
        (lambda rows: rows, {}, "needs a horizon"),
        (lambda rows: rows, {"horizons": 1, "silence": "soon"}, "--silence soon: must be a number of days"),
    ],
)
def test_alerts_that_cannot_be_counted_are_refused(change, options, message):
    rows = hourly(0)
    with pytest.raises(MotorError, match=message):
        motor_jax.evaluate(change(rows), rows.select(*KEYS, score="risk"), alerts=True, **options)
