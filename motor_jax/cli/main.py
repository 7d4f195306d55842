"""The `motor` command. Each subcommand parses its arguments and calls one public function."""

import os
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from motor_jax import __version__
from motor_jax.cli import data, forecasts, machine, notes, reports, runs, sites, studies, tasks
from motor_jax.cli.process import collect_seldom, keep_compiled_programs, keep_to_quota, tidy_up_on_sigterm
from motor_jax.cli.progress import clear_progress, show_messages
from motor_jax.messages import MotorError, SaveFailed, Stopped

app = typer.Typer(
    help="Pretrain MOTOR, a time-to-event foundation model, on health records, and adapt it to new outcomes.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # they would print local variables, which can hold patient data
)

convert = typer.Typer(
    help="Turn a hospital's export into a MEDS folder.", no_args_is_help=True, rich_markup_mode=None
)
convert.command("omop")(data.convert_omop)
convert.command("table")(data.convert_table)
app.add_typer(convert, name="convert")

text = typer.Typer(help="Work on clinical text.", no_args_is_help=True, rich_markup_mode=None)
for step in (notes.findings, notes.label, notes.pretrain, notes.fit, notes.predict, notes.evaluate):
    text.command()(step)
app.add_typer(text, name="notes")

study = typer.Typer(
    help="Rerun a paper's studies on your own data.", no_args_is_help=True, rich_markup_mode=None
)
study.command()(studies.paper)
study.command()(studies.transfer)
app.add_typer(study, name="study")

_COMMANDS: list[Callable[..., None]] = [
    runs.demo,
    data.simulate,
    data.inspect,
    data.prepare,
    runs.pretrain,
    forecasts.tasks,
    forecasts.forecast,
    forecasts.rank_risks,
    tasks.label,
    tasks.fit,
    tasks.predict,
    tasks.embed,
    forecasts.explain,
    reports.evaluate,
    reports.compare,
    forecasts.export,
    sites.map_codes,
    sites.recalibrate,
    sites.score,
    machine.doctor,
    runs.bench,
    runs.plan,
    machine.launcher,
]
for command in _COMMANDS:
    app.command("map" if command is sites.map_codes else None)(command)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"motor-jax {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    show_messages()
    keep_compiled_programs()
    keep_to_quota()
    collect_seldom()
    tidy_up_on_sigterm()
    try:
        app(arguments, prog_name="motor")
    except Stopped as stop:
        print(stop, file=sys.stderr)
        sys.exit(os.EX_TEMPFAIL)
    except SaveFailed as error:
        print(f"error: {error}", file=sys.stderr, flush=True)
        os._exit(1)  # an orderly exit would race the abandoned writers, and wait for a cluster's other hosts
    except MotorError as error:
        sys.exit(f"error: {error}")
    except OSError as error:  # no space, no permission
        sys.exit(f"error: {error}. Put that right, and run the command again.")
    finally:
        clear_progress()
