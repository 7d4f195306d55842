"""Boosted trees, through LightGBM.

For times to an event they fit proportional hazards: a Poisson regression of δ, with each row's Nelson-Aalen cumulative
hazard as its exposure. The baseline hazard is then estimated anew, as for Cox.
"""

import threading
from concurrent.futures import CancelledError
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit

from motor_jax.labels.file import Labels
from motor_jax.methods.baselines.grids import breslow, proportional
from motor_jax.methods.baselines.solvers import CoxProblem
from motor_jax.methods.features.columns import Columns
from motor_jax.methods.features.counts import Matrix
from motor_jax.methods.method import Importance, Method, OneHead
from motor_jax.methods.problem import Problem, Search
from motor_jax.parallel.cores import idle_cores, in_threads, one_thread_each, usable_cores
from motor_jax.predictions.curves import BinaryPredictions, Predicted

_PATIENCE_TIMES_RATE = 2  # so 100 rounds at a learning rate of 0.02
_MOSTLY = 0.65  # of the rows
_VALUES_PER_THREAD = 1_000_000  # with fewer, a thread waits longer than it works
_ROWS_AT_ONCE = 20_000
_MEAN_LEAD = 3.0  # in log likelihood: of the mean of the fits over any one, which tuning also stopped


@dataclass(frozen=True)
class BoostedTrees:
    columns: np.ndarray
    # LightGBM's own format, in UTF-8. Several, whose scores are averaged, have NUL between.
    model_text: np.ndarray
    piece_starts_days: np.ndarray = field(default_factory=lambda: np.zeros(0))  # yes/no labels have none
    baseline_per_day: np.ndarray = field(default_factory=lambda: np.zeros(0))
    lifts: np.ndarray = field(default_factory=lambda: np.zeros(0))  # see `_lifts`

    def __call__(self, matrix: Matrix) -> Predicted:
        return self.from_score(self.score(matrix))

    def from_score(self, score: np.ndarray) -> Predicted:
        if not len(self.piece_starts_days):
            return BinaryPredictions(expit(score))
        return proportional(score, self.piece_starts_days, self.baseline_per_day)

    def score(self, matrix: Matrix) -> np.ndarray:
        values = _values(matrix, self.columns, self.lifts)
        boosters = self._boosters

        def mean_score(start: int) -> np.ndarray:
            rows = values[start : start + _ROWS_AT_ONCE]
            return np.mean([_score(booster, rows) for booster in boosters], axis=0)

        parts = in_threads(mean_score, range(0, values.shape[0], _ROWS_AT_ONCE))
        return np.concatenate([np.zeros(0), *parts])

    def gains(self, matrix: Matrix) -> np.ndarray:
        """Each column's share of the fall in the training loss."""
        gains = np.zeros(matrix.values.shape[1])
        for booster in self._boosters:
            gains[self.columns] += booster.feature_importance("gain")
        return gains / (gains.sum() or 1)

    @property
    def _boosters(self) -> list[Any]:
        import lightgbm

        texts = self.model_text.tobytes().decode().split("\0")
        with one_thread_each():
            return [lightgbm.Booster(model_str=text) for text in texts]


def _score(booster: Any, values: sparse.csr_matrix) -> np.ndarray:
    return np.asarray(booster.predict(values, raw_score=True, num_threads=1))


def _lifts(matrix: Matrix, columns: np.ndarray) -> np.ndarray:
    """What to add to each column's values, so that none is mostly negative. Their order, and so the trees, stay.

    Where zero is missing and 70% of rows are in the lowest bin, below zero, LightGBM can split off no rows, and fails.
    """
    values = sparse.csr_matrix(matrix.values[:, columns])
    negatives = np.bincount(values.indices[values.data < 0], minlength=len(columns))
    is_lifted = negatives > _MOSTLY * values.shape[0]
    return np.where(is_lifted, 1 - values.min(axis=0).toarray()[0], 0) if is_lifted.any() else np.zeros(0)


def _values(matrix: Matrix, columns: np.ndarray, lifts: np.ndarray) -> sparse.csr_matrix:
    values = sparse.csr_matrix(matrix.values[:, columns])
    if len(lifts):
        values.data = values.data + lifts[values.indices] * (values.data != 0)
    return values


class _Booster(NamedTuple):
    tried: dict[str, Any]
    text: str
    score: np.ndarray  # of each label


