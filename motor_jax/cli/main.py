"""The `motor` command. Each subcommand parses its arguments and calls one public function."""

import os
import sys
from typing import Annotated

import typer

from motor_jax import __version__
from motor_jax.cli.build import add_command
from motor_jax.cli.commands import COMMANDS, GROUPS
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


def _add_commands() -> None:
    groups = {"": app}
    for name, summary in GROUPS.items():
        groups[name] = typer.Typer(help=summary, no_args_is_help=True, rich_markup_mode=None)
        app.add_typer(groups[name], name=name)
    for words, command in COMMANDS.items():
        group, _, _ = words.rpartition(" ")
        add_command(groups[group], words, command)


_add_commands()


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
