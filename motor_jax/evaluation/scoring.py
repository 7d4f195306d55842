"""One task's predictions, scored overall, by horizon and by subgroup."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from motor_jax.evaluation.binary import BinaryOutcomes
from motor_jax.evaluation.bootstrap import score_table, without_estimates
from motor_jax.evaluation.groups import Group, groups_of
from motor_jax.evaluation.metrics import AnyOutcomes
from motor_jax.evaluation.outcomes import Outcomes
from motor_jax.io import tables
from motor_jax.io.disclosure import FEWEST_SUBJECTS, is_few
from motor_jax.labels.file import Labels
from motor_jax.messages import MotorError, log
from motor_jax.predictions.curves import KEYS, Predicted
from motor_jax.predictions.file import REASON, SPLIT, read_predictions, read_rows
from motor_jax.records.dataset import Dataset
from motor_jax.records.splits import SPLITS

ALL = "all"
TOO_FEW = "too few events"
LEAST_EVENTS = 10  # for a subgroup or a horizon to get a number


@dataclass(frozen=True)
class ScoredTask:
    labels: Labels  # these and the predictions are in the outcomes' order
    outcomes: AnyOutcomes
    predicted: Mapping[str, Predicted]
    scores: pl.DataFrame  # as in metrics.csv
    horizons: pl.DataFrame  # as in horizons.csv
    provenance: Mapping[str, Mapping[str, Any]]
    split: str | None  # of the rows, if the predictions say
    left_out: Mapping[str, int]  # rows of that split with no prediction, by reason


def score_task(
    labels: Labels,
    sources: Mapping[str, tables.Source],
    reference: str,
    bootstraps: int,
    by: Sequence[str] = (),
    dataset: Dataset | None = None,
    split: str | None = None,
) -> ScoredTask:
    """`split` is by default held_out, or the one that the predictions were asked for."""
    split, unscored, left_out = _unscored(labels, sources, split)
    rows, predicted = _paired(labels, sources, unscored)
    if not rows.observed.any() and not rows.is_binary:
        raise MotorError(
            f"{labels.path}: none of the {len(rows):,} predicted rows has the outcome, so no metric is defined. "
            "Choose a commoner outcome, or predict more subjects."
        )
    if rows.is_binary and len(set(rows.observed)) == 1:
        log.warning(
            f"AUROC is undefined, as all {len(rows):,} predicted rows are {str(rows.observed[0]).lower()}."
        )
    groups = list(groups_of(rows, by, dataset))  # first, as a mistake here should not cost the resampling
    outcomes = _outcomes(rows, 1.0)
    ordered = {method: own[outcomes.order] for method, own in predicted.items()}
    whole = score_table(outcomes, rows.subject_ids[outcomes.order], ordered, reference, bootstraps)
    overall = whole.filter(horizon=0)
    parts = [_described(overall, rows, ALL)]
    for group, is_hidden in zip(groups, _hidden(groups, rows), strict=True):
        scores = _score_group(group, rows, predicted, outcomes, overall, bootstraps)
        parts.append(_without_counts(scores, pl.lit(is_hidden), "rows", "events"))
    provenance = {method: tables.stored_facts(source) for method, source in sources.items()}
    return ScoredTask(
        rows[outcomes.order],
        outcomes,
        ordered,
        pl.concat(parts),
        _horizons(whole, outcomes, rows),
        provenance,
        split,
        left_out,
    )


def _outcomes(rows: Labels, weight: np.ndarray | float, whole: AnyOutcomes | None = None) -> AnyOutcomes:
    if rows.is_binary:
        return BinaryOutcomes(rows.observed, rows.weight * weight)
    return Outcomes(
        rows.days, rows.observed, rows.weight * weight, whole if isinstance(whole, Outcomes) else None
    )


def _score_group(
    group: Group,
    labels: Labels,
    predicted: Mapping[str, Predicted],
    whole: AnyOutcomes,
    overall: pl.DataFrame,
    bootstraps: int,
) -> pl.DataFrame:
    rows = labels[group.rows]
    if rows.observed.sum() < LEAST_EVENTS or is_few(len(np.unique(rows.subject_ids))):
        return _described(without_estimates(overall, pl.lit(True)), rows, group.name).with_columns(
            note=pl.lit(TOO_FEW)
        )
    outcomes = _outcomes(rows, group.weight, whole)
    own = {method: every[group.rows[outcomes.order]] for method, every in predicted.items()}
    scores = score_table(outcomes, rows.subject_ids[outcomes.order], own, overall["reference"][0], bootstraps)
    return _described(scores.filter(horizon=0), rows, group.name)


def _hidden(groups: Sequence[Group], labels: Labels) -> list[bool]:
    """Which groups have too few subjects with the outcome, or without it, for their counts to be shown."""
    hidden = []
    for group in groups:
        subjects = labels.subject_ids[group.rows]
        observed = labels.observed[group.rows]
        hidden.append(any(is_few(len(np.unique(subjects[own]))) for own in (observed, ~observed)))
    for by in {group.by for group in groups}:  # one alone would be the whole minus the others
        own = sorted((len(group.rows), at) for at, group in enumerate(groups) if group.by == by)
        shown = [at for _, at in own if not hidden[at]]
        if shown and (len(shown) == len(own) - 1 or is_few(sum(size for size, at in own if hidden[at]))):
            hidden[shown[0]] = True
    return hidden


def _without_counts(scores: pl.DataFrame, where: pl.Expr, *names: str) -> pl.DataFrame:
    return scores.with_columns(pl.when(~where).then(pl.col(name)) for name in names)


def _described(scores: pl.DataFrame, rows: Labels, subgroup: str) -> pl.DataFrame:
    return scores.select(
        pl.lit(rows.task).alias("task"),
        pl.lit(subgroup).alias("subgroup"),
        *("method", "metric", "value", "low", "high"),
        pl.lit(len(rows), pl.Int64).alias("rows"),
        pl.lit(rows.observed.sum(), pl.Int64).alias("events"),
        *("reference", "difference", "difference_low", "difference_high"),
        note=pl.when(pl.col("value").is_null()).then(pl.lit("undefined")),
    )


def _horizons(scores: pl.DataFrame, outcomes: AnyOutcomes, rows: Labels) -> pl.DataFrame:
    """Time-dependent C within each tenth of the event times."""
    if not isinstance(outcomes, Outcomes):
        return pl.DataFrame()
    scores = scores.filter(pl.col("horizon") > 0)
    edges = outcomes.decile_edges_days
    decile = scores["horizon"].to_numpy() - 1
    few = pl.col("events") < LEAST_EVENTS
    table = _described(scores, rows, ALL).with_columns(
        events=np.bincount(outcomes.event_decile, minlength=10)[decile]
    )
    horizons = without_estimates(table, few).select(
        "task",
        pl.Series("decile", decile + 1),
        pl.Series("after_day", edges[decile]),
        pl.Series("through_day", edges[decile + 1]),
        pl.exclude("task", "subgroup", "rows", "note"),
        note=pl.when(few).then(pl.lit(TOO_FEW)).otherwise("note"),
    )
    if rows.observed.sum() < 10 * FEWEST_SUBJECTS:  # the edges would be single people's own times
        return _without_counts(horizons, pl.lit(True), "after_day", "through_day", "events")
    return _without_counts(horizons, pl.col("events").is_between(1, FEWEST_SUBJECTS - 1), "events")


def _unscored(
    labels: Labels, sources: Mapping[str, tables.Source], split: str | None
) -> tuple[str | None, pl.DataFrame, dict[str, int]]:
    """The split to score, the keys that some file has in another or has no prediction for, and why it has none."""
    if split not in (None, *SPLITS, "all"):
        raise MotorError(f"There is no split {split!r}. Choose one of {', '.join(SPLITS)} or all.")
    rows = pl.concat(map(read_rows, sources.values()))
    if SPLIT in labels.table:
        rows = rows.join(labels.table.select(*KEYS, stated=pl.col(SPLIT).cast(pl.String)), KEYS, "left")
        if count := rows.filter(pl.col(SPLIT) != pl.col("stated")).n_unique(KEYS):
            raise MotorError(
                f"{labels.path}: its column {SPLIT} puts {count:,} rows in another split than the predictions do. "
                "Remove the column, or fit and predict with its splits."
            )
        rows = rows.with_columns(pl.coalesce(SPLIT, "stated"))
    if not rows[SPLIT].count():
        if split not in (None, "all"):
            raise MotorError(
                f"The predictions have no column {SPLIT}, so --split cannot choose among their rows."
            )
    elif split is None:
        asked = {tables.stored_facts(own).get("split") for own in sources.values()} - {None, "all"}
        split = asked.pop() if len(asked) == 1 else "held_out"
    is_other = pl.lit(False) if split in (None, "all") else (pl.col(SPLIT) != split).fill_null(False)
    others = rows.filter(is_other).select(KEYS).unique()
    if len(others) and len(others) == rows.select(KEYS).n_unique():
        raise MotorError(
            f"{next(iter(sources.values()))}: none of the predicted rows is in {split}. A model scores too well on the "
            "subjects that it learnt from. To score other rows all the same, pass --split tuning, train or all."
        )
    if len(others):
        log.info(
            f"{len(others):,} predicted rows are not in {split}, and are left out. --split all scores them too."
        )
    unpredicted = rows.drop_nulls(REASON).join(others, KEYS, "anti").unique(KEYS)
    reasons = dict(unpredicted[REASON].value_counts().sort(REASON).rows())
    return split, pl.concat([others, unpredicted.select(KEYS)]), reasons


def _paired(
    labels: Labels, sources: Mapping[str, tables.Source], unscored: pl.DataFrame
) -> tuple[Labels, dict[str, Predicted]]:
    """The labels that every file predicts, and each file's predictions in their order.

    Beside our own predictions, an outside score may cover more rows.
    """
    numbered = labels.table.select(KEYS).with_row_index("label")
    predicted = {}
    shared = None
    outside = [method for method, path in sources.items() if "method" not in tables.stored_facts(path)]
    for method in sorted(sources, key=outside.__contains__):
        path = sources[method]
        keys, own = read_predictions(path, labels.is_binary)
        if shared is not None and method in outside and len(outside) < len(sources):
            wanted = keys.with_row_index().join(numbered[shared], KEYS, "semi")["index"].sort().to_numpy()
            keys = keys[wanted]
            own = own[wanted]
        scored = keys.with_row_index().join(unscored, KEYS, "anti", maintain_order="left")["index"].to_numpy()
        keys = keys[scored]
        own = own[scored]
        found = keys.join(numbered, on=KEYS, how="left", maintain_order="left")
        if len(strays := found.filter(pl.col("label").is_null())):
            raise MotorError(
                f"{path}: {len(strays):,} rows are not in {labels.path} (first: subject {strays['subject_id'][0]} "
                f"at {strays['prediction_time'][0]}). Give the labels that were predicted."
            )
        rows = found["label"].to_numpy()
        predicted[method] = own[np.argsort(rows)]
        shared = np.sort(rows) if shared is None else shared
        if different := len(np.setxor1d(rows, shared)):
            raise MotorError(
                f"{path} and {sources[next(iter(predicted))]} cover different rows ({different:,} are in only one). "
                "A paired comparison needs the same rows: predict both with the same --split."
            )
    assert shared is not None
    return labels[shared], {method: predicted[method] for method in sources}
