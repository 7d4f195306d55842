"""What the times of a whole data set show: which codes have real times of day, and where the data ends."""

import datetime
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl

from motor_jax.parallel.journal import Parts
from motor_jax.parallel.tally import Tally
from motor_jax.records import meds
from motor_jax.records.blocks import Batch
from motor_jax.records.clock import ALWAYS, DAY, HOUR, MINUTE, NEVER, end_of_date
from motor_jax.records.shard import Shard
from motor_jax.records.span import abrupt_end, first_day, goes_on_after, last_day_but_strays

_EVENT, _DEATH, _EXIT, _OTHER = range(4)
_OFF_THE_HOUR = -1
_END_OF_DAY = -2
_LEAST_EVIDENCE = 5  # events on some full hour
_CHANCE_SHARE = 0.002  # three times what falls on midnight if every minute is as likely
_FEED = "^([A-Za-z]{0,4})"  # a code's first letters, which tell laboratory tests from diagnoses
_NEAR = 4 * HOUR  # to a midnight
_LEAST_REAL_SHARE = 0.8  # of a code's midnights
_FAR_DAYS = 3_650
_SHARED_END_SHARE = 0.05  # of the ends of observation, for their day to be that of the export


class Limits(NamedTuple):
    data_start: int  # an earlier event is history that was entered later
    data_end: int
    exported: int  # the same if later events are known to be booked or mistyped, and else NEVER
    far: int  # an end of observation from here on says that it has not ended


