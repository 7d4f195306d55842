"""Prediction times. They are chosen without regard to the outcome."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from motor_jax.config.schema import LabelsConfig
from motor_jax.labels.eligibility import CriterionFinder, eligibility_rules
from motor_jax.ragged import Ragged, firsts, keyed_uniform, lasts
from motor_jax.records.clock import ALWAYS, DAY, NEVER, end_of_date, end_of_day
from motor_jax.records.shard import Events, Shard
from motor_jax.records.stays import Stays

CANDIDATES = "candidate times"


def visit_ends(shard: Shard, stays: Stays | None) -> tuple[np.ndarray, np.ndarray]:
    """The subject and end of each visit: a stay, or else a calendar day with events."""
    events = shard.history.where(shard.history.time != ALWAYS)
    moments = events.where(lasts(events.subject, events.time))
    subject = moments.subject
    time = moments.time
    closes_day = lasts(subject, time // DAY)
    end = end_of_day(time[closes_day])[np.cumsum(closes_day) - closes_day]
    if stays is not None and stays.have_ends:
        own = stays.end_of_stay(events, len(shard), subject, time)
        by_evening = stays.end_of_stay(events, len(shard), subject, end)  # the emergency room before a stay
        end = np.where(own != NEVER, own, np.where(by_evening != NEVER, by_evening, end))
    order = np.lexsort((end, subject))
    distinct = order[firsts(subject[order], end[order])]
    return subject[distinct], end[distinct]


@dataclass(frozen=True)
class Cohort:
    config: LabelsConfig
    stays: Stays
    at_codes: np.ndarray  # marks them
    criteria: Sequence[CriterionFinder]
    index: pl.DataFrame | None = None  # the user's own `subject_id` and `time`, in that order

    def __call__(self, shard: Shard) -> tuple[pl.DataFrame, dict[str, int]]:
        """Every eligible moment, or each subject's first, or one drawn at random, and what each rule left out.

        A moment's `weight` is how many of the subject's eligible ones it stands for.
        """
        config = self.config
        subject, time, what = self.candidates(shard)
        rules = eligibility_rules(shard, subject, time, config, self.criteria)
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
        subject, time = subject[eligible], time[eligible]
        weight = np.ones(len(time))
        if not by_moment and config.at != "every_visit":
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
            "death": shard.death[subject],
        }
        return pl.DataFrame(moments), attrition

    def candidates(self, shard: Shard) -> tuple[np.ndarray, np.ndarray, str]:
        """The subject and time of each moment that `labels.at` names, and the word for one."""
        config = self.config
        if self.index is not None:
            own = self.index.filter(pl.col("subject_id").is_in(pl.Series(shard.subject_ids).implode()))
            subject = np.searchsorted(shard.subject_ids, own["subject_id"].to_numpy())
            return subject, own["time"].to_numpy(), "index date"
        if config.at_date is not None:
            return np.arange(len(shard)), np.full(len(shard), end_of_date(config.at_date)), "visit"
        if config.at.endswith("visit"):
            return *visit_ends(shard, self.stays if config.visit == "stay_or_day" else None), "visit"
        events = Events(
            *map(
                np.concatenate,
                zip(*(self._marked(own) for own in (shard.history, shard.markers)), strict=True),
            )
        )
        events = events.in_order()
        if config.at == "code":
            events = events.where(firsts(events.subject))
        events = events.where(firsts(events.subject, events.time) & (events.time != ALWAYS))
        return (
            events.subject,
            events.time,
            "discharge" if config.at == "discharge" else " or ".join(config.at_codes),
        )

    def _marked(self, events: Events) -> Events:
        return events.where(self.at_codes[events.code])
