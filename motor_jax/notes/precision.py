"""Average precision of each label, and its mean over labels, with a paired bootstrap of subjects."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import polars as pl

from motor_jax.evaluation.binary import BinaryOutcomes, auprc
from motor_jax.evaluation.bootstrap import bootstrap, estimate, times_drawn
from motor_jax.messages import show_progress
from motor_jax.predictions.curves import BinaryPredictions

MACRO = "macro_average_precision"
EACH = "average_precision"
NO_POSITIVE = "no positive note"


def scorer(answers: np.ndarray, probabilities: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """From weights of the notes to the mean, then each label's. A label with no positive is NaN, and left out."""
    outcomes = [BinaryOutcomes(own, np.ones(len(own))) for own in np.ascontiguousarray(answers.T)]
    scorers = [
        auprc(own, BinaryPredictions(chances)) for own, chances in zip(outcomes, probabilities.T, strict=True)
    ]

    def score(weight: np.ndarray) -> np.ndarray:
        each = np.array([of(own.sample(weight)) for own, of in zip(outcomes, scorers, strict=True)])
        return np.r_[np.nan if np.isnan(each).all() else np.nanmean(each), each]

    return score


def macro_average_precision(answers: np.ndarray, probabilities: np.ndarray) -> float:
    return float(scorer(answers, probabilities)(np.ones(len(answers)))[0])


def _estimate_of_mean(scores: np.ndarray) -> tuple[float, float, float]:
    """Average precision runs high on few positives, and higher in a resample. A mean over labels keeps that bias
    and loses the noise, so percentiles would lie above the truth. They are mirrored about the value instead."""
    value, low, high = estimate(scores)
    return value, float(np.clip(2 * value - high, 0, value)), float(np.clip(2 * value - low, value, 1))


def score_table(
    answers: np.ndarray,
    subject_ids: np.ndarray,
    labels: Sequence[str],
    predicted: Mapping[str, np.ndarray],
    reference: str,
    resamples: int,
) -> pl.DataFrame:
    """The columns of metrics.csv from `method` on."""
    _, subject = np.unique(subject_ids, return_inverse=True)
    scores: dict[str, np.ndarray] = {}
    for method, probabilities in predicted.items():
        show_progress("Resampling", len(scores), len(predicted))
        scores[method] = bootstrap(
            scorer(answers, probabilities), partial(times_drawn, subject), range(1 + resamples)
        )
    show_progress("Resampling", len(predicted), len(predicted))
    events = [int(answers.sum()), *answers.sum(0).tolist()]
    rows = [
        {"method": method, "metric": EACH if at else MACRO}
        | dict(
            zip(("value", "low", "high"), (estimate if at else _estimate_of_mean)(own[:, at]), strict=True)
        )
        | {"rows": len(answers), "events": events[at], "reference": reference}
        | dict(
            zip(
                ("difference", "difference_low", "difference_high"),
                (np.nan,) * 3 if method == reference else estimate(own[:, at] - scores[reference][:, at]),
                strict=True,
            )
        )
        | {"note": None if events[at] else NO_POSITIVE, "label": label}
        for at, label in enumerate([None, *labels])
        for method, own in scores.items()
    ]
    return pl.DataFrame(rows, schema_overrides={"note": pl.String, "label": pl.String}).fill_nan(None)
