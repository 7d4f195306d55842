"""The four metrics of Appendix H. docs/metrics.md defines each.

Each takes the outcomes and the curves in the outcomes' order, does the work that no weighting changes,
and returns a function of a Sample. That gives NaN where the metric is undefined.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from motor_jax.curves import Curves, exposure_days, piece_of
from motor_jax.evaluation.outcomes import Outcomes, Sample, ratio, survival_at
from motor_jax.evaluation.ranks import PrefixRanks

Scorer = Callable[[Sample], float]

CALIBRATION_BINS = 10
_BRIER_POINTS = 257


def time_dependent_c(outcomes: Outcomes, curves: Curves) -> Scorer:
    """Σ w(t) AUC(t) / Σ w(t) over event times t ≤ τ, with w = (Ŝ(t−) − Ŝ(t)) Ŝ(t) (Heagerty and Zheng)."""
    event_days = outcomes.days[outcomes.events]
    piece = np.where(event_days <= outcomes.tau_days, piece_of(event_days, curves.piece_starts_days), -1)
    parts = []
    for number in np.unique(piece[piece >= 0]):
        cases = np.flatnonzero(piece == number)
        hazard, stops = curves.hazards_per_day[:, number], outcomes.compared_with[cases]
        parts.append((cases, PrefixRanks(hazard[: stops.max()], hazard[outcomes.events[cases]], stops)))
    time = outcomes.time_of[outcomes.events]

    def score(sample: Sample) -> float:
        below = np.zeros(len(time))
        for cases, ranks in parts:
            below[cases] = ranks.weight_below(sample.weight)
        # Each case's share of w(t): Ŝ(t−) − Ŝ(t) = Ŝ(t−) · events / at risk.
        before = np.append(sample.survival[1:], 1)
        share = (
            ratio(before * sample.survival, sample.at_risk)[time]
            * sample.weight[outcomes.events]
            * (piece >= 0)
        )
        return _quotient(share @ ratio(below, sample.controls), share @ (sample.controls > 0))

    return score


def harrell_c(outcomes: Outcomes, curves: Curves) -> Scorer:
    """The share of comparable pairs that the mean hazard over [0, τ] puts in order."""
    risk = curves.cumulative_hazard(outcomes.tau_days)
    ranks = PrefixRanks(risk, risk[outcomes.events], outcomes.compared_with)

    def score(sample: Sample) -> float:
        cases = sample.weight[outcomes.events]
        return _quotient(cases @ ranks.weight_below(sample.weight), cases @ sample.controls)

    return score


def calibration_bins(outcomes: Outcomes, curves: Curves) -> Callable[[Sample], tuple[np.ndarray, np.ndarray]]:
    """Mean predicted and Kaplan-Meier survival at the median event time, in ten bins of the prediction."""
    predicted = curves.survival(outcomes.median_days)
    order = np.lexsort((outcomes.order, predicted))

    def bins(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
        weight = sample.weight[order]
        through = np.cumsum(weight)
        if through[-1] < CALIBRATION_BINS:
            return np.full(CALIBRATION_BINS, np.nan), np.full(CALIBRATION_BINS, np.nan)
        # As np.array_split would cut the rows' copies, so a row can straddle two bins.
        size, extra = divmod(through[-1], CALIBRATION_BINS)
        edges = size * np.arange(CALIBRATION_BINS + 1) + np.minimum(np.arange(CALIBRATION_BINS + 1), extra)
        means, estimates = np.empty((2, CALIBRATION_BINS))
        for number, (low, high) in enumerate(pairwise(edges)):
            inside = slice(np.searchsorted(through, low, "right"), np.searchsorted(through, high) + 1)
            copies = np.minimum(through[inside], high) - np.maximum(through[inside] - weight[inside], low)
            rows, copies = order[inside][copies > 0], copies[copies > 0]
            by_time = np.argsort(rows)
            means[number] = copies @ predicted[rows] / copies.sum()
            estimates[number] = survival_at(outcomes, rows[by_time], copies[by_time], outcomes.median_days)
        return means, estimates

    return bins


def nd_calibration(outcomes: Outcomes, curves: Curves) -> Scorer:
    """Σ (KM − p̄)² / (p̄ (1 − p̄)) over the bins (Nam and D'Agostino, less the bins' size)."""
    bins = calibration_bins(outcomes, curves)

    def score(sample: Sample) -> float:
        predicted, observed = bins(sample)
        with np.errstate(divide="ignore", invalid="ignore"):  # certain and wrong is infinitely bad
            terms = (observed - predicted) ** 2 / (predicted * (1 - predicted))
        return float(np.where(observed == predicted, 0, terms).sum())

    return score


def integrated_brier(outcomes: Outcomes, curves: Curves) -> Scorer:
    """Graf's Brier score, averaged by the trapezoid rule from the 10th percentile of event times to τ."""
    if outcomes.early_days == outcomes.tau_days:
        return lambda _: np.nan
    grid = np.linspace(outcomes.early_days, outcomes.tau_days, _BRIER_POINTS)
    trapezoid = np.concatenate([[0.5], np.ones(_BRIER_POINTS - 2), [0.5]]) / (_BRIER_POINTS - 1)
    survival = np.exp(-curves.hazards_per_day @ exposure_days(grid, curves.piece_starts_days).T)
    alive = outcomes.days[:, None] > grid
    as_case = (survival[outcomes.events] ** 2 * ~alive[outcomes.events]) @ trapezoid
    as_control = (1 - survival) ** 2 * alive
    grid_time = np.searchsorted(-outcomes.times, -grid)

    def score(sample: Sample) -> float:
        inverse = ratio(1.0, sample.uncensored)
        cases = sample.weight[outcomes.events] * inverse[outcomes.time_of[outcomes.events]]
        return (
            cases @ as_case + (sample.weight @ as_control) @ (trapezoid * inverse[grid_time])
        ) / sample.at_risk[-1]

    return score


def _quotient(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator > 0 else np.nan


class Metric(NamedTuple):
    title: str
    higher_is_better: bool
    decimals: int
    scorer: Callable[[Outcomes, Curves], Scorer]


METRICS = {
    "time_dependent_c": Metric("Time-dependent C", True, 3, time_dependent_c),
    "harrell_c": Metric("Harrell's C", True, 3, harrell_c),
    "nd_calibration": Metric("ND calibration", False, 3, nd_calibration),
    "integrated_brier": Metric("Integrated Brier", False, 4, integrated_brier),
}
