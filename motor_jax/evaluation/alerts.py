"""Alerts in a report: which labels can count them, at what thresholds, and their scorer."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from motor_jax.config.durations import spell_duration
from motor_jax.evaluation.measures import Measure
from motor_jax.labels.file import Labels
from motor_jax.messages import MotorError
from motor_jax.metrics.alerts import AlertCounter
from motor_jax.predictions.risks import Risks, Scorable, risk_by
from motor_jax.ragged import lasts
from motor_jax.records.clock import DAY

_MOST_LEVELS = 25  # of a score, for each to be a cut-off


def _require_countable(labels: Labels, option: str) -> None:
    """Alerts depend on every row of a subject, as each can silence the next."""
    settings = labels.facts.get("config", {}).get("labels", {})
    is_sample = settings.get("drop_censored") or settings.get("at") == "random_visit"
    weights = pl.DataFrame({"subject": labels.subject_ids, "weight": labels.weight})
    cause = None
    if labels.is_binary:
        cause = "has yes/no labels, which do not say when the outcome came. Give times to the event"
    elif labels.gap_days:
        cause = "lacks the rows just before each outcome. Label with labels.gap_days=0"
    elif is_sample or weights.n_unique() > labels.subjects_among():
        cause = "has only a sample of each subject's rows. Label every moment, with no labels.drop_censored"
    elif _skips_time(labels, settings.get("every")):
        cause = (
            "has rows further apart than its labels.horizon_days, so it has lost the cases between them. Label at "
            "closer times, or with no horizon"
        )
    if cause:
        raise MotorError(f"{option}: alerts cannot be counted, as {labels.path} {cause}.")


def _skips_time(labels: Labels, every_days: float | None) -> bool:
    if labels.horizon_days is None or every_days is not None:
        return (every_days or 0) > (labels.horizon_days or np.inf)
    rows = labels[np.lexsort((labels.times, labels.subject_ids))]
    horizon = round(labels.horizon_days * DAY)
    is_cut = ~rows.observed & (np.round(rows.days * DAY) == horizon)
    is_last = lasts(rows.subject_ids)
    return bool(is_last.all() or (is_cut & ~is_last & (np.diff(rows.times, append=0) > horizon)).any())


def alert_horizons(
    labels: Labels, horizons_days: Sequence[float], option: str = "--alerts"
) -> Sequence[float]:
    """Those that are given, or else the labels' own. Refuses labels that cannot count their alerts."""
    _require_countable(labels, option)
    longest = labels.horizon_days
    if not horizons_days and longest is None:
        remedy = "--horizons 12h" if option == "--alerts" else "--set alerts.horizon_days=12h"
        raise MotorError(
            f"{option} needs a horizon, within which the outcome makes an alert true. Add one, as in {remedy}."
        )
    if longest is not None and max(horizons_days, default=0) > longest:
        raise MotorError(
            f"{option}: {labels.path} follows no row for more than {spell_duration(longest)}, so it cannot tell "
            "whether an alert for a longer horizon is true."
        )
    return horizons_days or [longest or 0]


def counter_of(labels: Labels, horizon_days: float, silence_days: float | None) -> AlertCounter:
    has_ended = labels.observed if labels.competing is None else labels.observed | labels.competing
    silence_days = horizon_days if silence_days is None else silence_days
    times = labels.table["prediction_time"].to_physical().to_numpy()
    return AlertCounter(
        labels.subject_ids, times, labels.days, labels.observed, has_ended, horizon_days, silence_days
    )


def risk_or_score(predicted: Scorable, days: float) -> np.ndarray:
    if (risk := risk_by(predicted, days)) is not None:
        return risk
    assert isinstance(predicted, Risks)
    return predicted.score


def only_ranks(predicted: Scorable) -> bool:
    return isinstance(predicted, Risks) and not predicted.by_day


def own_thresholds(predicted: Scorable, facts: Mapping[str, Any], days: float) -> list[float]:
    """The one that a model stored for that horizon, or a score's cut-offs: its file's, or else its few levels."""
    if stored := facts.get("alerts"):
        return [stored["threshold"]] if stored["horizon_days"] == days else []
    if not only_ranks(predicted):
        return []
    levels = np.unique(risk_or_score(predicted, days))
    return facts.get("cutoffs") or (levels[1:].tolist() if len(levels) <= _MOST_LEVELS else [])


def alert_scorer(
    labels: Labels,
    predicted: Scorable,
    days: float,
    silence_days: float | None,
    thresholds: Sequence[float],
    own: Sequence[float],
) -> Callable[[np.ndarray], dict[Measure, float]]:
    """Each subject's alerts are counted once, so a resample costs only a sum over subjects."""
    counter = counter_of(labels, days, silence_days)
    risk = risk_or_score(predicted, days)
    shared = [] if only_ranks(predicted) else [threshold for threshold in thresholds if threshold not in own]
    counts = {threshold: counter(risk, threshold) for threshold in [*own, *shared]}

    def score(weight: np.ndarray) -> dict[Measure, float]:
        copies = weight.take(counter.first_rows)
        return {
            Measure(name, days, threshold, is_own=threshold in own): value
            for threshold, counted in counts.items()
            for name, value in counted.scores(copies)._asdict().items()
        }

    return score
