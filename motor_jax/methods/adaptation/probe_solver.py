"""A piecewise exponential model on frozen states, solved by Newton's method.

    log λ[row, piece] = M_p(state[row]) · β + α[piece]

Here p is the run's piece that encloses `piece`. The penalty is ½ l2 ‖β‖² + ½ smoothing Σ (α[q+1] − α[q])²,
which leaves the common level of the intercepts, the bias, free. The whole is strictly convex.
For yes/no labels it is logistic regression, with one piece.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import scipy.linalg
from scipy.special import expit

from motor_jax.labels.file import Labels
from motor_jax.messages import MotorError
from motor_jax.parallel.cores import in_threads
from motor_jax.predictions.likelihood import (
    event_indicators,
    exposure_days,
    likelihood_term,
    logistic_term,
    piece_of,
)

_MOST_ITERATIONS = 100
_TOLERANCE = 1e-9  # of the Newton decrement, per event
_GOOD_PROGRESS = 0.01  # a Hessian serves again while each step cuts the decrement to this share
_CHUNK_ROWS = 2_048  # which fit in the cache

# From some rows, with their log λ and weight × U as [pieces that any of them reaches, rows], to a term to be summed
# and a weight for each of those cells.
_OfChunk = Callable[[slice, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def events_and_exposure(labels: Labels, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """weight × δ and weight × U, each [rows, pieces]. A yes/no label is one trial."""
    weight = labels.weight[:, None]
    if labels.is_binary:
        return weight * labels.observed[:, None], weight
    events = event_indicators(labels.days, labels.observed, starts)
    return weight * events, weight * exposure_days(labels.days, starts)


@dataclass
class ProbeProblem:
    states: np.ndarray  # [rows, width], the longest followed first: those at risk in a piece are a prefix
    maps: np.ndarray  # [run pieces, width, rank]: M_p = state @ maps[p]
    enclosing: np.ndarray  # [pieces], rising
    events: np.ndarray  # [rows, pieces]: weight × δ
    exposure: np.ndarray  # [rows, pieces]: weight × U
    logistic: bool = False
    _last_hessian: np.ndarray | None = None  # which the next penalty starts from

    @classmethod
    def of(
        cls, states: np.ndarray, maps: np.ndarray, run_starts: np.ndarray, starts: np.ndarray, labels: Labels
    ) -> Self:
        events, exposure = events_and_exposure(labels, starts)
        if labels.is_binary:
            return cls(states, maps, np.zeros(1, int), events, exposure, logistic=True)
        order = np.argsort(-labels.days, kind="stable")
        return cls(states[order], maps, piece_of(starts, run_starts), events[order], exposure[order])

    @property
    def rank(self) -> int:
        return self.maps.shape[2]

    @cached_property
    def total_events(self) -> float:
        return self.events.sum()

    def start(self) -> np.ndarray:
        """β then α, with no effect of the state and one constant hazard."""
        rate = self.total_events / self.exposure.sum()
        return np.concatenate([np.zeros(self.rank), np.full(len(self.enclosing), np.log(rate))])

    def coefficients(self, theta: np.ndarray) -> np.ndarray:
        """[width, pieces]: what to multiply the state by."""
        return (self.maps @ theta[: self.rank])[self.enclosing].T

    def solve(self, l2: float, smoothing: float, theta: np.ndarray) -> np.ndarray:
        differences = np.diff(np.eye(len(self.enclosing)), axis=0)
        penalty = scipy.linalg.block_diag(l2 * np.eye(self.rank), smoothing * differences.T @ differences)
        value, gradient = self._objective(theta, penalty)
        decrement = np.inf
        for _ in range(_MOST_ITERATIONS):
            direction = (
                None
                if self._last_hessian is None
                else -np.linalg.solve(self._last_hessian + penalty, gradient)
            )
            if direction is None or -gradient @ direction > _GOOD_PROGRESS * decrement:
                self._last_hessian = self._hessian(theta)
                direction = -np.linalg.solve(self._last_hessian + penalty, gradient)
            decrement = -gradient @ direction
            if decrement <= _TOLERANCE * self.total_events:
                return theta + direction
            for length in 0.5 ** np.arange(40):
                tried, gradient = self._objective(theta + length * direction, penalty)
                if tried <= value - 1e-4 * length * decrement:
                    break
            theta = theta + length * direction
            value = tried
        raise MotorError("The probe did not converge. Check the labels for extreme days or weights.")

    def _objective(self, theta: np.ndarray, penalty: np.ndarray) -> tuple[float, np.ndarray]:
        """Its value and gradient."""

        def of_chunk(rows: slice, linear: np.ndarray, exposure: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            events = self.events[rows, : len(linear)].T
            terms, expected = (logistic_term if self.logistic else likelihood_term)(linear, events, exposure)
            return terms.sum(), expected

        cost, totals, moments = self._summed(theta, of_chunk)
        gradient = np.concatenate([self._through_maps(moments).sum(axis=1), totals]) - self._observed
        return float(cost) + theta @ penalty @ theta / 2, gradient + penalty @ theta

    def _hessian(self, theta: np.ndarray) -> np.ndarray:
        """Of the likelihood. Its costliest block is summed in float32, as it only steers the steps."""

        def of_chunk(rows: slice, linear: np.ndarray, exposure: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            curvature = exposure * (expit(linear) * expit(-linear) if self.logistic else np.exp(linear))
            states = self.states[rows].astype(np.float32)
            grams = np.zeros((len(self.maps), *(states.shape[1],) * 2), np.float32)
            enclosing = self.enclosing[: len(linear)]
            for piece in np.unique(enclosing):
                root = np.sqrt(curvature[enclosing == piece].sum(axis=0)).astype(np.float32)
                scaled = states * root[:, None]
                grams[piece] = scaled.T @ scaled
            return grams, curvature

        grams, totals, moments = self._summed(theta, of_chunk)
        by_beta = (self.maps.mT @ grams @ self.maps).sum(axis=0)
        cross = self._through_maps(moments)
        return np.block([[by_beta, cross], [cross.T, np.diag(totals)]])

    def _summed(self, theta: np.ndarray, of_chunk: _OfChunk) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Over all rows: the term of `of_chunk`, and in each piece its weights and the states times those."""
        coefficients = self.coefficients(theta).T
        intercepts = theta[self.rank :, None]

        def sums(start: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            rows = slice(start, start + _CHUNK_ROWS)
            pieces = self._pieces_reached(start)
            linear = coefficients[:pieces] @ self.states[rows].T + intercepts[:pieces]
            if not self.logistic:  # only a step that will be rejected gets as high as the cap
                linear = np.minimum(linear, 100)
            term, weights = of_chunk(rows, linear, self.exposure[rows, :pieces].T)
            return term, weights.sum(axis=1), weights @ self.states[rows]

        total = np.zeros(())
        totals = np.zeros(len(self.enclosing))
        moments = np.zeros((len(self.enclosing), self.states.shape[1]))
        for term, weight, moment in in_threads(sums, range(0, len(self.states), _CHUNK_ROWS)):
            total = total + term
            totals[: len(weight)] += weight
            moments[: len(weight)] += moment
        return total, totals, moments

    def _pieces_reached(self, first_row: int) -> int:
        """By that row or a later one. An event exactly at a piece's start is in that piece, with no time at risk."""
        return min(int(np.count_nonzero(self.exposure[first_row])) + 1, len(self.enclosing))

    @cached_property
    def _observed(self) -> np.ndarray:
        """Σ weight × δ × log λ is this times θ."""
        by_beta = self._through_maps(self.events.T @ self.states).sum(axis=1)
        return np.concatenate([by_beta, self.events.sum(axis=0)])

    def _through_maps(self, moments: np.ndarray) -> np.ndarray:
        """[rank, pieces]: sums of states in each piece, as sums of M_p."""
        return np.einsum("qw,qwd->dq", moments, self.maps[self.enclosing])
