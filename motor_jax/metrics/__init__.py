"""Measures of discrimination, calibration and clinical usefulness, as functions of arrays.

They run the code that a report runs, which is in this folder's other files. A metric that the rows cannot define
is NaN. docs/metrics.md explains how to read each.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from motor_jax.metrics import binary, nonparametric, survival
from motor_jax.metrics.horizon import RiskScorer, ThresholdScores
from motor_jax.metrics.inputs import Observations, numbers, require, with_parameters
from motor_jax.metrics.outcomes import Outcomes, Sample

__all__ = [
    *("time_dependent_c", "harrell_c", "nd_calibration", "integrated_brier", "cumulative_incidence"),
    *("auc_at_horizon", "brier_at_horizon", "calibration", "net_benefit", "threshold_scores"),
    *("auroc", "auprc", "brier"),
]


class Calibration(NamedTuple):
    observed_over_expected: float
    slope: float
    intercept: float


@with_parameters
def time_dependent_c(
    observed: ArrayLike,
    days: ArrayLike,
    hazards: ArrayLike,
    *,
    piece_starts_days: ArrayLike = (0,),
    weight: ArrayLike | None = None,
) -> float:
    """The time-dependent concordance index (Heagerty and Zheng, 2005).

    C = Σ w(t) AUC(t) / Σ w(t), over the event times t up to their 90th percentile. AUC(t) compares the hazards at t of
    the rows that have the outcome then with those of all others at risk. w(t) = (S(t−) − S(t)) S(t), where S is the
    Kaplan-Meier estimate. Only the order of the hazards counts, so any score can take their place.

    Returns
    -------
    float
        0.5 for a guess, and 1 for a perfect order.

    Examples
    --------
    >>> round(metrics.time_dependent_c([1, 1, 1, 0], [10, 20, 30, 40], [0.04, 0.02, 0.03, 0.01]), 3)
    0.8
    """
    rows = Observations(observed, weight, days)
    if not rows.observed.any():
        return np.nan
    return float(_over_follow_up(survival.time_dependent_c, rows, hazards, piece_starts_days, True).overall)


@with_parameters
def harrell_c(
    observed: ArrayLike,
    days: ArrayLike,
    hazards: ArrayLike,
    *,
    piece_starts_days: ArrayLike = (0,),
    weight: ArrayLike | None = None,
) -> float:
    """Harrell's concordance index (Harrell and others, 1982).

    C = (concordant pairs + tied pairs / 2) / comparable pairs. A pair is comparable if one row is known to have had the
    outcome first, and concordant if that row has the higher mean hazard up to the 90th percentile of the event times.
    Any score can take the place of a constant hazard.

    Returns
    -------
    float
        0.5 for a guess, and 1 for a perfect order.

    Examples
    --------
    >>> round(metrics.harrell_c([1, 1, 1, 0], [10, 20, 30, 40], [0.04, 0.02, 0.03, 0.01]), 3)
    0.833
    """
    rows = Observations(observed, weight, days)
    return float(_over_follow_up(survival.harrell_c, rows, hazards, piece_starts_days, True))


@with_parameters
def nd_calibration(
    observed: ArrayLike,
    days: ArrayLike,
    hazards: ArrayLike,
    *,
    piece_starts_days: ArrayLike = (0,),
    weight: ArrayLike | None = None,
) -> float:
    """The calibration statistic of D'Agostino and Nam (2003), without its factor for the size of a bin.

    Σ (KM − p)² / (p (1 − p)), over ten bins of the predicted survival at the median event time. In each bin, p is the
    mean predicted survival and KM is the Kaplan-Meier estimate.

    Returns
    -------
    float
        Lower is better. It needs ten rows.

    Examples
    --------
    >>> round(metrics.nd_calibration([1, 0] * 10, [10, 20] * 10, [0.1] * 20), 3)
    0.751
    """
    rows = Observations(observed, weight, days)
    return float(_over_follow_up(survival.nd_calibration, rows, hazards, piece_starts_days, False))


@with_parameters
def integrated_brier(
    observed: ArrayLike,
    days: ArrayLike,
    hazards: ArrayLike,
    *,
    piece_starts_days: ArrayLike = (0,),
    weight: ArrayLike | None = None,
) -> float:
    """The integrated Brier score (Graf and others, 1999).

    ∫ Brier(t) dt / (b − a), where a and b are the 10th and 90th percentiles of the event times, and Brier(t) is
    `brier_at_horizon` of the risk by day t. The integral takes the trapezoid rule on 257 points.

    Returns
    -------
    float
        Lower is better.

    Examples
    --------
    >>> round(metrics.integrated_brier([1, 1, 1, 0], [10, 20, 30, 40], [0.04, 0.02, 0.03, 0.01]), 3)
    0.171
    """
    rows = Observations(observed, weight, days)
    return float(_over_follow_up(survival.integrated_brier, rows, hazards, piece_starts_days, False))


@with_parameters
def cumulative_incidence(
    observed: ArrayLike,
    days: ArrayLike,
    by_days: ArrayLike,
    *,
    competing: ArrayLike | None = None,
    weight: ArrayLike | None = None,
) -> np.ndarray:
    """The share of rows that have had the outcome by each of some days (Aalen and Johansen, 1978).

    F(t) = Σ S(u−) d(u) / n(u), over the times u up to t. Of n(u) rows at risk, d(u) have the outcome at u, and S is the
    Kaplan-Meier estimate of having had no event of either kind. With no competing events, F = 1 − S.

    Returns
    -------
    numpy.ndarray
        F at each day.

    Examples
    --------
    >>> metrics.cumulative_incidence([1, 0, 1, 0], [10, 20, 30, 40], [15, 35]).tolist()
    [0.25, 0.625]
    """
    rows = Observations(observed, weight, days, competing)
    at = numbers("by_days", np.atleast_1d(by_days))
    return nonparametric.incidence_by(rows.observed, numbers("days", days), at, rows.competing, rows.weight)


@with_parameters
def auc_at_horizon(
    observed: ArrayLike,
    days: ArrayLike,
    score: ArrayLike,
    horizon_days: float,
    *,
    competing: ArrayLike | None = None,
    weight: ArrayLike | None = None,
) -> float:
    """The area under the ROC curve for the outcome by one day (Uno and others, 2007; Blanche and others, 2013).

    AUC = P(a case scores higher than a control), with ties counting half. A case had the outcome by the horizon, and a
    control is known not to have had it. Rows are weighted for censoring as in `brier_at_horizon`.

    Returns
    -------
    float
        0.5 for a guess, and 1 for a perfect order.

    Examples
    --------
    >>> metrics.auc_at_horizon([1, 1, 1, 0], [10, 20, 30, 40], [0.8, 0.4, 0.6, 0.2], 25)
    0.75
    """
    rows = Observations(observed, weight, days, competing)
    scorer = RiskScorer(rows.status(horizon_days), rows.score(score), rows.weight, only_ranks=True)
    scores, _ = scorer(rows.weight)
    return float(scores.auc_at_horizon)


@with_parameters
def brier_at_horizon(
    observed: ArrayLike,
    days: ArrayLike,
    risk: ArrayLike,
    horizon_days: float,
    *,
    competing: ArrayLike | None = None,
    weight: ArrayLike | None = None,
    scaled: bool = False,
) -> float:
    """The Brier score of the risk by one day (Graf and others, 1999; Gerds and Schumacher, 2006).

    The mean of w (y − risk)², where y is 1 for a row with the outcome by the horizon t, and otherwise 0. With G the
    Kaplan-Meier estimate of remaining uncensored, w is 1 / G(T−) for a row that ends in an event at T, 1 / G(t) for one
    that reaches the horizon, and 0 for one that is censored before it.

    Returns
    -------
    float
        Lower is better, unless it is scaled.

    Examples
    --------
    >>> round(metrics.brier_at_horizon([1, 1, 1, 0], [10, 20, 30, 40], [0.8, 0.4, 0.6, 0.2], 25), 3)
    0.2
    """
    rows = Observations(observed, weight, days, competing)
    scores, _ = RiskScorer(rows.status(horizon_days), rows.risk(risk), rows.weight)(rows.weight)
    return float(scores.scaled_brier if scaled else scores.brier_at_horizon)


@with_parameters
def calibration(
    observed: ArrayLike,
    risk: ArrayLike,
    *,
    days: ArrayLike | None = None,
    horizon_days: float | None = None,
    competing: ArrayLike | None = None,
    weight: ArrayLike | None = None,
) -> Calibration:
    """Observed over expected, and the calibration slope and intercept (Cox, 1958).

    The first is `cumulative_incidence` over the mean risk. The slope is b in the logistic regression
    logit P(outcome) = a + b logit(risk), and the intercept is a with b held at 1. For a risk by one day, give `days`
    and `horizon_days`, and rows are weighted for censoring as in `brier_at_horizon`.

    Returns
    -------
    Calibration
        `observed_over_expected`, `slope` and `intercept`, which are ideally 1, 1 and 0.

    Examples
    --------
    >>> round(metrics.calibration([0, 0, 1, 0, 1, 1], [0.2, 0.2, 0.2, 0.8, 0.8, 0.8]).slope, 3)
    0.5
    """
    rows = Observations(observed, weight, days, competing)
    scores, _ = RiskScorer(rows.status(horizon_days), rows.risk(risk), rows.weight)(rows.weight)
    found = scores.observed_over_expected, scores.calibration_slope, scores.calibration_intercept
    return Calibration(*map(float, found))


@with_parameters
def threshold_scores(
    observed: ArrayLike,
    risk: ArrayLike,
    thresholds: ArrayLike,
    *,
    days: ArrayLike | None = None,
    horizon_days: float | None = None,
    competing: ArrayLike | None = None,
    weight: ArrayLike | None = None,
) -> ThresholdScores:
    """Sensitivity, specificity and predictive values, where a risk at or above a threshold is positive.

    Sensitivity = TP / (TP + FN), specificity = TN / (TN + FP), PPV = TP / (TP + FP) and NPV = TN / (TN + FN). For a
    risk by one day, give `days` and `horizon_days`: TP and FN then come from `cumulative_incidence` among the positive
    rows and among the rest (Vickers and others, 2008).

    Returns
    -------
    ThresholdScores
        `net_benefit`, `sensitivity`, `specificity`, `positive_predictive_value` and `negative_predictive_value`, each
        with a value for each threshold.

    Examples
    --------
    >>> metrics.threshold_scores([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8], [0.2, 0.5]).sensitivity.tolist()
    [1.0, 0.5]
    """
    rows = Observations(observed, weight, days, competing)
    cuts = numbers("thresholds", np.atleast_1d(thresholds))
    require(
        cuts[0] >= 0 and cuts[-1] < 1 and np.all(np.diff(cuts) > 0),
        "thresholds must rise, from 0 to under 1.",
    )
    _, scores = RiskScorer(rows.status(horizon_days), rows.risk(risk), rows.weight, cuts)(rows.weight)
    return scores


@with_parameters
def net_benefit(
    observed: ArrayLike,
    risk: ArrayLike,
    thresholds: ArrayLike,
    *,
    days: ArrayLike | None = None,
    horizon_days: float | None = None,
    competing: ArrayLike | None = None,
    weight: ArrayLike | None = None,
) -> np.ndarray:
    """The decision curve: the net benefit of acting on risks at or above each threshold (Vickers and Elkin, 2006).

    TP / n − FP / n · p / (1 − p), for a threshold p and n rows. The true and false positives are counted as in
    `threshold_scores`.

    Returns
    -------
    numpy.ndarray
        The net benefit at each threshold. Acting on nobody has 0.

    Examples
    --------
    >>> metrics.net_benefit([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8], [0.2, 0.5]).tolist()
    [0.4375, 0.25]
    """
    return threshold_scores(
        observed, risk, thresholds, days=days, horizon_days=horizon_days, competing=competing, weight=weight
    ).net_benefit


@with_parameters
def auroc(observed: ArrayLike, score: ArrayLike, *, weight: ArrayLike | None = None) -> float:
    """The area under the ROC curve of yes/no outcomes (Hanley and McNeil, 1982).

    AUROC = P(a row with the outcome scores higher than one without), with ties counting half.

    Returns
    -------
    float
        0.5 for a guess, and 1 for a perfect order.

    Examples
    --------
    >>> metrics.auroc([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])
    0.75
    """
    rows = Observations(observed, weight)
    return float(binary.auroc(rows.observed, rows.score(score))(rows.weight))


@with_parameters
def auprc(observed: ArrayLike, score: ArrayLike, *, weight: ArrayLike | None = None) -> float:
    """The area under the precision-recall curve of yes/no outcomes, as scikit-learn's average precision.

    Σ (R(k) − R(k − 1)) P(k), where P(k) and R(k) are the precision and recall at the kth highest distinct score.

    Returns
    -------
    float
        About the share of rows with the outcome for a guess, and 1 for a perfect order.

    Examples
    --------
    >>> round(metrics.auprc([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8]), 3)
    0.833
    """
    rows = Observations(observed, weight)
    return float(binary.auprc(rows.observed, rows.score(score))(rows.weight))


@with_parameters
def brier(observed: ArrayLike, risk: ArrayLike, *, weight: ArrayLike | None = None) -> float:
    """The Brier score of yes/no outcomes (Brier, 1950): the mean of (observed − risk)².

    Returns
    -------
    float
        Lower is better.

    Examples
    --------
    >>> round(metrics.brier([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8]), 3)
    0.158
    """
    rows = Observations(observed, weight)
    return float(binary.brier(rows.observed, rows.risk(risk))(rows.weight))


def _over_follow_up(
    prepare: Callable, rows: Observations, hazards: ArrayLike, piece_starts_days: ArrayLike, only_ranks: bool
) -> Any:
    curves = rows.curves(hazards, piece_starts_days, only_ranks)
    if rows.days is None or not rows.observed.any():
        return np.nan
    outcomes = Outcomes(rows.days, rows.observed, rows.weight)
    return prepare(outcomes, curves[outcomes.order])(Sample(outcomes, outcomes.weight))
