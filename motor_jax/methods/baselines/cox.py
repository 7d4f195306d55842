"""The Cox baseline: ridge or elastic net."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import product, repeat

import numpy as np
from scipy import sparse

from motor_jax.labels.file import Labels
from motor_jax.methods.baselines.cox_solver import CoxProblem
from motor_jax.methods.baselines.grids import breslow, proportional
from motor_jax.methods.baselines.ridge import PathPoint, ridge_path
from motor_jax.methods.features.columns import Columns
from motor_jax.methods.features.counts import Matrix
from motor_jax.methods.method import Method
from motor_jax.methods.predictors import Importance, deviations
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
    known = matrix[problem.is_train]
    unknown = matrix[~problem.is_train]
    cox = CoxProblem(*train.outcomes)
    grid = (config.counts.min_subjects, config.cox.log_counts, config.cox.standardise, config.cox.l1_ratios)
    for least, log_counts, standardise, l1_ratio in product(*grid):
        values = known.logged() if log_counts else known.values
        allowed = known.common(train.subject_ids, least)
        settings = {
            "min_subjects": least,
            "log_counts": log_counts,
            "standardise": standardise,
            "l1_ratio": l1_ratio,
        }
        second_choice = _RIDGE_LEAD if l1_ratio and 0 in config.cox.l1_ratios else 0
        losses = []
        for penalty, coefficients, handicap in _path(
            cox, values, train, allowed, standardise, l1_ratio, config.cox.penalties
        ):
            score = values @ coefficients
            intercept = -np.average(score, weights=train.weight)
            grids = {
                size: ProportionalHazards(np.array(log_counts), coefficients, intercept, *baseline)
                for size, baseline in breslow(cox, score + intercept, problem.edges).items()
            }
            used = int(np.count_nonzero(coefficients))
            losses.append(
                search.try_grids(
                    settings | {"penalty": penalty, "features": used},
                    grids,
                    unknown,
                    handicap + second_choice,
                )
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
        path = map(PathPoint, penalties.tolist(), problem.path(scaled, l1_ratio, penalties), repeat(0))
    else:
        path = ridge_path(problem.loss_and_slope, scaled.tocsr(), train, length)
    for penalty, beta, handicap in path:
        coefficients = np.zeros(matrix.shape[1])
        coefficients[columns] = beta * scale
        yield PathPoint(penalty, coefficients, handicap)


def _effects(head: ProportionalHazards, train: Matrix) -> np.ndarray:
    return head.coefficients * deviations(train.logged() if head.log_counts else train.values)


_IMPORTANCE = Importance("Log hazard ratio for one standard deviation", "+.3f", _effects)
COX = Method(Columns.for_baseline, fit_cox, ProportionalHazards, ("counts", "cox"), importance=_IMPORTANCE)
