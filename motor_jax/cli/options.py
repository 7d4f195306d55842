"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from motor_jax.messages import MotorError


def argument(name: str, meaning: str) -> Any:
    return typer.Argument(metavar=name, help=meaning, show_default=False)


Data = Annotated[Path, argument("DATA", "A MEDS folder.")]
NewData = Annotated[Path, argument("DATA", "The MEDS folder to write.")]
Labels = Annotated[Path, argument("LABELS", "A labels file, in Parquet, CSV or Excel.")]
Predictions = Annotated[
    Path, argument("PREDICTIONS", "The Parquet file to write, or CSV for the risks alone.")
]
Preset = Annotated[
    str | None,
    typer.Option(
        "--config", metavar="NAME|FILE", help="A preset (tiny, small, icu, base, paper) or a YAML file."
    ),
]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="SECTION.KEY=VALUE", help="Change one setting. Repeatable."),
]
SiteSettings = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="records.KEY=VALUE", help="Read another site's records otherwise. Repeatable."
    ),
]
CodeMap = Annotated[
    Path | None,
    typer.Option("--map", metavar="MAP.csv", help="Read the data's codes as `motor map` proposed."),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier output.")]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="A Dask cluster to do the work on.")]
RunOption = Annotated[
    Path | None,
    typer.Option("--run", metavar="RUN", help="The pretrained run, for a method that adapts one."),
]
Start = Annotated[
    Path | None, typer.Option("--start", metavar="RUN", help="A run whose pretraining is to be continued.")
]
Run = Annotated[Path, argument("RUN", "A folder that `motor pretrain` or `motor export` wrote.")]
Split = Annotated[
    str | None,
    typer.Option(
        metavar="held_out|tuning|train|all", help="By default held_out, or all if LABELS has no outcomes."
    ),
]
Horizons = Annotated[
    str | None, typer.Option(metavar="DAYS,DAYS", help="Add the risk by each of these days.")
]
Until = Annotated[
    str | None, typer.Option(metavar="DATE", help="Hide all that came after this day, follow-up included.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Subjects = Annotated[int, typer.Option(help="How many subjects to simulate.")]

Distributed = Annotated[
    bool, typer.Option("--distributed", help="Join the other hosts of a Slurm job or TPU slice.")
]
Coordinator = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="On any other cluster: where process 0 listens.")
]
Processes = Annotated[int | None, typer.Option(help="With --coordinator: how many there are.")]
ProcessId = Annotated[int | None, typer.Option(help="With --coordinator: which this is, from 0.")]

Encoding = Annotated[str, typer.Option(metavar="NAME", help="Of a CSV file, such as cp1252.")]
Dates = Annotated[
    str | None,
    typer.Option(metavar="day-first|month-first|excel", help="For dates such as 01/02/2020 or 43862."),
]
Decimal = Annotated[str | None, typer.Option(metavar="point|comma", help="What marks decimals in a table.")]
Sheet = Annotated[str | None, typer.Option(metavar="NAME", help="Of an Excel file.")]


def overrides(settings: list[str] | None) -> dict[str, Any]:
    """`["train.steps=5"]` as `{"train.steps": 5}`. Values are YAML."""
    import yaml

    from motor_jax.config.yaml_files import parse_yaml

    parsed = {}
    for setting in settings or []:
        name, equals, value = setting.partition("=")
        if not equals:
            raise MotorError(f"--set {setting}: has no value. Write it like --set train.steps=500.")
        try:
            parsed[name.strip()] = parse_yaml(value)
        except (yaml.YAMLError, ValueError):  # such as a glob that starts with *
            parsed[name.strip()] = value
    return parsed


def days(text: str | None) -> list[float]:
    try:
        return [float(part) for part in text.split(",")] if text else []
    except ValueError as error:
        raise MotorError(f"--horizons {text}: must be numbers of days, such as 30,365.") from error


def risks(text: str) -> list[float]:
    try:
        return [float(own.removesuffix("%")) / (100 if own.endswith("%") else 1) for own in names(text)]
    except ValueError as error:
        raise MotorError(f"--thresholds {text}: must be risks, such as 0.05,0.2 or 5%,20%.") from error


def names(text: str | None) -> list[str]:
    return [name.strip() for name in text.split(",")] if text else []
