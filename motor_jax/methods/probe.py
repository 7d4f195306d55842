"""The linear probe: one new task vector on a frozen run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from motor_jax.config import Config, ProbeConfig
from motor_jax.curves import Curves, weighted_quantile
from motor_jax.kernels.tile import MAX_LOG_HAZARD
from motor_jax.labels.file import Labels
from motor_jax.methods.probe_solver import ProbeProblem
from motor_jax.outputs import PathLike
from motor_jax.pretrained.embed import states_at
from motor_jax.pretrained.run import Run, copy_run, load_run, open_data, require_same_held_out
from motor_jax.records.dataset import Dataset
from motor_jax.work.journal import Work

_SMOOTHINGS = (3.0, 30.0, 300.0)
_L2_PER_EVENT = (1e2, 1e-4)  # the path's ends, for features of unit variance
_PATIENCE = 3


@dataclass(frozen=True)
class LinearHazards:
    """log λ = state @ coefficients + intercepts, where column q of `coefficients` is M_p's map times β."""

    piece_starts_days: np.ndarray
    coefficients: np.ndarray
    intercepts: np.ndarray
    beta: np.ndarray

    def __call__(self, states: np.ndarray) -> Curves:
        # Not a BLAS product, whose rounding depends on a row's place and would break ties.
        log_hazard = np.einsum("rw,wq->rq", states.astype(float), self.coefficients) + self.intercepts
        return Curves(self.piece_starts_days, np.exp(np.minimum(log_hazard, MAX_LOG_HAZARD)))


@dataclass(frozen=True)
class Probe:
    run: Run
    hazards: LinearHazards

    @classmethod
    def fit(
        cls, dataset: Dataset, labels: Labels, is_train: np.ndarray, config: Config, run: Run
    ) -> tuple[Self, list[dict[str, Any]]]:
        require_same_held_out(run._fingerprint, dataset, run.path)
        states = states_at(run, dataset, labels)
        maps = np.asarray(run._model.head.maps, float).transpose(1, 0, 2)
        hazards, tried = fit_hazards(
            states, labels, is_train, maps, run._catalogue.piece_starts_days, config.probe
        )
        return cls(run, hazards), tried

    def open_data(self, data: PathLike, work: Work) -> Dataset:
        dataset = open_data(self.run, data, work)
        require_same_held_out(self.run._fingerprint, dataset, self.run.path)
        return dataset

    def predict(self, dataset: Dataset, labels: Labels) -> Curves:
        return self.hazards(states_at(self.run, dataset, labels))

    def save(self, folder: Path) -> None:
        copy_run(self.run, folder / "run")
        np.savez(folder / "weights.npz", **vars(self.hazards))

    @classmethod
    def load(cls, folder: Path, config: Config) -> Self:
        with np.load(folder / "weights.npz") as weights:
            return cls(load_run(folder / "run"), LinearHazards(**weights))


def fit_hazards(
    states: np.ndarray,
    labels: Labels,
    is_train: np.ndarray,
    maps: np.ndarray,
    run_starts: np.ndarray,
    config: ProbeConfig,
) -> tuple[LinearHazards, list[dict[str, Any]]]:
    """Follows the L2 path, then varies the smoothing at its best point, by the other rows' likelihood."""
    train, tuning, tuning_states = labels[is_train], labels[~is_train], states[~is_train]
    shares = np.arange(1, config.quantiles) / config.quantiles
    quantiles = weighted_quantile(train.days[train.observed], train.weight[train.observed], shares)
    starts = np.unique([*run_starts, *quantiles])
    mean = np.average(states[is_train], axis=0, weights=train.weight)
    centred = states[is_train] - mean
    problem = ProbeProblem.of(centred, maps, run_starts, starts, train.outcomes)
    covariance = (centred.T * train.weight) @ centred / train.weight.sum()
    variance = max(np.mean(np.sum(maps * (covariance @ maps), axis=1)), 1e-12)  # of an entry of M_p
    tried: list[dict[str, Any]] = []
    fits: list[tuple[np.ndarray, LinearHazards]] = []

    def attempt(l2: float, smoothing: float, start: np.ndarray) -> int:
        """Fits from `start`, and returns the place of the best fit so far."""
        theta = problem.solve(l2 * variance * problem.events.sum(), smoothing, start)
        coefficients = problem.coefficients(theta)
        hazards = LinearHazards(
            starts, coefficients, theta[problem.rank :] - mean @ coefficients, theta[: problem.rank]
        )
        fits.append((theta, hazards))
        tried.append(
            {"l2": l2, "smoothing": smoothing, "tuning_loss": hazards(tuning_states).loss(*tuning.outcomes)}
        )
        return int(np.argmin([trial["tuning_loss"] for trial in tried]))

    for l2 in np.geomspace(*_L2_PER_EVENT, config.penalties).tolist():
        best = attempt(l2, _SMOOTHINGS[1], fits[-1][0] if fits else problem.start())
        if len(tried) - best > _PATIENCE:
            break
    for smoothing in _SMOOTHINGS[::2]:
        best = attempt(tried[best]["l2"], smoothing, fits[best][0])
    return fits[best][1], tried
