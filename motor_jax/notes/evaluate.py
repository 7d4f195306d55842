"""From labelled notes and predictions to a report."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa

from motor_jax.config.arguments import public
from motor_jax.evaluation.scoring import ALL
from motor_jax.io import layouts, tables
from motor_jax.io.outputs import PathLike, optional_folder
from motor_jax.io.tables import TableLike
from motor_jax.io.tables.form import PLAIN, TableFormat
from motor_jax.messages import MotorError
from motor_jax.notes.ensemble import members
from motor_jax.notes.ensemble.stacking import stacked
from motor_jax.notes.precision import score_table
from motor_jax.notes.reading.table import Notes, read_notes, text_hash, train_and_tuning
from motor_jax.notes.report import publish
from motor_jax.records.guard import Guard
from motor_jax.report.evaluate import checked_reference, named_sources

BASELINE = "tfidf"

_PARSERS = {
    "note_id": tables.as_source_id,
    "subject_id": tables.as_id,
    "label": tables.as_text,
    "probability": tables.as_number,
}
_OPTIONAL = {"predicted": tables.as_boolean, "learnt_from": tables.as_boolean, "text_hash": tables.as_text}


@public
def notes_evaluate(
    labels: TableLike,
    predictions: TableLike | Sequence[TableLike] | Mapping[str, TableLike],
    out: PathLike | None = None,
    *,
    split: str = "held_out",
    bootstraps: int = 1_000,
    reference: str | None = None,
    table_format: TableFormat | None = None,
    overwrite: bool = False,
) -> pa.Table:
    """Scores predictions for notes, beside a TF-IDF baseline that it fits.

    Parameters
    ----------
    labels
        The labelled notes.
    predictions
        One file or table for each method. Its name is its key in a mapping, or else its file's stem.
    out
        The report's folder.
    split
        Whose notes to score.
    bootstraps
        Resamples of subjects for the intervals.
    reference
        The method that differences are taken from. By default the first.
    table_format
        How to read a CSV or Excel file that is ambiguous.
    overwrite
        Whether to replace an earlier output.

    Returns
    -------
    pyarrow.Table
        The rows of metrics.csv.

    Examples
    --------
    >>> motor_jax.notes_evaluate("labelled.csv", "bert.parquet", "report")
    """
    sources = named_sources(predictions)
    if BASELINE in sources:
        raise MotorError(f"{sources[BASELINE]}: {BASELINE} is the baseline's name. Rename these predictions.")
    if split not in ("held_out", "tuning"):
        raise MotorError(f"--split must be held_out or tuning, not {split!r}.")
    reference = checked_reference([*sources, BASELINE], reference, bootstraps)
    with optional_folder(out, overwrite, layouts.REPORT, [labels, *sources.values()]) as folder:
        notes = read_notes(labels, table_format, labelled=True)
        scored = notes.in_split(split)
        if not (answers := scored.answers).any():
            raise MotorError(
                f"{notes.source}: none of its {len(scored):,} {split} notes has a label, so average precision is "
                "undefined. Label more notes."
            )
        found = {name: _rows_for(source, scored, split, table_format) for name, source in sources.items()}
        predicted = {
            name: rows["probability"].to_numpy().reshape(answers.shape) for name, rows in found.items()
        }
        verdicts = {
            name: rows["predicted"].to_numpy().reshape(answers.shape)
            for name, rows in found.items()
            if "predicted" in rows and not rows["predicted"].has_nulls()
        }
        provenance = {name: tables.stored_facts(source) for name, source in sources.items()}
        splits = members.Splits(*train_and_tuning(notes))
        baseline, thresholds, facts = stacked(splits, {BASELINE: members.tfidf(splits)})
        predicted[BASELINE] = baseline.probabilities(scored.texts)
        verdicts[BASELINE] = predicted[BASELINE] >= thresholds
        provenance[BASELINE] = {"C": facts["members"][BASELINE]["setting"]}
        subject_ids = scored.table["subject_id"].to_numpy()
        scores = score_table(
            answers, subject_ids, notes.label_names, predicted, reference, bootstraps, verdicts
        )
        task = Path(notes.source).stem if isinstance(notes.source, Path) else notes.source.stem
        scores = scores.select(pl.lit(task).alias("task"), pl.lit(ALL).alias("subgroup"), pl.all())
        publish(scores, folder, bootstraps, split, len(np.unique(subject_ids)), provenance)
    return scores.to_arrow()


def _rows_for(source: tables.Source, notes: Notes, split: str, form: TableFormat | None) -> pl.DataFrame:
    """For each note and label in turn."""
    remedy = "Give what `motor notes predict` wrote."
    table = tables.read_table(
        source, list(_PARSERS), _PARSERS | _OPTIONAL, remedy, replace(form or PLAIN, columns={})
    )
    if "fingerprint" in (facts := tables.stored_facts(source)):
        Guard(stages=[(facts["fingerprint"], None)]).require_unseen(source, notes.source, notes.fingerprint)
    unguarded = pl.col("note_id", "label").str.strip_prefix("'")
    table = table.with_columns(unguarded)  # in CSV, a quote keeps spreadsheets from taking text for a formula
    if len(twice := table.filter(pl.struct("note_id", "subject_id", "label").is_duplicated())):
        raise MotorError(
            f"{source}: note {twice['note_id'][0]} has the label {twice['label'][0]} twice. {remedy}"
        )
    keys = [*_naming(table, notes, source), "subject_id", "label"]
    wanted = notes.table.select("note_id", "subject_id", text_hash=text_hash()).join(
        pl.DataFrame({"label": notes.label_names}), how="cross", maintain_order="left_right"
    )
    found = wanted.with_columns(unguarded).join(
        table.unique(keys, keep="first"), keys, "left", maintain_order="left"
    )
    if split == "held_out" and "learnt_from" in found:
        subjects = found.group_by("subject_id").agg(pl.col("learnt_from").any())["learnt_from"]
        Guard().require_unseen(
            f"The model behind {source}", notes.source, notes.fingerprint, subjects.to_numpy()
        )
    if len(lacking := found.filter(pl.col("probability").is_null())):
        raise MotorError(
            f"{source}: lacks probabilities for {lacking['note_id'].n_unique():,} of the {len(notes):,} {split} notes "
            f"(first: note {lacking['note_id'][0]}, label {lacking['label'][0]}). Predict {notes.source} with "
            f"--split {split}, and a model that has its labels."
        )
    if len(wrong := found.filter(~pl.col("probability").is_between(0, 1))):
        raise MotorError(
            f"{source}: note {wrong['note_id'][0]} has the probability {wrong['probability'][0]}. {remedy}"
        )
    return found


def _naming(predictions: pl.DataFrame, notes: Notes, source: object) -> list[str]:
    """The columns that tell a subject's notes apart. The number of a row does not: the file may have been sorted."""
    if "text_hash" in predictions:
        return ["text_hash"]
    if notes.has_ids:
        return ["note_id"]
    if predictions.select("subject_id", "label").is_duplicated().any():
        raise MotorError(
            f"{source}: names notes by their row in {notes.source}, whose order may have changed. Predict again, or "
            "give both a column note_id."
        )
    return []
