"""From members to a calibrated stack, on tuning notes, which no member has learnt from."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, special

from motor_jax.notes.ensemble.members import BaseLearner, Splits
from motor_jax.notes.ensemble.stack import Stack
from motor_jax.notes.precision import best_thresholds, macro_average_precision
from motor_jax.parallel.cores import one_thread_each
from motor_jax.predictions.likelihood import logistic_term

_WEIGHT_PENALTY = 0.1
_BIAS_PENALTY = 1.0
_LEAST_WEIGHT = 1e-3  # so that no stack is constant, or reverses a member


class Fitted(NamedTuple):
    stack: Stack
    thresholds: np.ndarray
    facts: dict[str, Any]


@one_thread_each()
def stacked(splits: Splits, members: Mapping[str, BaseLearner]) -> Fitted:
    """One weight for each member serves all labels, as a label may have only a handful of positive tuning notes."""
    answers = splits.tuning.answers
    scores = np.stack([member.scores for member in members.values()], axis=-1)
    centre = scores.mean(axis=0)
    spread = np.maximum((scores - centre).std(axis=(0, 1)), 1e-9)
    standard, biases = _calibration((scores - centre) / spread, splits.prior, answers)
    shares = standard / spread
    biases -= centre @ shares
    probabilities = special.expit(scores @ shares + biases)

    weights: dict[str, Any] = defaultdict(float)
    attention: dict[str, Any] = {}
    for member, share in zip(members.values(), shares, strict=True):
        for view, coefficients in member.weights.items():
            weights[view] += share * coefficients
        if member.queries is not None:
            attention = {"queries": member.queries, "attention_weight": float(share)}
    terms = {view: vocabulary for view, vocabulary in splits.terms.items() if view in weights}
    facts = {
        "tuning": macro_average_precision(answers, probabilities),
        "members": {
            name: {
                "setting": member.setting,
                "weight": weight,
                "tuning": macro_average_precision(answers, member.scores),
            }
            for (name, member), weight in zip(members.items(), standard.tolist(), strict=True)
        },
    }
    return Fitted(
        Stack(terms, dict(weights), biases, **attention), best_thresholds(answers, probabilities), facts
    )


def _calibration(scores: np.ndarray, prior: np.ndarray, answers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A logistic regression on [notes, labels, members]. Labels' biases are drawn toward a line through their prior."""
    labels, members = scores.shape[1:]
    line = np.column_stack([np.ones(labels), prior])

    def parts(flat: np.ndarray) -> list[np.ndarray]:
        return np.split(flat, [members, members + 2])

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights, shared, offsets = parts(flat)
        losses, probabilities = logistic_term(scores @ weights + prior + line @ shared + offsets, answers)
        errors = probabilities - answers
        by_biases = errors.sum(axis=0)
        gradient = np.r_[np.tensordot(errors, scores, 2), by_biases @ line, by_biases]
        return losses.sum() + penalty @ flat**2 / 2, gradient + penalty * flat

    penalty = np.repeat([_WEIGHT_PENALTY, _BIAS_PENALTY], [members + 2, labels])
    bounds = [(_LEAST_WEIGHT, None)] * members + [(None, None)] * (2 + labels)
    found = optimize.minimize(
        loss_and_gradient, np.zeros(len(penalty)), jac=True, method="L-BFGS-B", bounds=bounds
    )
    weights, shared, offsets = parts(found.x)
    return weights, prior + line @ shared + offsets
