"""Records as an earlier export would have held them."""

import datetime
from collections import Counter

import numpy as np

from motor_jax.messages import MotorError
from motor_jax.records.clock import ALWAYS, DAY, MINUTE, end_of_date
from motor_jax.records.shard import Events

HIDDEN = "hidden: not yet known at the cut-off"

DateLike = datetime.date | str


def as_date(until: DateLike | None, option: str = "--until") -> datetime.date | None:
    try:
        return None if until is None else datetime.date.fromisoformat(str(until))
    except ValueError as error:
        raise MotorError(f"{option} {until}: is not a date. Write it like 2020-12-31.") from error


def next_midnight(date: datetime.date) -> int:
    return end_of_date(date) + MINUTE


def first_hidden(until: datetime.date) -> int:
    """The first time after a day, or after a moment."""
    if isinstance(until, datetime.datetime):
        return int(np.datetime64(until, "us").astype(np.int64)) + 1
    return next_midnight(until)


def day_of(until: datetime.date | None) -> datetime.date | None:
    return until.date() if isinstance(until, datetime.datetime) else until


def known_on(
    until: datetime.date,
    events: Events,
    size: int,
    is_birth: np.ndarray,
    is_entry: np.ndarray,
    is_exit: np.ndarray,
    counts: Counter[str],
) -> Events:
    """The events through that day or moment, of the subjects whose records had begun.

    An observation period that was still open ends then.
    """
    later = events.time >= first_hidden(until)
    dated = events.time != ALWAYS

    def latest(mask: np.ndarray) -> np.ndarray:
        time = np.full(size, ALWAYS)
        np.maximum.at(time, events.subject[mask], events.time[mask])
        return time

    entries = is_entry[events.code] & dated
    exits = is_exit[events.code] & dated
    entered = latest(entries & ~later)
    left = latest(exits & ~later)
    yet_to_enter = (entered == ALWAYS) & (latest(entries) != ALWAYS)
    begun = (latest(dated & ~later & ~is_birth[events.code]) != ALWAYS) & ~yet_to_enter
    step = 1 if isinstance(until, datetime.datetime) else DAY
    is_open = (left == ALWAYS) | (entered // step > left // step)
    closing = later & exits & is_open[events.subject]
    kept = begun[events.subject] & (~later | closing)
    counts[HIDDEN] += int((~kept).sum())
    end = first_hidden(until) - (1 if isinstance(until, datetime.datetime) else MINUTE)
    return events._replace(time=np.where(closing, end, events.time)).where(kept)
