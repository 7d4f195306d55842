"""A classifier's probabilities for notes."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import polars as pl
import pyarrow as pa

from motor_jax.config.arguments import public
from motor_jax.config.schema import Config, Overrides, RecordsConfig, stored_config
from motor_jax.io import layouts, tables
from motor_jax.io.outputs import PathLike, new_folder, optional_file, read_manifest
from motor_jax.io.tables import TableLike
from motor_jax.io.tables.form import TableFormat
from motor_jax.messages import MotorError, log
from motor_jax.notes.classifier import FineTuned, Stacked
from motor_jax.notes.events import LabelEvents
from motor_jax.notes.exposure import guard_of, is_learnt_from, require_unseen
from motor_jax.notes.reading.table import Notes, read_notes, text_hash
from motor_jax.parallel.journal import Parts, Work, identity, resumable, temporary
from motor_jax.records.dataset import Dataset
from motor_jax.records.guard import Guard
from motor_jax.records.splits import SPLITS

_FREE = ("notes.chunks_at_once", "train.precision")
_SHARD_BYTES = 2**20  # of text
_SHARD_NOTES = 2_000
_PASSED_ON = ("start", "base_model", "epochs", "may_have_read_held_out")


@public
def notes_predict(
    model: PathLike,
    notes: TableLike,
    predictions: PathLike | None = None,
    *,
    split: str | None = None,
    sentences: bool = False,
    add_to: PathLike | None = None,
    out: PathLike | None = None,
    prefix: str = "NOTE/",
    other_site: bool = False,
    overrides: Overrides | None = None,
    table_format: TableFormat | None = None,
    overwrite: bool = False,
    scheduler: str | None = None,
) -> pa.Table:
    """Gives each note a probability of each label.

    Parameters
    ----------
    model
        The folder that `notes_fit` wrote.
    notes
        A table of notes, or its file.
    predictions
        The file to write. A call that was stopped resumes.
    split
        By default `held_out` if the notes have labels, and else or with `add_to`, `all`.
    sentences
        Whether to quote the sentence behind each label that is given.
    add_to
        A MEDS folder, to whose events the labels are added. The notes then need a `time`.
    out
        The MEDS folder to write, with both.
    prefix
        What a label's code starts with.
    other_site
        Whether the classifier is from another site than `add_to`, so that equal ids are different people.
    overrides
        Single settings, such as `{"train.steps": 500}`.
    table_format
        How to read a CSV or Excel file that is ambiguous.
    overwrite
        Whether to replace an earlier output.
    scheduler
        The address of a Dask cluster to do the work on.

    Returns
    -------
    pyarrow.Table
        A row for each note and label, with its `probability` and whether it is `predicted`.

    Examples
    --------
    >>> motor_jax.notes_predict("model", "labelled.csv", "bert.parquet")
    """
    if split not in (None, *SPLITS, "all"):
        raise MotorError(f"There is no split {split!r}. Choose one of {', '.join(SPLITS)} or all.")
    if others := [name for name in overrides or {} if name not in _FREE]:
        raise MotorError(f"--set {others[0]}: only {' and '.join(_FREE)} can change here.")
    manifest = read_manifest(Path(model), "classifier")
    settings = stored_config(manifest["config"], model)
    settings = settings.updated({"train.precision": "float32", **(overrides or {})})
    if sentences and settings.notes_fit.method == "finetune":
        raise MotorError(
            f"{model}: is fine-tuned, so it reads chunks and not sentences. Leave --sentences out."
        )
    _check_adding(add_to, out, split, manifest, model)
    with ExitStack() as stack:
        scratch = stack.enter_context(optional_file(predictions, overwrite, [model, notes, add_to]))
        table = read_notes(notes, table_format, counted=False, timed=add_to is not None)
        split = split or ("held_out" if "labels" in table.table and add_to is None else "all")
        guard = guard_of(Path(model))
        if split == "held_out":
            require_unseen(guard, table, model)
        elif split != "all":
            guard.require_unseen(model, table.source, table.fingerprint)
        table = replace(table, table=table.table.with_columns(learnt_from=is_learnt_from(guard, table)))
        table = table if split == "all" else table.in_split(split)
        if empty := table.table["same"].null_count():
            log.warning(f"{empty:,} notes are empty, so their probabilities are left blank.")
        events = None
        if add_to is not None and out is not None:
            folder = stack.enter_context(
                new_folder(out, overwrite, layouts.NOTE_EVENTS, [model, notes, add_to])
            )
            adding = stack.enter_context(temporary(None))
            dataset = Dataset(add_to, RecordsConfig(), work=adding)
            _require_no_leak_into(dataset, guard, table, model, other_site)
            events = LabelEvents(table, dataset, manifest["labels"], prefix)

        same = (split, sentences, overrides, table_format, add_to is None)
        work = stack.enter_context(
            resumable(predictions, scheduler, same, [model, table.source])
            if predictions is not None and isinstance(table.source, Path)
            else temporary(scheduler)
        )
        job = partial(_classify, Path(model).resolve(), identity(None, [model]), settings, sentences)
        # An accelerator belongs to one process.
        run = work.map if scheduler or jax.default_backend() == "cpu" else work.map_here
        shards = _shards(table.table)
        done = list(run("Classifying", job, _written(table, shards, work)))
        metadata = {name: manifest[name] for name in _PASSED_ON if name in manifest}
        metadata |= {"method": Path(model).resolve().name, "settings": manifest["config"]}
        if settings.notes_fit.method == "finetune":
            metadata["cut_short"] = sum(result["cut_short"] for result in done)
            limit = (settings.notes.chunk_tokens - 2) * settings.notes_fit.chunks
            log.info(
                f"{split}: {len(table):,} notes. {metadata['cut_short']:,} were cut short, after {limit:,} tokens."
            )
        if not len(guard.hashes):
            metadata["fingerprint"] = manifest["fingerprint"]
        parts: Iterator[pl.DataFrame] = (
            _rows(rows, pl.read_parquet(result["file"], glob=False), manifest, model)
            for rows, result in zip(shards, done, strict=True)
        )
        result = tables.write_and_map(parts if events is None else map(events.add, parts), scratch, metadata)
        if events is not None:
            events.write(adding, folder)
    return result


def _check_adding(
    add_to: PathLike | None,
    out: PathLike | None,
    split: str | None,
    manifest: Mapping[str, Any],
    model: PathLike,
) -> None:
    if (add_to is None) != (out is None):
        raise MotorError("--add-to DATA and --out FOLDER go together: give both.")
    if add_to is not None and split not in (None, "all"):
        raise MotorError(
            "With --add-to every note is read, or the splits would differ in their events. Drop --split."
        )
    if add_to is not None and manifest["thresholds"] is None:
        raise MotorError(f"{model}: has no thresholds to give labels by. Fit it again with this version.")


def _require_no_leak_into(
    dataset: Dataset, guard: Guard, notes: Notes, model: PathLike, other_site: bool
) -> None:
    """If the classifier learnt from subjects that the data holds out, their labels would leak into its events."""
    held_out = dataset.subject_ids[dataset.split == SPLITS.index("held_out")]
    is_seen = np.isin(held_out, notes.table.filter("learnt_from")["subject_id"].to_numpy())
    remedy = "Give its labelled notes that data's splits, with `motor notes label --data`, and fit it again."
    if not is_seen.any():
        remedy += " If it is from another site, whose ids only look alike, pass --other-site."
    if not other_site:
        is_seen |= guard.knows_ids(held_out)
    guard.require_unseen(model, dataset.name, dataset.fingerprint, is_seen, remedy)


def _shards(rows: pl.DataFrame) -> list[pl.DataFrame]:
    """In order, and small enough that a BERT's states of one fit in memory."""
    size = pl.col("text_bytes") + _SHARD_BYTES // _SHARD_NOTES
    return rows.with_columns(shard=size.cum_sum() // _SHARD_BYTES).partition_by("shard")


def _written(notes: Notes, shards: list[pl.DataFrame], work: Work) -> list[Path]:
    folder = work.scratch()
    files = [folder / f"{number}.parquet" for number in range(len(shards))]
    for file, rows in zip(files, shards, strict=True):
        notes.store.with_text(rows).select("text").write_parquet(file)
    return files


@lru_cache(1)
def _opened(model: Path, _files: str, settings: Config) -> Stacked | FineTuned:
    """Once in each process."""
    if settings.notes_fit.method == "finetune":
        return FineTuned(model, settings, len(read_manifest(model, "classifier")["labels"]))
    return Stacked(model, settings)


def _classify(model: Path, files: str, settings: Config, with_sentences: bool, shard: Path) -> Parts:
    texts = pl.read_parquet(shard, glob=False)["text"].to_list()
    found = _opened(model, files, settings)(texts, with_sentences)
    table = pl.DataFrame({"probability": found.probabilities.ravel()})
    if found.sentences is not None:
        table = table.with_columns(sentence=pl.Series(found.sentences))
    table.write_parquet(result := shard.with_suffix(".found"))
    return {"file": str(result), "cut_short": found.cut_short}


def _rows(
    notes: pl.DataFrame, found: pl.DataFrame, manifest: Mapping[str, Any], model: PathLike
) -> pl.DataFrame:
    labels = pl.DataFrame({"label": manifest["labels"], "threshold": manifest["thresholds"]})
    rows = notes.select("note_id", "subject_id", "learnt_from", text_hash=text_hash())
    rows = rows.join(labels, how="cross", maintain_order="left_right").hstack(found)
    rows = rows.with_columns(probability=pl.when(pl.col("text_hash").is_not_null()).then("probability"))
    if not np.isfinite(rows["probability"].drop_nulls().to_numpy()).all():
        raise MotorError(f"{model}: gives probabilities that are not finite. Fit it again, at a lower rate.")
    columns = ["note_id", "subject_id", "label", "probability", "learnt_from", "text_hash"]
    if manifest["thresholds"] is None:
        return rows.select(columns)
    predicted = pl.col("probability") >= pl.col("threshold")
    quoted = [pl.when(predicted).then("sentence").alias("sentence")] if "sentence" in rows else []
    return rows.select(*columns, predicted.alias("predicted"), *quoted)
