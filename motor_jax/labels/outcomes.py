"""When each subject had an outcome."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from motor_jax.ragged import Ragged, firsts
from motor_jax.records.clock import ALWAYS, DAY
from motor_jax.records.shard import Events, Shard
from motor_jax.records.values import RuleFinder


@dataclass(frozen=True)
class Outcomes:
    of_code: Ragged  # for each code, the outcomes that it counts for
    rules: RuleFinder  # these count for the first
    recur: bool
    confirm_within_days: float | None

    def __call__(self, shard: Shard) -> pl.DataFrame:
        """`outcome`, `subject_id` and `time`, in that order. Unless outcomes recur, only each one's first."""
        met = self.rules(shard.history)
        coded = [self._coded(shard, events) for events in (shard.history, shard.held)]
        found = pl.concat([*coded, _table(shard, met, np.zeros(len(met.time)))])
        if self.confirm_within_days is not None:
            found = _confirmed(found.sort(pl.all()), self.confirm_within_days)
        found = pl.concat([found, self._coded(shard, shard.markers)]).sort(
            pl.all()
        )  # a death needs no second
        keys = found.columns if self.recur else ["outcome", "subject_id"]
        return found.filter(firsts(*(found[key].to_numpy() for key in keys)))

    def _coded(self, shard: Shard, events: Events) -> pl.DataFrame:
        events = events.where((self.of_code.lengths > 0)[events.code])
        outcomes = self.of_code.take(events.code)
        return _table(shard, Events(*(column[outcomes.owners] for column in events)), outcomes.items)


def _table(shard: Shard, events: Events, outcome: np.ndarray) -> pl.DataFrame:
    return pl.DataFrame(
        {
            "outcome": outcome.astype(np.int32),
            "subject_id": shard.subject_ids[events.subject],
            "time": events.time,
        }
    )


def _confirmed(found: pl.DataFrame, within_days: float) -> pl.DataFrame:
    """The occurrences that follow one on an earlier day. To date an outcome at the first would use the future."""
    found = found.filter(pl.col("time") != ALWAYS)
    outcome, subject, time = (column.to_numpy() for column in found)
    day = time // DAY
    is_second = ~firsts(outcome, subject) & (day > np.roll(day, 1)) & (day - np.roll(day, 1) <= within_days)
    return found.filter(is_second)
