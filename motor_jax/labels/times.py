"""Prediction times. They are chosen without regard to the outcome."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from motor_jax.config.schema import LabelsConfig
from motor_jax.labels.competing import CompetingEvents
from motor_jax.labels.eligibility import CriterionFinder, Rules, eligibility_rules
from motor_jax.labels.task import Task
from motor_jax.limits import MOST_TIMES_PER_SUBJECT
from motor_jax.messages import MotorError
from motor_jax.ragged import Ragged, firsts, keyed_uniform, lasts, spans
from motor_jax.records.clock import ALWAYS, DAY, MINUTE, end_of_date, end_of_day
from motor_jax.records.dataset import Dataset
from motor_jax.records.shard import Events, Shard
from motor_jax.records.stays import StayCodes, end_of_visit
from motor_jax.records.values import RuleFinder

CANDIDATES = "candidate times"


def visit_ends(shard: Shard, stay_codes: StayCodes | None) -> tuple[np.ndarray, np.ndarray]:
    """The subject and end of each visit: a stay, or else a calendar day with events."""
    events = shard.history.dated()
    moments = events.where(lasts(events.subject, events.time))
    subject = moments.subject
    time = moments.time
    closes_day = lasts(subject, time // DAY)
    end = end_of_day(time[closes_day])[np.cumsum(closes_day) - closes_day]
    if stay_codes is not None and stay_codes.have_ends:
        end = end_of_visit(shard.stays, subject, time, end)
    order = np.lexsort((end, subject))
    distinct = order[firsts(subject[order], end[order])]
    return subject[distinct], end[distinct]


def regular_times(shard: Shard, every_days: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The subject and time of moments at one spacing, from the start of each subject's follow-up to its end.

    A spacing of under a day counts from that very start. A longer one counts from the end of a day, which is drawn
    for each subject: a record starts with a visit, and check-ups come at regular times too.
    """
    every = round(every_days * DAY / MINUTE) * MINUTE
    followed = np.flatnonzero(shard.follow_up_start < shard.follow_up_end)
    first = shard.follow_up_start[followed]
    if every >= DAY:
        delay_days = keyed_uniform(seed, shard.subject_ids[followed], 1) * (every // DAY)
        first = first // DAY * DAY + DAY - MINUTE + delay_days.astype(np.int64) * DAY
    counts = np.maximum(-((first - shard.follow_up_end[followed]) // every), 0)
    if counts.max(initial=0) > MOST_TIMES_PER_SUBJECT:
        raise MotorError(
            f"One subject would have {counts.max():,} prediction times, and the limit is "
            f"{MOST_TIMES_PER_SUBJECT:,}. Raise labels.every."
        )
    steps = spans(np.zeros_like(counts), counts)
    return np.repeat(followed, counts), np.repeat(first, counts) + every * steps


@dataclass(frozen=True)
class Cohort:
    config: LabelsConfig
    stay_codes: StayCodes
    at_codes: np.ndarray  # marks them
    criteria: Sequence[CriterionFinder]
    competing: CompetingEvents
    index: pl.DataFrame | None = None  # the user's own `subject_id` and `time`, in that order

    @classmethod
    def of(cls, dataset: Dataset, task: Task, config: LabelsConfig, must_match: bool) -> Self:
        """Unless the patterns `must_match`, they may cover no code, as in the data of a few subjects."""

        def covered(patterns: Sequence[str]) -> np.ndarray:
            find = dataset.matching if must_match and patterns else dataset.covered_by
            return find(patterns, task.mapped)

        criteria = [
            CriterionFinder(
                criterion, covered(criterion.codes), RuleFinder(criterion.values, dataset.ontology)
            )
            for criterion in task.criteria
        ]
        at_codes = dataset.config.discharge_codes if config.at == "discharge" else config.at_codes
        competing = CompetingEvents.of(dataset, task)
        return cls(config, dataset.corrector.stay_codes, covered(at_codes), criteria, competing)

    def rules(self, shard: Shard, subject: np.ndarray, time: np.ndarray) -> Rules:
        rules = eligibility_rules(shard, subject, time, self.config, self.criteria)
        return rules | self.competing.rules(shard, subject, time)

    def __call__(self, shard: Shard) -> tuple[pl.DataFrame, dict[str, int]]:
        """Every eligible moment, or each subject's first, or one drawn at random, and what each rule left out.

        A moment's `weight` is how many of the subject's eligible ones it stands for.
        """
        config = self.config
        subject, time, what = self.candidates(shard)
        rules = self.rules(shard, subject, time)
        by_moment = self.index is not None or config.at in ("every_code", "discharge")
        if config.at == "discharge":
            rules = {"with a death by the end of that day": shard.death[subject] > end_of_day(time)} | rules
        attrition = {f"subjects with no {what}": len(shard) - int(firsts(subject).sum())}
        if by_moment:
            attrition[CANDIDATES] = len(time)
        eligible = np.ones(len(time), bool)
        for reason, passes in rules.items():
            before = subject[eligible]
            eligible &= passes
            if by_moment:
                attrition[f"candidates {reason}"] = len(before) - int(eligible.sum())
            else:
                attrition[f"subjects {reason}"] = int(firsts(before).sum() - firsts(subject[eligible]).sum())
        subject = subject[eligible]
        time = time[eligible]
        weight = np.ones(len(time))
        if not by_moment and config.at not in ("regular", "every_visit"):
            choices = Ragged.from_owners(subject, len(shard), time)
            subject = np.flatnonzero(choices.lengths)
            weight = choices.lengths[subject] if config.at == "random_visit" else np.ones(len(subject))
            drawn = (keyed_uniform(config.seed, shard.subject_ids[subject]) * weight).astype(int)
            time = choices.items[choices.offsets[subject] + drawn]
        moments = {
            "subject_id": shard.subject_ids[subject],
            "time": time,
            "weight": weight.astype(float),
            "end": shard.observed_until(subject, time),
            "competing": self.competing.following(shard, subject, time),
            "death_at_discharge": self.competing.death_at_discharge(shard, subject, time),
        }
        return pl.DataFrame(moments), attrition

    def candidates(self, shard: Shard) -> tuple[np.ndarray, np.ndarray, str]:
        """The subject and time of each moment that `labels.at` names, and the word for one."""
        config = self.config
        if self.index is not None:
            rows = self.index.filter(pl.col("subject_id").is_in(pl.Series(shard.subject_ids).implode()))
            subject = np.searchsorted(shard.subject_ids, rows["subject_id"].to_numpy())
            return subject, rows["time"].to_numpy(), "index date"
        if config.at_date is not None:
            return np.arange(len(shard)), np.full(len(shard), end_of_date(config.at_date)), "visit"
        if config.at == "regular":
            assert config.every is not None
            return *regular_times(shard, config.every, config.seed), "regular time under observation"
        if config.at.endswith("visit"):
            return *self.visits(shard), "visit"
        return *self.events(shard), "discharge" if config.at == "discharge" else " or ".join(config.at_codes)

    @property
    def stays_of_visits(self) -> StayCodes | None:
        return self.stay_codes if self.config.visit == "stay_or_day" else None

    def visits(self, shard: Shard) -> tuple[np.ndarray, np.ndarray]:
        return visit_ends(shard, self.stays_of_visits)

    def events(self, shard: Shard) -> tuple[np.ndarray, np.ndarray]:
        """The subject and time of the first of `at_codes`, or of each."""
        found = (events.where(self.at_codes[events.code]) for events in (shard.history, shard.markers))
        events = Events.joined(*found).in_order()
        if self.config.at == "code":  # one that is a static fact came before all others
            is_static = np.isin(events.subject, events.subject[events.time == ALWAYS])
            events = self.stay_codes.moments(shard, events.where(~is_static))
            events = events.where(firsts(events.subject))
        else:
            events = self.stay_codes.moments(shard, events)
            events = events.where(firsts(events.subject, events.time))
        return events.subject, events.time
