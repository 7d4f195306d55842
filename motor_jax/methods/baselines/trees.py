"""Boosted trees for yes/no labels, through LightGBM."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import sparse

from motor_jax.methods.features.columns import Columns
from motor_jax.methods.features.counts import Matrix
from motor_jax.methods.method import Method
from motor_jax.methods.problem import Problem, Search
from motor_jax.predictions.curves import BinaryPredictions

_PATIENCE_TIMES_RATE = 2  # so 100 rounds at a learning rate of 0.02


@dataclass(frozen=True)
class BoostedTrees:
    columns: np.ndarray
    model_text: np.ndarray  # LightGBM's own format, in UTF-8

    def __call__(self, matrix: Matrix) -> BinaryPredictions:
        import lightgbm

        booster = lightgbm.Booster(model_str=self.model_text.tobytes().decode())
        return BinaryPredictions(
            np.asarray(booster.predict(sparse.csr_matrix(matrix.values[:, self.columns])))
        )


def fit_trees(matrix: Matrix, problem: Problem) -> Search:
    import lightgbm  # it takes seconds to import

    config = problem.config
    search = Search(problem.tuning)
    known = matrix[problem.is_train]
    unknown = matrix[~problem.is_train]
    for least, leaves in product(config.counts.min_subjects, config.trees.leaves):
        columns = np.flatnonzero(known.common(problem.train.subject_ids, least))
        train, tuning = (
            lightgbm.Dataset(sparse.csr_matrix(own.values[:, columns]), labels.observed, weight=labels.weight)
            for own, labels in [(known, problem.train), (unknown, problem.tuning)]
        )
        settings = {
            "objective": "binary",
            "num_leaves": max(leaves, 2),
            "learning_rate": config.trees.learning_rate,
            "feature_fraction": 0.3,
            "lambda_l2": 5,
            "min_data_in_leaf": 1,  # rows do not count, only their weight
            "min_sum_hessian_in_leaf": 1,
            "zero_as_missing": True,
            "early_stopping_round": max(round(_PATIENCE_TIMES_RATE / config.trees.learning_rate), 1),
            "seed": config.fit.seed,
            "deterministic": True,
            "force_col_wise": True,
            "verbosity": -1,
        }
        booster = lightgbm.train(settings, train, config.trees.rounds, valid_sets=[tuning])
        head = BoostedTrees(columns, np.frombuffer(booster.model_to_string().encode(), np.uint8))
        search.add(
            {"min_subjects": least, "leaves": leaves, "rounds": booster.best_iteration}, head, head(unknown)
        )
    return search


TREES = Method(
    Columns.of_counts_and_values, fit_trees, BoostedTrees, ("counts", "trees"), times=False, yes_no=True
)
