"""The metrics of a risk by one day, or of the probability of a yes, under any weighting of the rows."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from motor_jax.metrics.binary import auroc
from motor_jax.metrics.logistic import OneStepFit, is_certain, log_odds
from motor_jax.metrics.nonparametric import censoring_survival, cumulative_incidence, ratio, risk_sets

_CENSORED, _CASE, _DEAD = range(3)


class RiskScores(NamedTuple):
    auc_at_horizon: float = np.nan
    brier_at_horizon: float = np.nan
    scaled_brier: float = np.nan
    observed_over_expected: float = np.nan
    calibration_slope: float = np.nan
    calibration_intercept: float = np.nan


class ThresholdScores(NamedTuple):
    """Each has a value for each threshold."""

    net_benefit: np.ndarray
    sensitivity: np.ndarray
    specificity: np.ndarray
    positive_predictive_value: np.ndarray
    negative_predictive_value: np.ndarray


class Status:
    """What had become of each row by a horizon: the outcome, a competing event before it, neither, or not known.

    With no `days`, the outcomes are yes/no answers, and all are known. Time is kept only as a slot in the order of
    the events, which is all that a Kaplan-Meier estimate depends on.
    """

    def __init__(
        self, observed: np.ndarray, days: np.ndarray | None, horizon_days: float, competing: np.ndarray | None
    ) -> None:
        if days is None:
            days = np.where(observed, horizon_days, np.inf)
        died = np.zeros(len(days), bool) if competing is None else competing
        has_ended = observed | died
        is_later = days > horizon_days
        stops_there = (days == horizon_days) & ~has_ended
        if stops_there.sum() > is_later.sum():  # the study ends at the horizon, and these saw it through
            is_later |= stops_there
        self.is_case = observed & ~is_later
        self.is_known = has_ended | is_later
        self.is_defined = bool(is_later.any() and self.is_case.any())
        event_days = np.unique(days[has_ended & ~is_later])
        # A slot before each event and one at it, then one after the last and one past the horizon.
        self._slots = 2 * len(event_days) + 2
        slot = np.searchsorted(event_days, days) + np.searchsorted(event_days, days, "right")
        self._slot = np.where(is_later, self._slots - 1, slot)
        kind = np.select([self.is_case, died & ~is_later], [_CASE, _DEAD], _CENSORED)
        self._cell = kind * self._slots + self._slot

    def tally(self, weight: np.ndarray) -> np.ndarray:
        """[kinds, slots]: the weight that ends in each slot, of each kind."""
        return np.bincount(self._cell, weight, 3 * self._slots).reshape(3, -1)

    def tallies(self, weight: np.ndarray, stratum: np.ndarray, strata: int) -> np.ndarray:
        """[strata, kinds, slots]: the same within each stratum."""
        cells = 3 * self._slots
        return np.bincount(stratum * cells + self._cell, weight, strata * cells).reshape(strata, 3, -1)

    def inverse_weights(self, weight: np.ndarray, tally: np.ndarray) -> np.ndarray:
        """Each known row's weight over its probability of being uncensored, and 0 for the others.

        That is G(T−) for a row that ends in an event, and G(t) for one that reaches the horizon (Gerds and Schumacher
        2006). Those who are censored on the day of an event were still there to have it.
        """
        events = tally[_CASE] + tally[_DEAD]
        uncensored = censoring_survival(tally[_CENSORED], events, risk_sets(tally.sum(axis=0)))
        return weight * self.is_known * ratio(1.0, uncensored).take(self._slot)


def incidence(tally: np.ndarray) -> np.ndarray:
    """The Aalen-Johansen estimate at the horizon, for each tally along the first axes."""
    at_events = slice(1, -1, 2)
    at_risk = risk_sets(tally.sum(axis=-2))[..., at_events]
    return cumulative_incidence(tally[..., _CASE, at_events], tally[..., _DEAD, at_events], at_risk)[..., -1]


@np.errstate(divide="ignore", invalid="ignore")
def by_threshold(tallies: np.ndarray, thresholds: np.ndarray) -> ThresholdScores:
    """From the tally of each stretch of risk between rising thresholds."""
    below = np.cumsum(tallies, axis=0)
    above = np.cumsum(tallies[::-1], axis=0)[-2::-1]
    sides = np.stack([above, below[:-1]])
    shares = sides.sum(axis=(2, 3)) / below[-1].sum()
    positive, negative = shares
    true_positive, false_negative = shares * incidence(sides)
    return ThresholdScores(
        net_benefit=true_positive - (positive - true_positive) * thresholds / (1 - thresholds),
        sensitivity=true_positive / (true_positive + false_negative),
        specificity=(negative - false_negative) / (1 - true_positive - false_negative),
        positive_predictive_value=true_positive / positive,
        negative_predictive_value=1 - false_negative / negative,
    )


class RiskScorer:
    """Scores any weighting of the rows. `weight` is the one that the calibration is fitted to.

    With `only_ranks`, `risk` is any score, and gets only its AUC. Calibration alone is judged by `calibration_status`,
    if there is one: a risk that leaves death out claims to be right where death censors.
    """

    def __init__(
        self,
        status: Status,
        risk: np.ndarray,
        weight: np.ndarray,
        thresholds: ArrayLike = (),
        only_ranks: bool = False,
        calibration_status: Status | None = None,
    ) -> None:
        self._status = status
        self._risk = risk
        self._thresholds = np.asarray(thresholds, float)
        self._only_ranks = only_ranks
        self._auc = auroc(status.is_case, risk)
        if only_ranks or not status.is_defined:
            return
        self._stratum = np.searchsorted(self._thresholds, risk, "right")
        self._squared_errors = (status.is_case - risk) ** 2
        self._calibration_status = calibration_status or status
        known = self._calibration_status.inverse_weights(weight, self._calibration_status.tally(weight))
        odds = log_odds(risk)
        ones = np.ones(len(odds))
        slope_design = np.stack([ones, odds - odds.mean()]) * ~is_certain(risk)
        self._slope = OneStepFit(slope_design, 0, status.is_case, known)
        self._intercept = OneStepFit(ones[None], odds, status.is_case, known)

    @np.errstate(divide="ignore", invalid="ignore")
    def __call__(self, weight: np.ndarray) -> tuple[RiskScores, ThresholdScores]:
        status = self._status
        if self._only_ranks or not status.is_defined:
            auc = self._auc(status.inverse_weights(weight, status.tally(weight)))
            undefined = np.full((len(ThresholdScores._fields), len(self._thresholds)), np.nan)
            return RiskScores(auc), ThresholdScores(*undefined)
        tallies = status.tallies(weight, self._stratum, len(self._thresholds) + 1)
        tally = tallies.sum(axis=0)
        known = status.inverse_weights(weight, tally)
        auc = self._auc(known)
        errors = known @ self._squared_errors
        observed = incidence(tally)
        cases = known @ status.is_case
        null_errors = cases * (1 - observed) ** 2 + (known.sum() - cases) * observed**2
        if self._calibration_status is not status:
            calibration_tally = self._calibration_status.tally(weight)
            observed = incidence(calibration_tally)
            known = self._calibration_status.inverse_weights(weight, calibration_tally)
        scores = RiskScores(
            auc_at_horizon=auc,
            brier_at_horizon=errors / tally.sum(),
            scaled_brier=1 - errors / null_errors,
            observed_over_expected=observed * tally.sum() / (weight @ self._risk),
            calibration_slope=self._slope.last_coefficient(known),
            calibration_intercept=self._intercept.last_coefficient(known),
        )
        return scores, by_threshold(tallies, self._thresholds)