class TimingCounter:
    def __init__(self) -> None:
        self._hours = Tally(["code", "hour"], pl.col("count").sum())
        self._days = Tally(["kind", "feed", "day"], pl.col("count").sum(), pl.col("latest").max())

    def add_events(self, batch: Batch) -> None:
        time = batch.time.cast(pl.Int64).fill_null(ALWAYS).to_numpy()
        code = batch.code.indices[time != ALWAYS]
        codes = batch.code.values
        day, since_midnight = np.divmod(time[time != ALWAYS], DAY)
        hour = np.where(since_midnight % HOUR, _OFF_THE_HOUR, since_midnight // HOUR)
        hour[since_midnight >= DAY - MINUTE] = _END_OF_DAY
        names = (meds.EXIT, meds.DEATHS, f"{meds.BIRTHS}|{meds.ENTRY}")
        is_marker = [meds.is_one_of(codes, name) for name in names]
        kinds = np.select(is_marker, [_EXIT, _DEATH, _OTHER], _EVENT).astype(np.int8)
        table = pl.DataFrame({"code": code, "hour": hour.astype(np.int8), "kind": kinds[code], "day": day})
        count = pl.len().cast(pl.Int64).alias("count")
        hours = table.group_by("code", "hour").agg(count)
        self._hours.add(hours.with_columns(code=codes.gather(hours["code"])))
        feeds = codes.str.extract(_FEED).fill_null("")
        table = table.with_columns(feed=feeds.rank("dense").to_numpy()[code] - 1, latest=time[time != ALWAYS])
        days = table.group_by("kind", "feed", "day").agg(count, pl.col("latest").max())
        self._days.add(days.with_columns(feed=feeds.unique().sort().gather(days["feed"])))

    def add(self, parts: Parts) -> None:
        self._hours.add(parts["hours"])
        self._days.add(parts["days"])

    def parts(self) -> dict[str, pl.DataFrame]:
        return {"hours": self._hours.total(), "days": self._days.total()}

    def total(self) -> "Timing":
        return Timing(self._hours.total(), self._days.total())


@dataclass(frozen=True)
class Timing:
    hours: pl.DataFrame  # code, hour and count
    days: pl.DataFrame  # kind, feed, day, count, and the latest time
    _limits: dict[datetime.date | None, Limits] = field(default_factory=dict)  # by cut-off

    def timed_codes(self, known: Iterable[str] = ()) -> pl.Series:
        """The codes for which midnight is a time like any other, and does not stand for a date alone.

        Where this data has too few of a code's events to tell, that holds if the code is among `known`.
        """
        count = pl.col("count")
        hour = pl.col("hour")
        codes = self.hours.group_by("code").agg(
            midnight=count.filter(hour == 0).sum(),
            other=count.filter(hour > 0).max().fill_null(0),
            others=count.filter(hour > 0).sum(),
            all=count.sum(),
        )
        midnight = pl.col("midnight")
        other = pl.col("other")
        is_usual = midnight <= 2 * other
        is_accident = pl.max_horizontal(midnight, 1) <= _CHANCE_SHARE * pl.col("all")
        is_timed = (is_usual & (pl.col("others") >= _LEAST_EVIDENCE)) | is_accident
        is_open = is_usual | (midnight < _LEAST_EVIDENCE)
        was_timed = pl.col("code").is_in(pl.Series(list(known), dtype=pl.String).implode())
        return codes.filter(is_timed | (is_open & was_timed))["code"].sort()

    @property
    def has_times_of_day(self) -> bool:
        return not self.hours["hour"].is_in([0, _END_OF_DAY]).all()

    @property
    def codes_at_midnight(self) -> pl.Series:
        return self.hours.filter(hour=0)["code"]

    @property
    def states_ends(self) -> bool:
        return bool((self.days["kind"] == _EXIT).any())

    def events_after(self, time: int) -> int:
        return int(self.days.filter(pl.col("kind") == _EVENT, pl.col("day") > time // DAY)["count"].sum())

    def latest_by(self, time: int) -> int:
        """Of the days through that time's."""
        return int(self.days.filter(pl.col("day") <= time // DAY)["latest"].to_numpy().max(initial=ALWAYS))

    def limits(self, until: datetime.date | None) -> Limits:
        if until not in self._limits:
            self._limits[until] = self._find_limits(until)
        return self._limits[until]

    def _find_limits(self, until: datetime.date | None) -> Limits:
        days = self.days if until is None else self.days.filter(pl.col("day") <= end_of_date(until) // DAY)
        today = end_of_date(datetime.date.today()) // DAY
        day, count = _by_day(days, _EVENT, _DEATH)
        last = last_day_but_strays(day, count, _by_day(days, _EVENT)[0]) if len(day) else ALWAYS // DAY
        cut = _day_of_export(days.filter((pl.col("kind") != _EXIT) | (pl.col("day") <= max(today, last))))
        last = last if cut is None else cut
        first = first_day(day, count) if len(day) else ALWAYS // DAY
        far = today if last <= today else last + _FAR_DAYS  # dates that were shifted into the future
        day, count = _by_day(days.filter(pl.col("day") <= far), _EXIT)
        if cut is not None:  # a period that was derived from the events ends at a booked visit
            last = int(day[count >= max(_SHARED_END_SHARE * count.sum(), 2)].max(initial=last))
        elif len(day):
            last = max(last, last_day_but_strays(day, count, day))
        data_end = (last + 1) * DAY - MINUTE
        return Limits(first * DAY, data_end, NEVER if cut is None else data_end, (far + 1) * DAY)


def _day_of_export(days: pl.DataFrame) -> int | None:
    """The abrupt end of the events, unless the records go on after it: a feed may stop, or a study's enrolment."""
    events = days.filter(pl.col("kind").is_in([_EVENT, _DEATH]))
    if (end := abrupt_end(*_by_day(events, _EVENT, _DEATH))) is None:
        return None
    is_later = pl.col("day") > end
    exits = days.filter(kind=_EXIT)
    later_exits = exits.filter(is_later)
    outnumber = later_exits["count"].sum() > 2 * events.filter(is_later)["count"].sum()
    are_spread = 2 * later_exits["count"].to_numpy().max(initial=0) < later_exits["count"].sum()
    if outnumber and are_spread and 2 * later_exits["count"].sum() > exits["count"].sum():
        return None
    feeds = events.filter(is_later.any().over("feed")).partition_by("feed")
    going_on = [feed for feed in feeds if goes_on_after(end, *_by_day(feed, _EVENT, _DEATH))]
    if not going_on:
        return end
    later_end = abrupt_end(*_by_day(pl.concat(going_on), _EVENT, _DEATH))
    return None if later_end is None else max(end, later_end)


def _by_day(days: pl.DataFrame, *kinds: int) -> tuple[np.ndarray, np.ndarray]:
    counts = days.filter(pl.col("kind").is_in(kinds)).group_by("day").agg(pl.col("count").sum()).sort("day")
    return counts["day"].to_numpy(), counts["count"].to_numpy()


def real_midnights(shards: Iterable[Shard], opens: np.ndarray, closes: np.ndarray) -> np.ndarray:
    """Marks those of these codes at whose midnights the timed events nearly always start, or stop.

    In intensive care all stays may start at 00:00 of a made-up day, so an admission's own hours show nothing.
    """
    midnights, real = np.zeros((2, len(opens)), int)
    for shard in shards:
        assert shard.stored is not None
        events = shard.stored.dated()
        is_bound = (opens | closes)[events.code]
        times = events.where(~is_bound & (events.time % DAY != 0)).in_order().times(len(shard))
        bounds = events.where(is_bound & (events.time % DAY == 0))
        before, by_then, soon, that_day = (
            times.count_until(bounds.subject, bounds.time + span) for span in (-_NEAR - 1, 0, _NEAR, DAY)
        )
        is_real = np.where(opens[bounds.code], soon > by_then, (by_then > before) & (that_day == by_then))
        midnights += np.bincount(bounds.code, minlength=len(opens))
        real += np.bincount(bounds.code[is_real], minlength=len(opens))
    return (real > 0) & (real >= _LEAST_REAL_SHARE * midnights)
