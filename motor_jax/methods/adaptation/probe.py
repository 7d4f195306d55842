"""The linear probe: one new task vector on a frozen run."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from motor_jax.corpus.onsets import ONSET
from motor_jax.kernels.tile import MAX_LOG_HAZARD
from motor_jax.methods.adaptation.probe_solver import ProbeProblem
from motor_jax.methods.features.states import States
from motor_jax.methods.method import Method, OneHead
from motor_jax.methods.problem import Problem, Search
from motor_jax.metrics.nonparametric import ratio
from motor_jax.model.shortcuts import DEMOGRAPHIC_CHANNELS
from motor_jax.predictions.curves import BinaryPredictions, Curves, weighted_quantile
from motor_jax.runs.run import Run

_FIRST_SMOOTHING = 30.0
_OTHER_SMOOTHINGS = (3.0, 300.0)
_L2_PER_EVENT = (1e2, 1e-4)  # the path's ends, for features of unit variance
_PATIENCE = 3
_TASKS_SHARE = 0.75  # of the variance of the log hazard
# Of the log hazard: the best was from 0.2 to 4 on every real set, with few labels or many.
_USUAL_PRECISION = 1.0
_PATH_RATIO = 30.0  # of the path's ends to that
_DEMOGRAPHIC_SHARE = 0.5  # the variance of age, and of all the facts, against that of all of M_p


@dataclass(frozen=True)
class LinearHead:
    """log λ = state @ coefficients + intercepts. With no pieces, its one column is the log odds of a yes."""

    piece_starts_days: np.ndarray
    coefficients: np.ndarray
    intercepts: np.ndarray

    def __call__(self, states: np.ndarray) -> Curves | BinaryPredictions:
        # Not a BLAS product, whose rounding depends on a row's place and would break ties.
        linear = np.einsum("rw,wq->rq", states.astype(float), self.coefficients) + self.intercepts
        if not len(self.piece_starts_days):
            return BinaryPredictions(expit(linear[:, 0]))
        return Curves(self.piece_starts_days, np.exp(np.minimum(linear, MAX_LOG_HAZARD)))


def piece_starts(problem: Problem, run_starts: np.ndarray) -> np.ndarray:
    """The run's pieces, split at the task's own event quantiles. Yes/no labels have none."""
    if problem.labels.is_binary:
        return np.zeros(0)
    cases = problem.train[problem.train.observed]
    count = problem.config.probe.quantiles
    return np.unique([*run_starts, *weighted_quantile(cases.days, cases.weight, np.arange(1, count) / count)])


def fit_probe(states: np.ndarray, problem: Problem, through_head: bool = True) -> Search:
    """Unless it reads the state `through_head`, it takes nothing from the head of the run."""
    run = problem.run
    assert run is not None
    run_starts = run.catalogue.piece_starts_days
    covariance = np.atleast_2d(np.cov(states[problem.is_train].T, aweights=problem.train.weight, ddof=0))
    maps = np.asarray(run.network.head.probe_maps(states.shape[1], len(run_starts)), float).transpose(1, 0, 2)
    if not through_head:
        maps = np.eye(states.shape[1])[None]
    elif problem.config.probe.prior == "tasks":
        maps = like_the_tasks(run, maps, covariance, problem.labels.is_binary)
    elif problem.labels.is_binary:
        maps = np.eye(states.shape[1])[None]
    if run.config.model.demographics:
        maps = with_demographics(maps, covariance)
    return fit_linear(states, problem, maps, run_starts)


def like_the_tasks(run: Run, maps: np.ndarray, covariance: np.ndarray, is_binary: bool) -> np.ndarray:
    """Maps under which a plain penalty expects the outcome to be mostly a mixture of the pretraining tasks.

    The rest may be any direction of the state, and is the same in all pieces.
    """
    width = len(covariance)
    if run.is_adapted or not run.gives_curves:  # its tasks' vectors say nothing of hazards
        return np.eye(width)[None]
    vectors = np.asarray(run.network.head.task_vectors, float)
    if (is_onset := (run.catalogue.tasks["kind"] == ONSET).to_numpy()).any():
        vectors = vectors[is_onset]
    variances, directions = np.linalg.eigh(vectors.T @ vectors)
    mixtures = maps @ (directions * np.maximum(variances, 0) ** 0.5)
    mixtures = mixtures.mean(axis=0, keepdims=True) if is_binary else mixtures
    anything = np.broadcast_to(np.eye(width), (len(mixtures), width, width))
    parts = [(mixtures, _TASKS_SHARE), (anything, 1 - _TASKS_SHARE)]
    return np.concatenate(
        [part * (share / _variance(part, covariance)) ** 0.5 for part, share in parts], axis=2
    )


def _variance(maps: np.ndarray, covariance: np.ndarray) -> float:
    """Of the log hazard, if each entry of β has a variance of 1."""
    return max(float(np.sum(maps * (covariance @ maps))) / len(maps), 1e-12)


def with_demographics(maps: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Adds age and the static facts to each M_p. They are scaled up, so that the penalty shrinks them little."""
    of_channels = np.diag(covariance)[-DEMOGRAPHIC_CHANNELS:]
    variances = np.append(of_channels[0], np.full(DEMOGRAPHIC_CHANNELS - 1, of_channels[1:].sum()))
    wanted = _DEMOGRAPHIC_SHARE * _variance(maps, covariance)
    added = np.eye(len(covariance))[:, -DEMOGRAPHIC_CHANNELS:] * ratio(wanted, variances) ** 0.5
    return np.concatenate([maps, np.broadcast_to(added, (len(maps), *added.shape))], axis=2)


