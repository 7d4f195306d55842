"""Fitting a classifier that gives notes their labels."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from motor_jax.config.arguments import public
from motor_jax.config.schema import Config, NotesFitConfig, Overrides
from motor_jax.io import layouts, tables
from motor_jax.io.outputs import PathLike, new_folder, write_manifest
from motor_jax.io.tables import TableLike
from motor_jax.io.tables.form import PLAIN, TableFormat
from motor_jax.messages import MotorError, log
from motor_jax.notes.bert import steps
from motor_jax.notes.bert.finetune import finetune
from motor_jax.notes.bert.folder import DEFAULT_START, SENTENCE_ENCODER, StoredBert
from motor_jax.notes.bert.sentences import FrozenBert
from motor_jax.notes.ensemble import members
from motor_jax.notes.ensemble.members import frozen_members
from motor_jax.notes.ensemble.spans import row_lengths
from motor_jax.notes.ensemble.stacking import stacked
from motor_jax.notes.exposure import (
    base_model_of,
    guard_of,
    guard_of_notes,
    leaving_out,
    may_have_read,
    require_unseen,
    stages_of,
)
from motor_jax.notes.reading.table import Notes, read_notes, train_and_tuning
from motor_jax.parallel.journal import Work, resumable, temporary
from motor_jax.records.guard import Guard
from motor_jax.training.loop import OnStep

_SECTION = "notes_fit"
_STARTS = {"stack": SENTENCE_ENCODER, "network": SENTENCE_ENCODER, "finetune": DEFAULT_START}
_RIDGE_VIEWS = ("pairs", "opening", "headings")


@public
def notes_fit(
    labels: TableLike,
    model: PathLike,
    *,
    start: PathLike | None = None,
    descriptions: TableLike | None = None,
    config: PathLike | None = None,
    overrides: Overrides | None = None,
    table_format: TableFormat | None = None,
    overwrite: bool = False,
    on_step: OnStep | None = None,
) -> None:
    """Trains a classifier on the train split's notes, and makes every choice on tuning.

    The setting `notes_fit.method` says which kind.

    Parameters
    ----------
    labels
        The labelled notes.
    model
        The folder to write. A call that was stopped resumes.
    start
        A BERT's folder, or its name on the model hub. By default all-MiniLM-L6-v2, or to fine-tune, BiomedBERT.
    descriptions
        A table of `label` and `description`, in words. By default those that `notes_label` found, or else the names.
    config
        A preset's name, or a YAML file of settings.
    overrides
        Single settings, such as `{"train.steps": 500}`.
    table_format
        How to read a CSV or Excel file that is ambiguous.
    overwrite
        Whether to replace an earlier output.
    on_step
        In fine-tuning, called with each line of metrics.jsonl, with the total as `steps` and whether it is the `last`.

    Examples
    --------
    >>> motor_jax.notes_fit("labelled.csv", "model")
    """
    settings = steps.load_settings(_SECTION, config, overrides)
    method = settings.notes_fit.method
    _require_fine_tuning(settings.notes_fit, overrides or {})
    if start is not None and method not in _STARTS:
        raise MotorError(f"--start has no effect on the method {method}, which reads words alone.")
    with new_folder(model, overwrite, layouts.CLASSIFIER, [labels, start, descriptions]) as folder:
        notes = read_notes(labels, table_format, labelled=True)
        splits = members.Splits(*train_and_tuning(notes))
        described = _descriptions(notes, descriptions, table_format or PLAIN)
        stored = StoredBert.open(start or _STARTS[method]) if method in _STARTS else None
        guard, facts = _inherited(stored, notes)
        used = steps.used_settings(settings, _SECTION)
        same = (used[_SECTION], settings.notes.chunk_tokens, settings.train.seed, table_format)
        with (
            resumable(model, None, same, [notes.source, stored.folder])
            if stored is not None and isinstance(notes.source, Path)
            else temporary(None)
        ) as work:
            if stored is not None and method == "finetune":
                stored.require_capacity(settings.notes.chunk_tokens)
                facts |= finetune(splits.train, splits.tuning, stored, settings, work, folder, on_step)
            else:
                facts |= _fit_stack(splits, stored, described, settings, work, folder)
        facts["stages"].append(leaving_out(notes, [], None)[1])
        (guard_of_notes(notes) | guard).save(folder)
        facts |= {"fingerprint": notes.fingerprint, "config": used}
        write_manifest(folder, "classifier", {"labels": notes.label_names, **facts})


def _require_fine_tuning(config: NotesFitConfig, overrides: Overrides) -> None:
    """Every setting of the section but the method is fine-tuning's."""
    is_named = any(name.startswith(f"{_SECTION}.") and name != f"{_SECTION}.method" for name in overrides)
    if config.method != "finetune" and (is_named or config != NotesFitConfig(method=config.method)):
        raise MotorError(
            f"The other settings of {_SECTION} have no effect on the method {config.method}. Leave them out, or "
            f"add --set {_SECTION}.method=finetune."
        )


