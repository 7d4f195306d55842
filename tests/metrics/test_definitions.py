import json

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, brier_score_loss, roc_auc_score
from sksurv.metrics import concordance_index_censored, integrated_brier_score
from sksurv.nonparametric import kaplan_meier_estimator
from sksurv.util import Surv

import motor_jax
from motor_jax import metrics
from motor_jax.evaluation.measures import OF_CURVES
from motor_jax.metrics.outcomes import Outcomes, Sample
from motor_jax.predictions.curves import Curves
from motor_jax.predictions.likelihood import piece_of
from tests.builders import SHARED, needs_shared


def case(seed, rows=203):
    """Crossing hazards, with ties in both times and predictions for odd seeds."""
    rng = np.random.default_rng(seed)
    hazards = 0.01 * np.exp(rng.normal(size=(rows, 3)).round(0 if seed % 2 else 9))
    event = rng.exponential(1 / hazards.mean(axis=1))
    censoring = rng.uniform(0, 300, rows)
    days = np.minimum(event, censoring)
    return (
        np.ceil(days / 10) * 10 if seed % 2 else days,
        event < censoring,
        Curves(np.array([0.0, 20, 60]), hazards),
    )


def fast(days, observed, curves, weight=None):
    options = {"piece_starts_days": curves.piece_starts_days, "weight": weight}
    return {
        name: getattr(metrics, name)(observed, days, curves.hazards_per_day, **options) for name in OF_CURVES
    }


def aucs_by_time(days, observed, curves):
    found = []
    before = 1.0
    for time, after in zip(*kaplan_meier_estimator(observed, days), strict=True):
        cases = observed & (days == time)
        if cases.any() and after:
            hazard = curves.hazards_per_day[:, piece_of(time, curves.piece_starts_days)]
            auc = np.mean(np.sign(hazard[cases, None] - hazard[(days >= time) & ~cases]) + 1) / 2
            found.append((time, auc, (before - after) * after))
        before = after
    return np.transpose(found)


def plain(days, observed, curves):
    early, median, tau = np.quantile(days[observed], [0.1, 0.5, 0.9])
    times, aucs, weights = aucs_by_time(days, observed, curves)
    calibration = 0
    predicted = curves.survival(median)
    for rows in np.array_split(np.argsort(predicted, kind="stable"), 10):
        steps, survival = kaplan_meier_estimator(observed[rows], days[rows])
        mean = predicted[rows].mean()
        calibration += ([1, *survival[steps <= median]][-1] - mean) ** 2 / (mean * (1 - mean))
    grid = np.linspace(early, tau, 257)
    # scikit-survival weighs a case by G(T). With each event just before its day's censorings, that is G(T−).
    outcomes = Surv.from_arrays(observed, days - 1e-9 * observed)
    return {
        "time_dependent_c": np.average(aucs, weights=weights * (times <= tau)),
        "harrell_c": concordance_index_censored(observed, days, curves.cumulative_hazard(tau), tied_tol=0)[0],
        "nd_calibration": calibration,
        "integrated_brier": integrated_brier_score(
            outcomes, outcomes, np.stack([curves.survival(t) for t in grid], 1), grid
        ),
    }


@pytest.mark.parametrize("seed", range(6))
def test_metrics_equal_their_definitions_and_scikit_survivals(seed):
    assert fast(*case(seed)) == pytest.approx(plain(*case(seed)), abs=1e-10)


@pytest.mark.parametrize("seed", range(4))
def test_a_weight_acts_as_that_many_copies(seed):
    days, observed, curves = case(seed)
    weight = np.random.default_rng(seed).integers(1, 6, len(days))
    copies = np.repeat(np.arange(len(days)), weight)
    assert fast(days, observed, curves, weight) == pytest.approx(
        plain(days[copies], observed[copies], curves[copies]), abs=1e-10
    )


def test_a_resample_scores_as_the_rows_it_drew():
    days, observed, curves = case(1)
    outcomes = Outcomes(days, observed, np.ones(len(days)))
    drawn = np.sort(np.random.default_rng(0).integers(len(days), size=len(days)))
    redrawn = Outcomes(days[drawn], observed[drawn], np.ones(len(days)))
    for name in ("early_days", "median_days", "tau_days"):
        setattr(redrawn, name, getattr(outcomes, name))
    sample = Sample(outcomes, np.bincount(drawn, minlength=len(days))[outcomes.order].astype(float))
    for metric in OF_CURVES.values():
        expected = metric.prepare(redrawn, curves[drawn][redrawn.order])(Sample(redrawn, redrawn.weight))
        actual = metric.prepare(outcomes, curves[outcomes.order])(sample)
        assert getattr(actual, "overall", actual) == pytest.approx(
            getattr(expected, "overall", expected), abs=1e-10
        )


@pytest.mark.parametrize("seed", range(2))
def test_a_horizons_c_averages_the_aucs_of_its_own_event_times(seed):
    days, observed, curves = case(seed)
    outcomes = Outcomes(days, observed, np.ones(len(days)))
    scores = OF_CURVES["time_dependent_c"].prepare(outcomes, curves[outcomes.order])(
        Sample(outcomes, outcomes.weight)
    )
    times, aucs, weights = aucs_by_time(days, observed, curves)
    decile = np.searchsorted(np.quantile(days[observed], np.arange(1, 10) / 10), times)
    for number in np.unique(decile):
        inside = decile == number
        assert scores.by_decile[number] == pytest.approx(np.average(aucs[inside], weights=weights[inside]))


@pytest.mark.parametrize("seed", range(3))
def test_yes_no_metrics_equal_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    probability = rng.random(200).round(1 if seed else 9)
    weight = rng.integers(1, 5, 200)
    observed = rng.random(200) < probability
    pairs = {
        metrics.auroc: roc_auc_score,
        metrics.auprc: average_precision_score,
        metrics.brier: brier_score_loss,
    }
    for ours, theirs in pairs.items():
        assert ours(observed, probability, weight=weight) == pytest.approx(
            theirs(observed, probability, sample_weight=weight)
        )


@needs_shared
@pytest.mark.parametrize("name", ["proportional", "crossing", "tied", "overconfident"])
def test_the_reference_cases(name, tmp_path):
    cases = SHARED / "metric_cases"
    table = motor_jax.evaluate(
        cases / f"{name}_labels.parquet", cases / f"{name}_predictions.parquet", tmp_path / "r", bootstraps=0
    )
    scores = {row["metric"]: row["value"] for row in table.to_pylist()}
    assert scores == pytest.approx(
        json.loads((cases / "expected_left_limit.json").read_text())[name], abs=1e-5
    )
