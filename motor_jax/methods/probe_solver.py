"""A piecewise exponential model on frozen states, solved by Newton's method.

    log λ[row, piece] = M_p(state[row]) · β + α[piece]

Here p is the run's piece that encloses `piece`. The penalty is ½ l2 ‖β‖² + ½ smoothing Σ (α[q+1] − α[q])²,
which leaves the common level of the intercepts, the bias, free. The whole is strictly convex.
For yes/no labels it is logistic regression on the state itself.
"""

from dataclasses import dataclass

import numpy as np
import scipy.linalg
from scipy.special import expit

from motor_jax.curves import exposure_days, piece_of
from motor_jax.labels.file import Labels
from motor_jax.messages import MotorError

_MOST_ITERATIONS = 100
_TOLERANCE = 1e-9  # of the Newton decrement, per event
_CHUNK_ROWS = 8_192


def events_and_exposure(labels: Labels, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """weight × δ and weight × U, each [rows, pieces]. A yes/no label is one trial."""
    cases, weight = (labels.weight * labels.observed)[:, None], labels.weight[:, None]
    if labels.is_binary:
        return cases, weight
    return cases * (piece_of(labels.days, starts)[:, None] == np.arange(len(starts))), weight * exposure_days(
        labels.days, starts
    )


@dataclass(frozen=True)
class ProbeProblem:
    states: np.ndarray  # [rows, width]
    maps: np.ndarray  # [run pieces, width, rank]: M_p = state @ maps[p]
    enclosing: np.ndarray  # [pieces], rising
    events: np.ndarray  # [rows, pieces]: weight × δ
    exposure: np.ndarray  # [rows, pieces]: weight × U
    logistic: bool = False

    @classmethod
    def of(
        cls,
        states: np.ndarray,
        maps: np.ndarray,
        run_starts: np.ndarray,
        starts: np.ndarray,
        labels: Labels,
    ) -> "ProbeProblem":
        outcomes = events_and_exposure(labels, starts)
        if labels.is_binary:
            return cls(states, np.eye(states.shape[1])[None], np.zeros(1, int), *outcomes, logistic=True)
        return cls(states, maps, piece_of(starts, run_starts), *outcomes)

    @property
    def rank(self) -> int:
        return self.maps.shape[2]

    def start(self) -> np.ndarray:
        """β then α, with no effect of the state and one constant hazard."""
        rate = self.events.sum() / self.exposure.sum()
        return np.concatenate([np.zeros(self.rank), np.full(len(self.enclosing), np.log(rate))])

    def coefficients(self, theta: np.ndarray) -> np.ndarray:
        """[width, pieces]: what to multiply the state by."""
        return (self.maps @ theta[: self.rank])[self.enclosing].T

    def solve(self, l2: float, smoothing: float, theta: np.ndarray) -> np.ndarray:
        differences = np.diff(np.eye(len(self.enclosing)), axis=0)
        penalty = scipy.linalg.block_diag(l2 * np.eye(self.rank), smoothing * differences.T @ differences)
        value, expected = self._objective(theta, penalty)
        for _ in range(_MOST_ITERATIONS):
            gradient = self._gradient(expected) + penalty @ theta
            direction = -np.linalg.solve(self._hessian(self._curvature(expected)) + penalty, gradient)
            decrement = -gradient @ direction
            if decrement <= _TOLERANCE * self.events.sum():
                return theta + direction
            for length in 0.5 ** np.arange(40):
                tried, expected = self._objective(theta + length * direction, penalty)
                if tried <= value - 1e-4 * length * decrement:
                    break
            theta, value = theta + length * direction, tried
        raise MotorError("The probe did not converge. Check the labels for extreme days or weights.")

    def _objective(self, theta: np.ndarray, penalty: np.ndarray) -> tuple[float, np.ndarray]:
        log_hazard = self.states @ self.coefficients(theta) + theta[self.rank :]
        if self.logistic:
            expected, cost = expit(log_hazard) * self.exposure, np.logaddexp(0, log_hazard) * self.exposure
        else:  # only a rejected step gets as high as the cap
            expected = cost = np.exp(np.minimum(log_hazard, 100)) * self.exposure
        return (cost - self.events * log_hazard).sum() + theta @ penalty @ theta / 2, expected

    def _curvature(self, expected: np.ndarray) -> np.ndarray:
        return expected * (1 - expected / self.exposure) if self.logistic else expected

    def _gradient(self, expected: np.ndarray) -> np.ndarray:
        slope = expected - self.events
        return np.concatenate([self._through_maps(slope).sum(axis=1), slope.sum(axis=0)])

    def _through_maps(self, per_piece: np.ndarray) -> np.ndarray:
        """[rank, pieces]: Σ over rows of per_piece × M_p."""
        return np.einsum("qw,qwd->dq", per_piece.T @ self.states, self.maps[self.enclosing])

    def _hessian(self, expected: np.ndarray) -> np.ndarray:
        by_beta = np.zeros((self.rank, self.rank))
        for piece in np.unique(self.enclosing):
            root = np.sqrt(expected[:, self.enclosing == piece].sum(axis=1))
            at_risk = np.flatnonzero(root)
            gram = np.zeros((self.states.shape[1],) * 2)
            for rows in np.split(at_risk, range(_CHUNK_ROWS, len(at_risk), _CHUNK_ROWS)):
                scaled = self.states[rows] * root[rows, None]
                gram += scaled.T @ scaled
            by_beta += self.maps[piece].T @ gram @ self.maps[piece]
        cross = self._through_maps(expected)
        return np.block([[by_beta, cross], [cross.T, np.diag(expected.sum(axis=0))]])
