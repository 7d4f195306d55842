"""Keeping a later task's held-out subjects out of pretraining, and telling afterwards whether they were."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from motor_jax.io import tables
from motor_jax.io.outputs import read_manifest
from motor_jax.io.tables import TableLike
from motor_jax.io.tables.form import PLAIN, TableFormat
from motor_jax.messages import log
from motor_jax.notes.reading.rows import SUBJECT_COLUMNS, clean_texts, with_subject
from motor_jax.notes.reading.table import Notes, as_labels, as_split, fingerprint_of, text_keys
from motor_jax.ragged import keyed_bits
from motor_jax.records.guard import UNSEEN, Guard, RecordHashes, confirmed, stored_hashes
from motor_jax.records.splits import hash_splits

_TELLING_CHARACTERS = 100  # a shorter note may be a template that another site has too
_PARSERS = {"subject_id": tables.as_id, "split": as_split, "text": tables.as_text, "labels": as_labels}


def _listed(source: tables.Source, form: TableFormat) -> pl.DataFrame:
    """Its columns may have our names, or those that were given for the notes."""
    ours = {tables.plain_name(theirs): name for name, theirs in form.columns.items() if name in _PARSERS}
    parsers = _PARSERS | dict.fromkeys(SUBJECT_COLUMNS, tables.as_id)
    parsers |= {theirs: _PARSERS[name] for theirs, name in ours.items()}
    remedy = "Give a table of subject_id."
    rows = tables.read_table(source, [], parsers, remedy, replace(form, columns={}))
    rows = with_subject(rows.with_columns(rows[name].alias(ours[name]) for name in ours if name in rows))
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
    stage = {"unseen": unseen, "keeps_hash_split": _held_out_by_hash(read).is_empty()}
    return replace(notes, table=table), stage


def guard_of(folder: Path) -> Guard:
    """Of a BERT or a classifier."""
    guard = Guard.load(folder)
    if not (folder / "classifier.json").exists():
        return guard
    return guard.or_by_fingerprint(read_manifest(folder, "classifier")["fingerprint"])


def guard_of_notes(notes: Notes) -> Guard:
    """Of one who has learnt from the notes of train and tuning."""
    rows = notes.table.filter(pl.col("split") != "held_out")
    guard = Guard.of([stored_hashes(_keys(rows), rows["split"].to_physical().to_numpy())])
    return replace(guard, id_hashes=np.unique(keyed_bits(rows["subject_id"].to_numpy())))


def is_learnt_from(guard: Guard, notes: Notes) -> pl.Series:
    """For each note, whether its subject was."""
    ids, subject = np.unique(notes.table["subject_id"].to_numpy(), return_inverse=True)
    is_long = (notes.table["characters"] >= _TELLING_CHARACTERS).to_numpy()
    hashes = RecordHashes(subject, _keys(notes.table), np.where(is_long, 2, 0))
    return confirmed(guard.matches(hashes, len(ids)))["split"].gather(subject) != UNSEEN


def require_unseen(guard: Guard, notes: Notes, learner: object) -> None:
    held_out = notes.table.with_columns(seen=is_learnt_from(guard, notes)).filter(split="held_out")
    is_seen = held_out.unique("subject_id")["seen"].to_numpy()
    guard.require_unseen(learner, notes.source, notes.fingerprint, is_seen)


def _keys(rows: pl.DataFrame) -> np.ndarray:
    return keyed_bits(rows["subject_id"].to_numpy(), rows["same"].fill_null(0).to_numpy())


def _manifest_of(folder: Path) -> dict[str, Any]:
    """Of a classifier or a BERT. It is empty for a BERT from elsewhere."""
    if (folder / "classifier.json").exists():
        return read_manifest(folder, "classifier")
    return read_manifest(folder, "bert") if (folder / "bert.json").exists() else {}


def base_model_of(name: str) -> str:
    """The name of the BERT that every stage behind this one began from."""
    folder = Path(name)
    if manifest := _manifest_of(folder):
        return manifest["base_model"]
    return folder.resolve().name if folder.is_dir() else name


def stages_of(bert: Path) -> list[dict[str, Any]]:
    """The record of each `notes pretrain` and `notes fit` that led to this BERT."""
    manifest = _manifest_of(bert)
    return manifest["stages"] if manifest else []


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
