"""DeepSurv, DeepHit and Deep Survival Machines on count features."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from typing import Any

import jax
import numpy as np
from scipy import sparse

from motor_jax.messages import show_progress
from motor_jax.methods.adaptation.probe_solver import events_and_exposure
from motor_jax.methods.baselines.cox_solver import CoxProblem
from motor_jax.methods.baselines.grids import breslow, on_grid, proportional
from motor_jax.methods.baselines.network_losses import (
    cox_loss,
    deephit_log_survival,
    deephit_loss,
    mixture_logs,
    mixture_loss,
)
from motor_jax.methods.baselines.network_trainer import Loss, Trainer, Weights, outputs_of
from motor_jax.methods.features.columns import Columns
from motor_jax.methods.features.counts import Matrix
from motor_jax.methods.method import Method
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
        with jax.enable_x64(), jax.default_device(jax.devices("cpu")[0]):  # differences of sums lose digits
            padded = np.resize(
                outputs, (len(outputs) + -len(outputs) % _ROWS_AT_ONCE, outputs.shape[1])
            ).astype(float)
            parts = [
                _log_survival(kind, own, edges[1:]) for own in np.split(padded, len(padded) // _ROWS_AT_ONCE)
            ]
        return on_grid(edges, -np.concatenate(parts)[: len(outputs)])


@jax.jit(static_argnums=0)
def _log_survival(kind: str, outputs: jax.Array, days: jax.Array) -> jax.Array:
    if kind == "deephit":
        return deephit_log_survival(outputs)[:, 1:]
    return mixture_logs(outputs, days[:, None], kind)[0].T


def _inputs(matrix: Matrix, columns: np.ndarray, scales: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array(matrix.logged()[:, columns] * scales, dtype=np.float32)


# Settings, the network's kind, its loss, its first outputs, and the loss's third argument.
Variant = tuple[dict[str, Any], str, Loss, np.ndarray, np.ndarray]
_with = cache(partial)  # the same loss is the same object, and is compiled once


def fit_deepsurv(matrix: Matrix, problem: Problem) -> Search:
    cox = CoxProblem(*problem.train.outcomes)

    def grids(network: Network, _: Mapping[str, Any]) -> dict[int, Network]:
        inputs = _inputs(matrix[problem.is_train], network.columns, network.scales)
        score = outputs_of(network.weights, inputs)[:, 0].astype(float)
        return {
            size: replace(network, edges_days=problem.edges[size], baseline_per_day=baseline)
            for size, (_, baseline) in breslow(cox, np.minimum(score, 100), problem.edges).items()
        }

    return _search(matrix, problem, [({}, "deepsurv", cox_loss, np.zeros(1), _NOTHING)], grids)


def fit_deephit(matrix: Matrix, problem: Problem) -> Search:
    def variants() -> Iterator[Variant]:
        for (size, edges), ranking in product(problem.edges.items(), problem.config.networks.ranking_weights):
            events, exposure = (part.sum(axis=0) for part in events_and_exposure(problem.train, edges))
            rates = (events[:-1] + 0.5) / exposure[:-1]
            survival = np.exp(-np.cumsum([0, *rates * np.diff(edges)]))
            logits = np.log(np.maximum(-np.diff(survival, append=0), 1e-9))
            given = np.array([ranking, *edges], np.float32)
            yield {"quantiles": size, "ranking_weight": ranking}, "deephit", deephit_loss, logits, given

    def grids(network: Network, settings: Mapping[str, Any]) -> dict[int, Network]:
        return {settings["quantiles"]: replace(network, edges_days=problem.edges[settings["quantiles"]])}

    return _search(matrix, problem, list(variants()), grids)


def fit_dsm(matrix: Matrix, problem: Problem) -> Search:
    train = problem.train
    config = problem.config.networks
    log_days_per_event = np.log(train.weight @ train.days / (train.weight @ train.observed))

    def variant(distribution: str, components: int) -> Variant:
        spread = np.arange(components) - (components - 1) / 2  # equal components would stay equal
        log_shape = np.full(components, 0 if distribution == "weibull" else -0.5)
        first = np.concatenate([np.zeros(components), log_days_per_event + spread / components, log_shape])
        settings = {"distribution": distribution, "components": components}
        return settings, distribution, _with(mixture_loss, distribution=distribution), first, _NOTHING

    def grids(network: Network, _: Mapping[str, Any]) -> dict[int, Network]:
        return {size: replace(network, edges_days=edges) for size, edges in problem.edges.items()}

    return _search(
        matrix, problem, [variant(*own) for own in product(config.distributions, config.components)], grids
    )


def _search(
    matrix: Matrix,
    problem: Problem,
    variants: list[Variant],
    grids: Callable[[Network, Mapping[str, Any]], dict[int, Network]],
) -> Search:
    config = problem.config.networks
    train = problem.train
    search = Search(problem.tuning)
    known = matrix[problem.is_train]
    share = train.weight / train.weight.sum()
    variance = share @ known.values.power(2) - (share @ known.values) ** 2
    scales = np.where(np.arange(len(variance)) < matrix.counts, 1, np.maximum(variance, 0.1) ** -0.5)
    shapes = list(product(variants, config.first_widths, config.learning_rates, config.dropouts))
    for least in problem.config.counts.min_subjects:
        columns = np.flatnonzero(known.common(train.subject_ids, least))
        values = _inputs(matrix, columns, scales[columns])
        for done, ((own, kind, loss, first, given), width, rate, dropout) in enumerate(shapes):
            show_progress("Training networks", done, len(shapes))
            weights, epoch = Trainer(values, problem, loss, first, given).train(width, rate, dropout)
            settings = {
                "min_subjects": least,
                **own,
                "width": width,
                "learning_rate": rate,
                "dropout": dropout,
                "epoch": epoch,
            }
            if weights is None:
                search.add(settings, None, None)
                continue
            network = Network(np.array(kind), columns, scales[columns], weights, _NOTHING, _NOTHING)
            search.try_grids(settings, grids(network, own), matrix[~problem.is_train])
        show_progress("Training networks", len(shapes), len(shapes))
    return search


DEEPSURV = Method(Columns.for_baseline, fit_deepsurv, Network, ("counts", "networks"))
DEEPHIT = DEEPSURV._replace(fit_head=fit_deephit)
DSM = DEEPSURV._replace(fit_head=fit_dsm)
