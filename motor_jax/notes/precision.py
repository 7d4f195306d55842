"""Average precision, AUROC and F1 of each label, and their means over labels, with a paired bootstrap of subjects."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from motor_jax.evaluation.binary import BinaryOutcomes, BinarySample, auprc, auroc
from motor_jax.evaluation.bootstrap import bootstrap, estimate, times_drawn
from motor_jax.messages import show_progress
from motor_jax.predictions.curves import BinaryPredictions

MACRO = "macro_average_precision"
EACH = "average_precision"
NO_POSITIVE = "no positive note"

Metric = Callable[[BinaryOutcomes, BinaryPredictions], Callable[[BinarySample], float]]


def f1(_: BinaryOutcomes, verdicts: BinaryPredictions) -> Callable[[BinarySample], float]:
    """Of verdicts that are 0 or 1."""
    said = verdicts.probability

    def score(sample: BinarySample) -> float:
        yes, no = sample
        return 2 * (yes @ said) / (yes.sum() + (yes + no) @ said) if yes.any() else np.nan

    return score


def best_thresholds(answers: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """For each label, the probability from which F1 is highest, midway between two notes. With no positive, a half."""
    thresholds = np.full(answers.shape[1], 0.5)
    for label in np.flatnonzero(answers.any(axis=0)):
        levels, level = np.unique(-probabilities[:, label], return_inverse=True)
        hits, said = np.bincount(level, answers[:, label]).cumsum(), np.bincount(level).cumsum()
        best = np.argmax(hits / (hits[-1] + said))
        thresholds[label] = -np.append(levels, 0)[best : best + 2].mean()
    return thresholds


def scorer(
    answers: np.ndarray, probabilities: np.ndarray, metric: Metric = auprc
) -> Callable[[np.ndarray], np.ndarray]:
    """From weights of the notes to the mean, then each label's. A label with no positive is NaN, and left out."""
    outcomes = [BinaryOutcomes(own, np.ones(len(own))) for own in np.ascontiguousarray(answers.T)]
    scorers = [
        metric(own, BinaryPredictions(chances))
        for own, chances in zip(outcomes, probabilities.T, strict=True)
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
    verdicts: Mapping[str, np.ndarray] | None = None,
) -> pl.DataFrame:
    """The columns of metrics.csv from `method` on. F1 is given for the methods that have `verdicts`."""
    _, subject = np.unique(subject_ids, return_inverse=True)
    metrics: dict[str, tuple[Metric, Mapping[str, np.ndarray]]] = {
        EACH: (auprc, predicted),
        "auroc": (auroc, predicted),
        "f1": (f1, verdicts or {}),
    }
    total = sum(len(given) for _, given in metrics.values())
    done = 0
    rows: list[dict[str, Any]] = []
    for name, (metric, given) in metrics.items():
        scores: dict[str, np.ndarray] = {}
        for method, own in given.items():
            show_progress("Resampling", done, total)
            scores[method] = bootstrap(
                scorer(answers, own.astype(float), metric),
                partial(times_drawn, subject),
                range(1 + resamples),
            )
            done += 1
        rows += _rows(name, scores, answers, labels, reference)
    show_progress("Resampling", total, total)
    return pl.DataFrame(rows, schema_overrides={"note": pl.String, "label": pl.String}).fill_nan(None)


def _rows(
    metric: str, scores: Mapping[str, np.ndarray], answers: np.ndarray, labels: Sequence[str], reference: str
) -> Iterator[dict[str, Any]]:
    events = [int(answers.sum()), *answers.sum(0).tolist()]
    for at, label in enumerate([None, *labels]):
        for method, own in scores.items():
            value, low, high = (_estimate_of_mean if metric == EACH and not at else estimate)(own[:, at])
            has_difference = method != reference and reference in scores
            difference = estimate(own[:, at] - scores[reference][:, at]) if has_difference else (np.nan,) * 3
            yield {
                "method": method,
                "metric": metric if at else f"macro_{metric}",
                "value": value,
                "low": low,
                "high": high,
                "rows": len(answers),
                "events": events[at],
                "reference": reference,
                **dict(zip(("difference", "difference_low", "difference_high"), difference, strict=True)),
                "note": None if events[at] else NO_POSITIVE,
                "label": label,
            }
