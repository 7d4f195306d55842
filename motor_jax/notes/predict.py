"""A classifier's probabilities for notes."""

from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import polars as pl
import pyarrow as pa
from flax import nnx

from motor_jax.config.arguments import public
from motor_jax.config.schema import Overrides, stored_config
from motor_jax.io import tables
from motor_jax.io.outputs import PathLike, optional_file, read_manifest
from motor_jax.io.tables import TableLike
from motor_jax.io.tables.form import TableFormat
from motor_jax.messages import MotorError, log
from motor_jax.notes.bert.chunks import Chunks
from motor_jax.notes.bert.folder import StoredBert
from motor_jax.notes.bert.network import Classifier
from motor_jax.notes.bert.steps import Predictor
from motor_jax.notes.exposure import guard_of, require_unseen, seen_in
from motor_jax.notes.table import read_notes, text_hash
from motor_jax.records.guard import UNSEEN
from motor_jax.records.splits import SPLITS

_FREE = ("notes.chunks_at_once", "train.precision")


@public
def notes_predict(
    model: PathLike,
    notes: TableLike,
    predictions: PathLike | None = None,
    *,
    split: str | None = None,
    overrides: Overrides | None = None,
    table_format: TableFormat | None = None,
    overwrite: bool = False,
) -> pa.Table:
    """Gives each note a probability of each label.

    Parameters
    ----------
    model
        The folder that `notes_fit` wrote.
    notes
        A table of notes, or its file.
    predictions
        The file to write.
    split
        By default `held_out` if the notes have labels, and else `all`.
    overrides
        Single settings, such as `{"train.steps": 500}`.
    table_format
        How to read a CSV or Excel file that is ambiguous.
    overwrite
        Whether to replace an earlier output.

    Returns
    -------
    pyarrow.Table
        A row for each note and label.

    Examples
    --------
    >>> motor_jax.notes_predict("model", "labelled.csv", "bert.parquet")
    """
    if split not in (None, *SPLITS, "all"):
        raise MotorError(f"There is no split {split!r}. Choose one of {', '.join(SPLITS)} or all.")
    if others := [name for name in overrides or {} if name not in _FREE]:
        raise MotorError(f"--set {others[0]}: only {' and '.join(_FREE)} can change here.")
    manifest = read_manifest(Path(model), "classifier")
    stored = StoredBert.open(Path(model))
    settings = stored_config(manifest["config"], model).updated(
        {"train.precision": "float32", **(overrides or {})}
    )
    labels = manifest["labels"]

    def build() -> Classifier:
        return Classifier(stored.shape, len(labels), nnx.Rngs(0))

    with optional_file(predictions, overwrite, [model, notes]) as scratch:
        table = read_notes(notes, table_format, counted=False)
        split = split or ("held_out" if "labels" in table.table else "all")
        guard = guard_of(Path(model))
        if split != "all":
            guard.require_same_split(table.fingerprint, model, table.source)
        if split == "held_out":
            require_unseen(guard, table, model)
        table = replace(table, table=table.table.with_columns(learnt_from=seen_in(guard, table) != UNSEEN))
        rows = table.table if split == "all" else table.in_split(split).table
        chunks = Chunks(
            rows["text"].to_list(), stored.wordpiece, settings.notes.chunk_tokens, settings.notes_fit.chunks
        )
        chunks.log(split)
        if empty := rows["same"].null_count():
            log.warning(f"{empty:,} notes are empty, so their probabilities are left blank.")
        probabilities = Predictor(build, settings)(jax.device_put(stored.weights_for(build)), chunks)
        if not np.isfinite(probabilities[rows["same"].is_not_null().to_numpy()]).all():
            raise MotorError(
                f"{model}: gives probabilities that are not finite. Fit it again, at a lower rate."
            )
        probabilities[rows["same"].is_null().to_numpy()] = np.nan
        result = (
            rows.select("note_id", "subject_id", "learnt_from", text_hash=text_hash())
            .join(pl.DataFrame({"label": labels}), how="cross", maintain_order="left_right")
            .with_columns(probability=pl.Series(probabilities.ravel(), nan_to_null=True))
            .select("note_id", "subject_id", "label", "probability", "learnt_from", "text_hash")
        )
        facts = {name: manifest[name] for name in ("start", "epochs", "may_have_read_held_out")}
        facts |= {
            "method": Path(model).resolve().name,
            "cut_short": chunks.cut_short,
            "settings": manifest["config"],
        }
        if not len(guard.marks):
            facts["fingerprint"] = manifest["fingerprint"]
        if scratch is not None:
            tables.write_table(result, scratch, facts)
    return tables.as_arrow(result, facts)
