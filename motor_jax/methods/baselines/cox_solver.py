"""Elastic-net Cox regression on a sparse matrix, with weights and Breslow's treatment of ties.

It minimises, as glmnet and Coxnet do,

    − log partial likelihood / Σ weight + penalty · (l1_ratio ‖β‖₁ + ½ (1 − l1_ratio) ‖β‖²)
"""

from collections.abc import Iterator

import numpy as np
from scipy import optimize, sparse

_TOLERANCE = 1e-4  # of the optimality conditions, relative to the L1 penalty


class CoxProblem:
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
        return self._deaths @ np.log(
            self._deaths / jumps
        ) - self._event_weight @ score, expected - self._event_weight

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
                if not np.any(~working & (np.abs(gradient) > l1 * (1 + _TOLERANCE))):
                    break
            yield beta.copy()

    def _solve(self, features: sparse.csc_array, beta: np.ndarray, l1: float, l2: float) -> np.ndarray:
        """With β as a positive part minus a negative part, the problem is smooth within bounds."""
        size = len(beta)
        transposed = features.T

        def objective(parts: np.ndarray) -> tuple[float, np.ndarray]:
            beta = parts[:size] - parts[size:]
            loss, slope = self.loss_and_slope(features @ beta)
            gradient = transposed @ slope + l2 * beta
            return loss + l1 * parts.sum() + l2 * beta @ beta / 2, np.concatenate(
                [l1 + gradient, l1 - gradient]
            )

        start = np.maximum(np.concatenate([beta, -beta]), 0)
        options = {"gtol": _TOLERANCE * l1, "ftol": 1e-12, "maxiter": 2_000}
        bounds = optimize.Bounds(0, np.inf)
        parts = optimize.minimize(
            objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        ).x
        return parts[:size] - parts[size:]
