"""The commands that write a report."""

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
    Preset,
    Scheduler,
    Settings,
    Sheet,
    argument,
    days,
    names,
    overrides,
    risks,
)
from motor_jax.cli.process import reuse_freed_memory

Out = Annotated[Path, typer.Option(metavar="REPORT", help="The folder to write.")]
Bootstraps = Annotated[int, typer.Option(help="Resamples for the intervals.")]
Reference = Annotated[
    str | None, typer.Option(metavar="METHOD", help="What to take differences from. By default the first.")
]
_Horizons = Annotated[
    str | None, typer.Option(metavar="DAYS,DAYS", help="Also score the risks by each of these days.")
]
_Thresholds = Annotated[
    str, typer.Option(metavar="RISK,RISK", help="From which a prediction counts as positive.")
]
_By = Annotated[
    list[str] | None,
    typer.Option(
        metavar="GROUP",
        help="Subgroups by a column of LABELS, sex, age or a pattern of static codes; "
        "or visits, to weight by them. Repeatable.",
    ),
]


def evaluate(
    labels: Labels,
    predictions: Annotated[list[Path], argument("PREDICTIONS...", "One file per method, named after it.")],
    out: Out,
    split: Annotated[
        str | None,
        typer.Option(
            metavar="held_out|tuning|train|all",
            help="By default held_out, or the one that `predict` was asked for.",
        ),
    ] = None,
    horizons: _Horizons = None,
    thresholds: _Thresholds = "0.05,0.1,0.2",
    bootstraps: Bootstraps = 1_000,
    reference: Reference = None,
    data: Annotated[
        Path | None,
        typer.Option("--data", metavar="DATA", help="The records, for the table of participants and --by."),
    ] = None,
    by: _By = None,
    encoding: Encoding = "utf-8",
    dates: Dates = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
    overwrite: Overwrite = False,
) -> None:
    """Score predictions, and write a report."""
    motor_jax.evaluate(
        labels,
        predictions,
        out,
        split=split,
        horizons=days(horizons),
        thresholds=risks(thresholds),
        bootstraps=bootstraps,
        reference=reference,
        data=data,
        by=by or (),
        table_format=motor_jax.TableFormat(encoding=encoding, dates=dates, decimal=decimal, sheet=sheet),
        overwrite=overwrite,
    )
    show_report(out)


def compare(
    data: Data,
    labels: Annotated[
        list[Path], argument("LABELS...", "One file per task, or a folder from `motor label --each`.")
    ],
    out: Out,
    run: Annotated[
        list[Path] | None,
        typer.Option(
            "--run", metavar="RUN", help="The pretrained run, for methods that adapt one. Repeatable."
        ),
    ] = None,
    methods: Annotated[
        str | None, typer.Option(metavar="A,B", help="By default all that suit the labels.")
    ] = None,
    scores: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Risks or a score from elsewhere. Repeatable.")
    ] = None,
    folds: Annotated[
        int | None,
        typer.Option(metavar="N", help="Cross-validate. With no --run, each fold pretrains its own."),
    ] = None,
    fits: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Where models and predictions are kept. By default REPORT-fits."),
    ] = None,
    split: Annotated[
        str, typer.Option(metavar="held_out|tuning", help="Whose labels to score.")
    ] = "held_out",
    horizons: _Horizons = None,
    thresholds: _Thresholds = "0.05,0.1,0.2",
    bootstraps: Bootstraps = 1_000,
    reference: Reference = None,
    by: _By = None,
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
    """Fit and score every method on every task. Run it again to resume."""
    reuse_freed_memory()
    motor_jax.compare(
        data,
        labels,
        out,
        run=run,
        methods=names(methods) or None,
        scores=scores or (),
        folds=folds,
        fits=fits,
        split=split,
        horizons=days(horizons),
        thresholds=risks(thresholds),
        bootstraps=bootstraps,
        reference=reference,
        by=by or (),
        config=config,
        code_map=code_map,
        overrides=overrides(settings),
        table_format=motor_jax.TableFormat(encoding=encoding, dates=dates, decimal=decimal, sheet=sheet),
        overwrite=overwrite,
        scheduler=scheduler,
    )
    show_report(out)


def show_report(out: Path) -> None:
    typer.echo(f"\nReport: {out.resolve() / 'report.html'}")
