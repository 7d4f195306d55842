"""Times with a zone, as a clock on the wall showed them.

When the clocks go back, an hour comes twice. Its second pass is read as the hour after, and the next two hours share
the one after that. So events keep their order, and none is earlier than its clock said.
"""

import datetime
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

UNNAMED_ZONE = "an offset from UTC"

_HOUR = datetime.timedelta(hours=1)
_HOURS_OF_CHANGE = [23, 0, 1, 2, 3]
_OFFSET = (pl.col("clock") - pl.col("time")).dt.total_minutes()


class RepeatedHour(NamedTuple):
    start: str  # on the clock
    offset_minutes: int  # from UTC, in its second pass


def wall_clock(zoned: pl.Series) -> pl.Series:
    """Local times with no zone, in their true order."""
    zoned = zoned.dt.cast_time_unit("us")
    clock = zoned.dt.replace_time_zone(None)
    hours_since = [
        pl.when(clock - (zoned - hours * _HOUR).dt.replace_time_zone(None) == (hours - 1) * _HOUR).then(
            hours - 1
        )
        for hours in (1, 2, 3)
    ]
    return pl.select(_in_order(pl.lit(clock), pl.coalesce(hours_since)).alias(zoned.name)).to_series()


def _in_order(clock: pl.Expr, hours_since: pl.Expr) -> pl.Expr:
    """`hours_since` the clocks went back are whole, or null from three on. A midnight may be a date, and stays."""
    hour = clock.dt.truncate("1h")
    return (
        pl.when(hours_since.is_null() | (clock == clock.dt.truncate("1d")))
        .then(clock)
        .when(hours_since == 0)
        .then(clock + _HOUR)
        .when(hours_since == 1)
        .then(hour + _HOUR + (clock - hour) / 2)
        .otherwise(hour + _HOUR / 2 + (clock - hour) / 2)
    )


def on_clock(
    moments: pl.Series, zone: str | None, repeated: Sequence[RepeatedHour] = (), in_order: bool = True
) -> pl.Series:
    """What `as_moment` read, as local times in `zone`. A time with no zone is in it already."""
    parts = moments.struct.unnest()
    if zone is None or not parts["zone"].count():
        return parts["clock"].alias(moments.name)
    if zone == UNNAMED_ZONE:
        hours_since = pl.lit(None, pl.Int64)
        for start, offset in repeated:
            since = pl.col("clock") - datetime.datetime.fromisoformat(start)
            is_after = since.is_between(0 * _HOUR, 3 * _HOUR, "left") & (offset == _OFFSET)
            hours_since = pl.when(is_after).then(since.dt.total_hours()).otherwise(hours_since)
        local = parts.select(_in_order(pl.col("clock"), hours_since)).to_series()
    else:
        zoned = parts["time"].dt.replace_time_zone("UTC").dt.convert_time_zone(zone)
        local = wall_clock(zoned) if in_order else zoned.dt.replace_time_zone(None)
    return local.zip_with(parts["zone"].is_not_null(), parts["clock"]).alias(moments.name)


def night_offsets(moments: pl.Series) -> pl.DataFrame:
    """Each `hour` of the night on the clock beside each `offset` that it was written with."""
    parts = (
        moments.struct.unnest().drop_nulls("zone").filter(pl.col("clock").dt.hour().is_in(_HOURS_OF_CHANGE))
    )
    return parts.select(hour=pl.col("clock").dt.truncate("1h"), offset=_OFFSET).unique()


def repeated_hours(offsets: pl.DataFrame) -> tuple[RepeatedHour, ...]:
    """The hours of `night_offsets` that were written with two, an hour apart, as no neighbouring hour was."""
    offset = pl.col("offset")
    hour = pl.col("hour")
    twice = offsets.group_by("hour").agg(offset.min(), span=offset.max() - offset.min()).filter(span=60)
    alone = twice.filter(~(hour + _HOUR).is_in(hour.implode()), ~(hour - _HOUR).is_in(hour.implode()))
    return tuple(RepeatedHour(start.isoformat(), minutes) for start, minutes, _ in alone.sort("hour").rows())
