"""Predicted risks beside observed ones, for the figures. With a competing death, both are cumulative incidences."""

from itertools import pairwise

import numpy as np

from motor_jax.io.disclosure import pooled_ends
from motor_jax.labels.file import Labels
from motor_jax.predictions.curves import BinaryPredictions, Predicted
from motor_jax.predictions.risks import Scorable, is_absolute


def aalen_johansen(labels: Labels, days: np.ndarray, competing: bool) -> np.ndarray:
    """The share with the outcome by each day. If death censors, this is 1 less the Kaplan-Meier estimate."""
    times, at = np.unique(labels.days, return_inverse=True)
    at_risk = np.cumsum(np.bincount(at, labels.weight)[::-1])[::-1]
    cases = np.bincount(at, labels.weight * labels.observed) / at_risk
    deaths = (
        np.bincount(at, labels.weight * labels.competing) / at_risk
        if competing and labels.competing is not None
        else 0
    )
    before = np.cumprod(np.concatenate([[1], 1 - cases - deaths]))[:-1]
    return np.concatenate([[0], np.cumsum(before * cases)])[np.searchsorted(times, days, "right")]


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
        own = labels[rows]
        observed = (
            np.average(own.observed, weights=own.weight)
            if own.is_binary
            else aalen_johansen(own, np.array([days]), shows_incidence(labels, predicted))[0]
        )
        points.append((np.average(risk[rows], weights=own.weight), observed))
    return np.reshape(points, (-1, 2)).T
