"""A duration is a number of days, or has a unit: 90min, 6h, 30d, 5y."""

import re

_DAYS_IN = {"min": 1 / 1_440, "h": 1 / 24, "d": 1.0, "y": 365.25}
_DURATION = re.compile(r"(\d+(?:\.\d+)?) ?(min|h|d|y)?")


def days_of(duration: str) -> float | None:
    """None if it is no duration."""
    match = _DURATION.fullmatch(duration.strip())
    return match and float(match[1]) * _DAYS_IN[match[2] or "d"]


def spell_duration(days: float) -> str:
    """In words, as whole minutes or hours if it is under two days."""
    minutes = round(days * 1_440)
    if days >= 2 or minutes == 1_440:
        count, unit = days, "day"
    elif minutes % 60:
        count, unit = minutes, "minute"
    else:
        count, unit = minutes // 60, "hour"
    return unit if count == 1 else f"{count:,g} {unit}s"
