"""Average precision, AUROC and F1 of each label, and their means over labels, with a paired bootstrap of subjects."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import polars as pl

from motor_jax.metrics.binary import auprc, auroc, f1
from motor_jax.metrics.bootstrap import Estimate, bootstrap, differences, estimate, times_drawn

MACRO = "macro_average_precision"
EACH = "average_precision"
NO_POSITIVE = "no positive note"
_METRICS: dict[str, Callable] = {EACH: auprc, "auroc": auroc, "f1": f1}

LabelMeasure = tuple[str, int | None]  # a metric and a label's column, or None for the mean over labels


def best_thresholds(answers: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """For each label, the probability from which F1 is highest, midway between two notes. With no positive, a half."""
    thresholds = np.full(answers.shape[1], 0.5)
    for label in np.flatnonzero(answers.any(axis=0)):
        levels, level = np.unique(-probabilities[:, label], return_inverse=True)
        hits = np.bincount(level, answers[:, label]).cumsum()
        positives = np.bincount(level).cumsum()
        best = np.argmax(hits / (hits[-1] + positives))
        thresholds[label] = -np.append(levels, 0)[best : best + 2].mean()
    return thresholds


def macro_average_precision(answers: np.ndarray, probabilities: np.ndarray) -> float:
    return _scorer(answers, {EACH: probabilities})(np.ones(len(answers)))[EACH, None]


def _scorer(
    answers: np.ndarray, by_metric: Mapping[str, np.ndarray]
) -> Callable[[np.ndarray], dict[LabelMeasure, float]]:
    """`by_metric` has the predictions that each scores. A label with no positive is NaN, and left out of a mean."""
    columns = np.ascontiguousarray(answers.T)
    scorers = {
        metric: list(map(_METRICS[metric], columns, predicted.T.astype(float)))
        for metric, predicted in by_metric.items()
    }

    def score(weight: np.ndarray) -> dict[LabelMeasure, float]:
        scores: dict[LabelMeasure, float] = {}
        for metric, of_labels in scorers.items():
            values = [scorer(weight) for scorer in of_labels]
            scores[metric, None] = np.nan if np.isnan(values).all() else float(np.nanmean(values))
            scores |= {(metric, column): value for column, value in enumerate(values)}
        return scores

    return score


def _estimate_of_mean(scores: np.ndarray) -> Estimate:
    """Average precision runs high on few positives, and higher in a resample. A mean over labels keeps that bias
    and loses the noise, so percentiles would lie above the truth. They are mirrored about the value instead."""
    value, low, high = estimate(scores)
    return Estimate(
        value, float(np.clip(2 * value - high, 0, value)), float(np.clip(2 * value - low, value, 1))
    )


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
    inputs = {method: {EACH: values, "auroc": values} for method, values in predicted.items()}
    for method, is_positive in (verdicts or {}).items():
        inputs[method]["f1"] = is_positive
    draw = partial(times_drawn, subject)
    resampled = bootstrap(partial(_scorer, answers), inputs, np.ones(len(answers)), draw, resamples)
    rows = []
    for measure in dict.fromkeys(measure for scores in resampled.values() for measure in scores):
        metric, column = measure
        events = int(answers.sum() if column is None else answers[:, column].sum())
        interval = _estimate_of_mean if measure == (EACH, None) else estimate
        for method in (method for method, scores in resampled.items() if measure in scores):
            lead = estimate(differences(resampled, method, reference, measure))
            rows.append(
                {
                    "method": method,
                    "metric": f"macro_{metric}" if column is None else metric,
                    **interval(resampled[method][measure])._asdict(),
                    "rows": len(answers),
                    "events": events,
                    "reference": reference,
                    **dict(zip(("difference", "difference_low", "difference_high"), lead, strict=True)),
                    "note": None if events else NO_POSITIVE,
                    "label": None if column is None else labels[column],
                }
            )
    return pl.DataFrame(rows, schema_overrides={"note": pl.String, "label": pl.String}).fill_nan(None)
