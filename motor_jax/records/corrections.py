"""The paper's timestamp corrections (Appendix B)."""

import datetime
from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl

from motor_jax.config.schema import RecordsConfig
from motor_jax.records import meds
from motor_jax.records.clock import ALWAYS, DAY, NEVER, end_of_day
from motor_jax.records.cutoff import HIDDEN, known_on, next_midnight
from motor_jax.records.follow_up import FollowUp
from motor_jax.records.ontology import Ontology
from motor_jax.records.shard import Events, Shard
from motor_jax.records.stays import Stays

LONG_AFTER_DEATH = "dropped: more than a day after death"


def is_death(ontology: Ontology, config: RecordsConfig) -> np.ndarray:
    return meds.marks(ontology.codes, meds.DEATHS) | ontology.named(config.death_codes)


class Corrector:
    """Turns events as they were stored into a Shard, hiding all that came after the day `until`.

    `is_timed` marks the codes for which midnight is a real time, and `in_use` those that some event has.
    """

    def __init__(
        self,
        ontology: Ontology,
        config: RecordsConfig,
        is_timed: np.ndarray,
        in_use: np.ndarray,
        follow_up: FollowUp,
        until: datetime.date | None = None,
    ) -> None:
        self.follow_up = follow_up
        self._until = until
        self._entry, self._exit = (meds.marks(ontology.codes, names) for names in (meds.ENTRY, meds.EXIT))
        self._birth = meds.marks(ontology.codes, meds.BIRTHS) | ontology.named(config.birth_codes)
        self._death = is_death(ontology, config)
        self._marker = self._birth | self._death | self._entry | self._exit
        bounds_stay = ontology.matching(config.admission_codes + config.discharge_codes)
        self.is_billing = ontology.matching(config.billing_codes) & ~bounds_stay
        self.stays = Stays(ontology, config, in_use)
        moves = config.midnight_to_end_of_day
        is_date = ~is_timed | self._marker if moves is None else np.full(len(ontology), moves)
        self._is_date = (
            is_date | self._death | self.is_billing
        )  # these have only a date even where all else has a time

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
        markers = self._move_to_known_time(markers, birth, counts).in_order()
        death = markers.where(self._death[markers.code]).first_time(size)
        entry = markers.where(self._entry[markers.code]).first_time(size)

        too_late = ~is_marker & (events.time > (death + DAY).take(events.subject))
        counts[LONG_AFTER_DEATH] = int(too_late.sum())
        history = self._move_to_known_time(events.where(~(too_late | is_marker)), birth, counts)
        limits = markers.where(~self._death[markers.code])
        follow_up_end, gaps, follow_up_counts = self.follow_up(history, limits, self._entry, death)
        history, billed, known_at, lapsed = self._move_billing(history, size, counts)
        latest = death.take(history.subject)
        counts["moved back to the time of death"] = int(np.count_nonzero(history.time > latest))
        history = history._replace(time=np.minimum(history.time, latest)).in_order()
        if self._until is not None:  # the billing codes of a stay that had not ended
            known = history.time < next_midnight(self._until)
            history = history.where(known)
            counts[HIDDEN] = counts[HIDDEN] + int((~known).sum())
        shard = Shard(
            subjects=subjects,
            subject_ids=subject_ids,
            birth=birth,
            death=death,
            entry=np.where(entry == NEVER, ALWAYS, entry),
            follow_up_end=follow_up_end,
            gaps=gaps,
            history=history,
            held=billed,
            markers=markers,
            texts=texts,
            counts=counts,
            follow_up_counts=follow_up_counts,
            stored=stored,
        )
        # Holding a code back must neither date an outcome by a lapse, nor push it out of follow-up.
        end = shard.observed_until(billed.subject, billed.time - 1)
        is_held = lapsed | ((end != ALWAYS) & (known_at > end))
        if self._until is not None:
            is_held &= known_at < next_midnight(self._until)
        time = np.minimum(np.where(lapsed, billed.time, end), death[billed.subject])
        return replace(shard, held=billed._replace(time=time).where(is_held).in_order())

    def _move_to_known_time(self, events: Events, birth: np.ndarray, counts: Counter[str]) -> Events:
        time = events.time.copy()
        born = np.where(birth == NEVER, ALWAYS, birth).take(events.subject)
        early = np.flatnonzero(time < born)
        early = early[time[early] != ALWAYS]
        counts["moved from before birth to birth"] += len(early)
        time[early] = born[early]
        midnight = np.flatnonzero(time // DAY * DAY == time)  # which stands for "some time that day"
        midnight = midnight[self._is_date[events.code[midnight]]]
        counts["moved from midnight to 23:59"] += len(midnight)
        time[midnight] = end_of_day(time[midnight])
        return events._replace(time=time)

    def _move_billing(
        self, history: Events, size: int, counts: Counter[str]
    ) -> tuple[Events, Events, np.ndarray, np.ndarray]:
        """The history; then the events that moved, as they were, where each went, and whether its stay lapsed."""
        billed = np.flatnonzero(self.is_billing.take(history.code) & (history.time != ALWAYS))
        self.stays.require_recognised(history, size, billed)
        end, lapsed = self.stays.ends_and_lapses(history, size, history.subject[billed], history.time[billed])
        moves = (end != NEVER) & (end > history.time[billed])
        counts["moved to the end of their stay: billing codes"] = int(moves.sum())
        time = history.time.copy()
        time[billed[moves]] = end[moves]
        return history._replace(time=time), history.where(billed[moves]), end[moves], lapsed[moves]
