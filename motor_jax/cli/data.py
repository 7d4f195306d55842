"""The commands that make, examine and prepare records."""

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
    NewData,
    Overwrite,
    Preset,
    Scheduler,
    Settings,
    Sheet,
    Start,
    Subjects,
    Until,
    argument,
    names,
    overrides,
)

_Vocabulary = Annotated[
    str | None,
    typer.Option(metavar="ATHENA_DIR", help="OHDSI's vocabulary, for the codes' names and ancestors."),
]


def convert_omop(
    source: Annotated[
        str, argument("SOURCE", "A folder of tables, a DuckDB or SQLite file, or a postgresql:// URL.")
    ],
    data: NewData,
    vocabulary: _Vocabulary = None,
    source_codes: Annotated[
        bool, typer.Option("--source-codes", help="Keep the source's own codes beside the standard ones.")
    ] = False,
    schema: Annotated[
        str | None, typer.Option(metavar="NAME", help="If several have a person table.")
    ] = None,
    config: Preset = None,
    settings: Settings = None,
    overwrite: Overwrite = False,
    scheduler: Scheduler = None,
) -> None:
    """Convert OMOP CDM 5.3 or 5.4."""
    motor_jax.convert_omop(
        source,
        data,
        vocabulary=vocabulary,
        source_codes=source_codes,
        schema=schema,
        config=config,
        overrides=overrides(settings),
        overwrite=overwrite,
        scheduler=scheduler,
    )


def convert_table(
    files: Annotated[
        list[Path], argument("FILE...", "Delimited text, Parquet or Excel, or a folder or archive of such.")
    ],
    data: NewData,
    subject: Annotated[
        str,
        typer.Option(metavar="COLUMN", help="Whose event it is. Or @file or @row, if each is one subject."),
    ] = "subject_id",
    time: Annotated[
        str, typer.Option(metavar="COLUMN", help="When it was known. Empty for a static fact. Or none.")
    ] = "time",
    days: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="In place of --time: days from each subject's day 0.")
    ] = None,
    hours: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The same in hours. @row counts rows.")
    ] = None,
    minutes: Annotated[str | None, typer.Option(metavar="COLUMN", help="The same in minutes.")] = None,
    code: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN[=TERMINOLOGY]", help="What it was, as in dx=ICD10CM. By default code. Repeatable."
        ),
    ] = None,
    value: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN", help="Its number or text. By default value, numeric_value and text_value."
        ),
    ] = None,
    unit: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="The value's unit. By default unit, units or valueuom."),
    ] = None,
    wide: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN,COLUMN",
            help="Columns that are codes, with values in their cells. Or FIRST..LAST.",
        ),
    ] = None,
    static: Annotated[
        str | None, typer.Option(metavar="COLUMN,COLUMN", help="The same for what never changes.")
    ] = None,
    category: Annotated[
        str | None, typer.Option(metavar="NAME,NAME", help="Columns or codes whose values are categories.")
    ] = None,
    sex: Annotated[str | None, typer.Option(metavar="COLUMN", help="The subject's sex.")] = None,
    age: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Years of age, in place of a birth.")
    ] = None,
    follow_up: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN[=UNIT]", help="Days of observation, or hours or the like, from the row's time."
        ),
    ] = None,
    status: Annotated[
        str | None, typer.Option(metavar="COLUMN[=CODE]", help="1 if follow-up ended in death, or in CODE.")
    ] = None,
    group: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Subjects to keep in one split, such as a patient's stays."),
    ] = None,
    missing: Annotated[
        list[str] | None,
        typer.Option(metavar="[CODE=]VALUE", help="A value that stands for not measured. Repeatable."),
    ] = None,
    birth: Annotated[str | None, typer.Option(metavar="CODE", help="The code that stands for birth.")] = None,
    death: Annotated[str | None, typer.Option(metavar="CODE", help="The code that stands for death.")] = None,
    vocabulary: _Vocabulary = None,
    encoding: Encoding = "utf-8",
    dates: Dates = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
    overwrite: Overwrite = False,
    scheduler: Scheduler = None,
) -> None:
    """Convert your own tables, long or wide. Each uses those of the named columns that it has."""
    motor_jax.convert_table(
        files,
        data,
        subject=subject,
        time=time,
        days=days,
        hours=hours,
        minutes=minutes,
        code=code or (),
        wide=names(wide),
        static=names(static),
        category=names(category),
        sex=sex,
        age=age,
        follow_up=follow_up,
        status=status,
        value=value,
        unit=unit,
        group=group,
        missing=missing or (),
        birth=birth,
        death=death,
        vocabulary=vocabulary,
        table_format=motor_jax.TableFormat(encoding=encoding, dates=dates, decimal=decimal, sheet=sheet),
        overwrite=overwrite,
        scheduler=scheduler,
    )


