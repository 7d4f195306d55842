"""The commands that label, fit and predict an outcome."""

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
    Horizons,
    Labels,
    Overwrite,
    Predictions,
    Preset,
    Run,
    RunOption,
    Scheduler,
    Settings,
    Sheet,
    SiteSettings,
    Split,
    Until,
    argument,
    days,
    overrides,
)
from motor_jax.cli.process import reuse_freed_memory
from motor_jax.methods import METHODS


def label(
    data: Data,
    labels: Annotated[
        Path, argument("LABELS", "The Parquet or CSV file to write, or with --each, a folder.")
    ],
    task: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|FILE",
            help="celiac_disease, heart_attack, lupus, nafld, pancreatic_cancer, stroke, readmission, one such as "
            "finding_edema, or a YAML file.",
        ),
    ] = None,
    code: Annotated[
        list[str] | None,
        typer.Option(metavar="CODE_PATTERN", help="The outcome, such as 'ICD10CM/I21*'. Repeatable."),
    ] = None,
    value: Annotated[
        list[str] | None,
        typer.Option(metavar="RULE", help="An outcome on values, such as 'LAB/creatinine >= 2'. Repeatable."),
    ] = None,
    each: Annotated[
        str | None,
        typer.Option(
            metavar="CODE_PATTERN", help="Label every matching code, such as 'ICD10CM/???', on its own."
        ),
    ] = None,
    min_events: Annotated[
        int, typer.Option(help="With --each: training subjects that an outcome needs.")
    ] = 50,
    index: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Your own subject_id and prediction_time, to predict at."),
    ] = None,
    mapped: Annotated[
        bool, typer.Option("--mapped", help="Also count the concepts that the codes map to.")
    ] = False,
    until: Until = None,
    config: Preset = None,
    settings: Settings = None,
    encoding: Encoding = "utf-8",
    dates: Dates = None,
    sheet: Sheet = None,
    overwrite: Overwrite = False,
    scheduler: Scheduler = None,
) -> None:
    """Label the time to an outcome, in a cohort."""
    motor_jax.label(
        data,
        labels,
        task=task,
        codes=code or (),
        values=value or (),
        each=each,
        min_events=min_events,
        index=index,
        table_format=motor_jax.TableFormat(encoding=encoding, dates=dates, sheet=sheet),
        mapped=mapped,
        until=until,
        config=config,
        overrides=overrides(settings),
        overwrite=overwrite,
        scheduler=scheduler,
    )


def fit(
    method: Annotated[str, argument("METHOD", f"One of {', '.join(METHODS)}.")],
    data: Data,
    labels: Labels,
    model: Annotated[Path, argument("MODEL", "The folder to write.")],
    run: RunOption = None,
    code_map: CodeMap = None,
    config: Preset = None,
    settings: Settings = None,
    encoding: Encoding = "utf-8",
    dates: Dates = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
    overwrite: Overwrite = False,
    scheduler: Scheduler = None,
) -> None:
    """Fit a model of one outcome."""
    reuse_freed_memory()
    motor_jax.fit(
        method,
        data,
        labels,
        model,
        run=run,
        config=config,
        code_map=code_map,
        overrides=overrides(settings),
        table_format=motor_jax.TableFormat(encoding=encoding, dates=dates, decimal=decimal, sheet=sheet),
        overwrite=overwrite,
        scheduler=scheduler,
    )


def predict(
    model: Annotated[Path, argument("MODEL", "A folder that `motor fit` wrote.")],
    data: Data,
    labels: Labels,
    predictions: Predictions,
    split: Split = None,
    horizons: Horizons = None,
    code_map: CodeMap = None,
    settings: SiteSettings = None,
    encoding: Encoding = "utf-8",
    dates: Dates = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
    overwrite: Overwrite = False,
    scheduler: Scheduler = None,
) -> None:
    """Predict a hazard curve, or a chance, for each label."""
    reuse_freed_memory()
    motor_jax.predict(
        model,
        data,
        labels,
        predictions,
        split=split,
        horizons=days(horizons),
        code_map=code_map,
        overrides=overrides(settings),
        table_format=motor_jax.TableFormat(encoding=encoding, dates=dates, decimal=decimal, sheet=sheet),
        overwrite=overwrite,
        scheduler=scheduler,
    )


def embed(
    run: Run,
    data: Data,
    labels: Labels,
    embeddings: Annotated[Path, argument("EMBEDDINGS", "The Parquet file to write.")],
    code_map: CodeMap = None,
    settings: SiteSettings = None,
    encoding: Encoding = "utf-8",
    dates: Dates = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
    overwrite: Overwrite = False,
) -> None:
    """Write the model's state at each prediction time."""
    reuse_freed_memory()
    motor_jax.embed(
        run,
        data,
        labels,
        embeddings,
        code_map=code_map,
        overrides=overrides(settings),
        table_format=motor_jax.TableFormat(encoding=encoding, dates=dates, decimal=decimal, sheet=sheet),
        overwrite=overwrite,
    )
