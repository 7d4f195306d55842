"""What only all of a subject's rows show: the onset of an outcome that a column flags, and the end of the record."""

import datetime

import polars as pl

from motor_jax.convert.roles import Roles
from motor_jax.parallel.tally import Tally
from motor_jax.records import meds

_NO_TIME = pl.lit(None, pl.Datetime("us"))


class RecordEnds:
    """A row counts even if it gives no event, as an hour in which nothing was measured."""

    def __init__(self) -> None:
        self._times = Tally(["source_id"], pl.col("last").max(), pl.col("onset", "death").min())

    def add_rows(self, source_id: pl.Series, time: pl.Series, is_on: pl.Series | None) -> None:
        onset = _NO_TIME if is_on is None else pl.when(is_on).then(time)
        rows = pl.DataFrame({"source_id": source_id, "last": time}).with_columns(onset=onset, death=_NO_TIME)
        self._add(rows)

    def add_deaths(self, events: pl.DataFrame) -> None:
        deaths = events.filter(meds.is_one_of(events["code"], meds.DEATHS))
        self._add(deaths.select("source_id", last=_NO_TIME, onset=_NO_TIME, death="time"))

    def _add(self, rows: pl.DataFrame) -> None:
        totals = pl.col("last").max(), pl.col("onset", "death").min()
        self._times.add(rows.drop_nulls("source_id").group_by("source_id").agg(*totals))

    def events(self, roles: Roles) -> pl.DataFrame:
        """An onset is no later than the record's end: a longer record would have moments that only cases have.

        Nobody who has died by the end is discharged.
        """
        delay = datetime.timedelta(days=roles.onset_delay_days)
        times = self._times.total().with_columns(pl.col("onset") + delay).sort("source_id")
        end = pl.col("last")
        onset = pl.col("onset").clip(upper_bound=end) if roles.last_row else pl.col("onset")
        has_died = (pl.col("death") <= end).fill_null(False)
        wanted = [
            (roles.onset_code, onset, roles.onset),
            (meds.EXIT, end, roles.last_row),
            (meds.DISCHARGE, pl.when(~has_died).then(end), roles.last_row == "discharge"),
        ]
        parts = [
            times.select("source_id", time=time, code=pl.lit(code))
            for code, time, is_wanted in wanted
            if is_wanted
        ]
        return pl.concat(parts).drop_nulls("time")
