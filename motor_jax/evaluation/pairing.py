"""From files of predictions to the rows that all of them are scored on."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from motor_jax.evaluation.calendar import with_data_end
from motor_jax.io import tables
from motor_jax.io.tables.form import PLAIN, TableFormat
from motor_jax.labels.file import Labels
from motor_jax.messages import MotorError, log
from motor_jax.predictions.curves import KEYS
from motor_jax.predictions.file import PROBABILITY, REASON, SPLIT, has_native_columns, read_predictions
from motor_jax.predictions.risks import SCORE, Risks, Scorable, risk_columns, risks_in
from motor_jax.records.groups import GROUP, group_ids_of
from motor_jax.records.splits import SPLITS

_REMEDY = (
    f"Give a file as `motor predict` writes, or one with {', '.join(KEYS)} and either {SCORE} or, for times to an "
    f"event, a risk such as risk_365d, or for yes/no labels, {PROBABILITY}."
)
_BLANK = "the risk is blank"


class Paired(NamedTuple):
    labels: Labels
    predicted: dict[str, Scorable]  # in the labels' order
    provenance: dict[str, dict[str, Any]]
    split: str | None  # of the rows, if the predictions say
    left_out: dict[str, int]  # rows of that split with no prediction, by reason


@dataclass(frozen=True)
class _File:
    path: tables.Source
    facts: dict[str, Any]
    rows: pl.DataFrame  # each one's keys, its split if that is known, and the reason if it has no prediction
    keys: pl.DataFrame  # of those with a prediction
    predicted: Scorable
    groups: pl.DataFrame | None  # of its subjects

    @property
    def is_ours(self) -> bool:
        return "method" in self.facts or self.rows[SPLIT].count() > 0


def pair(
    labels: Labels, sources: Mapping[str, tables.Source], split: str | None, form: TableFormat | None = None
) -> Paired:
    """`split` is by default held_out, or the one that the predictions were asked for."""
    files = {method: _read(path, labels, form or PLAIN) for method, path in sources.items()}
    labels = with_data_end(_with_groups(labels, list(files.values())))
    split, unscored, left_out = _unscored(labels, list(files.values()), split)
    rows, predicted = _paired(labels, files, unscored)
    return Paired(rows, predicted, {method: file.facts for method, file in files.items()}, split, left_out)


def _with_groups(labels: Labels, files: list[_File]) -> Labels:
    """Labels from elsewhere know no groups, but predictions from data that has them do."""
    groups = next((file.groups for file in files if file.groups is not None), None)
    if GROUP in labels.table or groups is None:
        return labels
    group_ids = group_ids_of(files[0].path, groups, labels.subject_ids)
    return replace(labels, table=labels.table.with_columns(pl.Series(GROUP, group_ids)))


def require_covered(labels: Labels, rows: Labels, path: tables.Source, form: TableFormat | None) -> None:
    """Refuses predictions that lack some of these `rows` of the labels."""
    lacking = rows.table.join(_read(path, labels, form or PLAIN).keys, KEYS, "anti")
    if len(lacking):
        raise MotorError(
            f"{path}: has no prediction for {len(lacking):,} of the {len(rows):,} rows to score in {labels.path} "
            f"(first: subject {lacking['subject_id'][0]} at {lacking['prediction_time'][0]}). A paired comparison "
            "needs them all."
        )


def _read(path: tables.Source, labels: Labels, form: TableFormat) -> _File:
    names = tables.column_names(path, KEYS[:1], _REMEDY, form)
    has_curves = has_native_columns(names, labels.is_binary)
    risks = [] if has_curves else risk_columns(names, labels.is_binary)
    numbers = [PROBABILITY] if has_curves and labels.is_binary else risks
    if not has_curves and not risks:
        tables.require_columns(path, names, [PROBABILITY if labels.is_binary else "hazards_per_day"], _REMEDY)
    parsers: dict[str, tables.Parser] = {
        "subject_id": tables.as_id,
        "prediction_time": tables.as_time,
        GROUP: tables.as_id,
    }
    parsers |= dict.fromkeys([SPLIT, REASON], tables.as_text) | dict.fromkeys(numbers, tables.as_number)
    table = _at_label_times(path, tables.read_table(path, KEYS[:1], parsers, _REMEDY, form), labels)
    facts = tables.stored_facts(path)
    absent = {SPLIT: None if facts.get("split") == "all" else facts.get("split"), REASON: None}
    table = table.with_columns(
        pl.lit(value, pl.String).alias(name) for name, value in absent.items() if name not in table
    )
    table = table.fill_nan(None).with_columns(pl.col(SPLIT, REASON).replace("", None))
    is_blank = pl.any_horizontal(False, *(pl.col(name).is_null() for name in numbers))
    rows = table.select(*KEYS, SPLIT, pl.coalesce(REASON, pl.when(is_blank).then(pl.lit(_BLANK))))
    groups = table.select("subject_id", GROUP) if GROUP in table else None
    if has_curves:
        keys, predicted = read_predictions(path, labels.is_binary, form)
        return _File(path, facts, rows, _at_label_times(path, keys, labels), predicted, groups)
    table = table.filter(rows[REASON].is_null())
    if repeats := table.select(KEYS).is_duplicated().sum():
        raise MotorError(
            f"{path}: {repeats:,} rows share a subject_id and prediction_time. Keep one of each."
        )
    return _File(path, facts, rows, table.select(KEYS), risks_in(path, table), groups)


def _at_label_times(path: tables.Source, table: pl.DataFrame, labels: Labels) -> pl.DataFrame:
    """A subject with one label needs no time, and one with one that day needs only the date."""
    keys = labels.table.select(KEYS)
    if "prediction_time" not in table:
        if keys["subject_id"].is_duplicated().any():
            raise MotorError(f"{path}: needs a column prediction_time, as some subjects have several labels.")
        return table.join(keys, "subject_id", "left", maintain_order="left")
    day = pl.col("prediction_time").dt.date().alias("day")
    alone = keys.select("subject_id", day, label_time="prediction_time").unique(
        ["subject_id", "day"], keep="none"
    )
    joined = table.with_columns(day).join(alone, ["subject_id", "day"], "left", maintain_order="left")
    # A later time could have seen more, so it is no match.
    moved = joined.with_columns(prediction_time=pl.max_horizontal("prediction_time", "label_time")).drop(
        "day", "label_time"
    )
    return table if moved.select(KEYS).is_duplicated().any() else moved


def _unscored(
    labels: Labels, files: list[_File], split: str | None
) -> tuple[str | None, pl.DataFrame, dict[str, int]]:
    """The split to score, the keys that some file has in another or has no prediction for, and why it has none."""
    if split not in (None, *SPLITS, "all"):
        raise MotorError(f"There is no split {split!r}. Choose one of {', '.join(SPLITS)} or all.")
    rows = pl.concat(file.rows for file in files)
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
        asked = {file.facts.get("split") for file in files} - {None, "all"}
        split = asked.pop() if len(asked) == 1 else "held_out"
    is_other = pl.lit(False) if split in (None, "all") else (pl.col(SPLIT) != split).fill_null(False)
    others = rows.filter(is_other).select(KEYS).unique()
    if len(others) and len(others) == rows.select(KEYS).n_unique():
        raise MotorError(
            f"{files[0].path}: none of the predicted rows is in {split}. A model scores too well on the "
            "subjects that it learnt from. To score other rows all the same, pass --split tuning, train or all."
        )
    if len(others):
        log.info(
            f"{len(others):,} predicted rows are not in {split}, and are left out. --split all scores them too."
        )
    # A row that only some files leave blank stays, and is refused: to drop it could favour one method.
    is_left_out = (pl.col(REASON) != _BLANK) | (pl.len().over(KEYS) == len(files))
    unpredicted = rows.drop_nulls(REASON).filter(is_left_out).join(others, KEYS, "anti").unique(KEYS)
    unpredicted = unpredicted.join(labels.table.select(KEYS), KEYS, "semi")
    reasons = dict(unpredicted[REASON].value_counts().sort(REASON).rows())
    return split, pl.concat([others, unpredicted.select(KEYS)]), reasons


def _paired(
    labels: Labels, files: Mapping[str, _File], unscored: pl.DataFrame
) -> tuple[Labels, dict[str, Scorable]]:
    """The labels that every file predicts, and each file's predictions in their order.

    An outside score may cover more rows than our file predictions, or than the labels.
    """
    numbered = labels.table.select(KEYS).with_row_index("label")
    first = max(files.values(), key=lambda file: file.is_ours)

    def found_in(file: _File) -> pl.DataFrame:
        keys = file.keys.with_row_index().join(unscored, KEYS, "anti", maintain_order="left")
        return keys.join(numbered, KEYS, "left", maintain_order="left").sort("label")

    shared = found_in(first)["label"]
    covers_all = shared.count() == len(numbered.join(unscored, KEYS, "anti"))
    is_cut_to_labels = covers_all and not first.is_ours and isinstance(first.predicted, Risks)
    if is_cut_to_labels:
        shared = shared.drop_nulls()
    elif not (first.is_ours or covers_all or shared.has_nulls()):
        log.warning(
            f"{first.path}: has predictions for {len(shared):,} of the {len(labels):,} labels. Only those are scored."
        )
    predicted = {}
    for method, file in sorted(files.items(), key=lambda item: item[1] is not first):
        found = found_in(file)
        if (first.is_ours or is_cut_to_labels) and not file.is_ours:
            found = found.filter(pl.col("label").is_in(shared.implode()))
        if len(strays := found.filter(pl.col("label").is_null())):
            raise MotorError(
                f"{file.path}: {len(strays):,} rows are not in {labels.path} (first: subject "
                f"{strays['subject_id'][0]} at {strays['prediction_time'][0]}). Give the labels that were predicted."
            )
        if different := len(np.setxor1d(found["label"].to_numpy(), shared.to_numpy())):
            raise MotorError(
                f"{file.path} and {first.path} cover different rows ({different:,} are in only one). "
                "A paired comparison needs the same rows: predict both with the same --split, and leave no cell empty."
            )
        predicted[method] = file.predicted[found["index"].to_numpy()]
    if shared.is_empty():
        raise MotorError(f"{first.path}: has no rows with a prediction.")
    return labels[shared.to_numpy()], {method: predicted[method] for method in files}
