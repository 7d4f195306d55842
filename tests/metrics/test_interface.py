import doctest
import inspect

import numpy as np
import polars as pl
import pytest
from numpydoc.docscrape import NumpyDocString

import motor_jax
from motor_jax import MotorError, metrics
from motor_jax.metrics import bootstrap
from motor_jax.metrics.binary import auroc
from tests.builders import at

OBSERVED = [1, 1, 1, 0]
DAYS = [10, 20, 30, 40]
RISK = [0.8, 0.4, 0.6, 0.2]


@pytest.mark.parametrize("name", metrics.__all__)
def test_each_parameter_is_explained_and_the_example_gives_what_it_shows(name):
    function = getattr(motor_jax.metrics, name)
    explained = [parameter.name for parameter in NumpyDocString(function.__doc__)["Parameters"]]
    assert explained == list(inspect.signature(function).parameters)
    example = doctest.DocTestParser().get_doctest(function.__doc__, {"metrics": metrics}, name, None, 0)
    assert tuple(doctest.DocTestRunner().run(example)) == (0, 1)


def test_the_metrics_of_a_risk_are_those_of_the_report():
    rng = np.random.default_rng(0)
    days = rng.integers(1, 90, 300)
    cause = rng.integers(0, 3, 300)
    risk = rng.uniform(0.01, 0.5, 300)
    observed = cause == 1
    shared = {"competing": cause == 2, "weight": rng.uniform(0.5, 3, 300)}
    keys = pl.DataFrame({"subject_id": range(300), "prediction_time": at(0)})
    labels = keys.with_columns(days=days, observed=observed, **shared)
    table = motor_jax.evaluate(
        labels, keys.with_columns(absolute_risk_40d=risk), thresholds=0.2, bootstraps=0
    )

    by_day = {"days": days, "horizon_days": 40, **shared}
    calibration = metrics.calibration(observed, risk, **by_day)
    at_threshold = metrics.threshold_scores(observed, risk, 0.2, **by_day)
    ours = {
        "time_dependent_c": metrics.time_dependent_c(observed, days, np.log(risk), weight=shared["weight"]),
        "harrell_c": metrics.harrell_c(observed, days, np.log(risk), weight=shared["weight"]),
        "auc_at_horizon": metrics.auc_at_horizon(observed, days, np.log(risk), 40, **shared),
        "brier_at_horizon": metrics.brier_at_horizon(observed, days, risk, 40, **shared),
        "scaled_brier": metrics.brier_at_horizon(observed, days, risk, 40, scaled=True, **shared),
        "observed_over_expected": calibration.observed_over_expected,
        "calibration_slope": calibration.slope,
        "calibration_intercept": calibration.intercept,
        **{name: values.item() for name, values in at_threshold._asdict().items()},
    }
    assert ours == pytest.approx(dict(pl.DataFrame(table).drop_nulls("value")["metric", "value"].rows()))
    assert metrics.net_benefit(observed, risk, 0.2, **by_day) == at_threshold.net_benefit
    incidence = metrics.cumulative_incidence(observed, days, 40, **shared).item()
    expected = np.average(risk, weights=shared["weight"])
    assert incidence / expected == pytest.approx(calibration.observed_over_expected)


def test_a_metric_that_the_rows_cannot_define_is_nan():
    nobody = [0, 0, 0, 0]
    scores = [
        metrics.time_dependent_c(nobody, DAYS, RISK),
        metrics.integrated_brier(nobody, DAYS, RISK),
        metrics.nd_calibration(OBSERVED, DAYS, RISK),
        metrics.auroc(nobody, RISK),
        metrics.auc_at_horizon(OBSERVED, DAYS, RISK, 5),
        metrics.auc_at_horizon(OBSERVED, DAYS, RISK, 50),
        metrics.brier_at_horizon(OBSERVED, DAYS, RISK, 50),
        metrics.calibration(OBSERVED, RISK, days=DAYS, horizon_days=50).slope,
    ]
    assert np.isnan(scores).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.harrell_c(DAYS, OBSERVED, RISK), "observed must be true or false"),
        (lambda: metrics.harrell_c(OBSERVED, DAYS[:3], RISK), "days has 3 rows, and observed has 4"),
        (lambda: metrics.harrell_c(OBSERVED, [-1, 2, 3, 4], RISK), "days must be finite, and 0 or more"),
        (lambda: metrics.harrell_c(OBSERVED, DAYS, np.ones((4, 2))), "one column for each"),
        (lambda: metrics.harrell_c(OBSERVED, DAYS, RISK, piece_starts_days=[5]), "must rise from 0"),
        (lambda: metrics.integrated_brier(OBSERVED, DAYS, np.log(RISK)), "hazards must be finite"),
        (
            lambda: metrics.auroc(OBSERVED, [0.1, np.nan, 0.2, 0.3]),
            "score must be numbers, with none missing",
        ),
        (lambda: metrics.auroc([], []), "observed must be a list of values"),
        (lambda: metrics.auroc(OBSERVED, RISK, weight=[1, 0, 1, 1]), "weight must be finite, and above 0"),
        (lambda: metrics.brier(OBSERVED, DAYS), "Give 0.12 for 12%"),
        (lambda: metrics.calibration(OBSERVED, RISK, days=DAYS), "Give both days and horizon_days"),
        (lambda: metrics.net_benefit(OBSERVED, RISK, [0.5, 0.2]), "thresholds must rise"),
        (lambda: metrics.cumulative_incidence(OBSERVED, DAYS, 25, competing=OBSERVED), "both observed and"),
    ],
)
def test_arrays_that_cannot_be_scored_are_refused(call, message):
    with pytest.raises(MotorError, match=message):
        call()


def test_resamples_that_are_scored_in_parts_are_the_same(monkeypatch):
    rng = np.random.default_rng(0)
    observed = rng.random(50) < 0.5
    predicted = {"a": rng.random(50), "b": rng.random(50)}

    def prepare(score):
        return lambda weight: {"auroc": auroc(observed, score)(weight)}

    def resampled():
        found = bootstrap.bootstrap(
            prepare, predicted, np.ones(50), lambda n: bootstrap.times_drawn(np.arange(50), n), 9
        )
        return [scores["auroc"].tolist() for scores in found.values()]

    whole = resampled()
    assert [scores[0] for scores in whole] == [metrics.auroc(observed, score) for score in predicted.values()]
    monkeypatch.setattr(bootstrap, "_ROWS_WORTH_PROCESSES", 0)
    monkeypatch.setattr(bootstrap.Local, "map", lambda _, job, items: map(job, items))
    assert resampled() == whole
