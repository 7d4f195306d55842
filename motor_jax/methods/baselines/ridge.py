"""Ridge regression on a sparse matrix, for any smooth loss of the rows' scores."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse

from motor_jax.labels.file import Labels

LossAndSlope = Callable[[np.ndarray], tuple[float, np.ndarray]]  # the slope is by each row's score

# The best penalty times the number of rows was near 100 on every real set: coefficients of about ±0.1.
_USUAL_PRECISION = 100.0
_PATH_LOG_RATIO = 4.0  # of the path's ends to that
_TOLERANCE = 1e-8  # of the last fall in the mean loss


class PathPoint(NamedTuple):
    penalty: float
    beta: np.ndarray
    handicap: float  # for `Search`


def ridge_path(
    loss: LossAndSlope, features: sparse.csr_array, train: Labels, length: int
) -> Iterator[PathPoint]:
    """Falling penalties, each with the β that minimises loss + ½ penalty ‖β‖². The loss must ignore a shift."""
    variance = np.maximum(features.power(2).mean(axis=0) - features.mean(axis=0) ** 2, 0)
    curvature = np.average(train.observed, weights=train.weight) * variance
    beta = np.zeros(features.shape[1])
    for log_ratio in np.linspace(_PATH_LOG_RATIO, -_PATH_LOG_RATIO, length).tolist():
        penalty = _USUAL_PRECISION * math.exp(log_ratio) / train.effective_rows
        beta = _solve(loss, features, penalty, (curvature + penalty) ** -0.5, beta)
        yield PathPoint(penalty, beta, log_ratio**2)


def _solve(
    loss: LossAndSlope, features: sparse.csr_array, penalty: float, step: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """L-BFGS, with each coefficient in units of `step`, so that common and rare columns converge alike."""

    def objective(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        beta = scaled * step
        value, slope = loss(features @ beta)
        return value + penalty * beta @ beta / 2, (slope @ features + penalty * beta) * step

    options = {"ftol": _TOLERANCE, "gtol": 0, "maxiter": 500}
    return optimize.minimize(objective, start / step, jac=True, method="L-BFGS-B", options=options).x * step
