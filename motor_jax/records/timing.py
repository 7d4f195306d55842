"""What the times of a whole data set show: which codes have real times of day, and where the data ends."""

import datetime
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from motor_jax.parallel.journal import Parts
from motor_jax.parallel.tally import Tally
from motor_jax.records import meds
from motor_jax.records.blocks import Batch
from motor_jax.records.clock import ALWAYS, DAY, end_of_date, end_of_day

_EVENT, _DEATH, _EXIT, _OTHER = range(4)
_HOUR = DAY // 24
_OFF_THE_HOUR = -1
_LEAST_EVIDENCE = 5  # events at one hour
_CHANCE_SHARE = 0.002  # three times what falls on midnight if every minute is as likely
_STRAY_SHARE = 0.01
_STRAY_DAYS = 90
_FAR_DAYS = 3_650


class TimingCounter:
    def __init__(self) -> None:
        self._hours = Tally(["code", "hour"], pl.col("count").sum())
        self._days = Tally(["kind", "day"], pl.col("count").sum())

    def add_events(self, batch: Batch) -> None:
        time = batch.time.cast(pl.Int64).fill_null(ALWAYS).to_numpy()
        code = batch.code.places[time != ALWAYS]
        codes = batch.code.values
        day, since_midnight = np.divmod(time[time != ALWAYS], DAY)
        hour = np.where(since_midnight % _HOUR, _OFF_THE_HOUR, since_midnight // _HOUR)
        kinds = np.select(
            [meds.marks(codes, names) for names in (meds.EXIT, meds.DEATHS, f"{meds.BIRTHS}|{meds.ENTRY}")],
            [_EXIT, _DEATH, _OTHER],
            _EVENT,
        ).astype(np.int8)
        table = pl.DataFrame({"code": code, "hour": hour.astype(np.int8), "kind": kinds[code], "day": day})
        count = pl.len().cast(pl.Int64).alias("count")
        hours = table.group_by("code", "hour").agg(count)
        self._hours.add(hours.with_columns(code=codes.gather(hours["code"])))
        self._days.add(table.group_by("kind", "day").agg(count))

    def add(self, parts: Parts) -> None:
        self._hours.add(parts["hours"])
        self._days.add(parts["days"])

    def parts(self) -> dict[str, pl.DataFrame]:
        return {"hours": self._hours.total(), "days": self._days.total()}


@dataclass(frozen=True)
class Timing:
    hours: pl.DataFrame  # code, hour and count
    days: pl.DataFrame  # kind, day and count

    @classmethod
    def of(cls, counter: TimingCounter) -> Self:
        return cls(**counter.parts())

    def timed_codes(self, known: Iterable[str] = ()) -> pl.Series:
        """The codes for which midnight is a time like any other, and does not stand for a date alone.

        Where this data has too few of a code's events to tell, that holds if the code is among `known`.
        """
        count = pl.col("count")
        hour = pl.col("hour")
        codes = self.hours.group_by("code").agg(
            midnight=count.filter(hour == 0).sum(),
            other=count.filter(hour > 0).max().fill_null(0),
            all=count.sum(),
        )
        midnight = pl.col("midnight")
        other = pl.col("other")
        is_usual = midnight <= 2 * other
        is_timed = (is_usual & (other >= _LEAST_EVIDENCE)) | (
            pl.max_horizontal(midnight, 1) <= _CHANCE_SHARE * pl.col("all")
        )
        is_open = is_usual | (midnight < _LEAST_EVIDENCE)
        was_timed = pl.col("code").is_in(pl.Series(list(known), dtype=pl.String).implode())
        return codes.filter(is_timed | (is_open & was_timed))["code"].sort()

    @property
    def states_ends(self) -> bool:
        return bool((self.days["kind"] == _EXIT).any())

    def limits(self, until: datetime.date | None) -> tuple[int, int]:
        """The end of the data, and the time past which an end of observation means that it has not ended."""
        days = self.days if until is None else self.days.filter(pl.col("day") <= end_of_date(until) // DAY)
        events = days.filter(pl.col("kind").is_in([_EVENT, _DEATH]))
        last = _last_day(events, days.filter(kind=_EVENT))
        today = end_of_date(datetime.date.today()) // DAY
        far = today if last <= today else last + _FAR_DAYS  # dates that were shifted into the future
        exits = days.filter(pl.col("kind") == _EXIT, pl.col("day") <= far)
        last = max(last, _last_day(exits, exits))
        return int(end_of_day(np.array(last * DAY))), (far + 1) * DAY


def _last_day(counted: pl.DataFrame, continuing: pl.DataFrame) -> int:
    """The day by which nearly all are counted, and from there on as long as the days follow closely."""
    if counted.is_empty():
        return ALWAYS // DAY
    counted = counted.sort("day")
    through = counted["count"].cum_sum().to_numpy()
    bulk = counted["day"][int(np.searchsorted(through, (1 - _STRAY_SHARE) * through[-1]))]
    later = np.unique([bulk, *continuing["day"].filter(continuing["day"] > bulk)])
    return int(later[np.argmax(np.diff(later, append=later[-1] + 2 * _STRAY_DAYS) > _STRAY_DAYS)])
