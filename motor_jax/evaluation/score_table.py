"""Every metric of every method on the same resamples, as rows of a table."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from motor_jax.evaluation.at_horizon import AT_THRESHOLDS, OF_RISKS, Decisions, RiskScorer
from motor_jax.evaluation.bootstrap import bootstrap, estimate, p_value, times_drawn
from motor_jax.evaluation.metrics import METRICS, AnyOutcomes, scorers_of
from motor_jax.labels.file import Labels
from motor_jax.messages import show_progress
from motor_jax.parallel.executors import Local
from motor_jax.predictions.risks import Risks, Scorable

ESTIMATES = ["value", "low", "high"]
DIFFERENCES = ["difference", "difference_low", "difference_high"]
MEASURE = ["metric", "horizon_days", "threshold"]  # what is measured

_ROWS_WORTH_PROCESSES = 2 * 10**7  # over all resamples and methods
_PARTS = 4  # of one method's resamples, so that a few methods still use several cores
_SAME_FOR_YES_NO = ("auc_at_horizon", "brier_at_horizon")  # as auroc and brier
_SCHEMA: dict[str, Any] = {
    "method": pl.String,
    "metric": pl.String,
    **dict.fromkeys(["horizon_days", "threshold"], pl.Float64),
    "decile": pl.Int64,
    **dict.fromkeys(ESTIMATES, pl.Float64),
    "reference": pl.String,
    **dict.fromkeys([*DIFFERENCES, "p"], pl.Float64),
}


class Measure(NamedTuple):
    metric: str
    horizon_days: float | None = None
    threshold: float | None = None
    decile: int = 0  # of the event times, or 0 for the whole


Resampled = dict[str, dict[Measure, np.ndarray]]  # by method. The first score is of the rows as they are


@dataclass(frozen=True)
class Resampling:
    resamples: int
    decisions: Decisions = field(default_factory=Decisions)
    group_ids: np.ndarray | None = None  # rising. Tasks that draw from the same ones share their resamples
    first_alone: bool = False  # whether, of the metrics that need no horizon, only the first gets an interval


def resample(
    labels: Labels, outcomes: AnyOutcomes, predicted: Mapping[str, Scorable], how: Resampling
) -> Resampled:
    """The labels and predictions are in the outcomes' order."""
    everyone = np.unique(labels.group_ids) if how.group_ids is None else how.group_ids
    draw = partial(times_drawn, np.searchsorted(everyone, labels.group_ids), subjects=len(everyone))
    is_large = len(labels) * how.resamples * len(predicted) > _ROWS_WORTH_PROCESSES
    numbers = np.array_split(np.arange(1 + how.resamples), min(_PARTS, 1 + how.resamples) if is_large else 1)
    jobs = [(method, part) for method in predicted for part in numbers]
    results = (Local().map if is_large else map)(
        partial(_score, labels, outcomes, replace(how, group_ids=None), draw),
        [(predicted[method], part) for method, part in jobs],
    )
    found: dict[str, list[np.ndarray]] = {method: [] for method in predicted}
    for done, ((method, _), result) in enumerate(zip(jobs, results, strict=True), 1):
        found[method].append(result)
        show_progress("Resampling", done, len(jobs))
    measures = _measures(labels, outcomes, how.decisions)
    return {
        method: {
            measure: scores
            for measure, scores in zip(measures, np.concatenate(parts).T, strict=True)
            if not (labels.is_binary and measure.metric in _SAME_FOR_YES_NO)
        }
        for method, parts in found.items()
    }


def _measures(labels: Labels, outcomes: AnyOutcomes, decisions: Decisions) -> list[Measure]:
    measures = [
        Measure(name, decile=decile)
        for name, own in scorers_of(outcomes).items()
        for decile in range(1 + own.deciles)
    ]
    for days in decisions.days_for(labels):
        measures += [Measure(name, days or None) for name in OF_RISKS]
        measures += [
            Measure(name, days or None, own) for name in AT_THRESHOLDS for own in decisions.thresholds
        ]
    return measures


def _score(
    labels: Labels,
    outcomes: AnyOutcomes,
    how: Resampling,
    draw: Callable[[int], np.ndarray],
    job: tuple[Scorable, np.ndarray],
) -> np.ndarray:
    """[resamples, measures]. `job` has the predictions and the resamples' numbers."""
    predicted, numbers = job
    decisions = how.decisions
    only_ranks = isinstance(predicted, Risks)
    whole = predicted.ranked(labels.is_binary) if isinstance(predicted, Risks) else predicted
    scorers = [
        (lambda _: np.nan) if only_ranks and not own.only_ranks else own.prepare(outcomes, whole)
        for own in scorers_of(outcomes).values()
    ]
    of_risks = [
        RiskScorer(labels, predicted, days, decisions.thresholds) for days in decisions.days_for(labels)
    ]

    def score(copies: np.ndarray) -> np.ndarray:
        weight = outcomes.weight * copies
        if not weight.any():
            return np.full(len(_measures(labels, outcomes, decisions)), np.nan)
        sample = outcomes.sample(weight)
        return np.hstack([*(scorer(sample) for scorer in scorers), *(scorer(weight) for scorer in of_risks)])

    if not how.first_alone:
        return bootstrap(score, draw, numbers.tolist())
    as_they_are = bootstrap(score, draw, numbers[numbers == 0].tolist())
    scorers[1:] = [lambda _: np.nan] * (len(scorers) - 1)
    return np.vstack([*as_they_are, *bootstrap(score, draw, numbers[numbers > 0].tolist())])


def score_table(resampled: Resampled, reference: str, are_means: bool = False) -> pl.DataFrame:
    """Each method's measures, and their differences from the reference's, with 95% intervals."""
    rows = []
    for method, measures in resampled.items():
        for measure, own in measures.items():
            is_squares = METRICS[measure.metric].is_sum_of_squares
            theirs = resampled.get(reference, {}).get(measure, np.nan) if method != reference else np.nan
            with np.errstate(invalid="ignore"):  # infinite minus infinite
                differences = own - theirs
            value = estimate(own[:1] if is_squares and are_means else own, is_squares)
            rows.append((method, *measure, *value, reference, *estimate(differences), p_value(differences)))
    return pl.DataFrame(rows, _SCHEMA, orient="row").fill_nan(None)


def without_estimates(scores: pl.DataFrame, where: pl.Expr) -> pl.DataFrame:
    return scores.with_columns(pl.when(~where).then(pl.col(*ESTIMATES, *DIFFERENCES, "p")))
