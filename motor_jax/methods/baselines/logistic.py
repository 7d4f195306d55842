"""Ridge logistic regression for yes/no labels, on the baselines' features."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import optimize
from scipy.special import expit

from motor_jax.labels.file import Labels
from motor_jax.methods.baselines.solvers import column_variances, ridge_path
from motor_jax.methods.features.columns import Columns
from motor_jax.methods.features.counts import Matrix
from motor_jax.methods.method import Importance, Method, OneHead
from motor_jax.methods.problem import Problem, Search
from motor_jax.predictions.curves import BinaryPredictions
from motor_jax.predictions.likelihood import logistic_term

_PATIENCE = 3


@dataclass(frozen=True)
class Logistic:
    coefficients: np.ndarray  # of log(1 + count), and of the other columns as they are
    intercept: np.ndarray

    def __call__(self, matrix: Matrix) -> BinaryPredictions:
        return BinaryPredictions(expit(matrix.logged() @ self.coefficients + self.intercept))


def fit_logistic(matrix: Matrix, problem: Problem) -> Search:
    train = problem.train
    search = Search(problem.tuning)
    train_matrix, tuning_matrix = problem.split(matrix)
    values = train_matrix.logged()
    path = ridge_path(partial(_loss_and_slope, train), values, train, problem.config.cox.penalties)
    for penalty, beta, negative_log_prior in path:
        head = Logistic(beta, np.array(_intercept(train, values @ beta)))
        search.add({"penalty": penalty}, head, head(tuning_matrix), negative_log_prior)
        if len(search.tried) - search.best_index > _PATIENCE:
            break
    return search


def _intercept(labels: Labels, score: np.ndarray) -> float:
    """The one under which as many events are expected as were seen."""
    return optimize.brentq(
        lambda intercept: labels.weight @ (expit(score + intercept) - labels.observed),
        -50 - score.max(),
        50 - score.min(),
    )


def _loss_and_slope(labels: Labels, score: np.ndarray) -> tuple[float, np.ndarray]:
    terms, expected = logistic_term(score + _intercept(labels, score), labels.observed)
    share = labels.weight / labels.weight.sum()
    return share @ terms, share * (expected - labels.observed)


def _effects(head: Logistic, train: Matrix) -> np.ndarray:
    return head.coefficients * column_variances(train.logged()) ** 0.5


LOGISTIC = Method(
    OneHead("logistic", Columns.for_baseline, fit_logistic),
    Logistic,
    ("counts", "cox"),
    times=False,
    yes_no=True,
    importance=Importance("Log odds ratio for one standard deviation", "+.3f", _effects),
)
