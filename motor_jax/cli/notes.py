"""The commands on clinical text."""

from pathlib import Path
from typing import Annotated

import typer

import motor_jax
from motor_jax.cli.options import (
    Coordinator,
    Dates,
    Decimal,
    Distributed,
    Encoding,
    Overwrite,
    Processes,
    ProcessId,
    Scheduler,
    Settings,
    Sheet,
    SiteSettings,
    argument,
    overrides,
)
from motor_jax.cli.process import hide_background_tracebacks, join_cluster, reuse_freed_memory
from motor_jax.cli.progress import TrainingBar
from motor_jax.cli.reports import Bootstraps, Out, Reference, show_report

_Notes = Annotated[Path, argument("NOTES", "A table with a column of text, or a folder of shards.")]
_Labels = Annotated[Path, argument("LABELS", "A table of text and labels.")]
_Start = Annotated[
    str | None,
    typer.Option(
        metavar="FOLDER|OWNER/NAME",
        help="The BERT to start from, here or on the model hub. By default BiomedBERT.",
    ),
]
_Text = Annotated[
    str | None, typer.Option("--text", metavar="COLUMN", help="The note's text. By default text.")
]
_Subject = Annotated[
    str | None, typer.Option("--subject", metavar="COLUMN", help="Whose note it is. By default subject_id.")
]
_NoteId = Annotated[
    str | None,
    typer.Option("--note-id", metavar="COLUMN", help="What a note's rows share. By default note_id."),
]
_Time = Annotated[
    str | None, typer.Option("--time", metavar="COLUMN", help="When it was written. By default time.")
]
_LabelsColumn = Annotated[
    str | None, typer.Option("--labels", metavar="COLUMN", help="Its labels. By default labels.")
]
_File = Annotated[str | None, typer.Option("--config", metavar="FILE", help="A YAML file of settings.")]


def _named(**columns: str | None) -> dict[str, str]:
    return {ours: theirs for ours, theirs in columns.items() if theirs is not None}


def findings(
    notes: Annotated[Path, argument("NOTES", "A table of subject_id, time and text, or a folder of shards.")],
    out: Annotated[Path, argument("OUT", "The MEDS folder to write.")],
    add_to: Annotated[
        Path | None, typer.Option(metavar="DATA", help="Write this data's events too. It is not changed.")
    ] = None,
    uncertain: Annotated[
        str, typer.Option(metavar="drop|keep", help="Whether hedged findings count.")
    ] = "drop",
    phrases: Annotated[str, typer.Option(metavar="NAME|FILE", help="The phrases to look for.")] = "chest",
    mentions: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also write each mention, with its sentence and verdict."),
    ] = None,
    text: _Text = None,
    subject: _Subject = None,
    note_id: _NoteId = None,
    time: _Time = None,
    encoding: Encoding = "utf-8",
    dates: Dates = None,
    sheet: Sheet = None,
    overwrite: Overwrite = False,
) -> None:
    """Turn the findings of radiology reports into events."""
    motor_jax.notes_findings(
        notes,
        out,
        add_to=add_to,
        uncertain=uncertain,
        phrases=phrases,
        mentions=mentions,
        table_format=motor_jax.TableFormat(
            encoding=encoding,
            dates=dates,
            sheet=sheet,
            columns=_named(text=text, subject_id=subject, note_id=note_id, time=time),
        ),
        overwrite=overwrite,
    )


def label(
    notes: _Notes,
    labels: Annotated[Path, argument("LABELS", "The Parquet file to write.")],
    task: Annotated[
        str | None,
        typer.Option(metavar="NAME|FILE", help="top_50_codes, social_determinants or a YAML file."),
    ] = None,
    data: Annotated[
        Path | None, typer.Option("--data", metavar="DATA", help="The records, for their codes and splits.")
    ] = None,
    most_frequent: Annotated[
        int | None, typer.Option(metavar="N", help="Keep only the labels that most train notes have.")
    ] = None,
    settings: SiteSettings = None,
    text: _Text = None,
    subject: _Subject = None,
    note_id: _NoteId = None,
    time: _Time = None,
    labels_column: _LabelsColumn = None,
    encoding: Encoding = "utf-8",
    dates: Dates = None,
    sheet: Sheet = None,
    overwrite: Overwrite = False,
) -> None:
    """Label notes, by their visits' codes or their own columns."""
    motor_jax.notes_label(
        notes,
        labels,
        task=task,
        data=data,
        most_frequent=most_frequent,
        overrides=overrides(settings),
        table_format=motor_jax.TableFormat(
            encoding=encoding,
            dates=dates,
            sheet=sheet,
            columns=_named(text=text, subject_id=subject, note_id=note_id, time=time, labels=labels_column),
        ),
        overwrite=overwrite,
    )


