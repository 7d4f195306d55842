"""When each subject is observed: until an end, but for gaps."""

import datetime
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from motor_jax.config.schema import RecordsConfig
from motor_jax.ragged import firsts, lasts, records_of
from motor_jax.records import meds
from motor_jax.records.clock import ALWAYS, DAY, MINUTE, NEVER, end_of_date, end_of_day
from motor_jax.records.dropout import DropoutModel, Visits
from motor_jax.records.shard import GAP, Events
from motor_jax.records.timing import Timing

INFERRED = "where the subject's visits suggest, as no end is stated"
LATE_DEATH = "(alive then, with a later death that is no event)"


class Followed(NamedTuple):
    end: np.ndarray
    gaps: np.ndarray
    presence: np.ndarray
    counts: Counter[str]  # of subjects, by the rule that ended their follow-up


@dataclass(frozen=True)
class FollowUp:
    config: RecordsConfig
    data_start: int
    data_end: int
    exported: int  # a later event is booked, and no sign that the subject was there
    latest: int  # that any follow-up may last, by a setting or a cut-off
    far: int  # an end of observation from here on says that it has not ended
    states_ends: bool
    dropout: DropoutModel = field(default_factory=DropoutModel)

    @classmethod
    def of(cls, config: RecordsConfig, timing: Timing, until: datetime.date | None) -> Self:
        data_start, data_end, exported, far = timing.limits(until)
        if config.follow_up_end_date is not None:
            data_end = exported = end_of_date(config.follow_up_end_date)
        latest = min(map(end_of_date, filter(None, [config.follow_up_end_date, until])), default=NEVER)
        return cls(config, data_start, min(data_end, latest), exported, latest, far, timing.states_ends)

    @property
    def last_followed(self) -> int:
        """The end of the data, unless a setting has follow-up last beyond the events."""
        return min(self.data_end + (self.config.follow_up_days_after_last_event or 0) * DAY, self.latest)

    def starts(self, history: Events, entry: np.ndarray, birth: np.ndarray) -> np.ndarray:
        """Each subject's entry, or else first event, or NEVER. None at birth or before the data begins counts."""
        after = np.maximum(np.where(birth == NEVER, ALWAYS, end_of_day(birth)), self.data_start - 1)
        events = history.where((history.time > after.take(history.subject)) & (history.time != ALWAYS))
        first = np.full(len(entry), NEVER)
        np.minimum.at(first, events.subject, events.time)
        return np.where(entry == NEVER, first, entry)

    def without_booked(self, events: Events) -> Events:
        return events.where(events.time < self.exported + MINUTE)

    def __call__(
        self,
        history: Events,
        limits: Events,
        is_entry: np.ndarray,
        start: np.ndarray,
        death: np.ndarray,
        subject_ids: np.ndarray,
    ) -> Followed:
        """`limits` are the starts and ends of observation."""
        size = len(death)
        history = self.without_booked(history)
        entry = limits.where(is_entry[limits.code]).first_time(size)
        last = np.where(entry == NEVER, ALWAYS, entry)
        np.maximum.at(last, history.subject, history.time)
        stated, gaps = self._stated(limits, is_entry, size)
        is_stated = stated != NEVER
        is_open = is_stated & (stated >= self.far)
        unstated = history.where(~is_stated[history.subject])

        if (days := self.config.follow_up_days_after_last_event) is not None:
            presence = np.full(size, np.nan)
            rule = f"{days} days after the last event"
            end = end_of_day(last) + days * DAY
            gaps = np.concatenate([gaps, _silences(unstated, entry, days)])
            gaps.sort(order=["subject", "start"])
        else:
            rule = INFERRED
            first_seen = np.minimum(start, np.where(last == ALWAYS, NEVER, last))
            visits = Visits.of(unstated, first_seen, death, self.data_end)
            observed, presence = self.dropout.drawn(visits, subject_ids)
            presence = np.where(is_stated | (last == ALWAYS), np.nan, presence)
            end = end_of_day(last + (observed * DAY).astype(np.int64))
            end = np.where(observed == visits.silent_days, np.maximum(self.data_end, end_of_day(last)), end)
            end = np.where(visits.died & (observed < visits.silent_days), np.minimum(end, death - 1), end)
        end = np.select([is_open, is_stated, last == ALWAYS], [self.data_end, stated, ALWAYS], end)
        end = np.minimum(end, self.latest)

        died = death <= end
        cases = {
            f"at {meds.EXIT}": ~died & is_stated & ~is_open,
            "at the end of the data, as observation has not ended": ~died & is_open,
            rule: ~died & ~is_stated & (end != ALWAYS),
            "at death": died,
            "nowhere: the record has no dated event": end == ALWAYS,
            LATE_DEATH: ~died & (death != NEVER),
        }
        end = np.minimum(end, death)
        gaps = gaps[gaps["start"] < end[gaps["subject"]]]
        counts = Counter({case: int(mask.sum()) for case, mask in cases.items()})
        counts["(with a gap in observation, which is no time at risk)"] = len(np.unique(gaps["subject"]))
        return Followed(end, gaps, presence, counts)

    def _stated(self, limits: Events, is_entry: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        """The end of each subject's last period (`far` if it is open, NEVER if there is none), and the gaps."""
        limits = limits.where(np.lexsort((~is_entry[limits.code], limits.time, limits.subject)))
        subject = limits.subject
        time = limits.time
        opens = is_entry[limits.code]
        change = np.where(opens, 1, -1)
        first = np.flatnonzero(firsts(subject))[np.cumsum(firsts(subject)) - 1]
        # Periods may overlap. An end with no start closes one that was open from the first.
        depth = np.cumsum(change) - (np.cumsum(change) - change)[first] + ~opens[first]
        following = np.roll(time, -1)
        is_gap = ~opens & (depth <= 0) & ~lasts(subject) & np.roll(opens, -1)
        is_gap &= following - time > (self.config.follow_up_bridged_days + 1) * DAY
        gaps = records_of(GAP, subject=subject[is_gap], start=time[is_gap], end=following[is_gap])
        stated = limits.last_time(size)
        stated[subject[lasts(subject) & (opens | (depth > 0))]] = self.far if self.states_ends else NEVER
        return stated, gaps


def _silences(history: Events, entry: np.ndarray, days: int) -> np.ndarray:
    """Observation lapses after so many silent days. The event that breaks a silence starts it again."""
    dated = history.dated()
    entered = np.flatnonzero((entry != NEVER) & np.isin(np.arange(len(entry)), dated.subject))
    subject = np.append(dated.subject, entered)
    time = np.append(dated.time, entry[entered])
    order = np.lexsort((time, subject))
    subject = subject[order]
    time = time[order]
    lapses = end_of_day(time) + days * DAY
    following = np.roll(time, -1)
    is_gap = ~lasts(subject) & (following > lapses)
    return records_of(GAP, subject=subject[is_gap], start=lapses[is_gap], end=following[is_gap])
