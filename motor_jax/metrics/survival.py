"""The four metrics over all follow-up, which are those of Appendix H.

Each takes the outcomes and the curves in the outcomes' order, does the work that no weighting changes,
and returns a function of a Sample. That gives NaN where the metric is undefined.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from motor_jax.metrics.nonparametric import kaplan_meier, ratio
from motor_jax.metrics.outcomes import Outcomes, Sample
from motor_jax.metrics.ranks import PrefixRanks
from motor_jax.predictions.curves import Curves
from motor_jax.predictions.likelihood import exposure_days, piece_of

Scorer = Callable[[Sample], float]

CALIBRATION_BINS = 10
_MOST_PAIRS = 2**20
_BRIER_POINTS = 257
_BRIER_ROWS = 8_192


class Concordance(NamedTuple):
    overall: float
    by_decile: np.ndarray  # within each tenth of the event times


def time_dependent_c(outcomes: Outcomes, curves: Curves) -> Callable[[Sample], Concordance]:
    """Σ w(t) AUC(t) / Σ w(t) over event times t ≤ τ, with w = (Ŝ(t−) − Ŝ(t)) Ŝ(t) (Heagerty and Zheng)."""
    event_days = outcomes.days[outcomes.events]
    piece = piece_of(event_days, curves.piece_starts_days)
    by_tau = event_days <= outcomes.tau_days
    weight_below = _hazards_below(outcomes, curves, piece)
    time = outcomes.time_of[outcomes.events]

    def totals(of_events: np.ndarray) -> np.ndarray:
        return np.append(of_events @ by_tau, np.bincount(outcomes.event_decile, of_events, 10))

    def score(sample: Sample) -> Concordance:
        # Each case's share of w(t): Ŝ(t−) − Ŝ(t) = Ŝ(t−) · events / at risk.
        share = ratio(sample.survival[time] * sample.survival[time + 1], sample.at_risk[time]) * sample.cases
        ordered = totals(share * ratio(weight_below(sample.weight), sample.controls))
        compared = totals(share * (sample.controls > 0))
        indices = np.divide(ordered, compared, out=np.full(len(ordered), np.nan), where=compared > 0)
        return Concordance(overall=indices[0], by_decile=indices[1:])

    return score


def _hazards_below(
    outcomes: Outcomes, curves: Curves, piece: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """For each event, the weight of the rows that it is compared with whose hazard is then lower, with ties half."""
    hazards = curves.order_by_hazard
    if len(piece) * len(hazards) <= _MOST_PAIRS:  # with few events, it is quickest to list the pairs
        order = (1 + np.sign(hazards[outcomes.events, piece, None] - hazards.T[piece], dtype=float)) / 2
        return (order * (np.arange(len(hazards)) < outcomes.compared_with[:, None])).dot
    parts = []
    for number in np.unique(piece):
        cases = np.flatnonzero(piece == number)
        hazard = hazards[:, number]
        parts.append(
            (cases, PrefixRanks(hazard, hazard[outcomes.events[cases]], outcomes.compared_with[cases]))
        )

    def weight_below(weight: np.ndarray) -> np.ndarray:
        below = np.zeros(len(piece))
        for cases, ranks in parts:
            below[cases] = ranks.weight_below(weight)
        return below

    return weight_below


def harrell_c(outcomes: Outcomes, curves: Curves) -> Scorer:
    """The share of comparable pairs that the mean hazard over [0, τ] puts in order."""
    risk = curves.cumulative_hazard(outcomes.tau_days)
    ranks = PrefixRanks(risk, risk[outcomes.events], outcomes.compared_with)

    def score(sample: Sample) -> float:
        pairs = sample.cases @ sample.controls
        return sample.cases @ ranks.weight_below(sample.weight) / pairs if pairs > 0 else np.nan

    return score


def _calibration_bins(
    outcomes: Outcomes, curves: Curves
) -> Callable[[Sample], tuple[np.ndarray, np.ndarray]]:
    """Mean predicted and Kaplan-Meier survival at the median event time, in ten bins of the prediction."""
    predicted = curves.survival(outcomes.median_days)
    order = np.lexsort((outcomes.order, predicted))
    first_early = np.count_nonzero(outcomes.days > outcomes.median_days)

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
            copies = np.maximum(copies, 0)
            rows = order[inside]
            means[number] = copies @ predicted[rows] / copies.sum()
            # The product is the same in any order, and with tied events taken one at a time.
            early = np.flatnonzero((rows >= first_early) & (copies > 0))
            early = early[np.argsort(rows[early])]
            at_risk = copies @ (rows < first_early) + np.cumsum(copies[early])
            estimates[number] = kaplan_meier(copies[early] * outcomes.observed[rows[early]], at_risk)[-1]
        return means, estimates

    return bins


def nd_calibration(outcomes: Outcomes, curves: Curves) -> Scorer:
    """Σ (KM − p̄)² / (p̄ (1 − p̄)) over the bins (Nam and D'Agostino, without the bins' size)."""
    bins = _calibration_bins(outcomes, curves)

    def score(sample: Sample) -> float:
        predicted, observed = bins(sample)
        with np.errstate(divide="ignore", invalid="ignore"):  # certain and wrong is infinitely bad
            terms = (observed - predicted) ** 2 / (predicted * (1 - predicted))
        return float(np.where(observed == predicted, 0, terms).sum())

    return score


def integrated_brier(outcomes: Outcomes, curves: Curves) -> Scorer:
    """Graf's Brier score, averaged by the trapezoid rule from the 10th percentile of event times to τ."""
    is_followed_to_tau = outcomes.times[-1] >= outcomes.tau_days
    if outcomes.early_days == outcomes.tau_days or not is_followed_to_tau:
        return lambda _: np.nan
    grid = np.linspace(outcomes.early_days, outcomes.tau_days, _BRIER_POINTS)
    trapezoid = np.concatenate([[0.5], np.ones(_BRIER_POINTS - 2), [0.5]]) / (_BRIER_POINTS - 1)
    exposure = exposure_days(grid, curves.piece_starts_days).T
    grid_time = np.searchsorted(outcomes.times, grid, "right")
    as_case = np.empty(len(outcomes.days))
    as_control = []
    for start in range(0, len(outcomes.days), _BRIER_ROWS):
        rows = slice(start, start + _BRIER_ROWS)
        survival = np.exp(-curves.hazards_per_day[rows] @ exposure)
        alive = outcomes.days[rows, None] > grid
        as_case[rows] = (survival**2 * ~alive) @ trapezoid
        # Rows fall in time, so a block's first row says how many points any of them is alive at.
        as_control.append((rows, np.ascontiguousarray(((1 - survival) ** 2 * alive)[:, alive[0]])))
    as_case = as_case[outcomes.events]
    event_time = outcomes.time_of[outcomes.events]

    def score(sample: Sample) -> float:
        total = (sample.cases * ratio(1.0, sample.uncensored[event_time])) @ as_case  # by G(T−)
        by_point = trapezoid * ratio(1.0, sample.uncensored[grid_time])
        total += sum(sample.weight[rows] @ block @ by_point[: block.shape[1]] for rows, block in as_control)
        return total / sample.at_risk[0]

    return score
