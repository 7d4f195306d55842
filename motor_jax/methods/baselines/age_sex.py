"""The simplest comparator: a spline of age, and sex. Its model is the probe's."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from motor_jax.corpus.vocabulary import RESERVED_TOKENS
from motor_jax.evaluation.groups import SEX_CODES
from motor_jax.messages import MotorError
from motor_jax.methods.adaptation.probe import LinearHead, fit_linear
from motor_jax.methods.features.columns import Columns
from motor_jax.methods.features.counts import Matrix
from motor_jax.methods.features.reader import Features
from motor_jax.methods.method import Method, OneHead
from motor_jax.methods.problem import Problem, Search
from motor_jax.predictions.curves import Predicted

# The scale of a bend in age against that of the straight line, so that bends are penalised more.
_BEND_SHARE = 0.3


@dataclass(frozen=True)
class AgeSex(LinearHead):
    def __call__(self, matrix: Any) -> Predicted:
        return super().__call__(_dense(matrix))


def _dense(matrix: Matrix) -> np.ndarray:
    values = matrix.values.toarray()
    return np.column_stack([values[:, : matrix.counts] > 0, values[:, matrix.counts :]])


def age_and_sex(features: Features, problem: Problem) -> Columns:
    vocabulary = Columns.for_baseline(features, problem).vocabulary
    is_sex = pl.col("code").str.contains(SEX_CODES) & pl.col("at_least").is_null()
    table = vocabulary.table.filter(is_sex | (pl.int_range(pl.len()) < RESERVED_TOKENS))
    return Columns(replace(vocabulary, table=table, links=vocabulary.links.clear()))


def fit_age_sex(matrix: Matrix, problem: Problem) -> Search:
    values = _dense(matrix)
    if not values[problem.is_train].std(axis=0).any():
        raise MotorError(
            f"{problem.labels.path}: its subjects have neither a birth nor a static SEX/ or GENDER/ code."
        )
    scales = np.ones(values.shape[1])
    scales[matrix.counts + 1 : -1] = _BEND_SHARE
    return fit_linear(values, problem, np.diag(scales)[None], np.zeros(1), AgeSex)


AGE_SEX = Method(OneHead("age_sex", age_and_sex, fit_age_sex), AgeSex, ("probe",), yes_no=True)
