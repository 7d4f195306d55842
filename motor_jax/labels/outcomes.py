"""When each subject had an outcome, and when they are not at risk of it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from motor_jax.config.durations import spell_period
from motor_jax.config.schema import LabelsConfig
from motor_jax.labels.task import Task
from motor_jax.ragged import Ragged, firsts
from motor_jax.records.clock import ALWAYS, DAY, NEVER, end_of_day
from motor_jax.records.dataset import Dataset
from motor_jax.records.shard import Events, Shard
from motor_jax.records.stays import StayCodes
from motor_jax.records.values import RuleFinder


@dataclass(frozen=True)
class OutcomeFinder:
    task: Task
    of_code: Ragged  # for each code, the outcomes that it counts for
    rules: RuleFinder  # these count for the first
    stay_codes: StayCodes

    @classmethod
    def of(cls, dataset: Dataset, task: Task, of_code: Ragged) -> Self:
        return cls(task, of_code, RuleFinder(task.values, dataset.ontology), dataset.corrector.stay_codes)

    def __call__(self, shard: Shard) -> pl.DataFrame:
        """`outcome`, `subject_id`, `time` and `is_confirmed`, in that order.

        Unless outcomes recur, only the first that is confirmed is listed.
        """
        met = self.rules(shard.history)
        coded = self._coded(shard, shard.occurrences(self.of_code.lengths > 0))
        found = pl.concat([coded, _table(shard, met, np.zeros(len(met.time)))])
        if self.task.confirm_within_days is not None:
            found = _with_confirmation(found.sort(pl.all()), self.task.confirm_within_days)
        found = pl.concat([found, self._coded(shard, shard.markers)])  # a death needs no second
        found = found.sort(pl.all())
        if self.task.recurs:
            return found.unique(maintain_order=True)
        confirmed = found.filter("is_confirmed")
        first = confirmed.filter(firsts(confirmed["outcome"].to_numpy(), confirmed["subject_id"].to_numpy()))
        return pl.concat([first, found.filter(is_confirmed=False)]).sort(pl.all())

    def _coded(self, shard: Shard, events: Events) -> pl.DataFrame:
        outcomes = self.of_code.take(events.code)
        events = events.where(outcomes.owners)
        time = self.stay_codes.once_a_stay(shard.stays, events, outcomes.items)
        return _table(shard, events._replace(time=time), outcomes.items).filter(time != NEVER)


def _table(shard: Shard, events: Events, outcome: np.ndarray) -> pl.DataFrame:
    return pl.DataFrame(
        {
            "outcome": outcome.astype(np.int32),
            "subject_id": shard.subject_ids[events.subject],
            "time": events.time,
            "is_confirmed": np.ones(len(outcome), bool),
        }
    )


def _with_confirmation(found: pl.DataFrame, within_days: float) -> pl.DataFrame:
    """An occurrence is confirmed if it follows one on an earlier day. To date it at the first would use the future."""
    found = found.filter(pl.col("time") != ALWAYS)
    days = found.select("outcome", "subject_id", pl.col("time") // DAY)
    found = found.filter(firsts(*(column.to_numpy() for column in days)))
    outcome, subject, time = (found[name].to_numpy() for name in ("outcome", "subject_id", "time"))
    day = time // DAY
    return found.with_columns(is_confirmed=~firsts(outcome, subject) & (day - np.roll(day, 1) <= within_days))


class Exclusion(NamedTuple):
    of_times: str  # in the words for prediction times
    of_subjects: str


class Timeline(NamedTuple):
    """The times of one outcome, for each of some subjects."""

    confirmed: Ragged
    unconfirmed: Ragged

    @classmethod
    def of(cls, found: pl.DataFrame, subject_ids: np.ndarray) -> Self:
        """From what `OutcomeFinder` gave. The ids rise."""

        def times(rows: pl.DataFrame) -> Ragged:
            owner = np.searchsorted(subject_ids, rows["subject_id"].to_numpy())
            return Ragged.from_owners(owner, len(subject_ids), rows["time"].to_numpy())

        found = found.filter(pl.col("subject_id").is_in(pl.Series(subject_ids).implode()))
        return cls(times(found.filter(is_confirmed=True)), times(found.filter(is_confirmed=False)))

    def following(self, subject: np.ndarray, time: np.ndarray) -> np.ndarray:
        """The first outcome after each time, or NEVER."""
        return self.confirmed.first_after(subject, time, NEVER)

    def exclusions(
        self, subject: np.ndarray, time: np.ndarray, task: Task, config: LabelsConfig
    ) -> Iterator[tuple[Exclusion, np.ndarray]]:
        """Each way of not being at risk, with the moments that it holds for."""
        last = self.confirmed.last_until(subject, time, NEVER)
        if not task.recurs:
            yield Exclusion("at or after the outcome", "who have already had the outcome"), last != NEVER
        elif days := config.washout_days:
            words = Exclusion(
                f"with the outcome in the {spell_period(days)} before",
                f"with the outcome in the last {spell_period(days)}",
            )
            yield words, (last != NEVER) & (last > time - round(days * DAY))
        if task.confirm_within_days is not None:
            first = self.unconfirmed.last_until(subject, time, NEVER)
            can_be_confirmed = time < end_of_day(first) + math.floor(task.confirm_within_days) * DAY
            is_waiting = (first != NEVER) & can_be_confirmed & ((last == NEVER) | (last < first))
            waiting = "with a first code that awaits confirmation"
            yield Exclusion(waiting, waiting), is_waiting