def fit_trees(matrix: Matrix, problem: Problem) -> Search:
    search = Search(problem.tuning)
    train_matrix = matrix[problem.is_train]

    def add(
        tried: dict[str, Any], bare: BoostedTrees, fits: list[_Booster], negative_log_prior: float
    ) -> None:
        text = np.frombuffer("\0".join(fit.text for fit in fits).encode(), np.uint8)
        head = replace(bare, model_text=text)
        train_score, tuning_score = problem.split(np.mean([fit.score for fit in fits], axis=0))
        if problem.labels.is_binary:
            search.add(tried, head, head.from_score(tuning_score), negative_log_prior)
            return
        baselines = breslow(CoxProblem(*problem.train.outcomes), train_score, problem.edges)
        grids = {
            size: replace(head, piece_starts_days=starts, baseline_per_day=baseline)
            for size, (starts, baseline) in baselines.items()
        }
        search.add_best_grid(tried, grids, lambda trees: trees.from_score(tuning_score), negative_log_prior)

    for least in problem.config.counts.min_subjects:
        columns = np.flatnonzero(train_matrix.common(problem.train.subject_ids, least))
        bare = BoostedTrees(columns, np.zeros(0, np.uint8), lifts=_lifts(train_matrix, columns))
        fits = _fit_grid(_values(matrix, columns, bare.lifts), problem)
        for fit in fits:
            add({"min_subjects": least, **fit.tried}, bare, [fit], _MEAN_LEAD)
        if len(fits) > 1:
            add({"min_subjects": least, "mean_of": len(fits)}, bare, fits, 0)
    return search


def _fit_grid(values: sparse.csr_matrix, problem: Problem) -> list[_Booster]:
    """The fits run side by side. Their results do not depend on the number of threads."""
    import lightgbm  # it takes seconds to import

    config = problem.config.trees
    grid = list(product(config.leaves, config.random_splits))
    shared = _settings(problem) | {"num_threads": _threads_each(len(grid), values.nnz)}

    def dataset(rows: np.ndarray, labels: Labels, reference: Any = None) -> Any:
        offset = None if labels.is_binary else _log_exposure(problem.train, labels.days)
        return lightgbm.Dataset(
            values[rows], labels.observed, reference, labels.weight, init_score=offset, params=shared
        ).construct()

    train = dataset(problem.is_train, problem.train)
    tuning = dataset(~problem.is_train, problem.tuning, train)
    abandoned = threading.Event()  # as by Ctrl-C, which only the main thread hears

    def stop_if_abandoned(_: object) -> None:
        if abandoned.is_set():
            raise CancelledError

    def fit(point: tuple[int, bool]) -> _Booster:
        leaves, randomised = point
        settings = shared | {"num_leaves": max(leaves, 2), "extra_trees": randomised}
        booster = lightgbm.train(settings, train, config.rounds, [tuning], callbacks=[stop_if_abandoned])
        tried = {"leaves": leaves, "random_splits": randomised, "rounds": booster.best_iteration}
        return _Booster(tried, booster.model_to_string(), _score(booster, values))

    try:
        return list(in_threads(fit, grid[::-1]))[::-1]  # the slowest first, so that the threads end together
    finally:
        abandoned.set()


def _threads_each(fits: int, values: int) -> int:
    """More than one only for a large table, on a machine with idle cores beyond one for each fit."""
    wanted = min(usable_cores() // fits, values // _VALUES_PER_THREAD)
    return max(min(wanted, idle_cores() // fits), 1) if wanted > 1 else 1


def _log_exposure(train: Labels, days: np.ndarray) -> np.ndarray:
    """The log of the training labels' Nelson-Aalen estimate, joined by lines from 0 so that it is always finite."""
    cox = CoxProblem(*train.outcomes)
    cumulative = np.cumsum(cox.baseline_hazard(np.zeros(len(train))))
    return np.log(np.interp(days, [0, *cox.event_days], [0, *cumulative]))


def _settings(problem: Problem) -> dict[str, Any]:
    rate = problem.config.trees.learning_rate
    return {
        "objective": "binary" if problem.labels.is_binary else "poisson",
        "poisson_max_delta_step": 1e-6,
        "max_delta_step": 3,
        "learning_rate": rate,
        "feature_fraction": 0.15,
        "max_bin": 63,
        "lambda_l2": 10,
        "min_data_in_leaf": 1,  # rows do not count, only their weight
        "min_sum_hessian_in_leaf": 1,
        "zero_as_missing": True,
        "early_stopping_round": max(round(_PATIENCE_TIMES_RATE / rate), 1),
        "seed": problem.config.fit.seed,
        "deterministic": True,
        "force_col_wise": True,
        "verbosity": -1,
    }


TREES = Method(
    OneHead("trees", Columns.for_baseline, fit_trees),
    BoostedTrees,
    ("counts", "trees"),
    yes_no=True,
    importance=Importance("Share of the gain", ".1%", BoostedTrees.gains),
)
