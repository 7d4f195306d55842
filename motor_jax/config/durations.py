"""A duration is a number of days, or has a unit: 90min, 6h, 30d, 5y. Pages give it in the unit that suits it."""

import math
import re
from collections.abc import Iterable
from numbers import Real
from typing import NamedTuple, Self

from motor_jax.messages import MotorError, spell_days

Duration = float | str

MINUTES_IN = {"min": 1, "h": 60, "d": 1_440, "y": 525_960}
EXAMPLES = "a number of days, or with a unit, as in 90min, 6h, 30d or 5y"

_DURATION = re.compile(
    r"((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?) ?(?:(min)(?:utes?|s)?|(h)(?:ours?)?|(d)(?:ays?)?|(y)(?:ears?)?)?"
)
_LONGEST_IN_HOURS_DAYS = 4


class Horizon(float):
    """A number of days, with the `name` that it was given by and that its column takes, such as 6h."""

    name: str

    def __new__(cls, count: float, unit: str = "d") -> Self:
        # One division, so that it equals the days of a label that is exactly as long.
        horizon = super().__new__(cls, count if unit == "d" else count * MINUTES_IN[unit] / MINUTES_IN["d"])
        horizon.name = f"{count:.10g}{unit}"
        return horizon

    @classmethod
    def in_usual_unit(cls, days: float) -> Self:
        return cls(round(24 * days, 9), "h") if days < 1 else cls(days)


def days_of(duration: object) -> Horizon | None:
    """None if it is no duration."""
    if isinstance(duration, Horizon):
        return duration
    if isinstance(duration, Real) and not isinstance(duration, bool):
        return Horizon(float(duration)) if 0 <= float(duration) < math.inf else None
    if not isinstance(duration, str) or not (match := _DURATION.fullmatch(duration.strip().lower())):
        return None
    count, *units = match.groups()
    return Horizon(float(count), next(filter(None, units), "d")) if float(count) < math.inf else None


def checked_duration(duration: object, option: str) -> Horizon:
    if (days := days_of(duration)) is None:
        raise MotorError(f"{option} {duration}: must be {EXAMPLES}.")
    return days


def column_suffix(days: float) -> str:
    return days.name if isinstance(days, Horizon) else Horizon(days).name


class TimeUnit(NamedTuple):
    """Of an axis, or of a column of figures."""

    name: str
    per_day: float

    @classmethod
    def suiting(cls, days: float) -> Self:
        return cls("hours", 24) if days <= _LONGEST_IN_HOURS_DAYS else cls("days", 1)


def spell_duration(days: float) -> str:
    """Such as 90 minutes, 36 hours or 3 days."""
    minutes = round(days * MINUTES_IN["d"])
    if isinstance(days, Horizon) and days.name.endswith("y"):
        count, unit = days.name.removesuffix("y"), "year"
    elif _is_in_days(days):
        count, unit = f"{days:,g}" if days >= 1_000 else spell_days(days), "day"
    elif minutes < 120 and minutes != 60:
        count, unit = f"{days * MINUTES_IN['d']:.3g}", "minute"
    else:
        count, unit = f"{24 * days:.3g}", "hour"
    return f"{count} {unit}" if count == "1" else f"{count} {unit}s"


def spell_period(days: float) -> str:
    """To follow "every" or "the last"."""
    return spell_duration(days).removeprefix("1 ")


def spell_starts(days: Iterable[float]) -> str:
    """Of pieces of time, such as "hours 0, 2, 6"."""
    unit = TimeUnit.suiting(max(days))
    return f"{unit.name} {', '.join(spell_days(start * unit.per_day) for start in days)}"


def spell_horizon(days: float) -> str:
    """Such as "by day 365", or "within 12 hours"."""
    return f"by day {spell_days(days)}" if _is_in_days(days) else f"within {spell_duration(days)}"


def _is_in_days(days: float) -> bool:
    is_given_shorter = isinstance(days, Horizon) and days.name.endswith(("h", "min"))
    return days > _LONGEST_IN_HOURS_DAYS or (days == round(days) and not is_given_shorter)
