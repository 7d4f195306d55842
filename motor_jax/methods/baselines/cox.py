"""The Cox baseline: ridge or elastic net."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import sparse

from motor_jax.labels.file import Labels
from motor_jax.methods.baselines.grids import breslow, proportional
from motor_jax.methods.baselines.solvers import CoxProblem, PathPoint, column_variances, ridge_path
from motor_jax.methods.features.columns import Columns
from motor_jax.methods.features.counts import Matrix
from motor_jax.methods.method import Importance, Method, OneHead
from motor_jax.methods.problem import Problem, Search
from motor_jax.predictions.curves import Curves

_SMALLEST_PENALTY = 1e-3  # as a share of the largest
_PATIENCE = 4
_RIDGE_LEAD = 3.0  # in log likelihood. With few events an L1 penalty picks codes by chance


@dataclass(frozen=True)
class ProportionalHazards:
    log_counts: np.ndarray  # whether counts enter as log(1 + count)
    coefficients: np.ndarray
    intercept: np.ndarray  # makes the mean training score 0
    piece_starts_days: np.ndarray
    baseline_per_day: np.ndarray

    def __call__(self, matrix: Matrix) -> Curves:
        score = (matrix.logged() if self.log_counts else matrix.values) @ self.coefficients + self.intercept
        return proportional(score, self.piece_starts_days, self.baseline_per_day)


def fit_cox(matrix: Matrix, problem: Problem) -> Search:
    """Tries each setting along its penalty path, and each grid."""
    config = problem.config
    train = problem.train
    search = Search(problem.tuning)
    train_matrix, tuning_matrix = problem.split(matrix)
    cox = CoxProblem(*train.outcomes)
    grid = (config.counts.min_subjects, config.cox.log_counts, config.cox.standardise, config.cox.l1_ratios)
    for least, log_counts, standardise, l1_ratio in product(*grid):
        values = train_matrix.logged() if log_counts else train_matrix.values
        allowed = train_matrix.common(train.subject_ids, least)
        settings = {
            "min_subjects": least,
            "log_counts": log_counts,
            "standardise": standardise,
            "l1_ratio": l1_ratio,
        }
        ridge_lead = _RIDGE_LEAD if l1_ratio and 0 in config.cox.l1_ratios else 0
        path = _path(cox, values, train, allowed, standardise, l1_ratio, config.cox.penalties)
        losses = []
        for penalty, coefficients, negative_log_prior in path:
            score = values @ coefficients
            intercept = -np.average(score, weights=train.weight)
            grids = {
                size: ProportionalHazards(np.array(log_counts), coefficients, intercept, *baseline)
                for size, baseline in breslow(cox, score + intercept, problem.edges).items()
            }
            tried = settings | {"penalty": penalty, "features": int(np.count_nonzero(coefficients))}
            negative_log_prior += ridge_lead
            losses.append(
                search.add_best_grid(tried, grids, lambda head: head(tuning_matrix), negative_log_prior)
            )
            if len(losses) - np.argmin(losses) > _PATIENCE:
                break
    return search


def _path(
    problem: CoxProblem,
    matrix: sparse.csr_array,
    train: Labels,
    allowed: np.ndarray,
    standardise: bool,
    l1_ratio: float,
    length: int,
) -> Iterator[PathPoint]:
    """Coefficients on their columns' own scale.

    To `standardise`, as glmnet does, penalises a rare code's coefficient the least, and so lets in its noise.
    """
    share = train.weight / train.weight.sum()
    mean_square = share @ matrix.power(2)
    variance = mean_square - (share @ matrix) ** 2
    columns = np.flatnonzero(allowed & (variance > 1e-9 * mean_square))
    scale = variance[columns] ** -0.5 if standardise else np.ones(len(columns))
    scaled = sparse.csc_array(matrix[:, columns] * scale)
    path: Iterable[PathPoint]
    if l1_ratio:
        penalties = problem.largest_penalty(scaled, l1_ratio) * np.geomspace(1, _SMALLEST_PENALTY, length)
        path = map(PathPoint, penalties.tolist(), problem.path(scaled, l1_ratio, penalties))
    else:
        path = ridge_path(problem.loss_and_slope, scaled.tocsr(), train, length)
    for penalty, beta, negative_log_prior in path:
        coefficients = np.zeros(matrix.shape[1])
        coefficients[columns] = beta * scale
        yield PathPoint(penalty, coefficients, negative_log_prior)


def _effects(head: ProportionalHazards, train: Matrix) -> np.ndarray:
    return head.coefficients * column_variances(train.logged() if head.log_counts else train.values) ** 0.5


COX = Method(
    OneHead("cox", Columns.for_baseline, fit_cox),
    ProportionalHazards,
    ("counts", "cox"),
    importance=Importance("Log hazard ratio for one standard deviation", "+.3f", _effects),
)
