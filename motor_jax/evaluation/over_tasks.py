"""What several tasks say together: their mean, and which of their many differences are more than chance."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from scipy.stats import false_discovery_control

from motor_jax.evaluation.score_table import MEASURE, score_table
from motor_jax.evaluation.scoring import ALL, LEAST_EVENTS, ScoredTask, described
from motor_jax.metrics.bootstrap import Resampled

MEAN = "mean"
FALSE_DISCOVERY_RATE = 0.05


def all_scores(tasks: Sequence[ScoredTask]) -> pl.DataFrame:
    """The rows of metrics.csv. The tasks must share their resamples."""
    scores = pl.concat(task.scores for task in tasks)
    if len(tasks) == 1:
        return scores.drop("p").with_columns(adjusted_p=pl.lit(None, pl.Float64))
    is_tested = pl.col("events").fill_null(LEAST_EVENTS) >= LEAST_EVENTS
    scores = scores.with_columns(p=pl.when(is_tested).then("p")).with_row_index()
    families = [
        family.with_columns(p=_adjusted(family["p"])) for family in scores.partition_by("subgroup", *MEASURE)
    ]
    kinds = [[task for task in tasks if task.labels.is_binary == kind] for kind in (False, True)]
    means = [_mean(alike).with_columns(p=None) for alike in kinds if len(alike) > 1 and _counted(alike)]
    joined = pl.concat([pl.concat(families).sort("index").drop("index"), *means], how="vertical_relaxed")
    return joined.rename({"p": "adjusted_p"})


def _adjusted(p: pl.Series) -> pl.Series:
    """By Benjamini and Hochberg's method."""
    known = p.is_not_null().arg_true()
    return p.clone().scatter(known, false_discovery_control(p.drop_nulls().to_numpy())) if len(known) else p


def _counted(tasks: Sequence[ScoredTask]) -> list[ScoredTask]:
    return [task for task in tasks if task.labels.cases >= LEAST_EVENTS]


def _mean(tasks: Sequence[ScoredTask]) -> pl.DataFrame:
    """A method that failed on a task has none, as it could not be compared with the others'."""
    counted = _counted(tasks)
    means: Resampled = {}
    for method in dict.fromkeys(method for task in tasks for method in task.resampled):
        by_task = [task.resampled.get(method, {}) for task in counted]
        measures = next(task.resampled[method] for task in tasks if method in task.resampled)
        means[method] = {
            measure: np.mean([scores.get(measure, np.nan * like) for scores in by_task], axis=0)
            for measure, like in measures.items()
        }
    reference = pl.Series([task.scores["reference"][0] for task in tasks]).mode().sort()[0]
    return described(score_table(means, reference, are_means=True), MEAN, ALL, None)


def is_clear(row: dict, among_many: bool) -> bool:
    """Whether a difference gets a star. Among many tasks, it must also pass the control of false discoveries."""
    excludes_zero = row.get("difference_low") is not None and (
        row["difference_low"] > 0 or row["difference_high"] < 0
    )
    if not among_many or row["task"] == MEAN:
        return excludes_zero
    return excludes_zero and row["adjusted_p"] is not None and row["adjusted_p"] < FALSE_DISCOVERY_RATE
