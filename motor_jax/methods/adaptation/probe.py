"""The linear probe: one new task vector on a frozen run."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from motor_jax.evaluation.outcomes import ratio
from motor_jax.kernels.tile import MAX_LOG_HAZARD
from motor_jax.methods.adaptation.probe_solver import ProbeProblem
from motor_jax.methods.features.states import States
from motor_jax.methods.method import Method
from motor_jax.methods.problem import Problem, Search
from motor_jax.model.demographics import CHANNELS
from motor_jax.predictions.curves import BinaryPredictions, Curves, weighted_quantile

_SMOOTHINGS = (3.0, 30.0, 300.0)
_L2_PER_EVENT = (1e2, 1e-4)  # the path's ends, for features of unit variance
_PATIENCE = 3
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


def fit_probe(states: np.ndarray, problem: Problem) -> Search:
    assert problem.run is not None
    run_starts = problem.run.catalogue.piece_starts_days
    maps = np.asarray(problem.run.network.head.probe_maps(states.shape[1], len(run_starts)), float).transpose(
        1, 0, 2
    )
    if problem.labels.is_binary:
        maps = np.eye(states.shape[1])[None]
    if problem.run.config.model.demographics:
        maps = with_demographics(
            maps, np.cov(states[problem.is_train].T, aweights=problem.train.weight, ddof=0)
        )
    return fit_linear(states, problem, maps, run_starts)


def with_demographics(maps: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Adds age and the static facts to each M_p. They are scaled up, so that the penalty shrinks them little."""
    own = np.diag(covariance)[-CHANNELS:]
    variances = np.append(own[0], np.full(CHANNELS - 1, own[1:].sum()))
    wanted = _DEMOGRAPHIC_SHARE * np.sum(maps * (covariance @ maps)) / len(maps)
    added = np.eye(len(covariance))[:, -CHANNELS:] * ratio(wanted, variances) ** 0.5
    return np.concatenate([maps, np.broadcast_to(added, (len(maps), *added.shape))], axis=2)


def fit_linear(states: np.ndarray, problem: Problem, maps: np.ndarray, run_starts: np.ndarray) -> Search:
    """Follows the L2 path, then varies the smoothing at its best point. `maps` is [pieces, width, rank]."""
    train = problem.train
    unknown = states[~problem.is_train]
    search = Search(problem.tuning)
    starts = piece_starts(problem, run_starts)
    mean = np.average(states[problem.is_train], axis=0, weights=train.weight)
    centred = states[problem.is_train] - mean
    solver = ProbeProblem.of(centred, maps, run_starts, starts, train)
    covariance = (centred.T * train.weight) @ centred / train.weight.sum()
    variance = max(
        np.mean(np.sum(solver.maps * (covariance @ solver.maps), axis=1)), 1e-12
    )  # of an entry of M_p
    thetas: list[np.ndarray] = []

    def attempt(l2: float, smoothing: float, start: np.ndarray) -> None:
        thetas.append(solver.solve(l2 * variance * solver.total_events, smoothing, start))
        coefficients = solver.coefficients(thetas[-1])
        head = LinearHead(starts, coefficients, thetas[-1][solver.rank :] - mean @ coefficients)
        search.add({"l2": l2} | ({"smoothing": smoothing} if len(starts) else {}), head, head(unknown))

    for l2 in np.geomspace(*_L2_PER_EVENT, problem.config.probe.penalties).tolist():
        attempt(l2, _SMOOTHINGS[1], thetas[-1] if thetas else solver.start())
        if len(thetas) - search.place > _PATIENCE:
            break
    for smoothing in _SMOOTHINGS[::2] if len(starts) > 1 else ():
        attempt(search.chosen["l2"], smoothing, thetas[search.place])
    return search


PROBE = Method(States.of_run, fit_probe, LinearHead, ("probe",), yes_no=True, needs_run=True)
