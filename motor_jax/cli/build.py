"""Makes a command of a public function."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import GenericAlias
from typing import Annotated, Any, NamedTuple, get_origin

import typer

import motor_jax
from motor_jax.cli.options import NOTE_COLUMNS, OPTIONS, REWORDINGS, Option
from motor_jax.cli.process import touch_no_device
from motor_jax.cli.progress import TrainingBar
from motor_jax.cli.signatures import SourceParameter, read_signature


@dataclass(frozen=True)
class Command:
    summary: str  # for the list of commands
    options: Mapping[str, Option | None] = field(default_factory=dict)  # in place of those in OPTIONS
    columns: Sequence[str] = ()  # those of NOTE_COLUMNS that it reads
    before: Sequence[Callable[[], None]] = (touch_no_device,)  # settings of the process, for JAX to find
    action: Callable[..., None] | None = None  # one of actions.py
    epilog: str | None = None
    function: str | None = None  # its name in __init__.pyi, if that is not the command's

    def function_name(self, words: str) -> str:
        return self.function or re.sub("[ -]", "_", words)


class _Input(NamedTuple):
    """An argument or option, and the parameter that it fills."""

    key: str  # Typer's name for it: a command may have both LABELS and a column's --labels
    parameter: SourceParameter
    option: Option

    @property
    def is_argument(self) -> bool:
        return self.parameter.is_positional and not self.option.flag

    @property
    def spelling(self) -> str:
        if self.is_argument:
            return self.option.metavar or self.parameter.name.upper()
        return self.option.flag or "--" + self.parameter.name.replace("_", "-")


def add_command(group: typer.Typer, words: str, command: Command) -> None:
    function = command.function_name(words)
    signature = read_signature(function)
    taken = {parameter.name for parameter in signature.parameters}
    options = {**OPTIONS, **command.options}
    inputs = _inputs("", signature.parameters, options)
    columns = _inputs("column_", [SourceParameter(column) for column in command.columns], NOTE_COLUMNS)
    formats = []
    if "table_format" in taken:
        formats = _inputs("table_", read_signature("TableFormat").parameters, options)
    action = command.action or _just_call
    _, *action_parameters = inspect.signature(action).parameters.values()

    def run(**given: Any) -> None:
        for set_up in command.before:
            set_up()
        keywords = _values(inputs, given)
        if formats:
            renamed = _values(columns, given)
            keywords["table_format"] = motor_jax.TableFormat(**_values(formats, given), columns=renamed)
        call = partial(_call, function, "on_step" in taken, **keywords)
        action(call, **{parameter.name: given[parameter.name] for parameter in action_parameters})

    spellings = {entry.parameter.name: entry.spelling for entry in inputs}
    parameters = [_for_typer(entry, spellings) for entry in inputs + columns + formats]
    parameters += [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in action_parameters]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    description = _reword(signature.description, spellings)
    name = words.split()[-1]
    group.command(name, short_help=command.summary, help=description, epilog=command.epilog)(run)


def _inputs(
    prefix: str, parameters: list[SourceParameter], options: Mapping[str, Option | None]
) -> list[_Input]:
    return [
        _Input(prefix + parameter.name, parameter, option)
        for parameter in parameters
        if (option := options.get(parameter.name, Option())) is not None
    ]


def _values(inputs: list[_Input], given: dict[str, Any]) -> dict[str, Any]:
    """What was not given is left out, so that the function's default holds."""
    values = {}
    for key, parameter, option in inputs:
        if given[key] is not None:
            values[parameter.name] = option.parse(given[key]) if option.parse else given[key]
    return values


def _call(function: str, trains: bool, /, **keywords: Any) -> Any:
    """Only now is the function imported, and JAX with it."""
    with TrainingBar() as bar:
        if trains:
            keywords["on_step"] = bar
        return getattr(motor_jax, function)(**keywords)


def _just_call(call: partial[Any]) -> None:
    call()


def _for_typer(entry: _Input, spellings: Mapping[str, str]) -> inspect.Parameter:
    key, parameter, option = entry
    default = parameter.default
    if option.kind:
        kind = option.kind
    elif option.parse:
        kind = str
    elif parameter.takes_several:
        kind = GenericAlias(list, parameter.kind)
    else:
        kind = parameter.kind
    is_repeated = get_origin(kind) is list
    if isinstance(default, tuple):
        default = (list(default) if is_repeated else ",".join(map(str, default))) or None

    others = {name: spelling for name, spelling in spellings.items() if name != parameter.name}
    meaning = option.help or _reword(parameter.description, others)
    if entry.is_argument:
        placeholder = f"{entry.spelling}..." if is_repeated else entry.spelling
        declaration = typer.Argument(metavar=placeholder, help=meaning, show_default=False)
    else:
        flag = entry.spelling
        if default is True:
            flag = f"{flag}/--no-{flag.removeprefix('--')}"
        metavar = option.metavar or ("FILE" if parameter.kind is Path else None)
        declaration = typer.Option(
            flag, metavar=metavar, help=f"{meaning} Repeatable." if is_repeated else meaning
        )
    return inspect.Parameter(
        key,
        inspect.Parameter.KEYWORD_ONLY,
        annotation=Annotated[kind, declaration],
        default=inspect.Parameter.empty if parameter.is_required else default,
    )


def _reword(text: str, spellings: Mapping[str, str]) -> str:
    """A docstring's text, for one who types `--add-to` where a program has `add_to`."""
    for pattern, replacement in REWORDINGS.items():
        text = re.sub(pattern, replacement, text)
    return re.sub(r"`(\w+)`", lambda match: spellings.get(match[1], match[0]), text)
