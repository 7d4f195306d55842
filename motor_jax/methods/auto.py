"""The probe, boosted trees and a linear model, averaged in log hazard or log odds.

The states and the counts each hold something that the other lacks. The weights are their posterior mean: a Dirichlet
prior times the likelihood on tuning. With few events the prior leans on the probe, which needs the fewest.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import logit, softmax

from motor_jax.labels.file import Labels
from motor_jax.methods import method_named
from motor_jax.methods.adaptation.probe import PROBE
from motor_jax.methods.baselines.cox_solver import CoxProblem
from motor_jax.methods.features.cache import Features
from motor_jax.methods.fitted import Choice, Member
from motor_jax.methods.method import Combination
from motor_jax.methods.problem import Problem
from motor_jax.predictions.curves import BinaryPredictions, Predicted, combined

_CONCENTRATION = np.array([5.0, 4.0, 1.0])  # of the probe, the trees and the linear model, given many events
_HALF_TRUST_EVENTS = 100  # subjects in training, at which the last two have half of that
_DRAWS = 400


def fit_auto(features: Features, problem: Problem) -> Combination:
    names = ["probe", "trees", "logistic" if problem.labels.is_binary else "cox"]
    own_readers = [method_named(name).reader(features, problem) for name in names]
    readers = list(dict.fromkeys(own_readers))
    searches, predictions = [], []
    for name, reader in zip(names, own_readers, strict=True):
        inputs = reader.read(features, problem.labels)
        searches.append(method_named(name).fit_head(inputs, problem))
        predictions.append(searches[-1].best(inputs[~problem.is_train]))
    weights = posterior_weights(predictions, problem.tuning, problem.train.cases).tolist()
    members = [
        Member(name, readers.index(reader), search.best, weight)
        for name, reader, search, weight in zip(names, own_readers, searches, weights, strict=True)
    ]
    chosen = {f"weight of {member.method}": member.weight for member in members}
    chosen["tuning_loss"] = problem.tuning.loss(combined(predictions, weights))
    tried = [{"method": name, **search.chosen} for name, search in zip(names, searches, strict=True)]
    return Combination(readers, members, Choice(chosen=chosen, tried=[*tried, chosen]))


def posterior_weights(predictions: Sequence[Predicted], tuning: Labels, training_events: int) -> np.ndarray:
    trust = training_events / (training_events + _HALF_TRUST_EVENTS)
    drawn = np.random.default_rng(0).dirichlet(_CONCENTRATION * [1, trust, trust], _DRAWS)
    scores = drawn @ np.array([_log_risk(predicted, tuning) for predicted in predictions])
    if tuning.is_binary:
        losses = np.average(np.logaddexp(0, scores) - tuning.observed * scores, axis=1, weights=tuning.weight)
    else:  # the partial likelihood, so that the methods' different pieces decide nothing
        cox = CoxProblem(*tuning.outcomes)
        losses = np.array([cox.loss_and_slope(score)[0] for score in scores])
    return softmax(-tuning.effective_rows * losses) @ drawn


def _log_risk(predicted: Predicted, labels: Labels) -> np.ndarray:
    if isinstance(predicted, BinaryPredictions):
        return logit(np.clip(predicted.probability, 1e-15, 1 - 1e-15))
    return np.log(np.maximum(predicted.cumulative_hazard(labels.days[labels.observed].max()), 1e-30))


AUTO = PROBE._replace(sections=("probe", "counts", "cox", "trees"), combine=fit_auto)
