"""The commands on clinical text."""

from pathlib import Path
from typing import Annotated

import typer

import motor_jax
from motor_jax.cli.options import Dates, Encoding, Overwrite, Sheet, argument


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
        table_format=motor_jax.TableFormat(encoding=encoding, dates=dates, sheet=sheet),
        overwrite=overwrite,
    )
