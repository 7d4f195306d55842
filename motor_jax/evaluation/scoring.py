"""One task's predictions, scored overall, by horizon and by subgroup."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from motor_jax.config.durations import spell_horizon
from motor_jax.evaluation.alerts import alert_horizons, own_thresholds
from motor_jax.evaluation.calendar import cases_by
from motor_jax.evaluation.groups import Group, groups_of
from motor_jax.evaluation.measures import OF_ALERTS, AnyOutcomes, Decisions, outcomes_of
from motor_jax.evaluation.pairing import Paired
from motor_jax.evaluation.score_table import (
    OwnThresholds,
    Resampling,
    resample,
    score_table,
    without_estimates,
)
from motor_jax.io.disclosure import FEWEST_SUBJECTS, is_few, rough_days
from motor_jax.io.pages.grids import Grid
from motor_jax.labels.file import Labels
from motor_jax.messages import MotorError, log
from motor_jax.metrics.bootstrap import Resampled
from motor_jax.metrics.outcomes import Outcomes
from motor_jax.predictions.risks import Risks, Scorable
from motor_jax.records.dataset import Dataset

ALL = "all"
FOLD = "fold"  # a group that gets no intervals
TOO_FEW = "too few events"
LEAST_EVENTS = 10  # subjects with the outcome, for a subgroup or a horizon to get a number


@dataclass(frozen=True)
class ScoredTask:
    labels: Labels  # these and the predictions are in the outcomes' order
    outcomes: AnyOutcomes
    predicted: Mapping[str, Scorable]
    decisions: Decisions
    resampled: Resampled  # of all the rows
    scores: pl.DataFrame  # as in metrics.csv, but with a `p` that is not yet adjusted
    horizons: pl.DataFrame  # as in horizons.csv
    provenance: Mapping[str, Mapping[str, Any]]
    split: str | None  # of the rows, if the predictions say
    left_out: Mapping[str, int]  # rows of that split with no prediction, by reason
    own_thresholds: OwnThresholds
    characteristics: Grid = field(default_factory=list)  # of the cohort, if there are records
    was_pretraining_task: bool = False

    @property
    def includes_death(self) -> bool:
        return bool(self.labels.facts.get("includes_death"))


def score_task(
    paired: Paired,
    reference: str,
    resampling: Resampling,
    by: Sequence[str] = (),
    dataset: Dataset | None = None,
) -> ScoredTask:
    rows = paired.labels
    predicted = paired.predicted
    if not rows.observed.any() and not rows.is_binary:
        raise MotorError(
            f"{rows.path}: none of the {len(rows):,} predicted rows has the outcome, so no metric is defined. "
            "Choose a commoner outcome, or predict more subjects."
        )
    if rows.is_binary and len(set(rows.observed)) == 1:
        log.warning(
            f"AUROC is undefined, as all {len(rows):,} predicted rows are {str(rows.observed[0]).lower()}."
        )
    resampling = replace(resampling, decisions=_at_days_of(predicted, resampling.decisions))
    if resampling.decisions.counts_alerts:
        resampling = _with_alerts(paired, resampling)
    groups = list(groups_of(rows, by, dataset))  # first, as a mistake here should not cost the resampling
    outcomes = outcomes_of(rows)
    ordered = {method: predictions[outcomes.order] for method, predictions in predicted.items()}
    resampled = resample(rows[outcomes.order], outcomes, ordered, resampling)
    whole = score_table(resampled, reference)
    overall = whole.filter(decile=0)
    parts = [_described(overall, rows, ALL)]
    for group, is_hidden in zip(groups, _hidden(groups, rows), strict=True):
        of_group = replace(
            resampling, resamples=0 if group.by == FOLD else resampling.resamples, group_ids=None
        )
        scores = _score_group(group, rows, predicted, outcomes, overall, of_group)
        parts.append(_without_counts(scores, pl.lit(is_hidden), "rows", "events", "subjects"))
    return ScoredTask(
        rows[outcomes.order],
        outcomes,
        ordered,
        resampling.decisions,
        {
            method: {key: by_measure[key] for key in by_measure if not key.decile}
            for method, by_measure in resampled.items()
        },
        _with_notes(pl.concat(parts), predicted),
        _horizons(whole, outcomes, rows),
        paired.provenance,
        paired.split,
        paired.left_out,
        resampling.own_thresholds,
    )


def _with_alerts(paired: Paired, resampling: Resampling) -> Resampling:
    """With no horizon given, alerts are for the one that the models' thresholds were chosen for, or the labels' own."""
    stored = {facts["alerts"]["horizon_days"] for facts in paired.provenance.values() if facts.get("alerts")}
    horizons = alert_horizons(paired.labels, resampling.decisions.horizons_days or sorted(stored))
    decisions = resampling.decisions._replace(horizons_days=horizons)
    for days in stored - set(horizons):
        log.warning(
            f"A model's own threshold is for the risk {spell_horizon(days)}. Add that horizon to count it."
        )
    own = {
        method: {days: own_thresholds(predicted, paired.provenance[method], days) for days in horizons}
        for method, predicted in paired.predicted.items()
    }
    return replace(resampling, decisions=decisions, own_thresholds=own)


def _without_curves(predicted: Mapping[str, Scorable]) -> dict[str, Risks]:
    return {method: risks for method, risks in predicted.items() if isinstance(risks, Risks)}


def _at_days_of(predicted: Mapping[str, Scorable], decisions: Decisions) -> Decisions:
    """Risks by some days can be scored at no others. With no horizons, those that all of them have are taken."""
    given = {method: risks.by_day for method, risks in _without_curves(predicted).items() if risks.by_day}
    if given and not decisions.horizons_days:
        return decisions._replace(horizons_days=sorted(set.intersection(*map(set, given.values()))))
    for method, by_day in given.items():
        if missing := [days for days in decisions.horizons_days if days not in by_day]:
            raise MotorError(
                f"{method} has no risk {spell_horizon(missing[0])}, only {', '.join(map(spell_horizon, by_day))}. "
                "Give those as --horizons, or add its column."
            )
    return decisions


def _with_notes(scores: pl.DataFrame, predicted: Mapping[str, Scorable]) -> pl.DataFrame:
    """Says why a method that lacks curves, or risks, has no such metric."""
    lacking = _without_curves(predicted)
    only_ranking = [method for method, risks in lacking.items() if not risks.by_day]
    is_blank = (pl.col("note") == "undefined") & ~pl.col("metric").is_in(["auc_at_horizon", *OF_ALERTS])
    return scores.with_columns(
        note=pl.when(is_blank & pl.col("method").is_in(only_ranking))
        .then(pl.lit("only ranks"))
        .when(is_blank & pl.col("method").is_in(list(lacking)) & pl.col("horizon_days").is_null())
        .then(pl.lit("no curve"))
        .otherwise("note")
    )


def _score_group(
    group: Group,
    labels: Labels,
    predicted: Mapping[str, Scorable],
    whole: AnyOutcomes,
    overall: pl.DataFrame,
    resampling: Resampling,
) -> pl.DataFrame:
    rows = labels[group.rows]
    if rows.cases < LEAST_EVENTS:
        blank = _described(without_estimates(overall, pl.lit(True)), rows, group.name)
        return blank.with_columns(note=pl.lit(TOO_FEW))
    rows = replace(rows, table=rows.table.with_columns(weight=rows.weight * group.weight))
    if np.ndim(group.weight):  # a subject's alerts have no one weight
        resampling = replace(resampling, decisions=resampling.decisions._replace(counts_alerts=False))
    outcomes = outcomes_of(rows, whole)
    ordered = {method: every[group.rows[outcomes.order]] for method, every in predicted.items()}
    resampled = resample(rows[outcomes.order], outcomes, ordered, resampling)
    scores = score_table(resampled, overall["reference"][0])
    sparse = [days for days in resampling.decisions.horizons_days if cases_by(rows, days) < LEAST_EVENTS]
    is_sparse = pl.col("horizon_days").is_in(sparse).fill_null(False)
    scores = _described(without_estimates(scores.filter(decile=0), is_sparse), rows, group.name)
    return scores.with_columns(note=pl.when(is_sparse).then(pl.lit(TOO_FEW)).otherwise("note"))


def _hidden(groups: Sequence[Group], labels: Labels) -> list[bool]:
    """Which groups have too few subjects with the outcome, or without it, for their counts to be shown."""
    hidden = []
    for group in groups:
        rows = labels[group.rows]
        hidden.append(is_few(rows.cases) or is_few(rows.subjects_among() - rows.cases))
    for by in {group.by for group in groups}:  # one alone would be the whole minus the others
        sizes = {
            index: labels.subjects_among(group.rows) for index, group in enumerate(groups) if group.by == by
        }
        shown = [index for index in sizes if not hidden[index]]
        hidden_sizes = [size for index, size in sizes.items() if hidden[index]]
        if shown and (len(hidden_sizes) == 1 or is_few(sum(hidden_sizes))):
            hidden[min(shown, key=sizes.__getitem__)] = True
    return hidden


def _without_counts(scores: pl.DataFrame, where: pl.Expr, *names: str) -> pl.DataFrame:
    return scores.with_columns(pl.when(~where).then(pl.col(name)) for name in names)


def _described(scores: pl.DataFrame, rows: Labels, subgroup: str) -> pl.DataFrame:
    return described(scores, rows.task, subgroup, rows)


def described(scores: pl.DataFrame, task: str, subgroup: str, labels: Labels | None) -> pl.DataFrame:
    """`events` counts the subjects with the outcome."""
    rows, subjects, events = (
        (None,) * 3 if labels is None else (len(labels), labels.subjects_among(), labels.cases)
    )
    return scores.select(
        pl.lit(task).alias("task"),
        pl.lit(subgroup).alias("subgroup"),
        *("method", "metric", "value", "low", "high"),
        pl.lit(rows, pl.Int64).alias("rows"),
        pl.lit(events, pl.Int64).alias("events"),
        *("reference", "difference", "difference_low", "difference_high"),
        pl.when(pl.col("value").is_null()).then(pl.lit("undefined")).alias("note"),
        *("horizon_days", "threshold", "p"),
        pl.lit(subjects, pl.Int64).alias("subjects"),
    )


def _horizons(scores: pl.DataFrame, outcomes: AnyOutcomes, rows: Labels) -> pl.DataFrame:
    """Time-dependent C within each tenth of the event times."""
    if not isinstance(outcomes, Outcomes):
        return pl.DataFrame()
    scores = scores.filter(pl.col("decile") > 0)
    *inner, latest = outcomes.decile_edges_days
    step = 10 ** np.floor(np.log10(latest) - 1)
    # Each is, or lies next to, one person's own time.
    edges = np.array([*(rough_days(days, rows.cases) for days in inner), np.ceil(latest / step) * step])
    decile = scores["decile"].to_numpy() - 1
    few = pl.col("events") < LEAST_EVENTS
    cases = outcomes.order[outcomes.events]
    events = np.array([rows.subjects_among(cases[outcomes.event_decile == number]) for number in range(10)])
    table = _described(scores, rows, ALL).with_columns(events=events[decile])
    horizons = without_estimates(table, few).select(
        "task",
        pl.Series("decile", decile + 1),
        pl.Series("after_day", edges[decile]),
        pl.Series("through_day", edges[decile + 1]),
        pl.exclude("task", "subgroup", "rows", "subjects", "note", "horizon_days", "threshold", "p"),
        note=pl.when(few).then(pl.lit(TOO_FEW)).otherwise("note"),
    )
    if rows.cases < 10 * FEWEST_SUBJECTS:  # the edges would be single people's own times
        return _without_counts(horizons, pl.lit(True), "after_day", "through_day", "events")
    return _without_counts(horizons, pl.col("events").is_between(1, FEWEST_SUBJECTS - 1), "events")
