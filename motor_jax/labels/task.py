"""A task file: the outcome, and the cohort in which it is predicted."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from motor_jax.config.durations import EXAMPLES, days_of, spell_period
from motor_jax.config.loading import SHIPPED, read_named_yaml
from motor_jax.config.schema import Config, flatten
from motor_jax.io.outputs import PathLike
from motor_jax.messages import MotorError
from motor_jax.records.values import ValueRule

TASKS = SHIPPED / "tasks"

_KEYS = (
    "codes",
    "values",
    "mapped",
    "recurs",
    "confirm_within_days",
    "competing",
    "requires",
    "excludes",
    "labels",
)
_CRITERION_KEYS = ("codes", "values", "within_days")


class Criterion(NamedTuple):
    """Any of the codes, or any value that meets a rule, by the prediction time."""

    codes: list[str]
    values: Sequence[ValueRule]
    within_days: float | None
    is_required: bool  # or else it excludes

    def __str__(self) -> str:
        when = (
            "by then" if self.within_days is None else f"in the {spell_period(self.within_days)} up to then"
        )
        return f"{' or '.join([*self.codes, *map(str, self.values)])} {when}"


class Task(NamedTuple):
    name: str
    codes: list[str]
    mapped: bool = False
    values: Sequence[ValueRule] = ()
    recurs: bool = False
    confirm_within_days: float | None = None
    criteria: Sequence[Criterion] = ()
    competing: Sequence[str] | None = None  # beside death. None until the settings' default is filled in

    def metadata(self) -> dict[str, Any]:
        return {
            "task": self.name,
            "codes": self.codes,
            "values": list(map(str, self.values)),
            "mapped": self.mapped,
            "recurs": self.recurs,
            "confirm_within_days": self.confirm_within_days,
            "competing": list(self.competing or ()),
            "requires": [str(item) for item in self.criteria if item.is_required],
            "excludes": [str(item) for item in self.criteria if not item.is_required],
            "criteria": [item._asdict() | {"values": list(map(str, item.values))} for item in self.criteria],
        }

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, Any]) -> Self:
        def rules(stored: Mapping[str, Any]) -> list[ValueRule]:
            return [ValueRule.named(name) for name in stored.get("values", [])]

        return cls(
            metadata.get("task", ""),
            metadata["codes"],
            metadata.get("mapped", False),
            rules(metadata),
            metadata.get("recurs", False),
            metadata.get("confirm_within_days"),
            [Criterion(**item | {"values": rules(item)}) for item in metadata.get("criteria", [])],
            metadata.get("competing", []),
        )


def read_task(task: PathLike, settings: Config, needs_outcome: bool = True) -> tuple[Task, Config]:
    """The task, and `settings` with the task's own laid over them."""
    path, content = read_named_yaml(task, TASKS, "task")
    codes, rules = _codes_and_rules(path, content, needs_outcome)
    require_known_keys(path, content, _KEYS)
    for key in ("mapped", "recurs"):
        if not isinstance(content.setdefault(key, False), bool):
            raise MotorError(f"{path}: {key} must be true or false, not {content[key]!r}.")
    criteria = _criteria(path, "requires", content.get("requires", []))
    criteria += _criteria(path, "excludes", content.get("excludes", []))
    confirmation = duration_in(path, content, "confirm_within_days", 1)
    competing = _competing(path, content.get("competing"))
    outcome = Task(
        path.stem, codes, content["mapped"], rules, content["recurs"], confirmation, criteria, competing
    )
    return outcome, settings.updated(flatten({"labels": content.get("labels")}), path)


def names_moments(task: PathLike) -> bool:
    """Whether its file sets `labels.at`."""
    return "labels.at" in flatten({"labels": read_named_yaml(task, TASKS, "task")[1].get("labels")})


def _competing(path: Path, listed: object) -> list[str] | None:
    patterns = [listed] if isinstance(listed, str) else listed
    if patterns is None or (isinstance(patterns, list) and all(isinstance(text, str) for text in patterns)):
        return patterns
    raise MotorError(f"{path}: competing must be a list of code patterns. Quote any that look like numbers.")


def _criteria(path: Path, key: str, listed: object) -> list[Criterion]:
    """A pattern alone stands for that code at any earlier time."""
    criteria = []
    for item in listed if isinstance(listed, list) else [listed]:
        content = item if isinstance(item, dict) else {"codes": item}
        require_known_keys(f"{path}, in {key}", content, _CRITERION_KEYS)
        codes, rules = _codes_and_rules(f"{path}, in {key}", content, True)
        criteria.append(
            Criterion(codes, rules, duration_in(path, content, "within_days", 0), key == "requires")
        )
    return criteria


def _codes_and_rules(
    source: object, content: dict[str, Any], needed: bool
) -> tuple[list[str], list[ValueRule]]:
    given = (content.get("codes", []), content.get("values", []))
    codes, values = lists = [[item] if isinstance(item, str) else item for item in given]
    are_texts = all(
        isinstance(items, list) and all(isinstance(text, str) for text in items) for items in lists
    )
    if not are_texts or (needed and not codes + values):
        raise MotorError(
            f"{source}: needs `codes`, a list of code patterns, or `values`, a list of rules. "
            "Quote any that look like numbers."
        )
    return codes, [ValueRule.parse(text) for text in values]


def require_known_keys(source: object, content: dict[str, Any], keys: Sequence[str]) -> None:
    if others := sorted(map(str, set(content) - set(keys))):
        raise MotorError(f"{source}: unknown key {others[0]}. The keys are {', '.join(keys)}.")


def duration_in(path: Path, content: dict[str, Any], key: str, least_days: int) -> float | None:
    if (given := content.get(key)) is None:
        return None
    if (days := days_of(given)) is None or not least_days <= days <= 36_500:
        hint = f" Write {EXAMPLES}." if days is None else ""
        raise MotorError(
            f"{path}: {key} must be a number of days from {least_days} to 36500, not {given!r}.{hint}"
        )
    return float(days)
