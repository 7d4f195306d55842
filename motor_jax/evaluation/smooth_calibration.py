"""Observed against predicted risk as a smooth curve, with a band."""

from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import expit

from motor_jax.evaluation.at_horizon import is_certain, log_odds, logistic_fit
from motor_jax.evaluation.calendar import can_be_followed
from motor_jax.evaluation.scoring import LEAST_EVENTS
from motor_jax.evaluation.status import Status
from motor_jax.labels.file import Labels

_EVENTS_FOR_FOUR_KNOTS = 100
_POINTS = 60
_LEAST_IN_A_TAIL = 10  # subjects, so that no end of the curve is one subject's risk


class CalibrationCurve(NamedTuple):
    predicted: np.ndarray
    observed: np.ndarray
    low: np.ndarray
    high: np.ndarray


def calibration_curve(
    labels: Labels, risk: np.ndarray, days: float, death_competes: bool
) -> CalibrationCurve | None:
    """A logistic regression on a natural spline of the log odds, with weights for censoring.

    The 95% band is from the sandwich variance over subjects.
    """
    kept = can_be_followed(labels, days) & ~is_certain(risk)
    if labels.subjects_among(kept) < 3 * _LEAST_IN_A_TAIL:
        return None
    labels = labels[kept]
    risk = risk[kept]
    status = Status(labels, days, death_competes)
    events = labels.subjects_among(status.is_case)
    odds = log_odds(risk)
    knots = np.unique(
        np.quantile(odds, [0.05, 0.35, 0.65, 0.95] if events >= _EVENTS_FOR_FOUR_KNOTS else [0.1, 0.5, 0.9])
    )
    if not status.is_defined or events < LEAST_EVENTS or len(knots) < 2:
        return None
    spline = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")

    def design(x: np.ndarray) -> np.ndarray:
        inside = np.clip(x, knots[0], knots[-1])
        return (spline(inside) + spline(inside, 1) * (x - inside)[:, None]).T

    rows = design(odds)
    weight = status.inverse_weights(labels.weight, status.tally(labels.weight)[0])
    if (beta := logistic_fit(rows, np.zeros(len(odds)), status.is_case, weight)) is None:
        return None
    fitted = expit(beta @ rows)
    _, subject = np.unique(labels.group_ids, return_inverse=True)
    scores = np.array([np.bincount(subject, own) for own in rows * (weight * (status.is_case - fitted))])
    influence = np.linalg.solve((rows * (weight * fitted * (1 - fitted))) @ rows.T, scores)
    tail = max(0.01, _LEAST_IN_A_TAIL / labels.subjects_among())
    predicted = np.linspace(np.quantile(risk, tail), np.quantile(risk, 1 - tail), _POINTS)
    points = design(log_odds(predicted))
    error = np.sum(points * (influence @ influence.T @ points), axis=0) ** 0.5
    return CalibrationCurve(predicted, *(expit(beta @ points + z * error) for z in (0, -1.96, 1.96)))
