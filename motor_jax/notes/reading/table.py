"""A table of notes: its labels, and splits that no subject or text straddles."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from motor_jax.io import tables
from motor_jax.io.tables import TableLike
from motor_jax.io.tables.form import PLAIN, TableFormat
from motor_jax.messages import MotorError, log, log_counts
from motor_jax.notes.reading.rows import note_batches
from motor_jax.notes.reading.texts import Texts, TextStore
from motor_jax.records.splits import SPLITS, as_split, hash_splits, read_splits, split_table, splits_file

_SUBJECTS_AT_ONCE = 1_000


def as_labels(column: pl.Series, form: TableFormat) -> pl.Series:
    """Write a note's labels with ; between them, and no brackets or quotes. In Parquet, give a list."""
    if not isinstance(column.dtype, pl.List):
        text = column.cast(pl.String)
        text = text.set(text.str.contains(r"(?s)^(\[.*\]|\{.*\})$").fill_null(False), None)
        column = text.str.replace_all(r"[|\r\n]|\\n", ";").str.split(";")
    label = pl.element().str.strip_chars()
    return column.cast(pl.List(pl.String)).list.eval(label.filter(label != "").unique().sort())


_PARSERS = {"text": tables.as_text, "split": as_split, "labels": as_labels}


@dataclass(frozen=True)
class Notes:
    """`table` is as `read_rows` gives it. Its split is null for a note that no split uses."""

    source: tables.Source
    table: pl.DataFrame
    store: TextStore
    label_names: Sequence[str]
    fingerprint: dict[str, str]
    has_ids: bool = True  # if not, a note_id is only the number of its row

    def __len__(self) -> int:
        return len(self.table)

    @property
    def texts(self) -> Texts:
        return self.store.texts(self.table)

    @property
    def answers(self) -> np.ndarray:
        """[notes, labels]"""
        listed = self.table["labels"].list
        return np.stack([listed.contains(name).to_numpy() for name in self.label_names], axis=1)

    def in_split(self, split: str) -> Self:
        """In an order that does not depend on the file's."""
        if not len(rows := self.table.filter(pl.col("split") == split)):
            raise MotorError(
                f"{self.source}: none of its {len(self):,} notes is left in the {split} split. Give more notes, "
                "or assign subjects to it in a column named split."
            )
        order = ["subject_id", "text", *(["labels"] if "labels" in rows else [])]
        part = (pl.col("subject_id").rank("dense") // _SUBJECTS_AT_ONCE).alias("part")
        parts = rows.sort("subject_id").group_by(part, maintain_order=True)
        ordered = []
        for _, notes in parts:
            ordered.append(notes[self.store.with_text(notes).select(pl.arg_sort_by(order)).to_series()])
        return replace(self, table=pl.concat(ordered))


def read_rows(
    source: tables.Source,
    store: TextStore,
    form: TableFormat | None,
    required: Sequence[str] = (),
    more: Mapping[str, tables.Parser] | None = None,
    splits: pl.DataFrame | None = None,
) -> pl.DataFrame:
    """Every row, with a note_id and its subject's split: the table's own, else from `splits`, else by hash.

    The texts go to `store`. In their place are their key, `same`, and their number of `characters`.
    """
    required = ["text", *required]
    remedy = f"Give a table with {', '.join(required)}, or name its columns, as with --text."
    batches = note_batches(source, required, _PARSERS | dict(more or {}), remedy, form or PLAIN)
    table = pl.concat((_stored(batch, store) for batch in batches), how="diagonal").sort("row")
    if table.is_empty():
        raise MotorError(f"{source}: has no rows. {remedy}")
    table = table.with_columns(has_id=pl.lit("note_id" in table))
    if "note_id" not in table:
        table = table.with_columns(note_id=pl.col("row").cast(pl.String))
    if "subject_id" in table:
        table = table.with_columns(tables.as_id(table["subject_id"], PLAIN))
    elif splits is not None:
        raise MotorError(f"{source}: has no column subject_id, which --data needs. Name it with --subject.")
    else:
        log.warning(
            f"{source}: has no subject_id, so each text counts as a subject. If a subject has several notes, name "
            "that column with --subject, or they may fall in different splits."
        )
        table = table.with_columns(subject_id=pl.col("same").fill_null(0))
    table = table.drop("row")
    require_filled(source, table, ["subject_id", "note_id"])
    if len(twice := table["note_id"].filter(table["note_id"].is_duplicated())):
        raise MotorError(
            f"{source}: {twice.n_unique():,} values of note_id belong to several subjects (first: {twice[0]}). "
            "Give each note its own."
        )
    if "split" not in table:
        splits = _splits_beside(source, table["subject_id"].unique()) if splits is None else splits
        table = table.join(splits, "subject_id", "left", maintain_order="left")
    straddling = table.filter(pl.col("split").drop_nulls().n_unique().over("subject_id") > 1)
    if len(straddling):
        raise MotorError(
            f"{source}: {straddling['subject_id'].n_unique():,} subjects are in two splits (first: the one of note "
            f"{straddling['note_id'][0]}). Split by subject, or remove the column to split by a hash of each id."
        )
    if "labels" in table:
        table = table.with_columns(_one_spelling(source, table["labels"].fill_null([])))
        _report_conflicts(source, table)
    return table


def _stored(batch: pl.DataFrame, store: TextStore) -> pl.DataFrame:
    text = batch["text"].fill_null("")
    return store.without_text(batch.with_columns(text, same=text_keys(text), characters=text.str.len_chars()))


def _one_spelling(source: tables.Source, labels: pl.Series) -> pl.Series:
    """Labels that differ only in case, spacing or Unicode form take their commonest spelling."""
    if "labels" in tables.stored_facts(source):  # `notes label` has settled them
        return labels
    spelt = labels.explode().drop_nulls().value_counts().sort("count", "labels", descending=[True, False])
    plain = pl.col("labels").str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s+", " ")
    usual = spelt.select(pl.col("labels").first().over(plain)).to_series()
    if len(merged := spelt["labels"].filter(usual != spelt["labels"])):
        log.info(f"{len(merged):,} spellings of labels are taken for another, such as {merged[0]!r}.")
    return labels.list.eval(pl.element().replace(spelt["labels"], usual).unique().sort())


def _report_conflicts(source: object, table: pl.DataFrame) -> None:
    keyed = table.select("note_id", pl.col("labels").list.join("\n"), text="same").drop_nulls("text")
    if len(conflicting := keyed.filter(pl.col("labels").n_unique().over("text") > 1)):
        first = conflicting.filter(text=conflicting["text"][0])["note_id"][:3]
        log.warning(
            f"{source}: {conflicting['text'].n_unique():,} texts are in several notes with conflicting labels (first: "
            f"notes {', '.join(first)}). No classifier can get all of them right. If each row gives one of a note's "
            "labels, give those rows one note_id."
        )


def _splits_beside(source: tables.Source, subject_ids: pl.Series) -> pl.DataFrame:
    """Notes that lie in a MEDS folder take its splits."""
    if not isinstance(source, Path) or splits_file(source.parent) is None:
        return hash_splits(subject_ids)
    return split_table(subject_ids.to_numpy(), read_splits(source.parent, subject_ids.to_numpy()))


def read_notes(
    given: TableLike,
    form: TableFormat | None = None,
    labelled: bool = False,
    counted: bool = True,
    timed: bool = False,
) -> Notes:
    """A text that is in several splits stays only in the last of train, tuning and held_out."""
    source = tables.source_of(given, "labels" if labelled else "notes")
    store = TextStore()
    times = {"time": tables.as_moment} if timed else {}
    table = read_rows(source, store, form, [*(["labels"] if labelled else []), *times], times)
    subjects = {"data": table["subject_id"], "held_out": table.filter(split="held_out")["subject_id"]}
    rank = pl.col("split").to_physical()
    counts: dict[str, int] = {}
    for reason, rule in {
        "in no split": pl.col("split").is_null(),
        "left out: empty": pl.col("same").is_null(),
        "left out: a later split has the same text": rank < rank.max().over("same"),
    }.items():
        before = table["split"].null_count() if counts else 0
        table = table.with_columns(split=pl.when(~rule).then("split"))
        counts[reason] = table["split"].null_count() - before
    if counted:
        by_split = {split: len(table.filter(split=split)) for split in SPLITS}
        log_counts(f"{len(table):,} notes", by_split | counts)
    names = label_names(source, table) if labelled else []
    fingerprint = {name: fingerprint_of(ids) for name, ids in subjects.items()}
    return Notes(source, table.drop("has_id"), store, names, fingerprint, table["has_id"][0])


def label_names(source: tables.Source, table: pl.DataFrame) -> list[str]:
    """Those that `notes label` listed, whether or not a note has them, then any others."""
    found = set(table["labels"].explode().drop_nulls().unique())
    listed = tables.stored_facts(source).get("labels", [])
    for name in sorted(found - set(listed)):
        if "," in name and any(part.strip() in found for part in name.split(",")):
            raise MotorError(
                f"{source}: {name!r} could be one label or several. Put ; between labels, or rename this one."
            )
    if not found and not listed:
        raise MotorError(f"{source}: no note has a label. Fill the column labels, with ; between a note's.")
    return [*listed, *sorted(found - set(listed))]


def require_filled(source: object, table: pl.DataFrame, columns: Sequence[str]) -> None:
    for name in columns:
        if len(blank := table[name].is_null().arg_true()):
            raise MotorError(
                f"{source}: {name} is blank in {len(blank):,} rows (first: row {blank[0] + 1}). Fill or remove them."
            )


def text_keys(texts: pl.Series) -> pl.Series:
    """Equal for texts that differ only in case and spacing, and null for an empty one. Stored files hold these."""
    plain = texts.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s+", "")
    digests = [hashlib.sha256(text.encode()).digest()[:8] if text else None for text in plain]
    return pl.Series(texts.name, digests, pl.Binary).bin.reinterpret(dtype=pl.Int64)


def text_hash() -> pl.Expr:
    """What predictions name a note's text by. The letter keeps a spreadsheet from rounding it."""
    return pl.format("t{}", pl.col("same").reinterpret(signed=False))


def fingerprint_of(subject_ids: pl.Series) -> str:
    return hashlib.sha256(subject_ids.unique().sort().to_numpy().astype("<i8").tobytes()).hexdigest()


def train_and_tuning(notes: Notes) -> tuple[Notes, Notes]:
    """Each must have something to learn or to choose by."""
    splits = {split: notes.in_split(split) for split in ("train", "tuning")}
    for split, part in splits.items():
        if not part.answers.any():
            raise MotorError(
                f"{notes.source}: none of its {len(part):,} {split} notes has a label. Label more notes."
            )
    if never := np.array(notes.label_names)[~splits["train"].answers.any(0)].tolist():
        log.warning(f"No train note has these labels, so they cannot be learnt: {', '.join(never)[:300]}")
    return splits["train"], splits["tuning"]