def pretrain(
    notes: _Notes,
    bert: Annotated[Path, argument("BERT", "The folder to write, or to resume.")],
    start: _Start = None,
    leave_out: Annotated[
        list[Path] | None,
        typer.Option(metavar="LABELS", help="Read no subject or text that this table holds out. Repeatable."),
    ] = None,
    config: _File = None,
    settings: Settings = None,
    text: _Text = None,
    subject: _Subject = None,
    note_id: _NoteId = None,
    encoding: Encoding = "utf-8",
    sheet: Sheet = None,
    overwrite: Overwrite = False,
    distributed: Distributed = False,
    coordinator: Coordinator = None,
    processes: Processes = None,
    process_id: ProcessId = None,
) -> None:
    """Pretrain a BERT further on notes. Run it again to resume."""
    reuse_freed_memory()
    hide_background_tracebacks()
    join_cluster(distributed, coordinator, processes, process_id)
    with TrainingBar() as bar:
        motor_jax.notes_pretrain(
            notes,
            bert,
            start=start,
            leave_out=leave_out or [],
            config=config,
            overrides=overrides(settings),
            table_format=motor_jax.TableFormat(
                encoding=encoding, sheet=sheet, columns=_named(text=text, subject_id=subject, note_id=note_id)
            ),
            overwrite=overwrite,
            on_step=bar,
        )


def fit(
    labels: _Labels,
    model: Annotated[Path, argument("MODEL", "The folder to write.")],
    start: Annotated[
        str | None,
        typer.Option(
            metavar="FOLDER|OWNER/NAME", help="The BERT. By default MiniLM, or to fine-tune, BiomedBERT."
        ),
    ] = None,
    descriptions: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A table of label and description, if labels are codes."),
    ] = None,
    config: Annotated[
        str | None, typer.Option("--config", metavar="paper|FILE", help="The paper's recipe, or a YAML file.")
    ] = None,
    settings: Settings = None,
    text: _Text = None,
    subject: _Subject = None,
    note_id: _NoteId = None,
    labels_column: _LabelsColumn = None,
    encoding: Encoding = "utf-8",
    sheet: Sheet = None,
    overwrite: Overwrite = False,
) -> None:
    """Fit a classifier to labelled notes. Run it again to resume."""
    reuse_freed_memory()
    hide_background_tracebacks()
    with TrainingBar() as bar:
        motor_jax.notes_fit(
            labels,
            model,
            start=start,
            descriptions=descriptions,
            config=config,
            overrides=overrides(settings),
            table_format=motor_jax.TableFormat(
                encoding=encoding,
                sheet=sheet,
                columns=_named(text=text, subject_id=subject, note_id=note_id, labels=labels_column),
            ),
            overwrite=overwrite,
            on_step=bar,
        )


def predict(
    model: Annotated[Path, argument("MODEL", "A folder that `motor notes fit` wrote.")],
    notes: _Notes,
    predictions: Annotated[Path, argument("PREDICTIONS", "The Parquet or CSV file to write.")],
    split: Annotated[
        str | None,
        typer.Option(
            metavar="held_out|tuning|train|all", help="By default held_out, or all if NOTES has no labels."
        ),
    ] = None,
    sentences: Annotated[
        bool, typer.Option("--sentences", help="Quote the sentence behind each label that is given.")
    ] = False,
    add_to: Annotated[
        Path | None, typer.Option(metavar="DATA", help="Add the labels to this data's events, in --out.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FOLDER", help="The MEDS folder to write.")] = None,
    prefix: Annotated[str, typer.Option(metavar="TEXT", help="What a label's code starts with.")] = "NOTE/",
    other_site: Annotated[
        bool,
        typer.Option("--other-site", help="MODEL is from another site, so equal ids are different people."),
    ] = False,
    settings: Settings = None,
    text: _Text = None,
    subject: _Subject = None,
    note_id: _NoteId = None,
    time: _Time = None,
    labels_column: _LabelsColumn = None,
    encoding: Encoding = "utf-8",
    dates: Dates = None,
    sheet: Sheet = None,
    overwrite: Overwrite = False,
    scheduler: Scheduler = None,
) -> None:
    """Give each note a probability of each label. Run it again to resume."""
    reuse_freed_memory()
    motor_jax.notes_predict(
        model,
        notes,
        predictions,
        split=split,
        sentences=sentences,
        add_to=add_to,
        out=out,
        prefix=prefix,
        other_site=other_site,
        overrides=overrides(settings),
        table_format=motor_jax.TableFormat(
            encoding=encoding,
            dates=dates,
            sheet=sheet,
            columns=_named(text=text, subject_id=subject, note_id=note_id, time=time, labels=labels_column),
        ),
        overwrite=overwrite,
        scheduler=scheduler,
    )


def evaluate(
    labels: _Labels,
    predictions: Annotated[list[Path], argument("PREDICTIONS...", "One file per method, named after it.")],
    out: Out,
    split: Annotated[str, typer.Option(metavar="held_out|tuning", help="Whose notes to score.")] = "held_out",
    bootstraps: Bootstraps = 1_000,
    reference: Reference = None,
    text: _Text = None,
    subject: _Subject = None,
    note_id: _NoteId = None,
    labels_column: _LabelsColumn = None,
    encoding: Encoding = "utf-8",
    decimal: Decimal = None,
    sheet: Sheet = None,
    overwrite: Overwrite = False,
) -> None:
    """Score predictions beside TF-IDF, and write a report."""
    motor_jax.notes_evaluate(
        labels,
        predictions,
        out,
        split=split,
        bootstraps=bootstraps,
        reference=reference,
        table_format=motor_jax.TableFormat(
            encoding=encoding,
            decimal=decimal,
            sheet=sheet,
            columns=_named(text=text, subject_id=subject, note_id=note_id, labels=labels_column),
        ),
        overwrite=overwrite,
    )
    show_report(out)
