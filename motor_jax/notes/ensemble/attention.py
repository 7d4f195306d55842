"""Attention for each label over a whole note, after Mullenbach et al. (2018) and Huang et al. (PLM-ICD, 2022).

    score = log Σ exp(s q · v) / s

The sum is over the note's spans v, and s is the sharpness. So the score is a soft maximum: one span can carry a label,
however long the note. A label's query q starts at its description, and a penalty keeps it near there.
"""

from collections.abc import Callable, Iterable

import numpy as np
from scipy import optimize, special

from motor_jax.messages import show_progress
from motor_jax.notes.ensemble.spans import Spans

SHARPNESS = 15.0
_LOGIT_SCALE = 15.0  # a cosine that is 0.1 higher adds 1.5 to the log odds
_BIAS_SCALE = 0.3  # gives biases about the curvature of queries
_ITERATIONS = 25

Blocks = Callable[[], Iterable[Spans]]  # all the notes, some at a time


def attend(notes: Spans, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Scores as [notes, labels], and each span's share of its note's attention, as [spans, labels]."""
    matches = notes.vectors @ (SHARPNESS * queries.T).astype(np.float32)
    best = np.maximum.reduceat(matches, notes.starts)
    weights = np.exp(matches - np.repeat(best, notes.counts, axis=0))
    total = np.add.reduceat(weights, notes.starts)
    return (best + np.log(total)) / SHARPNESS, weights / np.repeat(total, notes.counts, axis=0)


def scores_of(blocks: Blocks, queries: np.ndarray) -> np.ndarray:
    return np.concatenate([attend(notes, queries)[0] for notes in blocks()])


def loss_and_gradient(
    flat: np.ndarray,
    blocks: Blocks,
    answers: np.ndarray,
    start: np.ndarray,
    offset: np.ndarray,
    penalty: float,
) -> tuple[float, np.ndarray]:
    """The penalised log loss. `flat` has each label's bias, and then the change in its query."""
    biases = flat[: len(start)]
    change = flat[len(start) :].reshape(start.shape)
    loss = penalty / 2 * np.sum(change**2)
    by_biases = np.zeros(len(start))
    by_change = penalty * change
    done = 0
    for notes in blocks():
        targets = answers[done : done + len(notes.counts)]
        done += len(notes.counts)
        scores, shares = attend(notes, start + change / _LOGIT_SCALE)
        logits = _LOGIT_SCALE * scores + offset + _BIAS_SCALE * biases
        errors = special.expit(logits) - targets
        loss += np.sum(np.logaddexp(0, logits) - targets * logits)
        by_biases += _BIAS_SCALE * errors.sum(axis=0)
        by_change += (shares * np.repeat(errors.astype(np.float32), notes.counts, axis=0)).T @ notes.vectors
    return loss, np.append(by_biases, by_change)


def fit_queries(
    blocks: Blocks, answers: np.ndarray, prior: np.ndarray, start: np.ndarray, penalty: float
) -> np.ndarray:
    """[labels, width]. `prior` has each label's log odds."""
    offset = prior - _LOGIT_SCALE * scores_of(blocks, start).mean(axis=0)
    done = iter(range(1, _ITERATIONS + 1))
    found = optimize.minimize(
        loss_and_gradient,
        np.zeros(len(start) + start.size),
        (blocks, answers, start, offset, penalty),
        method="L-BFGS-B",
        jac=True,
        callback=lambda _: show_progress("Fitting attention", next(done), _ITERATIONS),
        options={"maxiter": _ITERATIONS},
    )
    show_progress("Fitting attention", _ITERATIONS, _ITERATIONS)
    return start + found.x[len(start) :].reshape(start.shape) / _LOGIT_SCALE
