"""DeepSurv, DeepHit and Deep Survival Machines on count features."""

import math
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import sparse

from motor_jax.messages import show_progress
from motor_jax.methods.adaptation.probe_solver import events_and_exposure
from motor_jax.methods.baselines.grids import breslow, on_grid, proportional
from motor_jax.methods.baselines.network_losses import (
    cox_loss,
    deephit_log_survival,
    deephit_loss,
    mixture_logs,
    mixture_loss,
)
from motor_jax.methods.baselines.network_trainer import Loss, PerceptronTrainer, Weights, outputs_of
from motor_jax.methods.baselines.solvers import CoxProblem
from motor_jax.methods.features.columns import Columns
from motor_jax.methods.features.counts import Matrix
from motor_jax.methods.method import Method, OneHead
from motor_jax.methods.problem import Problem, Search
from motor_jax.predictions.curves import Curves

_NOTHING = np.zeros(0, np.float32)
_ROWS_AT_ONCE = 4_096


@dataclass(frozen=True)
class Network:
    kind: np.ndarray  # deepsurv, deephit, weibull or log_normal
    columns: np.ndarray
    scales: np.ndarray
    weights: Weights
    edges_days: np.ndarray
    baseline_per_day: np.ndarray  # of DeepSurv

    def __call__(self, matrix: Matrix) -> Curves:
        return self.curves(outputs_of(self.weights, _inputs(matrix, self.columns, self.scales)))

    def curves(self, outputs: np.ndarray) -> Curves:
        kind = str(self.kind)
        edges = self.edges_days
        if kind == "deepsurv":
            return proportional(outputs[:, 0].astype(float), edges[:-1], self.baseline_per_day)
        chunks = math.ceil(len(outputs) / _ROWS_AT_ONCE)
        padded = np.resize(outputs, (chunks * _ROWS_AT_ONCE, outputs.shape[1])).astype(float)
        with jax.enable_x64(), _on_the_cpu():  # differences of sums lose digits
            parts = [_log_survival(kind, chunk, edges[1:]) for chunk in np.split(padded, chunks)]
        return on_grid(edges, -np.concatenate(parts)[: len(outputs)])


def _on_the_cpu() -> AbstractContextManager:
    """A TPU has no true float64. JAX_PLATFORMS=cuda leaves JAX no CPU, but a GPU has that type."""
    try:
        return jax.default_device(jax.devices("cpu")[0])
    except RuntimeError:
        return nullcontext()


@jax.jit(static_argnums=0)
def _log_survival(kind: str, outputs: jax.Array, days: jax.Array) -> jax.Array:
    if kind == "deephit":
        return deephit_log_survival(outputs)[:, 1:]
    return mixture_logs(outputs, days[:, None], kind)[0].T


def _inputs(matrix: Matrix, columns: np.ndarray, scales: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array(matrix.logged()[:, columns] * scales, dtype=np.float32)


class _Variant(NamedTuple):
    settings: dict[str, Any]
    kind: str
    grids: Mapping[int, np.ndarray]  # of the times at which its curves may be given
    loss: Loss
    first_outputs: np.ndarray
    constants: np.ndarray = _NOTHING  # the loss's third argument


_cached_partial = cache(partial)  # the same loss is the same object, and is compiled once


def fit_deepsurv(matrix: Matrix, problem: Problem) -> Search:
    return _search(matrix, problem, [_Variant({}, "deepsurv", problem.edges, cox_loss, np.zeros(1))])


def fit_deephit(matrix: Matrix, problem: Problem) -> Search:
    variants = []
    for (size, edges), ranking in product(problem.edges.items(), problem.config.networks.ranking_weights):
        events, exposure = (part.sum(axis=0) for part in events_and_exposure(problem.train, edges))
        rates = (events[:-1] + 0.5) / exposure[:-1]
        survival = np.exp(-np.cumsum([0, *rates * np.diff(edges)]))
        logits = np.log(np.maximum(-np.diff(survival, append=0), 1e-9))
        constants = np.array([ranking, *edges], np.float32)
        settings = {"quantiles": size, "ranking_weight": ranking}
        variants.append(_Variant(settings, "deephit", {size: edges}, deephit_loss, logits, constants))
    return _search(matrix, problem, variants)


def fit_dsm(matrix: Matrix, problem: Problem) -> Search:
    train = problem.train
    config = problem.config.networks
    log_days_per_event = np.log(train.weight @ train.days / (train.weight @ train.observed))
    variants = []
    for distribution, components in product(config.distributions, config.components):
        spread = np.arange(components) - (components - 1) / 2  # equal components would stay equal
        log_shape = np.full(components, 0 if distribution == "weibull" else -0.5)
        first = np.concatenate([np.zeros(components), log_days_per_event + spread / components, log_shape])
        settings = {"distribution": distribution, "components": components}
        loss = _cached_partial(mixture_loss, distribution=distribution)
        variants.append(_Variant(settings, distribution, problem.edges, loss, first))
    return _search(matrix, problem, variants)


def _search(matrix: Matrix, problem: Problem, variants: list[_Variant]) -> Search:
    config = problem.config.networks
    train = problem.train
    search = Search(problem.tuning)
    train_matrix, tuning_matrix = problem.split(matrix)
    share = train.weight / train.weight.sum()
    variance = share @ train_matrix.values.power(2) - (share @ train_matrix.values) ** 2
    scales = np.where(np.arange(len(variance)) < matrix.counts, 1, np.maximum(variance, 0.1) ** -0.5)
    shapes = list(product(variants, config.first_widths, config.learning_rates, config.dropouts))
    for least in problem.config.counts.min_subjects:
        columns = np.flatnonzero(train_matrix.common(train.subject_ids, least))
        values = _inputs(matrix, columns, scales[columns])
        for done, (variant, width, rate, dropout) in enumerate(shapes):
            show_progress("Training networks", done, len(shapes))
            trainer = PerceptronTrainer(
                values, problem, variant.loss, variant.first_outputs, variant.constants
            )
            weights, epoch = trainer.train(width, rate, dropout)
            settings = {"min_subjects": least, **variant.settings}
            settings |= {"width": width, "learning_rate": rate, "dropout": dropout, "epoch": epoch}
            if weights is None:
                search.add(settings, None, None)
                continue
            network = Network(np.array(variant.kind), columns, scales[columns], weights, _NOTHING, _NOTHING)
            heads = {size: replace(network, edges_days=edges) for size, edges in variant.grids.items()}
            if variant.kind == "deepsurv":
                score = np.minimum(outputs_of(weights, values[problem.is_train])[:, 0].astype(float), 100)
                for size, (_, baseline) in breslow(CoxProblem(*train.outcomes), score, variant.grids).items():
                    heads[size] = replace(heads[size], baseline_per_day=baseline)
            search.add_best_grid(settings, heads, lambda head: head(tuning_matrix))
        show_progress("Training networks", len(shapes), len(shapes))
    return search


DEEPSURV = Method(OneHead("deepsurv", Columns.for_baseline, fit_deepsurv), Network, ("counts", "networks"))
DEEPHIT = DEEPSURV._replace(fit=OneHead("deephit", Columns.for_baseline, fit_deephit))
DSM = DEEPSURV._replace(fit=OneHead("dsm", Columns.for_baseline, fit_dsm))
