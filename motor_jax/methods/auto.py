"""The probe, boosted trees and a linear model, averaged in log hazard or log odds.

The states and the counts each hold something that the other lacks. The weights are their posterior mean: a Dirichlet
prior times the likelihood on tuning. With few events the prior leans on the probe, which needs the fewest.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import logit, softmax

from motor_jax.labels.file import Labels
from motor_jax.messages import Interrupted, MotorError, first_line, log
from motor_jax.methods import method_named
from motor_jax.methods.adaptation.probe import PROBE
from motor_jax.methods.baselines.cox_solver import CoxProblem
from motor_jax.methods.features.cache import Features
from motor_jax.methods.fitted import Choice, Member
from motor_jax.methods.method import Combination
from motor_jax.methods.problem import Problem
from motor_jax.predictions.curves import BinaryPredictions, Predicted, combined

_CONCENTRATION = {"probe": 5.0, "trees": 4.0, "logistic": 1.0, "cox": 1.0}  # given many events
_HALF_TRUST_EVENTS = 100  # subjects in training, at which all but the probe have half of that
_DRAWS = 400


def fit_auto(features: Features, problem: Problem) -> Combination:
    names = ["probe", "trees", "logistic" if problem.labels.is_binary else "cox"]
    own_readers = [method_named(name).reader(features, problem) for name in names]
    readers = list(dict.fromkeys(own_readers))
    searches, predictions, members, failures = {}, {}, [], []
    for name, reader in zip(names, own_readers, strict=True):
        inputs = reader.read(features, problem.labels)
        try:
            search = method_named(name).fit_head(inputs, problem)
            predictions[name] = search.best(inputs[~problem.is_train])
        except (Interrupted, MemoryError):
            raise
        except Exception as error:  # each library has its own types
            failures.append(f"{name} ({first_line(error)})")
            log.warning(f"A member of auto has failed, and is left out: {failures[-1]}")
        else:
            searches[name] = search
            members.append(Member(name, readers.index(reader), search.best))
    if not members:
        raise MotorError(f"{problem.labels.path}: every member of auto has failed: {'; '.join(failures)}")
    weights = posterior_weights(predictions, problem.tuning, problem.train.cases).tolist()
    members = [member._replace(weight=weight) for member, weight in zip(members, weights, strict=True)]
    chosen: dict[str, Any] = {f"weight of {member.method}": member.weight for member in members}
    chosen["tuning_loss"] = problem.tuning.loss(combined(list(predictions.values()), weights))
    if failures:
        chosen["failed"] = "; ".join(failures)
    tried = [{"method": name, **search.chosen} for name, search in searches.items()]
    return Combination(readers, members, Choice(chosen=chosen, tried=[*tried, chosen]))


def posterior_weights(
    predictions: Mapping[str, Predicted], tuning: Labels, training_events: int
) -> np.ndarray:
    trust = training_events / (training_events + _HALF_TRUST_EVENTS)
    prior = [_CONCENTRATION[name] * (1 if name == "probe" else trust) for name in predictions]
    drawn = np.random.default_rng(0).dirichlet(prior, _DRAWS)
    scores = drawn @ np.array([_log_risk(predicted, tuning) for predicted in predictions.values()])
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
