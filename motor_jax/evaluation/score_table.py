"""Every metric of every method on the same resamples, as rows of a table."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from motor_jax.evaluation.measures import (
    METRICS,
    AnyOutcomes,
    Decisions,
    Measure,
    Scorer,
    overall_metrics,
    overall_scorer,
    risk_scorer,
)
from motor_jax.labels.file import Labels
from motor_jax.metrics.bootstrap import Resampled, bootstrap, differences, estimate, p_value, times_drawn
from motor_jax.predictions.risks import Scorable

ESTIMATES = ["value", "low", "high"]
DIFFERENCES = ["difference", "difference_low", "difference_high"]
MEASURE = ["metric", "horizon_days", "threshold"]  # what is measured

_SCHEMA: dict[str, Any] = {
    "method": pl.String,
    "metric": pl.String,
    **dict.fromkeys(["horizon_days", "threshold"], pl.Float64),
    "decile": pl.Int64,
    **dict.fromkeys(ESTIMATES, pl.Float64),
    "reference": pl.String,
    **dict.fromkeys([*DIFFERENCES, "p"], pl.Float64),
}


@dataclass(frozen=True)
class Resampling:
    resamples: int
    decisions: Decisions = field(default_factory=Decisions)
    group_ids: np.ndarray | None = None  # rising. Tasks that draw from the same ones share their resamples


def resample(
    labels: Labels,
    outcomes: AnyOutcomes,
    predicted: Mapping[str, Scorable],
    resampling: Resampling,
    only_risks: bool = False,
) -> Resampled:
    """The labels and predictions are in the outcomes' order."""
    everyone = np.unique(labels.group_ids) if resampling.group_ids is None else resampling.group_ids
    draw = partial(times_drawn, np.searchsorted(everyone, labels.group_ids), subjects=len(everyone))
    prepare = partial(_scorer, labels, outcomes, resampling.decisions, only_risks)
    return bootstrap(prepare, predicted, outcomes.weight, draw, resampling.resamples)


def _scorer(
    labels: Labels, outcomes: AnyOutcomes, decisions: Decisions, only_risks: bool, predicted: Scorable
) -> Scorer:
    scorers = [] if only_risks else [overall_scorer(outcomes, predicted, overall_metrics(outcomes))]
    scorers += [
        risk_scorer(labels, predicted, days, decisions.thresholds) for days in decisions.days_for(labels)
    ]

    def score(weight: np.ndarray) -> dict[Measure, float]:
        return {measure: value for scorer in scorers for measure, value in scorer(weight).items()}

    return score


def score_table(resampled: Resampled, reference: str, are_means: bool = False) -> pl.DataFrame:
    """Each method's measures, and their differences from the reference's, with 95% intervals."""
    rows = []
    for method, measures in resampled.items():
        for measure, scores in measures.items():
            is_squares = METRICS[measure.metric].is_sum_of_squares
            value = estimate(scores[:1] if is_squares and are_means else scores, is_squares)
            lead = differences(resampled, method, reference, measure)
            rows.append((method, *measure, *value, reference, *estimate(lead), p_value(lead)))
    return pl.DataFrame(rows, _SCHEMA, orient="row").fill_nan(None)


def without_estimates(scores: pl.DataFrame, where: pl.Expr) -> pl.DataFrame:
    return scores.with_columns(pl.when(~where).then(pl.col(*ESTIMATES, *DIFFERENCES, "p")))
