"""Who is eligible at a moment. Nothing that happens after it has any part."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from motor_jax.config.durations import spell_duration, spell_period
from motor_jax.config.schema import LabelsConfig
from motor_jax.labels.task import Criterion
from motor_jax.records.clock import ALWAYS, DAY, NEVER
from motor_jax.records.cutoff import next_midnight
from motor_jax.records.shard import Events, Shard
from motor_jax.records.values import RuleFinder

NO_FOLLOW_UP = "with no follow-up after it"

Rules = dict[str, np.ndarray]  # which moments pass each rule, by the words for those that do not


def completed_years(birth: np.ndarray, time: np.ndarray) -> np.ndarray:
    """Age as people give it: it rises on the birthday."""
    born = pl.Series(birth).cast(pl.Datetime("us")).dt
    now = pl.Series(time).cast(pl.Datetime("us")).dt
    is_earlier_that_month = (now.month() == born.month()) & (now.day() < born.day())
    is_before_birthday = (now.month() < born.month()) | is_earlier_that_month
    return (now.year() - born.year() - is_before_birthday).to_numpy()


class CriterionFinder(NamedTuple):
    criterion: Criterion
    codes: np.ndarray  # marks those that count
    rules: RuleFinder

    def is_met(self, shard: Shard, subject: np.ndarray, time: np.ndarray) -> np.ndarray:
        def has(events: Events) -> np.ndarray:
            times = events.times(len(shard))
            days = self.criterion.within_days
            too_early = 0 if days is None else times.count_until(subject, time - round(days * DAY) - 1)
            return times.count_until(subject, time) > too_early

        return has(shard.history.where(self.codes[shard.history.code])) | has(self.rules(shard.history))


def eligibility_rules(
    shard: Shard,
    subject: np.ndarray,
    time: np.ndarray,
    config: LabelsConfig,
    criteria: Sequence[CriterionFinder],
) -> Rules:
    """They apply in this order."""
    known_since = shard.record_start(shard.history)
    days = max(config.min_history_days, config.washout_days)
    history = f"{spell_duration(days)} of history" if days else "a record begun"
    rules = {
        "with no prediction time after entry": time >= shard.entry[subject],
        f"without {history} by then": time - round(days * DAY) >= known_since[subject],
    }
    if config.washout_days:
        unbroken = time - round(config.washout_days * DAY) >= shard.observed_since(subject, time)
        rules[f"with a gap in observation in the {spell_period(config.washout_days)} before"] = unbroken
    rules |= inclusion_rules(shard, subject, time, config, criteria)
    rules[NO_FOLLOW_UP] = shard.observed_until(subject, time) != ALWAYS
    if config.after_date is not None:
        rules[f"with no prediction time after {config.after_date}"] = time >= next_midnight(config.after_date)
    return rules


def inclusion_rules(
    shard: Shard,
    subject: np.ndarray,
    time: np.ndarray,
    config: LabelsConfig,
    criteria: Sequence[CriterionFinder],
) -> Rules:
    """Those of them that say what kind of patient the cohort has."""
    rules = {}
    if config.min_age_years is not None or config.max_age_years is not None:
        birth = shard.birth[subject]
        years = completed_years(np.minimum(birth, time), time)
        rules["of unknown age"] = birth != NEVER
        if config.min_age_years is not None:
            rules[f"younger than {config.min_age_years:g}"] = years >= config.min_age_years
        if config.max_age_years is not None:
            rules[f"older than {config.max_age_years:g}"] = years <= config.max_age_years
    for finder in criteria:
        words = f"{'without' if finder.criterion.is_required else 'with'} {finder.criterion}"
        rules[words] = finder.is_met(shard, subject, time) == finder.criterion.is_required
    return rules
