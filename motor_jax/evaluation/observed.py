"""Predicted risks beside observed ones, for the figures. With competing events, both are cumulative incidences."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import expit

from motor_jax.evaluation.calendar import can_be_followed
from motor_jax.evaluation.measures import status_of
from motor_jax.evaluation.scoring import LEAST_EVENTS
from motor_jax.io.disclosure import pooled_ends
from motor_jax.labels.file import Labels
from motor_jax.metrics.horizon import Status
from motor_jax.metrics.logistic import is_certain, log_odds, logistic_fit
from motor_jax.metrics.nonparametric import incidence_by
from motor_jax.predictions.curves import BinaryPredictions, Predicted
from motor_jax.predictions.risks import Scorable, is_absolute

_EVENTS_FOR_FOUR_KNOTS = 100
_POINTS = 60
_LEAST_IN_A_TAIL = 10  # subjects, so that no end of the curve is one subject's risk


def aalen_johansen(labels: Labels, days: np.ndarray, competing: bool) -> np.ndarray:
    """The share with the outcome by each day. If competing events censor, this is 1 less the Kaplan-Meier estimate."""
    has_competed = labels.competing if competing else None
    return incidence_by(labels.observed, labels.days, days, has_competed, labels.weight)


def incidence_curve(labels: Labels, days: np.ndarray, competing: bool) -> tuple[np.ndarray, np.ndarray]:
    """`aalen_johansen` at day 0, and at those of `days` that enough cases lie between to show no one's own time."""
    by_then = [labels.subjects_among(labels.observed & (labels.days <= day)) for day in days]
    shown = np.append(0, days[pooled_ends(np.diff(by_then, prepend=0))])
    return shown, aalen_johansen(labels, shown, competing)


def shows_incidence(labels: Labels, predicted: Scorable) -> bool:
    return is_absolute(predicted) and labels.competing is not None


def predicted_risk(labels: Labels, predicted: Predicted, days: float) -> np.ndarray:
    if isinstance(predicted, BinaryPredictions):
        return predicted.probability
    return predicted.absolute_risk(days) if shows_incidence(labels, predicted) else predicted.risk(days)


def risk_groups(labels: Labels, risk: np.ndarray, groups: int) -> list[np.ndarray]:
    """The rows in groups of about equal weight, by rising risk. Equal risks share a group."""
    _, level = np.unique(risk, return_inverse=True)
    weight = np.bincount(level, labels.weight)
    group = ((np.cumsum(weight) - weight / 2) / weight.sum() * groups).astype(int)[level]
    return [np.flatnonzero(group == number) for number in np.unique(group)]


def calibration_points(labels: Labels, predicted: Predicted, days: float, groups: int) -> np.ndarray:
    """[2, groups]: the mean predicted risk by `days`, and the observed one. Groups with few cases are joined."""
    risk = predicted_risk(labels, predicted, days)
    points = []
    tenths = risk_groups(labels, risk, groups)
    is_case = labels.observed if labels.is_binary else labels.observed & (labels.days <= days)
    ends = pooled_ends([labels.subjects_among(rows[is_case[rows]]) for rows in tenths]) + 1
    for first, end in pairwise([0, *ends]):
        rows = np.concatenate(tenths[first:end])
        group = labels[rows]
        observed = (
            np.average(group.observed, weights=group.weight)
            if group.is_binary
            else aalen_johansen(group, np.array([days]), shows_incidence(labels, predicted))[0]
        )
        points.append((np.average(risk[rows], weights=group.weight), observed))
    return np.reshape(points, (-1, 2)).T


class DiscriminationCurve(NamedTuple):
    """From the highest threshold to the lowest."""

    sensitivity: np.ndarray
    false_positive_rate: np.ndarray
    precision: np.ndarray


def discrimination_curve(labels: Labels, status: Status, risk: np.ndarray) -> DiscriminationCurve:
    """With the AUC's weights for censoring, and with enough cases between its points to show no one's own risk."""
    weight = status.inverse_weights(labels.weight, status.tally(labels.weight))
    of_cases = np.quantile(risk[status.is_case], np.linspace(0, 1, _POINTS), method="lower")
    levels = np.unique([risk.min(), *of_cases])[::-1]
    stratum = np.searchsorted(-levels, -risk)
    case_rows = np.flatnonzero(status.is_case)
    subjects = [
        labels.subjects_among(case_rows[stratum[case_rows] == number]) for number in range(len(levels))
    ]
    ends = pooled_ends(subjects)
    cases, controls = (
        np.cumsum(np.bincount(stratum, weight * rows))[ends] for rows in (status.is_case, ~status.is_case)
    )
    return DiscriminationCurve(cases / cases[-1], controls / controls[-1], cases / (cases + controls))


class CalibrationCurve(NamedTuple):
    predicted: np.ndarray
    observed: np.ndarray
    low: np.ndarray
    high: np.ndarray


def calibration_curve(
    labels: Labels, risk: np.ndarray, days: float, events_compete: bool
) -> CalibrationCurve | None:
    """A logistic regression on a natural spline of the log odds, with weights for censoring.

    The 95% band is from the sandwich variance over subjects.
    """
    kept = can_be_followed(labels, days) & ~is_certain(risk)
    if labels.subjects_among(kept) < 3 * _LEAST_IN_A_TAIL:
        return None
    labels = labels[kept]
    risk = risk[kept]
    status = status_of(labels, days, events_compete)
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
    weight = status.inverse_weights(labels.weight, status.tally(labels.weight))
    if (beta := logistic_fit(rows, 0, status.is_case, weight)) is None:
        return None
    fitted = expit(beta @ rows)
    _, subject = np.unique(labels.group_ids, return_inverse=True)
    scores = np.array([np.bincount(subject, terms) for terms in rows * (weight * (status.is_case - fitted))])
    influence = np.linalg.solve((rows * (weight * fitted * (1 - fitted))) @ rows.T, scores)
    tail = max(0.01, _LEAST_IN_A_TAIL / labels.subjects_among())
    predicted = np.linspace(np.quantile(risk, tail), np.quantile(risk, 1 - tail), _POINTS)
    points = design(log_odds(predicted))
    error = np.sum(points * (influence @ influence.T @ points), axis=0) ** 0.5
    return CalibrationCurve(predicted, *(expit(beta @ points + z * error) for z in (0, -1.96, 1.96)))
