"""Prediction times. They are chosen without regard to the outcome."""

import numpy as np

from motor_jax.config import LabelsConfig
from motor_jax.ragged import Ragged, firsts, keyed_uniform, lasts
from motor_jax.records.clock import ALWAYS, DAY, NEVER, end_of_date, end_of_day
from motor_jax.records.cutoff import next_midnight
from motor_jax.records.shard import Shard
from motor_jax.records.stays import Stays


def first_occurrence(shard: Shard, codes: np.ndarray) -> np.ndarray:
    """When each subject first had one of the marked codes, or NEVER."""
    parts = (shard.history, shard.held, shard.markers)
    return np.min([events.where(codes[events.code]).first_time(len(shard)) for events in parts], axis=0)


def visit_ends(shard: Shard, stays: Stays | None) -> tuple[np.ndarray, np.ndarray]:
    """The subject and end of each visit: a stay, or else a calendar day with events."""
    events = shard.history.where(shard.history.time != ALWAYS)
    moments = events.where(lasts(events.subject, events.time))
    subject, time = moments.subject, moments.time
    closes_day = lasts(subject, time // DAY)
    end = end_of_day(time[closes_day])[np.cumsum(closes_day) - closes_day]
    if stays is not None and stays.have_ends:
        own = stays.end_of_stay(events, len(shard), subject, time)
        by_evening = stays.end_of_stay(events, len(shard), subject, end)  # the emergency room before a stay
        end = np.where(own != NEVER, own, np.where(by_evening != NEVER, by_evening, end))
    order = np.lexsort((end, subject))
    distinct = order[firsts(subject[order], end[order])]
    return subject[distinct], end[distinct]


def prediction_times(
    shard: Shard, config: LabelsConfig, stays: Stays, at_codes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, dict[str, int]]:
    """The subject and time of each prediction, how many it was drawn from, and the subjects that each rule left out."""
    subject = np.arange(len(shard))
    if config.at_date is not None:
        time = np.full(len(shard), end_of_date(config.at_date))
    elif config.at == "code":
        parts = (shard.history, shard.markers)  # as they became known
        time = np.minimum(*(own.where(at_codes[own.code]).first_time(len(shard)) for own in parts))
    else:
        subject, time = visit_ends(shard, stays if config.visit == "stay_or_day" else None)

    first_event = shard.history.where(shard.history.time != ALWAYS).first_time(len(shard))
    known_since = np.minimum(first_event, np.where(shard.entry == ALWAYS, NEVER, shard.entry))
    history = f"{config.min_history_days:,} days of history" if config.min_history_days else "a record begun"
    rules = {
        f"subjects with no {'such code' if config.at == 'code' else 'visit'}": time != NEVER,
        "subjects with no prediction time after entry": time >= shard.entry[subject],
        f"subjects without {history} by then": time >= known_since[subject] + config.min_history_days * DAY,
        "subjects with no follow-up after it": shard.observed_until(subject, time) != ALWAYS,
    }
    if config.after_date is not None:
        rules[f"subjects with no prediction time after {config.after_date}"] = time >= next_midnight(
            config.after_date
        )
    eligible, left, excluded = np.ones(len(time), bool), len(shard), {}
    for reason, passes in rules.items():
        eligible &= passes
        excluded[reason] = left - int(firsts(subject[eligible]).sum())
        left -= excluded[reason]
    subject, time = subject[eligible], time[eligible]

    if config.at == "every_visit":
        return subject, time, np.ones(len(time)), excluded
    choices = Ragged.from_owners(subject, len(shard), time)
    subject = np.flatnonzero(choices.lengths)
    if config.at != "random_visit":
        return subject, time[choices.offsets[subject]], np.ones(len(subject)), excluded
    visits = choices.lengths[subject]
    drawn = (keyed_uniform(config.seed, shard.subject_ids[subject]) * visits).astype(int)
    return subject, time[choices.offsets[subject] + drawn], visits.astype(float), excluded
