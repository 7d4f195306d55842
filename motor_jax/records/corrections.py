"""The paper's timestamp corrections (Appendix B)."""

import datetime
from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl

from motor_jax.config.schema import RecordsConfig
from motor_jax.records import meds
from motor_jax.records.clock import ALWAYS, DAY, MINUTE, NEVER, end_of_day
from motor_jax.records.cutoff import HIDDEN, first_hidden, known_on
from motor_jax.records.follow_up import FollowUp
from motor_jax.records.ontology import Ontology
from motor_jax.records.shard import Events, Shard
from motor_jax.records.stays import StayCodes, stay_at

LONG_AFTER_DEATH = "dropped: more than a day after death"
BOOKED = "(dated after the end of the data, as a booked visit is)"


def is_death(ontology: Ontology, config: RecordsConfig) -> np.ndarray:
    return meds.is_one_of(ontology.codes, meds.DEATHS) | ontology.named(config.death_codes)


class Corrector:
    """Turns events as they were stored into a Shard, hiding all that came after the day or moment `until`.

    `is_timed` marks the codes for which midnight is a real time, and `in_use` those that some event has. Data that
    `has_offsets` from a start has no dates alone.
    """

    def __init__(
        self,
        ontology: Ontology,
        config: RecordsConfig,
        is_timed: np.ndarray,
        in_use: np.ndarray,
        follow_up: FollowUp,
        until: datetime.date | None = None,
        has_offsets: bool = False,
    ) -> None:
        self.follow_up = follow_up
        self._until = until
        self._entry, self._exit = (meds.is_one_of(ontology.codes, names) for names in (meds.ENTRY, meds.EXIT))
        self._birth = meds.is_one_of(ontology.codes, meds.BIRTHS) | ontology.named(config.birth_codes)
        self._death = is_death(ontology, config)
        self._marker = self._birth | self._death | self._entry | self._exit
        self.stay_codes = StayCodes(ontology, config, in_use)
        self.is_billing = ontology.matching(config.billing_codes) & ~self.stay_codes.bounds
        moves = config.midnight_to_end_of_day
        self._is_date = ~is_timed if moves is None else np.full(len(ontology), moves)
        self._is_date |= self._death | self.is_billing  # only a date, even where all else has a time
        if has_offsets and not moves:
            self._is_date[:] = False

    def correct(
        self, subjects: np.ndarray, subject_ids: np.ndarray, events: Events, texts: pl.Series
    ) -> Shard:
        size = len(subjects)
        counts: Counter[str] = Counter()
        if self._until is not None:
            events = known_on(self._until, events, size, self._birth, self._entry, self._exit, counts)
        stored = events
        is_marker = self._marker.take(events.code)
        markers = events.where(is_marker)
        undated = markers.time == ALWAYS
        counts["used as the date of birth, death, or the start or end of observation"] = int((~undated).sum())
        counts["dropped: a birth, death or limit of observation with no time"] = int(undated.sum())
        markers = markers.where(~undated).in_order()

        birth = markers.where(self._birth[markers.code]).first_time(size)
        markers = markers.where(~self._birth[markers.code])
        markers = self._known_markers(self._not_before_birth(markers, birth, counts), size, counts)
        death = markers.where(self._death[markers.code]).first_time(size)
        entry = markers.where(self._entry[markers.code]).first_time(size)

        too_late = ~is_marker & (events.time > (death + DAY).take(events.subject))
        counts[LONG_AFTER_DEATH] = int(too_late.sum())
        in_history = ~(too_late | is_marker)
        recorded = self._not_before_birth(events.where(in_history), birth, counts)
        history = self._at_end_of_dates(recorded, counts)
        counts[BOOKED] = int(np.count_nonzero(history.time >= self.follow_up.exported + MINUTE))
        limits = markers.where(~self._death[markers.code])
        start = self.follow_up.starts(history, entry, birth)
        followed = self.follow_up(history, limits, self._entry, start, death, subject_ids)
        stays = self.stay_codes.stays(history, self.follow_up.data_end, counts)
        known_at, undischarged = self._after_billing(history, stays, size, counts)
        latest = death.take(history.subject)
        counts["moved back to the time of death"] = int(np.count_nonzero(known_at > latest))
        known = history._replace(time=np.minimum(known_at, latest))
        is_known = known.time < (NEVER if self._until is None else first_hidden(self._until))
        counts[HIDDEN] += int(np.count_nonzero(~is_known))  # the billing codes of a stay that had not ended
        shard = Shard(
            subjects=subjects,
            subject_ids=subject_ids,
            birth=birth,
            before_birth=self._before_birth(events, in_history, known, birth),
            death=death,
            entry=np.where(entry == NEVER, ALWAYS, entry),
            follow_up_start=start,
            follow_up_end=followed.end,
            presence=followed.presence,
            gaps=followed.gaps,
            history=known.where(is_known).in_order(),
            stays=stays,
            redated=known.where(np.zeros(0, int)),
            outcome_times=np.zeros(0, np.int64),
            markers=markers,
            texts=texts,
            counts=counts,
            follow_up_counts=followed.counts,
            stored=stored,
        )
        counted = self.stay_codes.once_a_stay(stays, known, known.code)
        counted[undischarged] = history.time[undischarged]  # a lapse is no date for an outcome
        np.minimum(counted, latest, out=counted, where=counted != NEVER)
        counted = _within_follow_up(shard, recorded, counted)
        is_redated = (counted != known.time) & is_known
        return replace(shard, redated=known.where(is_redated), outcome_times=counted[is_redated])

    def _before_birth(
        self, stored: Events, in_history: np.ndarray, history: Events, birth: np.ndarray
    ) -> np.ndarray:
        """`history` has those of the stored events that are marked, in their order."""
        tied = np.flatnonzero(history.time == birth.take(history.subject))
        if len(tied):
            births = np.flatnonzero(self._birth.take(stored.code))
            row_of_birth = np.full(len(birth), len(stored.code))
            np.minimum.at(row_of_birth, stored.subject[births], births)
            tied = tied[np.flatnonzero(in_history)[tied] < row_of_birth[history.subject[tied]]]
        return np.bincount(history.subject[tied], minlength=len(birth))

    def _not_before_birth(self, events: Events, birth: np.ndarray, counts: Counter[str]) -> Events:
        born = np.where(birth == NEVER, ALWAYS, birth).take(events.subject)
        is_early = (events.time < born) & (events.time != ALWAYS)
        counts["moved from before birth to birth"] += int(np.count_nonzero(is_early))
        return events._replace(time=np.where(is_early, born, events.time))

    def _at_end_of_dates(self, events: Events, counts: Counter[str]) -> Events:
        time = events.time.copy()
        midnight = np.flatnonzero(time // DAY * DAY == time)  # which stands for "some time that day"
        midnight = midnight[self._is_date[events.code[midnight]]]
        counts["moved from midnight to 23:59"] += len(midnight)
        time[midnight] = end_of_day(time[midnight])
        return events._replace(time=time)

    def _known_markers(self, recorded: Events, size: int, counts: Counter[str]) -> Events:
        """A death with a date alone, on the day that observation ends at a real time, is at that time."""
        markers = self._at_end_of_dates(recorded, counts)
        exits = markers.where(self._exit[markers.code]).in_order().last_time(size)[markers.subject]
        ends_it = self._death[markers.code] & (recorded.time <= exits) & (exits < markers.time)
        return markers._replace(time=np.where(ends_it, exits, markers.time)).in_order()

    def _after_billing(
        self, history: Events, stays: np.ndarray, size: int, counts: Counter[str]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The time from which each event is known, and the indices of the billing codes of stays with no discharge."""
        billed = np.flatnonzero(self.is_billing.take(history.code) & (history.time != ALWAYS))
        self.stay_codes.require_recognised(history, size, billed)
        stay = stay_at(stays, history.subject[billed], history.time[billed])
        moves = (stay["end"] != NEVER) & (stay["end"] > history.time[billed])
        counts["moved to the end of their stay: billing codes"] = int(moves.sum())
        time = history.time.copy()
        time[billed[moves]] = stay["end"][moves]
        return time, billed[moves & ~stay["is_discharged"]]


def _within_follow_up(shard: Shard, recorded: Events, counted: np.ndarray) -> np.ndarray:
    """An event that a correction has moved past the end of observation counts at that end."""
    last_safe = shard.follow_up_end.copy()
    np.minimum.at(last_safe, shard.gaps["subject"], shard.gaps["start"])
    late = np.flatnonzero(counted > last_safe.take(recorded.subject))
    late = late[(counted[late] != NEVER) & (counted[late] > recorded.time[late])]
    subject = recorded.subject[late]
    end = shard.observed_until(subject, np.maximum(recorded.time[late] - 1, shard.entry[subject]))
    is_lost = (end != ALWAYS) & (counted[late] > end)
    counted[late[is_lost]] = end[is_lost]
    return counted
