"""Boosted trees, through LightGBM.

For times to an event they fit proportional hazards: a Poisson regression of δ, with each row's Nelson-Aalen cumulative
hazard as its exposure. The baseline hazard is then estimated anew, as for Cox.
"""

from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit

from motor_jax.labels.file import Labels
from motor_jax.methods.baselines.cox_solver import CoxProblem
from motor_jax.methods.baselines.grids import breslow, proportional
from motor_jax.methods.features.columns import Columns
from motor_jax.methods.features.counts import Matrix
from motor_jax.methods.method import Method
from motor_jax.methods.problem import Problem, Search
from motor_jax.predictions.curves import BinaryPredictions, Predicted

_PATIENCE_TIMES_RATE = 2  # so 100 rounds at a learning rate of 0.02
_MEAN_LEAD = 3.0  # in log likelihood: of the mean of the fits over any one, which tuning also stopped


@dataclass(frozen=True)
class BoostedTrees:
    columns: np.ndarray
    model_text: (
        np.ndarray
    )  # LightGBM's own format, in UTF-8. Several, whose scores are averaged, have NUL between
    piece_starts_days: np.ndarray = field(default_factory=lambda: np.zeros(0))  # yes/no labels have none
    baseline_per_day: np.ndarray = field(default_factory=lambda: np.zeros(0))

    def __call__(self, matrix: Matrix) -> Predicted:
        if not len(self.piece_starts_days):
            return BinaryPredictions(expit(self.score(matrix)))
        return proportional(self.score(matrix), self.piece_starts_days, self.baseline_per_day)

    def score(self, matrix: Matrix) -> np.ndarray:
        import lightgbm

        values = sparse.csr_matrix(matrix.values[:, self.columns])
        boosters = [
            lightgbm.Booster(model_str=text) for text in self.model_text.tobytes().decode().split("\0")
        ]
        return np.mean([np.asarray(booster.predict(values, raw_score=True)) for booster in boosters], axis=0)


def fit_trees(matrix: Matrix, problem: Problem) -> Search:
    import lightgbm  # it takes seconds to import

    config = problem.config
    search = Search(problem.tuning)
    known = matrix[problem.is_train]
    unknown = matrix[~problem.is_train]

    def add(tried: dict[str, Any], columns: np.ndarray, texts: list[str], handicap: float) -> None:
        head = BoostedTrees(columns, np.frombuffer("\0".join(texts).encode(), np.uint8))
        if problem.labels.is_binary:
            search.add(tried, head, head(unknown), handicap)
        else:
            baselines = breslow(CoxProblem(*problem.train.outcomes), head.score(known), problem.edges)
            grids = {size: BoostedTrees(columns, head.model_text, *own) for size, own in baselines.items()}
            search.try_grids(tried, grids, unknown, handicap)

    for least in config.counts.min_subjects:
        columns = np.flatnonzero(known.common(problem.train.subject_ids, least))
        train, tuning = (
            lightgbm.Dataset(
                sparse.csr_matrix(own.values[:, columns]),
                labels.observed,
                weight=labels.weight,
                init_score=None if labels.is_binary else _log_exposure(problem.train, labels.days),
            )
            for own, labels in [(known, problem.train), (unknown, problem.tuning)]
        )
        texts = []
        for leaves, randomised in product(config.trees.leaves, config.trees.random_splits):
            settings = _settings(problem, leaves, randomised)
            booster = lightgbm.train(settings, train, config.trees.rounds, valid_sets=[tuning])
            texts.append(booster.model_to_string())
            tried = {"leaves": leaves, "random_splits": randomised, "rounds": booster.best_iteration}
            add({"min_subjects": least, **tried}, columns, texts[-1:], _MEAN_LEAD)
        if len(texts) > 1:
            add({"min_subjects": least, "mean_of": len(texts)}, columns, texts, 0)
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


TREES = Method(Columns.for_baseline, fit_trees, BoostedTrees, ("counts", "trees"), yes_no=True)
