"""The commands that use a pretrained run as it is, or explain a prediction."""

from pathlib import Path
from typing import Annotated, Literal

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
    Run,
    Sheet,
    SiteSettings,
    Split,
    argument,
    days,
    overrides,
)
from motor_jax.cli.process import reuse_freed_memory


def tasks(
    run: Run,
    words: Annotated[
        list[str] | None, argument("[WORD]...", "Show only the tasks with all of these.")
    ] = None,
) -> None:
    """List or search what a run can forecast."""
    found = motor_jax.list_tasks(run, " ".join(words or [])).to_pylist()
    typer.echo("tuning C   subjects  task" if found else "No task has all those words.")
    for task in found:
        score = "too few" if task["tuning_c"] is None else f"{task['tuning_c']:.3f}"
        typer.echo(
            f"{score:>8} {task['subjects']:>10,}  {task['code']}  {task['description'] or ''}".rstrip()
        )


def forecast(
    run: Run,
    data: Data,
    labels: Labels,
    predictions: Predictions,
    code: Annotated[
        list[str] | None,
        typer.Option("--code", metavar="CODE", help="A task, as `motor tasks` names it. Repeatable."),
    ] = None,
    all_codes: Annotated[bool, typer.Option("--all-codes", help="Every task, with a row for each.")] = False,
    split: Split = None,
    horizons: Horizons = None,
    code_map: CodeMap = None,
    settings: SiteSettings = None,
    encoding: Encoding = "utf-8",
    dates: Dates = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
    overwrite: Overwrite = False,
) -> None:
    """Predict a pretraining task's next occurrence, with no fitting."""
    reuse_freed_memory()
    motor_jax.forecast(
        run,
        data,
        labels,
        predictions,
        code=code or (),
        all_codes=all_codes,
        split=split,
        horizons=days(horizons),
        code_map=code_map,
        overrides=overrides(settings),
        table_format=motor_jax.TableFormat(encoding=encoding, dates=dates, decimal=decimal, sheet=sheet),
        overwrite=overwrite,
    )


def rank_risks(
    run: Run,
    data: Data,
    subject: Annotated[str, typer.Option(metavar="ID", help="Whose risks.")],
    time: Annotated[str, typer.Option("--time", metavar="TIME", help="Such as '2020-03-15 18:00'.")],
    horizon: Annotated[float, typer.Option(metavar="DAYS", help="Of the risks.")] = 365,
    by: Annotated[
        Literal["risk", "ratio"], typer.Option(help="The highest first, or the most raised.")
    ] = "risk",
    top: Annotated[int, typer.Option(min=1, help="How many to show.")] = 20,
    code_map: CodeMap = None,
    settings: SiteSettings = None,
) -> None:
    """Rank one subject's risks of every pretraining task."""
    ranked = motor_jax.rank_risks(
        run, data, subject, time, horizon=horizon, by=by, code_map=code_map, overrides=overrides(settings)
    )
    typer.echo(f"   risk   usual  ratio  task, within {horizon:,g} days")
    for task in ranked.to_pylist()[:top]:
        figures = f"{task['risk']:>7.1%} {task['usual_risk']:>7.1%} {task['ratio']:>6.1f}"
        typer.echo(f"{figures}  {task['code']}  {task['description'] or ''}".rstrip())


def explain(
    model: Annotated[Path, argument("MODEL", "A fitted model, or a run with --code.")],
    data: Data,
    page: Annotated[Path, argument("PAGE.html", "The page to write.")],
    subject: Annotated[str, typer.Option(metavar="ID", help="Whose prediction.")],
    time: Annotated[str, typer.Option("--time", metavar="TIME", help="Such as '2020-03-15 18:00'.")],
    code: Annotated[str | None, typer.Option("--code", metavar="CODE", help="The run's task.")] = None,
    horizon: Annotated[
        float | None, typer.Option(metavar="DAYS", help="Of the risk. By default 365.")
    ] = None,
    code_map: CodeMap = None,
    settings: SiteSettings = None,
    overwrite: Overwrite = False,
) -> None:
    """Show which events raised or lowered one prediction."""
    motor_jax.explain(
        model,
        data,
        page,
        subject=subject,
        time=time,
        code=code,
        horizon=horizon,
        code_map=code_map,
        overrides=overrides(settings),
        overwrite=overwrite,
    )


def export(
    run: Run,
    out: Annotated[Path, argument("OUT", "The folder to write.")],
    approved: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The list of texts, with yes beside those to keep.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Copy a run for sharing, with a model card."""
    motor_jax.export(run, out, approved=approved, overwrite=overwrite)
