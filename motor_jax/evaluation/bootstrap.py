"""The paired bootstrap: every method is scored on the same resamples of subjects."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from motor_jax.curves import Curves
from motor_jax.evaluation.metrics import METRICS
from motor_jax.evaluation.outcomes import Outcomes, Sample

_LEAST_DEFINED_SHARE = 0.9  # of resamples, for an interval to mean anything


def score_resamples(outcomes: Outcomes, subject: np.ndarray, curves: Curves, resamples: int) -> np.ndarray:
    """[1 + resamples, metrics], the first being the rows as they are. `subject` numbers the subjects from 0."""
    scorers = [metric.scorer(outcomes, curves) for metric in METRICS.values()]
    subjects = subject.max() + 1
    scores = np.empty((1 + resamples, len(scorers)))
    for number in range(len(scores)):
        drawn = (
            np.random.default_rng(number).integers(subjects, size=subjects) if number else np.arange(subjects)
        )
        sample = Sample(outcomes, outcomes.weight * np.bincount(drawn, minlength=subjects)[subject])
        scores[number] = [scorer(sample) for scorer in scorers]
    return scores


def score_table(
    outcomes: Outcomes, subject_ids: np.ndarray, curves: Mapping[str, Curves], reference: str, resamples: int
) -> pl.DataFrame:
    """Each method's metrics, and their differences from the reference's, with 95% intervals.

    The subjects and curves are in the outcomes' order.
    """
    _, subject = np.unique(subject_ids, return_inverse=True)
    scores = {method: score_resamples(outcomes, subject, own, resamples) for method, own in curves.items()}
    rows = []
    for method, own in scores.items():
        with np.errstate(invalid="ignore"):  # infinite less infinite
            differences = own - scores[reference] if method != reference else np.full_like(own, np.nan)
        for column, metric in enumerate(METRICS):
            rows.append(
                (method, metric, *_estimate(own[:, column]), reference, *_estimate(differences[:, column]))
            )
    names = [
        "method",
        "metric",
        "value",
        "low",
        "high",
        "reference",
        "difference",
        "difference_low",
        "difference_high",
    ]
    return pl.DataFrame(rows, names, orient="row").fill_nan(None)


def _estimate(scores: np.ndarray) -> tuple[float, float, float]:
    resampled = scores[1:][np.isfinite(scores[1:])]
    if len(resampled) < max(2, _LEAST_DEFINED_SHARE * (len(scores) - 1)) or np.isnan(scores[0]):
        return float(scores[0]), np.nan, np.nan
    low, high = np.quantile(resampled, [0.025, 0.975]).tolist()
    return float(scores[0]), low, high
