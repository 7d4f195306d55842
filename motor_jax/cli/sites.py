"""The commands that take a model to another site, and use it there."""

import json
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

import motor_jax
from motor_jax.cli.options import (
    CodeMap,
    Data,
    Dates,
    Decimal,
    Encoding,
    Labels,
    Overwrite,
    Run,
    Sheet,
    SiteSettings,
    argument,
    days,
    overrides,
)
from motor_jax.cli.process import reuse_freed_memory
from motor_jax.messages import quietly

DRIFTED = 3  # the exit status

_Model = Annotated[Path, argument("MODEL", "A folder that `motor fit` wrote.")]


def map_codes(
    run: Run,
    data: Data,
    out: Annotated[Path, argument("MAP.csv", "The table to write, for a person to review.")],
    crosswalk: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE", help="Columns code and to_code, or such as icd10cm and icd9cm. Repeatable."
        ),
    ] = None,
    vocabulary: Annotated[
        str | None, typer.Option(metavar="ATHENA_DIR", help="OHDSI's vocabulary, for its mappings and names.")
    ] = None,
    encoder: Annotated[
        str | None,
        typer.Option(
            metavar="words|FOLDER|OWNER/NAME",
            help="What compares descriptions. By default MiniLM, or without the notes extra their words.",
        ),
    ] = None,
    min_confidence: Annotated[float, typer.Option(help="Below which a match is only suggested.")] = 0.5,
    settings: SiteSettings = None,
    encoding: Encoding = "utf-8",
    sheet: Sheet = None,
    overwrite: Overwrite = False,
) -> None:
    """Propose a code that the run knows for each that it does not."""
    motor_jax.map(
        run,
        data,
        out,
        crosswalks=crosswalk or (),
        vocabulary=vocabulary,
        encoder=encoder,
        min_confidence=min_confidence,
        overrides=overrides(settings),
        table_format=motor_jax.TableFormat(encoding=encoding, sheet=sheet),
        overwrite=overwrite,
    )


def recalibrate(
    model: _Model,
    data: Data,
    labels: Labels,
    out: Annotated[Path, argument("MODEL2", "The folder to write.")],
    split: Annotated[
        str | None,
        typer.Option(metavar="train|tuning|held_out|all", help="Whose labels. By default all but held_out."),
    ] = None,
    code_map: CodeMap = None,
    settings: SiteSettings = None,
    encoding: Encoding = "utf-8",
    dates: Dates = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
    overwrite: Overwrite = False,
) -> None:
    """Correct a model's level and slope from a few local labels."""
    reuse_freed_memory()
    motor_jax.recalibrate(
        model,
        data,
        labels,
        out,
        split=split,
        code_map=code_map,
        overrides=overrides(settings),
        table_format=motor_jax.TableFormat(encoding=encoding, dates=dates, decimal=decimal, sheet=sheet),
        overwrite=overwrite,
    )


def score(
    model: _Model,
    data: Data,
    risks: Annotated[Path, argument("RISKS", "The Parquet or CSV file to write.")],
    on: Annotated[
        str | None, typer.Option(metavar="DATE", help="By default the last day of the data.")
    ] = None,
    horizons: Annotated[
        str | None, typer.Option(metavar="DAYS,DAYS", help="Of the risks. By default the task's own, or 365.")
    ] = None,
    task: Annotated[
        str | None, typer.Option(metavar="NAME|FILE", help="If the model does not know its own.")
    ] = None,
    visits: Annotated[
        bool, typer.Option("--visits", help="Score that day's visits, for a model that was fitted at visits.")
    ] = False,
    index: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The subject_id and prediction_time to score, in place of a day."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the checks of drift as JSON.")] = False,
    code_map: CodeMap = None,
    settings: SiteSettings = None,
    encoding: Encoding = "utf-8",
    dates: Dates = None,
    sheet: Sheet = None,
    overwrite: Overwrite = False,
) -> None:
    """Write the risks of everyone in the model's cohort on one day. The exit status is 3 if the data has drifted."""
    reuse_freed_memory()
    with quietly() if as_json else nullcontext():
        checks = motor_jax.score(
            model,
            data,
            risks,
            on=on,
            horizons=days(horizons),
            task=task,
            visits=visits,
            index=index,
            code_map=code_map,
            overrides=overrides(settings),
            table_format=motor_jax.TableFormat(encoding=encoding, dates=dates, sheet=sheet),
            overwrite=overwrite,
        ).to_pylist()
    if as_json:
        typer.echo(json.dumps(checks, indent=2))
    if any(check["has_drifted"] for check in checks):
        raise typer.Exit(DRIFTED)
