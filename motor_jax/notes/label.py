"""Labels for notes: from the codes of their visits, or from yes/no columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
import polars as pl
import pyarrow as pa
from pydantic import PositiveInt, TypeAdapter, ValidationError

from motor_jax.config.arguments import public
from motor_jax.config.loading import SHIPPED, read_named_yaml
from motor_jax.config.schema import Config, Overrides, at_site
from motor_jax.io import tables
from motor_jax.io.outputs import PathLike, optional_file
from motor_jax.io.tables import TableLike
from motor_jax.io.tables.form import TableFormat
from motor_jax.messages import MotorError, log, log_counts
from motor_jax.notes.reading.table import label_names, read_rows, require_filled
from motor_jax.notes.reading.texts import LOCATION, TextStore
from motor_jax.parallel.journal import Parts, temporary
from motor_jax.records import meds
from motor_jax.records.clock import DAY, end_of_day
from motor_jax.records.dataset import Dataset
from motor_jax.records.shard import Shard
from motor_jax.records.splits import split_table
from motor_jax.records.stays import end_of_visit

_NOTES_AT_ONCE = 5_000


@dataclass(frozen=True)
class _Task:
    __pydantic_config__: ClassVar = {"extra": "forbid"}

    codes: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    most_frequent: PositiveInt | None = None


@public
def notes_label(
    notes: TableLike,
    labels: PathLike | None = None,
    *,
    task: PathLike | None = None,
    data: TableLike | None = None,
    most_frequent: int | None = None,
    overrides: Overrides | None = None,
    table_format: TableFormat | None = None,
    overwrite: bool = False,
) -> pa.Table:
    """Gives notes their labels and splits.

    Splits are the notes' own, else those of `data`, else by a hash of each subject's id.

    Parameters
    ----------
    notes
        A table of notes, or its file.
    labels
        The file to write.
    task
        Names `codes` of `data`, or yes/no `columns` of the notes. Without one, the notes' own labels stay.
    data
        A MEDS folder.
    most_frequent
        Keeps so many labels, by their number of train notes.
    overrides
        Single settings, such as `{"train.steps": 500}`.
    table_format
        How to read a CSV or Excel file that is ambiguous.
    overwrite
        Whether to replace an earlier output.

    Returns
    -------
    pyarrow.Table
        The labelled notes.

    Examples
    --------
    >>> motor_jax.notes_label("notes.csv", "codes.parquet", task="top_50_codes", data="DATA")
    """
    rule = _read_task(task)
    source = tables.source_of(notes, "notes")
    if most_frequent is not None and most_frequent < 1:
        raise MotorError(f"--most-frequent must be at least 1, not {most_frequent}.")
    most_frequent = most_frequent or rule.most_frequent
    if rule.codes and data is None:
        raise MotorError(f"The task {task} takes its labels from records. Give them with --data.")
    if labels is not None:
        tables.require_parquet_name(labels, "a note's labels are a list, which only Parquet holds")
    columns = [tables.plain_name(name) for name in rule.columns]
    parsers = {"time": tables.as_moment} if rule.codes else dict.fromkeys(columns, tables.as_boolean)
    with optional_file(labels, overwrite, [notes, data, task]) as scratch, temporary(None) as work:
        dataset = None
        splits = None
        if data is not None:
            dataset = Dataset(data, at_site(Config(), overrides).records, work=work, follows_up=False)
            splits = split_table(dataset.subject_ids, dataset.split)
        store = TextStore()
        table = read_rows(source, store, table_format, list(parsers) or ["labels"], parsers, splits)
        if dataset is not None and rule.codes:
            table = table.with_columns(dataset.zone.of_rows(source, table["time"]))
            table = _locatable(table, dataset, source)
            pairs = _codes_of_visits(dataset, table, rule.codes)
            names = []
        elif columns:
            require_filled(source, table, columns)
            answers = table.unpivot(columns, index="note_id", variable_name="label")
            pairs = answers.filter("value").drop("value")
            names = columns
        else:
            pairs = table.select("note_id", label="labels").explode("label")
            names = label_names(source, table)
        if rule.codes or most_frequent:
            names = _commonest(pairs, table)[:most_frequent]
        if not names and rule.codes:
            raise MotorError(
                f"{source}: no train note's visit has a code of {', '.join(rule.codes)}. Check the notes' times, "
                "or give --task a file with your data's `codes`."
            )
        if not names:
            raise MotorError(f"{source}: no train note has a label. Check the notes' labels and splits.")
        descriptions = {}
        if dataset is not None and rule.codes:
            described = meds.read_descriptions(dataset.path)
            descriptions = dict(described.filter(pl.col("code").is_in(names)).rows())
        kept = pairs.filter(pl.col("label").is_in(names))
        listed = kept.group_by("note_id").agg(labels=pl.col("label").sort())
        table = table.select("note_id", "subject_id", "split", *LOCATION).join(
            listed, "note_id", "left", maintain_order="left"
        )
        table = table.with_columns(pl.col("labels").fill_null([]), pl.col("split").cast(pl.String))
        log.info(f"{len(table):,} notes, {len(listed):,} with at least one of {len(names):,} labels")
        counts = dict(kept["label"].value_counts().rows())
        log_counts("Notes by label", {name: counts.get(name, 0) for name in names[:50]})
        if absent := [name for name in names if name not in counts]:
            log.warning(f"No note has these labels: {', '.join(absent)}")
        columns = ["note_id", "subject_id", "split", "text", "labels"]
        parts = (store.with_text(rows).select(columns) for rows in table.iter_slices(_NOTES_AT_ONCE))
        return tables.write_and_map(parts, scratch, {"labels": names, "descriptions": descriptions})


def _read_task(task: PathLike | None) -> _Task:
    if task is None:
        return _Task()
    path, content = read_named_yaml(task, SHIPPED / "note_tasks", "task")
    remedy = "A task has a list of `codes` or a list of `columns`, and may have a number `most_frequent`."
    try:
        rule = TypeAdapter(_Task).validate_python(content)
    except ValidationError as error:
        raise MotorError(f"{path}: {error.errors()[0]['loc'][0]} is not valid. {remedy}") from error
    if rule.codes and rule.columns:
        raise MotorError(f"{path}: has both codes and columns. {remedy}")
    reserved = {"note_id", "subject_id", "text", "split", "labels", "value"}
    if taken := reserved & set(map(tables.plain_name, rule.columns)):
        raise MotorError(f"{path}: {min(taken)} cannot be the name of a label. Rename that column.")
    return rule


def _locatable(table: pl.DataFrame, dataset: Dataset, source: object) -> pl.DataFrame:
    known = table.filter(pl.col("subject_id").is_in(pl.Series(dataset.subject_ids).implode()))
    dated = known.drop_nulls("time")
    dropped = {"the data lacks the subject": len(table) - len(known), "no time": len(known) - len(dated)}
    log_counts("Notes dropped", dropped)
    if dated.is_empty():
        raise MotorError(
            f"{source}: no note has both a time and a subject of {dataset.name}. Spell ids alike in both."
        )
    return dated


def _commonest(pairs: pl.DataFrame, table: pl.DataFrame) -> list[str]:
    """By their number of train notes."""
    counts = pairs.join(table.filter(split="train"), "note_id", "semi")["label"].drop_nulls().value_counts()
    return counts.sort("count", "label", descending=[True, False])["label"].to_list()


def _codes_of_visits(dataset: Dataset, notes: pl.DataFrame, patterns: Sequence[str]) -> pl.DataFrame:
    """A row for each note_id and `label`, a code that the patterns cover. A visit is a stay, or else a day."""
    job = partial(_visit_codes, dataset.matching(patterns))
    subjects = dataset.find(notes["subject_id"].to_numpy(), "notes")
    times = notes["time"].to_physical().to_numpy()
    found = []
    for rows, parts in dataset.map_rows("Finding each note's codes", job, subjects, times):
        note, code = parts["pairs"]
        note_id = notes["note_id"].gather(rows[note.to_numpy()])
        found.append(pl.DataFrame({"note_id": note_id, "label": dataset.ontology.codes.gather(code)}))
    return pl.concat(found)


def _visit_codes(wanted: np.ndarray, shard: Shard, subject: np.ndarray, time: np.ndarray) -> Parts:
    def visits(subject: np.ndarray, time: np.ndarray) -> pl.DataFrame:
        """Named by their last day."""
        end = end_of_visit(shard.stays, subject, time, end_of_day(time))
        return pl.DataFrame({"subject": subject.astype(np.int64), "day": end // DAY})

    coded = shard.history.where(wanted.take(shard.history.code)).dated()
    codes = visits(coded.subject, coded.time).with_columns(code=coded.code).unique()
    pairs = visits(subject, time).with_row_index("note").join(codes, ["subject", "day"])
    return {"pairs": pairs.select("note", "code")}
