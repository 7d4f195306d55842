"""Boosted trees, through LightGBM.

For times to an event they fit proportional hazards: a Poisson regression of δ, with each row's Nelson-Aalen cumulative
hazard as its exposure. The baseline hazard is then estimated anew, as for Cox.
"""

from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit

from motor_jax.labels.file import Labels
from motor_jax.methods.baselines.cox_solver import CoxProblem
from motor_jax.methods.baselines.grids import breslow, proportional
from motor_jax.methods.features.columns import Columns
from motor_jax.methods.features.counts import Matrix
from motor_jax.methods.method import Method
from motor_jax.methods.predictors import Importance
from motor_jax.methods.problem import Problem, Search
from motor_jax.predictions.curves import BinaryPredictions, Predicted

_PATIENCE_TIMES_RATE = 2  # so 100 rounds at a learning rate of 0.02
_MOSTLY = 0.65  # of the rows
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
        if not len(self.piece_starts_days):
            return BinaryPredictions(expit(self.score(matrix)))
        return proportional(self.score(matrix), self.piece_starts_days, self.baseline_per_day)

    def score(self, matrix: Matrix) -> np.ndarray:
        values = _values(matrix, self.columns, self.lifts)
        return np.mean(
            [np.asarray(booster.predict(values, raw_score=True)) for booster in self._boosters], axis=0
        )

    def gains(self, matrix: Matrix) -> np.ndarray:
        """Each column's share of the fall in the training loss."""
        gains = np.zeros(matrix.values.shape[1])
        gains[self.columns] = np.sum(
            [booster.feature_importance("gain") for booster in self._boosters], axis=0
        )
        return gains / (gains.sum() or 1)

    @property
    def _boosters(self) -> list[Any]:
        import lightgbm

        return [lightgbm.Booster(model_str=text) for text in self.model_text.tobytes().decode().split("\0")]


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


class _Fit(NamedTuple):
    text: str
    score: np.ndarray  # of each label


def fit_trees(matrix: Matrix, problem: Problem) -> Search:
    import lightgbm  # it takes seconds to import

    config = problem.config
    search = Search(problem.tuning)
    known = matrix[problem.is_train]
    unknown = matrix[~problem.is_train]

    def add(tried: dict[str, Any], columns: np.ndarray, fits: list[_Fit], handicap: float) -> None:
        text = np.frombuffer("\0".join(fit.text for fit in fits).encode(), np.uint8)
        head = BoostedTrees(columns, text, lifts=_lifts(known, columns))
        score = np.mean([fit.score for fit in fits], axis=0)
        unknown_score = score[~problem.is_train]
        if problem.labels.is_binary:
            search.add(tried, head, BinaryPredictions(expit(unknown_score)), handicap)
            return
        baselines = breslow(CoxProblem(*problem.train.outcomes), score[problem.is_train], problem.edges)
        curves = {size: proportional(unknown_score, *own) for size, own in baselines.items()}
        size = min(curves, key=lambda size: problem.tuning.loss(curves[size]))
        head = BoostedTrees(columns, text, *baselines[size], head.lifts)
        search.add(tried | {"quantiles": size}, head, curves[size], handicap)

    for least in config.counts.min_subjects:
        columns = np.flatnonzero(known.common(problem.train.subject_ids, least))
        lifts = _lifts(known, columns)
        train, tuning = (
            lightgbm.Dataset(
                _values(own, columns, lifts),
                labels.observed,
                weight=labels.weight,
                init_score=None if labels.is_binary else _log_exposure(problem.train, labels.days),
            )
            for own, labels in [(known, problem.train), (unknown, problem.tuning)]
        )
        values = _values(matrix, columns, lifts)
        fits = []
        for leaves, randomised in product(config.trees.leaves, config.trees.random_splits):
            settings = _settings(problem, leaves, randomised)
            booster = lightgbm.train(settings, train, config.trees.rounds, valid_sets=[tuning])
            fits.append(_Fit(booster.model_to_string(), np.asarray(booster.predict(values, raw_score=True))))
            tried = {"leaves": leaves, "random_splits": randomised, "rounds": booster.best_iteration}
            add({"min_subjects": least, **tried}, columns, fits[-1:], _MEAN_LEAD)
        if len(fits) > 1:
            add({"min_subjects": least, "mean_of": len(fits)}, columns, fits, 0)
    return search


def _log_exposure(train: Labels, days: np.ndarray) -> np.ndarray:
    """The log of the training labels' Nelson-Aalen estimate, joined by lines from 0 so that it is always finite."""
    cox = CoxProblem(*train.outcomes)
    cumulative = np.cumsum(cox.baseline_hazard(np.zeros(len(train))))
    return np.log(np.interp(days, [0, *cox.event_days], [0, *cumulative]))


def _settings(problem: Problem, leaves: int, random_splits: bool) -> dict[str, Any]:
    rate = problem.config.trees.learning_rate
    return {
        "objective": "binary" if problem.labels.is_binary else "poisson",
        "poisson_max_delta_step": 1e-6,
        "max_delta_step": 3,
        "num_leaves": max(leaves, 2),
        "learning_rate": rate,
        "extra_trees": random_splits,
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


_IMPORTANCE = Importance("Share of the gain", ".1%", BoostedTrees.gains)
TREES = Method(
    Columns.for_baseline, fit_trees, BoostedTrees, ("counts", "trees"), yes_no=True, importance=_IMPORTANCE
)
