"""The Cox baseline: elastic net on count features."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from motor_jax.config import Config, CoxConfig, RecordsConfig
from motor_jax.corpus.vocabulary import Vocabulary
from motor_jax.curves import Curves, weighted_quantile
from motor_jax.kernels.tile import MAX_LOG_HAZARD
from motor_jax.labels.file import Labels
from motor_jax.methods.counts import AGE_FEATURES, count_features, count_vocabulary, subjects_per_feature
from motor_jax.methods.cox_solver import CoxProblem
from motor_jax.outputs import PathLike
from motor_jax.records.dataset import Dataset
from motor_jax.work.journal import Work

_GRIDS = (8, 16, 32)
_SMALLEST_PENALTY = 1e-3  # as a share of the largest
_PATIENCE = 4


@dataclass(frozen=True)
class ProportionalHazards:
    log_counts: np.ndarray  # whether counts enter as log(1 + count)
    coefficients: np.ndarray
    intercept: np.ndarray  # makes the mean training score 0
    piece_starts_days: np.ndarray
    baseline_per_day: np.ndarray

    def __call__(self, features: sparse.csr_array) -> Curves:
        score = _transformed(features, bool(self.log_counts)) @ self.coefficients + self.intercept
        hazards = np.exp(np.minimum(score, 100))[:, None] * self.baseline_per_day
        return Curves(self.piece_starts_days, np.minimum(hazards, np.exp(MAX_LOG_HAZARD)))


@dataclass(frozen=True)
class Cox:
    records: RecordsConfig
    vocabulary: Vocabulary
    hazards: ProportionalHazards

    @classmethod
    def fit(
        cls, dataset: Dataset, labels: Labels, is_train: np.ndarray, config: Config
    ) -> tuple[Self, list[dict[str, Any]]]:
        vocabulary = count_vocabulary(dataset, labels[is_train], config.corpus, min(config.cox.min_subjects))
        features = count_features(dataset, labels, vocabulary)
        with threadpool_limits(1, "blas"):  # the solver's vectors are so short that threads only wait
            hazards, tried = fit_hazards(features, labels, is_train, config.cox)
        return cls(config.records, vocabulary, hazards), tried

    def open_data(self, data: PathLike, work: Work) -> Dataset:
        return Dataset(data, self.records, self.vocabulary.links, work)

    def predict(self, dataset: Dataset, labels: Labels) -> Curves:
        return self.hazards(count_features(dataset, labels, self.vocabulary))

    def save(self, folder: Path) -> None:
        self.vocabulary.save(folder)
        np.savez(folder / "weights.npz", **vars(self.hazards))

    @classmethod
    def load(cls, folder: Path, config: Config) -> Self:
        with np.load(folder / "weights.npz") as weights:
            return cls(config.records, Vocabulary.load(folder), ProportionalHazards(**weights))


def fit_hazards(
    features: sparse.csr_array, labels: Labels, is_train: np.ndarray, config: CoxConfig
) -> tuple[ProportionalHazards, list[dict[str, Any]]]:
    """Tries each setting along its penalty path, and each grid, and keeps the best on the other rows."""
    train, tuning = labels[is_train], labels[~is_train]
    train_features, tuning_features = features[is_train], features[~is_train]
    problem = CoxProblem(*train.outcomes)
    subjects = subjects_per_feature(train_features, train.subject_ids)
    subjects[-AGE_FEATURES:] = max(config.min_subjects)
    tried: list[dict[str, Any]] = []
    best, best_loss = None, np.inf
    for least, log_counts, l1_ratio in product(config.min_subjects, (True, False), config.l1_ratios):
        matrix = _transformed(train_features, log_counts)
        losses = []
        for penalty, coefficients in _path(
            problem, matrix, train.weight, subjects >= least, l1_ratio, config.penalties
        ):
            score = matrix @ coefficients
            intercept = -np.average(score, weights=train.weight)
            jumps = problem.baseline_hazard(score + intercept)
            grids = [
                ProportionalHazards(
                    np.array(log_counts), coefficients, intercept, *_on_grid(problem, jumps, train, size)
                )
                for size in _GRIDS
            ]
            grid_losses = [hazards(tuning_features).loss(*tuning.outcomes) for hazards in grids]
            grid = int(np.argmin(grid_losses))
            losses.append(grid_losses[grid])
            settings = {
                "min_subjects": least,
                "log_counts": log_counts,
                "l1_ratio": l1_ratio,
                "penalty": penalty,
            }
            used = int(np.count_nonzero(coefficients))
            tried.append(settings | {"quantiles": _GRIDS[grid], "features": used, "tuning_loss": losses[-1]})
            if losses[-1] < best_loss:
                best, best_loss = grids[grid], losses[-1]
            if len(losses) - np.argmin(losses) > _PATIENCE:
                break
    assert best is not None
    return best, tried


def _transformed(features: sparse.csr_array, log_counts: bool) -> sparse.csr_array:
    is_count = log_counts & (features.indices < features.shape[1] - AGE_FEATURES)
    values = np.where(is_count, np.log1p(features.data), features.data)
    return sparse.csr_array((values, features.indices, features.indptr), features.shape)


def _path(
    problem: CoxProblem,
    matrix: sparse.csr_array,
    weight: np.ndarray,
    allowed: np.ndarray,
    l1_ratio: float,
    length: int,
) -> Iterator[tuple[float, np.ndarray]]:
    """Penalises columns scaled to unit variance, as glmnet does, and gives coefficients on their own scale."""
    share = weight / weight.sum()
    mean_square = share @ matrix.power(2)
    variance = mean_square - (share @ matrix) ** 2
    columns = np.flatnonzero(allowed & (variance > 1e-9 * mean_square))
    scale = variance[columns] ** -0.5
    scaled = sparse.csc_array(matrix[:, columns] * scale)
    penalties = problem.largest_penalty(scaled, l1_ratio) * np.geomspace(1, _SMALLEST_PENALTY, length)
    for penalty, beta in zip(penalties.tolist(), problem.path(scaled, l1_ratio, penalties), strict=True):
        coefficients = np.zeros(matrix.shape[1])
        coefficients[columns] = beta * scale
        yield penalty, coefficients


def _on_grid(
    problem: CoxProblem, jumps: np.ndarray, train: Labels, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Differences of the cumulative hazard between quantiles of the training event times."""
    quantiles = weighted_quantile(
        train.days[train.observed], train.weight[train.observed], np.arange(1, size + 1) / size
    )
    # Each edge is an event time, so that no piece is left without an event and so with no hazard.
    ends = np.unique(np.searchsorted(problem.event_days, quantiles, side="right") - 1)
    edges = np.concatenate([[0], problem.event_days[ends]])
    return edges[:-1], np.diff(np.cumsum(jumps)[ends], prepend=0) / np.diff(edges)
