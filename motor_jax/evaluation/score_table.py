"""Every metric of every method on the same resamples, as rows of a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from motor_jax.evaluation.alerts import alert_scorer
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
OwnThresholds = Mapping[str, Mapping[float, Sequence[float]]]  # of each method, at each horizon
MEASURE = ["metric", "horizon_days", "threshold"]  # what is measured

_SCHEMA: dict[str, Any] = {
    "method": pl.String,
    "metric": pl.String,
    **dict.fromkeys(["horizon_days", "threshold"], pl.Float64),
    "decile": pl.Int64,
    "is_own": pl.Boolean,
    **dict.fromkeys(ESTIMATES, pl.Float64),
    "reference": pl.String,
    **dict.fromkeys([*DIFFERENCES, "p"], pl.Float64),
}


@dataclass(frozen=True)
class Resampling:
    resamples: int
    decisions: Decisions = field(default_factory=Decisions)
    group_ids: np.ndarray | None = None  # rising. Tasks that draw from the same ones share their resamples
    own_thresholds: OwnThresholds = field(default_factory=dict)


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
    methods = {name: (each, resampling.own_thresholds.get(name, {})) for name, each in predicted.items()}
    return bootstrap(prepare, methods, outcomes.weight, draw, resampling.resamples)


def _scorer(
    labels: Labels,
    outcomes: AnyOutcomes,
    decisions: Decisions,
    only_risks: bool,
    method: tuple[Scorable, Mapping[float, Sequence[float]]],
) -> Scorer:
    predicted, own_thresholds = method
    scorers = [] if only_risks else [overall_scorer(outcomes, predicted, overall_metrics(outcomes))]
    scorers += [
        risk_scorer(labels, predicted, days, decisions.thresholds) for days in decisions.days_for(labels)
    ]
    if decisions.counts_alerts:
        scorers += [
            alert_scorer(
                labels, predicted, days, decisions.silence_days, decisions.thresholds, own_thresholds[days]
            )
            for days in decisions.horizons_days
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
            lead = _lead(resampled, method, reference, measure)
            rows.append((method, *measure, *value, reference, *estimate(lead), p_value(lead)))
    return pl.DataFrame(rows, _SCHEMA, orient="row").fill_nan(None)


def _lead(resampled: Resampled, method: str, reference: str, measure: Measure) -> np.ndarray:
    """At a method's own threshold, it is compared with the reference at its own, if that has just one."""
    if not measure.is_own or method == reference:
        return differences(resampled, method, reference, measure)
    like = measure._replace(threshold=None)
    theirs = [
        scores for key, scores in resampled.get(reference, {}).items() if key._replace(threshold=None) == like
    ]
    return resampled[method][measure] - (theirs[0] if len(theirs) == 1 else np.nan)


def without_estimates(scores: pl.DataFrame, where: pl.Expr) -> pl.DataFrame:
    return scores.with_columns(pl.when(~where).then(pl.col(*ESTIMATES, *DIFFERENCES, "p")))
