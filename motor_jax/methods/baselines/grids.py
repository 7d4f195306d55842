"""Baselines give differences of their cumulative hazard between quantiles of the training event times."""

from collections.abc import Mapping

import numpy as np

from motor_jax.kernels.tile import MAX_LOG_HAZARD
from motor_jax.labels.file import Labels
from motor_jax.methods.baselines.solvers import CoxProblem
from motor_jax.predictions.curves import Curves, weighted_quantile
from motor_jax.predictions.likelihood import exposure_days

_TOO_MANY_TO_MISS = 5  # events: where so many are expected, none is seen under 1% of the time


def quantile_edges(train: Labels, size: int) -> np.ndarray:
    """0, then an event time at each quantile through the last, so that no piece is left without an event."""
    cases = train[train.observed]
    days = np.unique(cases.days)
    quantiles = weighted_quantile(cases.days, cases.weight, np.arange(1, size + 1) / size)
    return np.unique([0, *days[np.searchsorted(days, quantiles, side="right") - 1]])


def curve_edges(train: Labels, size: int) -> np.ndarray:
    """The quantile edges, unless follow-up goes on long after the last event, as it does after an acute outcome.

    The last piece's hazard holds on for ever. So that piece is then stretched to spread its events over all the
    time at risk from its start.
    """
    edges = quantile_edges(train, size)
    start, end = edges[-2:]
    within, after = train.weight @ exposure_days(train.days, edges[-2:])
    if train.weight @ (train.observed & (train.days > start)) * after / within > _TOO_MANY_TO_MISS:
        edges[-1] += (end - start) * after / within
    return edges


def on_grid(edges: np.ndarray, cumulative_hazard: np.ndarray) -> Curves:
    """From each row's cumulative hazard at the edges after 0. The last piece's hazard holds on after its end."""
    hazards = np.diff(cumulative_hazard, prepend=0) / np.diff(edges)
    return Curves(edges[:-1], np.clip(hazards, 0, np.exp(MAX_LOG_HAZARD)))


def breslow(
    cox: CoxProblem, score: np.ndarray, grids: Mapping[int, np.ndarray]
) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """For each grid, where its pieces start and the hazard in them at a score of 0."""
    cumulative = np.cumsum(np.append(0, cox.baseline_hazard(score)))
    baselines = {}
    for size, edges in grids.items():
        at_edges = cumulative[np.searchsorted(cox.event_days, edges, side="right")]
        baselines[size] = edges[:-1], np.diff(at_edges) / np.diff(edges)
    return baselines


def proportional(score: np.ndarray, piece_starts_days: np.ndarray, baseline_per_day: np.ndarray) -> Curves:
    hazards = np.exp(np.minimum(score, 100))[:, None] * baseline_per_day
    return Curves(piece_starts_days, np.minimum(hazards, np.exp(MAX_LOG_HAZARD)))
