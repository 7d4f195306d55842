"""Penalised linear models on a sparse matrix: elastic-net Cox regression, and ridge regression for any smooth loss."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse

from motor_jax.labels.file import Labels

LossAndSlope = Callable[[np.ndarray], tuple[float, np.ndarray]]  # the slope is by each row's score

_L1_TOLERANCE = 1e-4  # of the optimality conditions, relative to the L1 penalty
_L1_FALL_TOLERANCE = 1e-10  # of the last fall in the mean loss
_RIDGE_TOLERANCE = 1e-8  # the same
# The best ridge penalty times the number of rows was near 100 on every real set: coefficients of about ±0.1.
_USUAL_PRECISION = 100.0
_PATH_LOG_RATIO = 4.0  # of the ridge path's ends to that


class CoxProblem:
    """With weights, and Breslow's treatment of ties. Its `path` minimises, as glmnet and Coxnet do,

    − log partial likelihood / Σ weight + penalty · (l1_ratio ‖β‖₁ + ½ (1 − l1_ratio) ‖β‖²)
    """

    def __init__(self, days: np.ndarray, observed: np.ndarray, weight: np.ndarray) -> None:
        self.event_days = np.unique(days[observed])
        self._passed = np.searchsorted(self.event_days, days, side="right")  # event times at risk at
        self._weight = weight / weight.sum()
        self._event_weight = self._weight * observed
        self._deaths = np.bincount(self._passed, self._event_weight)[1:]

    def baseline_hazard(self, score: np.ndarray) -> np.ndarray:
        """Breslow's jump in the cumulative hazard at each of `event_days`, for a score of 0."""
        leaving = np.bincount(self._passed, self._weight * np.exp(score))[1:]
        return self._deaths / np.cumsum(leaving[::-1])[::-1]

    def loss_and_slope(self, score: np.ndarray) -> tuple[float, np.ndarray]:
        """The negative log partial likelihood, and its derivative by each row's score."""
        score = np.maximum(score - score.max(), -600)  # the loss ignores a shift
        jumps = self.baseline_hazard(score)
        expected = self._weight * np.exp(score) * np.concatenate([[0], np.cumsum(jumps)])[self._passed]
        loss = self._deaths @ np.log(self._deaths / jumps) - self._event_weight @ score
        return loss, expected - self._event_weight

    def largest_penalty(self, features: sparse.csc_array, l1_ratio: float) -> float:
        """The least penalty at which every coefficient is 0."""
        slope = self.loss_and_slope(np.zeros(features.shape[0]))[1]
        return max(np.abs(features.T @ slope).max(initial=0), 1e-12) / l1_ratio

    def path(
        self, features: sparse.csc_array, l1_ratio: float, penalties: np.ndarray
    ) -> Iterator[np.ndarray]:
        """The coefficients at each of the falling penalties.

        Each is solved over a working set of columns, which grows until no other column could lower the loss.
        """
        beta = np.zeros(features.shape[1])
        gradient = features.T @ self.loss_and_slope(features @ beta)[1]
        for penalty in penalties:
            l1 = penalty * l1_ratio
            l2 = penalty * (1 - l1_ratio)
            working = beta != 0
            while True:
                working |= np.abs(gradient) > l1
                if working.any():
                    beta[working] = self._solve(features[:, working], beta[working], l1, l2)
                gradient = features.T @ self.loss_and_slope(features @ beta)[1]
                if not np.any(~working & (np.abs(gradient) > l1 * (1 + _L1_TOLERANCE))):
                    break
            yield beta.copy()

    def _solve(self, features: sparse.csc_array, beta: np.ndarray, l1: float, l2: float) -> np.ndarray:
        """With β as a positive part minus a negative part, the problem is smooth within bounds.

        Each coefficient is in units of its own `step`, so that common and rare columns converge alike.
        """
        size = len(beta)
        transposed = features.T
        step = (self._event_weight.sum() * column_variances(features) + l2 + l1) ** -0.5
        steps = np.tile(step, 2)

        def objective(scaled: np.ndarray) -> tuple[float, np.ndarray]:
            parts = scaled * steps
            beta = parts[:size] - parts[size:]
            loss, slope = self.loss_and_slope(features @ beta)
            gradient = transposed @ slope + l2 * beta
            value = loss + l1 * parts.sum() + l2 * beta @ beta / 2
            return value, np.concatenate([l1 + gradient, l1 - gradient]) * steps

        start = np.maximum(np.concatenate([beta, -beta]), 0) / steps
        options = {"gtol": _L1_TOLERANCE * l1 * step.min(), "ftol": _L1_FALL_TOLERANCE, "maxiter": 2_000}
        bounds = optimize.Bounds(0, np.inf)
        found = optimize.minimize(
            objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        )
        return (found.x[:size] - found.x[size:]) * step


class PathPoint(NamedTuple):
    penalty: float
    beta: np.ndarray
    negative_log_prior: float = 0


def column_variances(features: sparse.csr_array | sparse.csc_array) -> np.ndarray:
    return np.maximum(features.power(2).mean(axis=0) - features.mean(axis=0) ** 2, 0)


def ridge_path(
    loss: LossAndSlope, features: sparse.csr_array, train: Labels, length: int
) -> Iterator[PathPoint]:
    """Falling penalties, each with the β that minimises loss + ½ penalty ‖β‖². The loss must ignore a shift."""
    curvature = np.average(train.observed, weights=train.weight) * column_variances(features)
    beta = np.zeros(features.shape[1])
    for log_ratio in np.linspace(_PATH_LOG_RATIO, -_PATH_LOG_RATIO, length).tolist():
        penalty = _USUAL_PRECISION * math.exp(log_ratio) / train.effective_rows
        beta = _solve_ridge(loss, features, penalty, (curvature + penalty) ** -0.5, beta)
        yield PathPoint(penalty, beta, log_ratio**2)


def _solve_ridge(
    loss: LossAndSlope, features: sparse.csr_array, penalty: float, step: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """L-BFGS, with each coefficient in units of `step`, so that common and rare columns converge alike."""

    def objective(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        beta = scaled * step
        value, slope = loss(features @ beta)
        return value + penalty * beta @ beta / 2, (slope @ features + penalty * beta) * step

    options = {"ftol": _RIDGE_TOLERANCE, "gtol": 0, "maxiter": 500}
    return optimize.minimize(objective, start / step, jac=True, method="L-BFGS-B", options=options).x * step
