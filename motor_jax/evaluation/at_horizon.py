"""The metrics of a risk by one day, or of the chance of a yes. docs/metrics.md defines each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from motor_jax.evaluation.calendar import can_be_followed
from motor_jax.evaluation.status import Status, incidence
from motor_jax.labels.file import Labels
from motor_jax.predictions.risks import Risks, Scorable, is_absolute, risk_by

OF_RISKS = (
    "auc_at_horizon",
    "brier_at_horizon",
    "scaled_brier",
    "observed_over_expected",
    "calibration_slope",
    "calibration_intercept",
)
AT_THRESHOLDS = (
    "net_benefit",
    "sensitivity",
    "specificity",
    "positive_predictive_value",
    "negative_predictive_value",
)
DEFAULT_THRESHOLDS: Sequence[float] = (0.05, 0.1, 0.2)

_SUREST = 1e-6
_NEWTON_STEPS = 50


class Decisions(NamedTuple):
    """Where risks are scored."""

    horizons_days: Sequence[float] = ()
    thresholds: Sequence[float] = DEFAULT_THRESHOLDS  # rising

    def days_for(self, labels: Labels) -> Sequence[float]:
        return [0.0] if labels.is_binary else self.horizons_days


def is_certain(risk: np.ndarray) -> np.ndarray:
    """A risk of exactly 0 or 1 is a rounded one. It has no log odds, and so no part in a slope on them."""
    return (risk == 0) | (risk == 1)


def log_odds(risk: np.ndarray) -> np.ndarray:
    return logit(np.clip(risk, _SUREST, 1 - _SUREST))


def logistic_fit(
    design: np.ndarray, offset: np.ndarray, outcome: np.ndarray, weight: np.ndarray
) -> np.ndarray | None:
    """The coefficients, or None if there is no single best. `design` is [coefficients, rows]."""

    def loss(beta: np.ndarray) -> float:
        linear = beta @ design + offset
        return weight @ (np.logaddexp(0, linear) - outcome * linear)

    beta = np.zeros(len(design))
    for _ in range(_NEWTON_STEPS):
        fitted = expit(beta @ design + offset)
        hessian = (design * (weight * fitted * (1 - fitted))) @ design.T
        if np.linalg.cond(hessian) > 1e12:
            return None
        step = np.linalg.solve(hessian, design @ (weight * (outcome - fitted)))
        if np.abs(step).max() < 1e-7:
            return beta + step
        before = loss(beta)
        while loss(beta + step) > before * (1 + 1e-12):
            step /= 2
        beta = beta + step
    return None


class _Recalibration:
    """A logistic regression of the outcome. A resample takes one Newton step from the fit to all rows."""

    def __init__(
        self, design: np.ndarray, offset: np.ndarray, outcome: np.ndarray, weight: np.ndarray
    ) -> None:
        self._beta = logistic_fit(design, offset, outcome, weight)
        if self._beta is not None:
            fitted = expit(self._beta @ design + offset)
            curvature = (design[:, None] * design * (fitted * (1 - fitted))).reshape(-1, len(outcome))
            self._terms = np.vstack([design * (outcome - fitted), curvature])

    def last_coefficient(self, weight: np.ndarray) -> float:
        if self._beta is None:
            return np.nan
        sums = self._terms @ weight
        if len(self._beta) == 1:
            return self._beta[0] + sums[0] / sums[1]
        first, second, a, b, _, d = sums
        return self._beta[1] + (a * second - b * first) / (a * d - b * b)


def by_threshold(tally: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """[AT_THRESHOLDS, thresholds], from the tally of each stretch between thresholds."""
    below = np.cumsum(tally, axis=0)
    groups = np.stack([np.cumsum(tally[::-1], axis=0)[-2::-1], below[:-1]])
    positive, negative = shares = groups.sum(axis=(2, 3)) / below[-1].sum()
    found, missed = shares * incidence(groups)
    return np.array(
        [
            found - (positive - found) * thresholds / (1 - thresholds),
            found / (found + missed),
            (negative - missed) / (1 - found - missed),
            found / positive,
            1 - missed / negative,
        ]
    )


class RiskScorer:
    """From a weighting of the rows to OF_RISKS, and then each of AT_THRESHOLDS at each threshold.

    All methods are judged by what became of people, so a death first is no outcome. Only the calibration of a risk
    that leaves death out is judged as if death censored.
    """

    def __init__(self, labels: Labels, predicted: Scorable, days: float, thresholds: Sequence[float]) -> None:
        self._rows = np.flatnonzero(can_be_followed(labels, days))
        labels = labels[self._rows]
        predicted = predicted[self._rows]
        self._status = Status(labels, days)
        self._thresholds = np.array(thresholds)
        self._risk = risk = risk_by(predicted, days)
        score = predicted.score if isinstance(predicted, Risks) and risk is None else risk
        assert score is not None
        is_case = self._status.is_case
        levels = np.unique(score[is_case])
        self._ranks = 2 * len(levels) + 1  # an odd rank equals a case's score, and an even one lies between
        self._rank = (
            np.searchsorted(levels, score) + np.searchsorted(levels, score, "right") + self._ranks * is_case
        )
        if risk is None or not self._status.is_defined:
            return
        self._stratum = np.searchsorted(self._thresholds, risk, "right")
        self._squared_errors = (is_case - risk) ** 2
        has_deaths = labels.competing is not None and labels.competing.any()
        self._claimed = (
            Status(labels, days, False) if has_deaths and not is_absolute(predicted) else self._status
        )
        weight = self._claimed.inverse_weights(labels.weight, self._claimed.tally(labels.weight)[0])
        odds = log_odds(risk)
        ones = np.ones(len(odds))
        slope_design = np.stack([ones, odds - odds.mean()]) * ~is_certain(risk)
        self._slope = _Recalibration(slope_design, 0 * ones, is_case, weight)
        self._intercept = _Recalibration(ones[None], odds, is_case, weight)

    @np.errstate(divide="ignore", invalid="ignore")
    def __call__(self, weight: np.ndarray) -> np.ndarray:
        scores = np.full(len(OF_RISKS) + len(AT_THRESHOLDS) * len(self._thresholds), np.nan)
        status = self._status
        weight = weight.take(self._rows)
        if not status.is_defined:
            return scores
        strata = (0, 1) if self._risk is None else (self._stratum, len(self._thresholds) + 1)
        tallies = status.tally(weight, *strata)
        tally = tallies.sum(axis=0)
        known = status.inverse_weights(weight, tally)
        controls, cases = np.bincount(self._rank, known, 2 * self._ranks).reshape(2, -1)
        scores[0] = cases @ (np.cumsum(controls) - controls / 2) / (cases.sum() * controls.sum())
        if self._risk is None:
            return scores
        errors = known @ self._squared_errors
        observed = incidence(tally)
        null_errors = cases.sum() * (1 - observed) ** 2 + controls.sum() * observed**2
        if self._claimed is not status:
            claimed = self._claimed.tally(weight)[0]
            observed = incidence(claimed)
            known = self._claimed.inverse_weights(weight, claimed)
        scores[1 : len(OF_RISKS)] = (
            errors / tally.sum(),
            1 - errors / null_errors,
            observed * tally.sum() / (weight @ self._risk),
            self._slope.last_coefficient(known),
            self._intercept.last_coefficient(known),
        )
        scores[len(OF_RISKS) :] = by_threshold(tallies, self._thresholds).ravel()
        return scores
