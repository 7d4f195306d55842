"""How a parameter looks on the command line, where its signature and docstring do not say enough.

A parameter with no entry is an argument if it is positional, and else the option of its name. An entry here is for
every command, and commands.py has the exceptions.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from motor_jax.messages import MotorError


class Option(NamedTuple):
    metavar: str | None = None
    help: str | None = None  # in place of the docstring's
    flag: str | None = None  # makes an option even of a positional parameter
    kind: Any = None  # in place of the annotation: `str` where a name or a URL would not survive as a path
    parse: Callable[[Any], Any] | None = None  # with no `kind`, of one text with commas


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


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")] if text else []


def risks(text: str) -> list[float]:
    try:
        return [float(risk.removesuffix("%")) / (100 if risk.endswith("%") else 1) for risk in names(text)]
    except ValueError as error:
        raise MotorError(f"--thresholds {text}: must be risks, such as 0.05,0.2 or 5%,20%.") from error


TIME = Option("TIME", "When to predict, as in '2020-03-15 18:00'. A date alone is that day's end.", "--time")

# None is for a parameter that is no option.
OPTIONS: dict[str, Option | None] = {
    "add_to": Option("DATA"),
    "by": Option("GROUP"),
    "code": Option("CODE"),
    "code_map": Option("MAP.csv", "Read the data's codes as `motor map` proposed.", flag="--map"),
    "config": Option("NAME|FILE", "A preset (tiny, small, icu, base, paper) or a YAML file.", kind=str),
    "data": Option("DATA", "A MEDS folder, such as `motor convert` writes."),
    "horizon": Option("DURATION"),
    "horizons": Option("DURATION,DURATION", parse=names),
    "leave_out": Option("LABELS"),
    "methods": Option("A,B", parse=lambda text: names(text) or None),
    "on_step": None,
    "overrides": Option("SECTION.KEY=VALUE", "Change one setting.", "--set", list[str], overrides),
    "reference": Option("METHOD"),
    "run": Option("RUN"),
    "scheduler": Option("ADDRESS"),
    "silence": Option("DURATION"),
    "describe": Option("CODE_PATTERN"),
    "split": Option("held_out|tuning|train|all"),
    "start": Option("RUN"),
    "subject": Option("ID"),
    "task": Option("NAME|FILE", kind=str),
    "thresholds": Option("RISK,RISK", parse=risks),
    "time": TIME,
    "until": Option("DATE"),
    "vocabulary": Option("ATHENA_DIR", kind=str),
    "withhold_tasks": Option("NAME|FILE", flag="--withhold-task", kind=list[str]),
    # In place of `table_format`, a command takes the fields of `TableFormat`.
    "table_format": None,
    "encoding": Option("NAME"),
    "dates": Option("day-first|month-first|excel", "For dates such as 01/02/2020 or 43862."),
    "decimal": Option("point|comma", "What marks decimals in a table."),
    "sheet": Option("NAME"),
    "columns": None,
}

# These fill `TableFormat.columns`.
NOTE_COLUMNS = {
    "text": Option("COLUMN", "The note's text. By default text.", flag="--text"),
    "subject_id": Option("COLUMN", "Whose note it is. By default subject_id.", flag="--subject"),
    "note_id": Option("COLUMN", "What a note's rows share. By default note_id.", flag="--note-id"),
    "time": Option("COLUMN", "When it was written. By default time.", flag="--time"),
    "labels": Option("COLUMN", "Its labels. By default labels.", flag="--labels"),
}

# What a docstring says to a Python user, as a pattern, and what help says in its place.
REWORDINGS: dict[str, Any] = {
    r"^Whether to (\w)": lambda match: match[1].upper(),
    r"^A run, or its folder": "A folder that `motor pretrain` or `motor export` wrote",
    r"^A fitted model, or its folder": "A folder that `motor fit` wrote",
    r"(?i)\b(files?) or tables?\b": r"\1",
    r", or (a table|its file|a data frame|the folder of either)\.": ".",
    r"its key in a mapping, or else | A mapping names them\.| Without one, `fits` must be given\.": "",
    r"With one, a fit": "A fit",
    r"^As in `data`": "Whose risk, by the id in DATA",
    r"(same|earlier|A) call\b": r"\1 command",
    r"`(convert|notes|study)_(\w+)`": r"`motor \1 \2`",
}
