"""Prediction times. They are chosen without regard to the outcome."""

from typing import NamedTuple

import numpy as np

from motor_jax.config.schema import LabelsConfig
from motor_jax.labels.eligibility import eligibility_rules
from motor_jax.ragged import Ragged, firsts, keyed_uniform, lasts
from motor_jax.records.clock import ALWAYS, DAY, NEVER, end_of_date, end_of_day
from motor_jax.records.shard import Shard
from motor_jax.records.stays import Stays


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


class PredictionTimes(NamedTuple):
    subject: np.ndarray
    time: np.ndarray
    drawn_from: np.ndarray  # how many of the subject's eligible moments each stands for
    excluded: dict[str, int]  # the subjects that each rule left out


def candidate_times(
    shard: Shard, config: LabelsConfig, stays: Stays, at_codes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The subject and time of each moment that `labels.at` names."""
    everyone = np.arange(len(shard))
    if config.at_date is not None:
        return everyone, np.full(len(shard), end_of_date(config.at_date))
    if config.at == "code":
        found = [events.where(at_codes[events.code]) for events in (shard.history, shard.markers)]
        return everyone, np.min([events.first_time(len(shard)) for events in found], axis=0)
    return visit_ends(shard, stays if config.visit == "stay_or_day" else None)


def prediction_times(
    shard: Shard, config: LabelsConfig, stays: Stays, at_codes: np.ndarray
) -> PredictionTimes:
    """Every eligible moment, or each subject's first, or one drawn at random."""
    subject, time = candidate_times(shard, config, stays, at_codes)
    eligible = np.ones(len(time), bool)
    left = len(shard)
    excluded = {}
    for reason, passes in eligibility_rules(shard, subject, time, config).items():
        eligible &= passes
        excluded[reason] = left - int(firsts(subject[eligible]).sum())
        left -= excluded[reason]
    if config.at == "every_visit":
        return PredictionTimes(subject[eligible], time[eligible], np.ones(eligible.sum()), excluded)

    choices = Ragged.from_owners(subject[eligible], len(shard), time[eligible])
    subject = np.flatnonzero(choices.lengths)
    first = choices.offsets[subject]
    if config.at != "random_visit":
        return PredictionTimes(subject, choices.items[first], np.ones(len(subject)), excluded)
    visits = choices.lengths[subject]
    drawn = (keyed_uniform(config.seed, shard.subject_ids[subject]) * visits).astype(int)
    return PredictionTimes(subject, choices.items[first + drawn], visits.astype(float), excluded)
