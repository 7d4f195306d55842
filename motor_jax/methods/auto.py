"""The pretrained network, boosted trees and a linear model, averaged in log hazard or log odds.

The states and the counts each hold something that the other lacks. The weights are their posterior mean: a Dirichlet
prior times the likelihood on tuning. With few events the prior leans on the probe, which needs the fewest. With many,
the network is fine-tuned, if that is better on tuning.

`ensemble` is the same average without the network, so the difference between the two is what pretraining is worth.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import logit, softmax

from motor_jax.labels.file import Labels
from motor_jax.messages import Interrupted, MotorError, TooLarge, first_line, log
from motor_jax.methods import method_named
from motor_jax.methods.adaptation.finetune import FINETUNE, is_worth_trying
from motor_jax.methods.baselines.solvers import CoxProblem
from motor_jax.methods.baselines.trees import TREES
from motor_jax.methods.features.reader import Features
from motor_jax.methods.method import Fit, fit_once, predict_members
from motor_jax.methods.problem import Problem
from motor_jax.predictions.curves import BinaryPredictions, Predicted, combined
from motor_jax.predictions.likelihood import logistic_term

# The members, each if it takes that kind of labels: its Dirichlet concentration given many events, and the number of
# training subjects with the event at which it has half of that.
_PRIORS = {
    "probe": (5.0, 0),
    "finetune": (5.0, 0),  # in place of the probe
    "trees": (4.0, 100),
    "logistic": (1.0, 100),
    "cox": (1.0, 100),
}
_BASELINES = ("trees", "logistic", "cox")
_DRAWS = 400


def fit_auto(features: Features, problem: Problem) -> Fit:
    """The baselines come first, as their features are the likeliest not to fit in memory."""
    tunes = (
        "finetune" in problem.outcome_readers
        if problem.outcome_readers
        else is_worth_trying(features, problem)
    )
    return _fit_average("auto", [*_BASELINES, "finetune" if tunes else "probe"], features, problem)


def fit_ensemble(features: Features, problem: Problem) -> Fit:
    return _fit_average("ensemble", _BASELINES, features, problem)


def _fit_average(method: str, names: Sequence[str], features: Features, problem: Problem) -> Fit:
    fits = {}
    predictions = {}
    failures = []
    waiting = [name for name in names if method_named(name).takes(problem.labels.is_binary)]
    while waiting:
        name = waiting.pop(0)
        try:
            fit = fit_once(name, features, problem)
            inputs = problem.tuning_inputs(features, [member.reader for member in fit.members])
            predictions[name] = predict_members(fit.members, inputs)
            fits[name] = fit
        except (Interrupted, TooLarge, MemoryError):
            raise
        except Exception as error:  # each library has its own types
            failures.append(f"{name} ({first_line(error)})")
            log.warning(f"A member of {method} has failed, and is left out: {failures[-1]}")
            waiting += ["probe"] * (name == "finetune" and not problem.outcome_readers)
    if not fits:
        raise MotorError(f"{problem.labels.path}: every member of {method} has failed: {'; '.join(failures)}")
    predictions = {name: predictions[name] for name in _PRIORS if name in fits}
    weights = posterior_weights(predictions, problem.tuning, problem.train.cases).tolist()
    members = []
    chosen: dict[str, Any] = {}
    fits = {name: fits[name] for name in predictions}
    for (name, fit), weight in zip(fits.items(), weights, strict=True):
        members += [member._replace(weight=weight * member.weight) for member in fit.members]
        chosen[f"weight of {name}"] = weight
    chosen["tuning_loss"] = problem.tuning.loss(combined(list(predictions.values()), weights))
    if failures:
        chosen["failed"] = "; ".join(failures)
    tried = [{"method": name, **fit.chosen} for name, fit in fits.items()]
    return Fit(members, chosen, [*tried, chosen])


def posterior_weights(
    predictions: Mapping[str, Predicted], tuning: Labels, training_events: int
) -> np.ndarray:
    concentration, half_events = np.array([_PRIORS[name] for name in predictions]).T
    trust = training_events / (training_events + half_events)
    drawn = np.random.default_rng(0).dirichlet(concentration * trust, _DRAWS)
    log_risks = np.array([_log_risk(predicted, tuning) for predicted in predictions.values()])
    scores = (weights @ log_risks for weights in drawn)
    if tuning.is_binary:
        share = tuning.weight / tuning.weight.sum()
        losses = [share @ logistic_term(score, tuning.observed)[0] for score in scores]
    else:  # the partial likelihood, so that the methods' different pieces decide nothing
        cox = CoxProblem(*tuning.outcomes)
        losses = [cox.loss_and_slope(score)[0] for score in scores]
    return softmax(-tuning.effective_rows * np.array(losses)) @ drawn


def _log_risk(predicted: Predicted, labels: Labels) -> np.ndarray:
    if isinstance(predicted, BinaryPredictions):
        return logit(np.clip(predicted.probability, 1e-15, 1 - 1e-15))
    return np.log(np.maximum(predicted.cumulative_hazard(labels.days[labels.observed].max()), 1e-30))


AUTO = FINETUNE._replace(fit=fit_auto, sections=("probe", "finetune", "counts", "cox", "trees"))
ENSEMBLE = TREES._replace(fit=fit_ensemble, sections=("counts", "cox", "trees"), importance=None)
