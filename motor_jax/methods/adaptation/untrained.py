"""A control: the probe on an encoder that was never trained. What the probe gains over it is due to pretraining."""

from dataclasses import replace

import numpy as np

from motor_jax.methods.adaptation.probe import PROBE, fit_probe
from motor_jax.methods.features.reader import Features
from motor_jax.methods.features.states import States
from motor_jax.methods.method import OneHead
from motor_jax.methods.problem import Problem, Search


def _untrained_states(_: Features, problem: Problem) -> States:
    assert problem.run is not None
    return States(problem.run.untrained(problem.config.fit.seed))


def _fit_on_untrained(states: np.ndarray, problem: Problem) -> Search:
    """A probe reads the state through its run's head, which must be untrained too."""
    assert problem.run is not None
    return fit_probe(states, replace(problem, run=problem.run.untrained(problem.config.fit.seed)))


UNTRAINED = PROBE._replace(
    fit=OneHead("untrained", _untrained_states, _fit_on_untrained), uses_pretrained_weights=False
)