def _descriptions(notes: Notes, given: TableLike | None, form: TableFormat) -> list[str]:
    known = tables.stored_facts(notes.source).get("descriptions", {})
    if given is not None:
        source = tables.source_of(given, "descriptions")
        parsers = dict.fromkeys(["label", "description"], tables.as_text)
        remedy = "Give a table of label and description."
        table = tables.read_table(
            source, list(parsers), parsers, remedy, replace(form, columns={}, sheet=None)
        )
        table = (
            table.drop_nulls()
            .select(pl.all().str.strip_chars())
            .filter(pl.col("label").is_in(notes.label_names))
        )
        if table.is_empty():
            raise MotorError(
                f"{source}: describes none of the labels, such as {notes.label_names[0]}. {remedy}"
            )
        log.info(
            f"{source} describes {table['label'].n_unique():,} of the {len(notes.label_names):,} labels."
        )
        joined = table.unique(maintain_order=True).group_by("label").agg(pl.col("description").str.join(", "))
        known = known | dict(joined.rows())
    return [known.get(label, label) for label in notes.label_names]


def _inherited(stored: StoredBert | None, notes: Notes) -> tuple[Guard, dict[str, Any]]:
    """What the BERT has already read, and the facts of the manifest that follow from it."""
    if stored is None:
        return Guard(), {"may_have_read_held_out": False, "stages": []}
    require_unseen(guard := guard_of(stored.folder), notes, stored.name)
    if exposed := may_have_read(stored.folder, notes):
        log.warning(
            f"{stored.name} was trained without --leave-out {notes.source}. If its notes came from the "
            "same hospital, it may have read the held-out ones, and will score too well on them."
        )
    return guard, {
        "start": stored.name,
        "base_model": base_model_of(stored.name),
        "may_have_read_held_out": exposed,
        "stages": stages_of(stored.folder),
    }


def _fit_stack(
    splits: members.Splits,
    stored: StoredBert | None,
    descriptions: Sequence[str],
    settings: Config,
    work: Work,
    folder: Path,
) -> dict[str, Any]:
    method = settings.notes_fit.method
    fitted = {}
    if method != "network":
        fitted["tfidf"] = members.tfidf(splits)
    if method in ("stack", "words"):
        fitted["keywords"] = members.keywords(splits)
    if method == "words":
        fitted["ridge"] = members.ridge(splits, _RIDGE_VIEWS)
    if stored is not None:
        bert = FrozenBert(stored, row_lengths(settings.notes.chunk_tokens))
        fitted |= frozen_members(splits, bert, descriptions, _RIDGE_VIEWS if method == "stack" else (), work)
        stored.export(bert.weights, folder)
    stack, thresholds, facts = stacked(splits, fitted)
    stack.save(folder)
    each = ", ".join(f"{name} {member['tuning']:.3f}" for name, member in facts["members"].items())
    log.info(f"Macro average precision on tuning: {facts['tuning']:.3f}. Each member alone: {each}.")
    return facts | {"thresholds": thresholds.tolist()}
