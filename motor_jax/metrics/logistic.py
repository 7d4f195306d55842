"""Weighted logistic regression with an offset, on a few columns, for the measures and curves of calibration."""

import numpy as np
from scipy.special import expit, logit

from motor_jax.predictions.likelihood import logistic_term

_LEAST_RISK = 1e-6
_NEWTON_STEPS = 50


def is_certain(risk: np.ndarray) -> np.ndarray:
    """A risk of exactly 0 or 1 is a rounded one. It has no log odds, and so no part in a slope on them."""
    return (risk == 0) | (risk == 1)


def log_odds(risk: np.ndarray) -> np.ndarray:
    return logit(np.clip(risk, _LEAST_RISK, 1 - _LEAST_RISK))


def logistic_fit(
    design: np.ndarray, offset: np.ndarray | float, outcome: np.ndarray, weight: np.ndarray
) -> np.ndarray | None:
    """The coefficients, or None if there is no single best. `design` is [coefficients, rows]."""
    beta = np.zeros(len(design))
    for _ in range(_NEWTON_STEPS):
        losses, fitted = logistic_term(beta @ design + offset, outcome)
        hessian = (design * (weight * fitted * (1 - fitted))) @ design.T
        if np.linalg.cond(hessian) > 1e12:
            return None
        step = np.linalg.solve(hessian, design @ (weight * (outcome - fitted)))
        if np.abs(step).max() < 1e-7:
            return beta + step
        most_loss = weight @ losses * (1 + 1e-12)
        while weight @ logistic_term((beta + step) @ design + offset, outcome)[0] > most_loss:
            step /= 2
        beta = beta + step
    return None


class OneStepFit:
    """A fit of one or two coefficients to all rows. Any other weighting takes one Newton step from it."""

    def __init__(
        self, design: np.ndarray, offset: np.ndarray | float, outcome: np.ndarray, weight: np.ndarray
    ) -> None:
        self._beta = logistic_fit(design, offset, outcome, weight)
        if self._beta is not None:
            fitted = expit(self._beta @ design + offset)
            curvature = (design[:, None] * design * (fitted * (1 - fitted))).reshape(-1, len(outcome))
            self._terms = np.vstack([design * (outcome - fitted), curvature])

    def last_coefficient(self, weight: np.ndarray) -> float:
        if self._beta is None:
            return np.nan
        if len(self._beta) == 1:
            gradient, hessian = self._terms @ weight
            return self._beta[0] + gradient / hessian
        g0, g1, h00, h01, _, h11 = self._terms @ weight  # the gradient and the Hessian
        return self._beta[1] + (h00 * g1 - h01 * g0) / (h00 * h11 - h01 * h01)