def fit_linear(
    states: np.ndarray,
    problem: Problem,
    maps: np.ndarray,
    run_starts: np.ndarray,
    kind: type[LinearHead] = LinearHead,
) -> Search:
    """Follows the L2 path, then varies the smoothing at its best point. `maps` is [pieces, width, rank]."""
    train = problem.train
    train_states, tuning_states = problem.split(states)
    search = Search(problem.tuning)
    starts = piece_starts(problem, run_starts)
    mean = np.average(train_states, axis=0, weights=train.weight)
    centred = train_states - mean
    solver = ProbeProblem.of(centred, maps, run_starts[: len(maps)], starts, train)
    variance = _variance(solver.maps, (centred.T * train.weight) @ centred / train.weight.sum())
    thetas: list[np.ndarray] = []

    def attempt(l2: float, smoothing: float, start: np.ndarray) -> None:
        penalty = l2 * variance / solver.rank * solver.total_events
        thetas.append(solver.solve(penalty, smoothing, start))
        coefficients = solver.coefficients(thetas[-1])
        head = kind(starts, coefficients, thetas[-1][solver.rank :] - mean @ coefficients)
        negative_log_prior = 0 if usual is None else math.log(l2 / usual) ** 2 / 2
        tried = {"l2": l2} | ({"smoothing": smoothing} if len(starts) else {})
        search.add(tried, head, LinearHead.__call__(head, tuning_states), negative_log_prior)

    usual = None
    ends = _L2_PER_EVENT
    if problem.config.probe.prior == "tasks":
        events = train.effective_rows * np.average(train.observed, weights=train.weight)
        usual = _USUAL_PRECISION * solver.rank / events
        ends = (usual * _PATH_RATIO, usual / _PATH_RATIO)
    for l2 in np.geomspace(*ends, problem.config.probe.penalties).tolist():
        attempt(l2, _FIRST_SMOOTHING, thetas[-1] if thetas else solver.start())
        if len(thetas) - search.best_index > _PATIENCE:
            break
    if len(starts) > 1:
        for smoothing in _OTHER_SMOOTHINGS:
            attempt(search.chosen["l2"], smoothing, thetas[search.best_index])
    return search


PROBE = Method(
    OneHead("probe", States.of_run, fit_probe), LinearHead, ("probe",), yes_no=True, needs_run=True
)
