"""Keeping a later task's held-out subjects out of pretraining, and telling afterwards whether they were."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from motor_jax.io import tables
from motor_jax.io.arrays import read_array
from motor_jax.io.outputs import read_manifest
from motor_jax.io.tables import TableLike
from motor_jax.io.tables.form import PLAIN, TableFormat
from motor_jax.messages import MotorError, log, reading
from motor_jax.notes.reading.rows import SUBJECT_COLUMNS, clean_texts, with_subject
from motor_jax.notes.reading.table import Notes, as_labels, as_split, fingerprint_of, text_keys
from motor_jax.ragged import keyed_bits
from motor_jax.records.guard import Clues, Guard, as_marks, confirmed, refuse_seen
from motor_jax.records.splits import hash_splits

_SUBJECT_KEYS = "subject_keys.npy"
_TELLING_CHARACTERS = 100  # a shorter note may be a template that another site has too
_PARSERS = {"subject_id": tables.as_id, "split": as_split, "text": tables.as_text, "labels": as_labels}


def _listed(source: tables.Source, form: TableFormat) -> pl.DataFrame:
    """Its columns may have our names, or those that were given for the notes."""
    ours = {tables.plain_name(theirs): name for name, theirs in form.columns.items() if name in _PARSERS}
    parsers = (
        _PARSERS | dict.fromkeys(SUBJECT_COLUMNS, tables.as_id) | {own: _PARSERS[ours[own]] for own in ours}
    )
    remedy = "Give a table of subject_id."
    rows = tables.read_table(source, [], parsers, remedy, replace(form, columns={}))
    rows = with_subject(rows.with_columns(rows[own].alias(ours[own]) for own in ours if own in rows))
    if "text" in rows:
        rows = rows.with_columns(clean_texts(rows["text"]))
        if "subject_id" not in rows:
            rows = rows.with_columns(subject_id=text_keys(rows["text"]))
    tables.require_columns(source, rows.columns, ["subject_id"], remedy)
    return rows.drop_nulls("subject_id")


def leaving_out(
    notes: Notes, lists: Sequence[TableLike], form: TableFormat | None
) -> tuple[Notes, dict[str, Any]]:
    """The notes without the subjects and texts that the tables hold out, and a record of that with no id in it.

    A table with neither splits nor labels is a plain list, and holds out all its rows.
    """
    table = notes.table
    unseen = [notes.fingerprint["held_out"]]
    for given in lists:
        source = tables.source_of(given, "leave_out")
        rows = _listed(source, form or PLAIN)
        if "split" in rows:
            rows = rows.filter(split="held_out")
        elif "labels" in rows:
            rows = rows.filter(pl.col("subject_id").is_in(_held_out_by_hash(rows["subject_id"]).implode()))
        else:
            unseen.append(fingerprint_of(_held_out_by_hash(rows["subject_id"])))
        unseen.append(fingerprint_of(rows["subject_id"]))
        is_theirs = pl.col("subject_id").is_in(rows["subject_id"].implode())
        if "text" in rows:
            is_theirs |= pl.col("same").is_in(text_keys(rows["text"]).implode()).fill_null(False)
        count = len(table.filter(is_theirs, pl.col("split") != "held_out"))
        log.info(
            f"{source} holds out {rows['subject_id'].n_unique():,} subjects: {count:,} more notes are left out"
        )
        table = table.filter(~is_theirs)
    read = table.filter(pl.col("split") != "held_out")["subject_id"]
    return replace(notes, table=table), {
        "unseen": unseen,
        "keeps_hash_split": _held_out_by_hash(read).is_empty(),
    }


def guard_of(folder: Path) -> Guard:
    """Of a BERT or a classifier."""
    guard = Guard.load(folder)
    if not (folder / "classifier.json").exists():
        return guard
    return guard.or_by_fingerprint(read_manifest(folder, "classifier")["fingerprint"])


def marks_of(notes: Notes) -> Guard:
    """A mark for each note of train and tuning."""
    rows = notes.table.filter(pl.col("split") != "held_out")
    return Guard.of([as_marks(_keys(rows), rows["split"].to_physical().to_numpy())])


def seen_in(guard: Guard, notes: Notes) -> pl.Series:
    """For each note, the split in which its subject was learnt from, or UNSEEN."""
    ids, subject = np.unique(notes.table["subject_id"].to_numpy(), return_inverse=True)
    is_long = (notes.table["characters"] >= _TELLING_CHARACTERS).to_numpy()
    clues = Clues(subject, _keys(notes.table), np.where(is_long, 2, 0))
    return confirmed(guard.matches(clues, len(ids)))["split"].gather(subject)


def require_unseen(guard: Guard, notes: Notes, source: object) -> None:
    guard.require_same_split(notes.fingerprint, source, notes.source)
    held_out = notes.table.with_columns(seen=seen_in(guard, notes)).filter(split="held_out")
    refuse_seen(held_out.unique("subject_id")["seen"].to_numpy(), source, notes.source)


def _keys(rows: pl.DataFrame) -> np.ndarray:
    return keyed_bits(rows["subject_id"].to_numpy(), rows["same"].fill_null(0).to_numpy())


def save_subject_keys(notes: Notes, start: Path | None, folder: Path) -> None:
    """Hashes of the ids alone, which find a subject that was learnt from even where none of those notes is at hand."""
    ids = notes.table.filter(pl.col("split") != "held_out")["subject_id"].to_numpy()
    np.save(folder / _SUBJECT_KEYS, np.union1d(keyed_bits(ids), _subject_keys(start)))


def _subject_keys(folder: Path | None) -> np.ndarray:
    if folder is None or not (folder / _SUBJECT_KEYS).exists():
        return np.zeros(0, np.uint64)
    with reading(folder / _SUBJECT_KEYS, "Copy the folder again."):
        return read_array(folder / _SUBJECT_KEYS)


def require_none_held_out(
    model: Path, seen: np.ndarray, held_out: np.ndarray, data: object, other_site: bool
) -> None:
    """Refuses a classifier that learnt from subjects that `data` holds out: their labels would leak into its events.

    `seen` has the subjects whose notes `seen_in` has recognised.
    """
    by_text = np.isin(held_out, seen)
    by_id = np.isin(keyed_bits(held_out), _subject_keys(model)) & (not other_site)
    if count := np.count_nonzero(by_text | by_id):
        alike = (
            ""
            if by_text.any()
            else " If it is from another site, whose ids only look alike, pass --other-site."
        )
        raise MotorError(
            f"{model}: learnt from {count:,} of the subjects that {data} holds out. Give its labelled notes that "
            f"data's splits, with `motor notes label --data`, and fit it again.{alike}"
        )


def base_model_of(name: str) -> str:
    """The name of the BERT that every stage behind this one began from."""
    folder = Path(name)
    if (folder / "classifier.json").exists():
        manifest = read_manifest(folder, "classifier")
        return manifest.get("base_model") or manifest["start"]
    if (folder / "bert.json").exists():
        manifest = read_manifest(folder, "bert")
        return manifest.get("base_model", manifest["start"])
    return folder.resolve().name if folder.is_dir() else name


def stages_of(bert: Path) -> list[dict[str, Any]]:
    """The record of each `notes pretrain` and `notes fit` that led to this BERT."""
    if (bert / "classifier.json").exists():
        return read_manifest(bert, "classifier")["stages"]
    return read_manifest(bert, "bert")["stages"] if (bert / "bert.json").exists() else []


def may_have_read(bert: Path, labels: Notes) -> bool:
    """Whether a stage behind this BERT could have trained on a subject that `labels` holds out."""
    held_out = labels.table.filter(split="held_out")["subject_id"].unique()
    is_by_hash = len(_held_out_by_hash(held_out)) == len(held_out)
    return len(held_out) > 0 and not all(
        labels.fingerprint["held_out"] in stage["unseen"] or (is_by_hash and stage["keeps_hash_split"])
        for stage in stages_of(bert)
    )


def _held_out_by_hash(subject_ids: pl.Series) -> pl.Series:
    return hash_splits(subject_ids.unique()).filter(split="held_out")["subject_id"]