def inspect(
    data: Data,
    run: Annotated[
        Path | None,
        typer.Option("--run", metavar="RUN", help="Show how much of the data its vocabulary covers."),
    ] = None,
    subject: Annotated[
        str | None, typer.Option(metavar="ID", help="Show one subject's timeline, as the model sees it.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="PAGE.html", help="Also write a page with plots.")
    ] = None,
    config: Preset = None,
    settings: Settings = None,
    overwrite: Overwrite = False,
    scheduler: Scheduler = None,
) -> None:
    """Summarise records, and warn of what would bias a model."""
    motor_jax.inspect(
        data,
        run=run,
        subject=subject,
        out=out,
        config=config,
        overrides=overrides(settings),
        overwrite=overwrite,
        scheduler=scheduler,
    )


def simulate(
    data: NewData,
    subjects: Subjects = 20_000,
    more_held_out: Annotated[int, typer.Option(help="Further subjects, all held out, for exact scores.")] = 0,
    seed: Annotated[int, typer.Option(help="The same seed gives the same records.")] = 0,
    drift: Annotated[bool, typer.Option("--drift", help="Let coding habits change over the years.")] = False,
    other_site: Annotated[
        bool, typer.Option("--other-site", help="Code as a second site does, without 55% of the codes.")
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Write simulated records, with their true hazards."""
    motor_jax.simulate(
        data,
        subjects=subjects,
        more_held_out=more_held_out,
        seed=seed,
        drift=drift,
        other_site=other_site,
        overwrite=overwrite,
    )


def prepare(
    data: Data,
    corpus: Annotated[Path, argument("CORPUS", "The folder to write.")],
    withhold: Annotated[
        list[str] | None, typer.Option(metavar="CODE_PATTERN", help="Never predict these codes. Repeatable.")
    ] = None,
    withhold_task: Annotated[
        list[str] | None, typer.Option(metavar="NAME|FILE", help="Nor any code of this task. Repeatable.")
    ] = None,
    leave_out: Annotated[
        Path | None, typer.Option(metavar="LABELS", help="Learn nothing from the subjects in this file.")
    ] = None,
    splits: Annotated[
        Path | None, typer.Option(metavar="FILE", help="subject_id and split, in place of the data's own.")
    ] = None,
    until: Until = None,
    start: Start = None,
    add_codes: Annotated[
        bool, typer.Option("--add-codes", help="With --start: give this data's own common codes tokens too.")
    ] = False,
    code_map: CodeMap = None,
    config: Preset = None,
    settings: Settings = None,
    overwrite: Overwrite = False,
    scheduler: Scheduler = None,
) -> None:
    """Turn records into a corpus to pretrain on."""
    motor_jax.prepare(
        data,
        corpus,
        withhold=withhold or (),
        withhold_tasks=withhold_task or (),
        leave_out=leave_out,
        splits=splits,
        until=until,
        start=start,
        add_codes=add_codes,
        config=config,
        code_map=code_map,
        overrides=overrides(settings),
        overwrite=overwrite,
        scheduler=scheduler,
    )
