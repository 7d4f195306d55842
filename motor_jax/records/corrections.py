"""The paper's timestamp corrections (Appendix B), and the one rule for where follow-up ends."""

import datetime
from collections import Counter

import numpy as np
import polars as pl

from motor_jax.config import RecordsConfig
from motor_jax.records import meds
from motor_jax.records.clock import ALWAYS, DAY, NEVER, end_of_date, end_of_day
from motor_jax.records.cutoff import HIDDEN, known_on, next_midnight
from motor_jax.records.ontology import Ontology
from motor_jax.records.shard import Events, Shard
from motor_jax.records.stays import Stays

LONG_AFTER_DEATH = "dropped: more than a day after death"
AT_LAST_EVENT = "on the day of the last event (this overstates hazards)"
LATE_DEATH = "(alive then, with a later death that is no event)"


class Corrector:
    """Turns events as they were stored into a Shard, hiding all that came after the day `until`."""

    def __init__(self, ontology: Ontology, config: RecordsConfig, until: datetime.date | None = None) -> None:
        def named(pattern: str) -> np.ndarray:
            return ontology.codes.str.contains(f"^({pattern})(//|$)").to_numpy()

        self._config, self._until = config, until
        self._birth = named(f"{meds.BIRTH}|SNOMED/184099003")
        self._death, self._entry, self._exit = named(meds.DEATH), named(meds.ENTRY), named(meds.EXIT)
        self._marker = self._birth | self._death | self._entry | self._exit
        bounds_stay = ontology.matching(config.admission_codes + config.discharge_codes)
        self._billing = ontology.matching(config.billing_codes) & ~bounds_stay
        self.stays = Stays(ontology, config)

    def correct(
        self, subjects: np.ndarray, subject_ids: np.ndarray, events: Events, texts: pl.Series
    ) -> Shard:
        size = len(subjects)
        counts: Counter[str] = Counter()
        if self._until is not None:
            events = known_on(self._until, events, size, self._birth, self._entry, self._exit, counts)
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
        follow_up_end, follow_up_counts = self._follow_up_end(history, markers, entry, death)
        history = self._move_billing(history, size, counts)
        latest = death.take(history.subject)
        counts["moved back to the time of death"] = int(np.count_nonzero(history.time > latest))
        history = history._replace(time=np.minimum(history.time, latest)).in_order()
        if self._until is not None:  # the billing codes of a stay that had not ended
            known = history.time < next_midnight(self._until)
            history, counts[HIDDEN] = history.where(known), counts[HIDDEN] + int((~known).sum())
        return Shard(
            subjects=subjects,
            subject_ids=subject_ids,
            birth=birth,
            death=death,
            entry=np.where(entry == NEVER, ALWAYS, entry),
            follow_up_end=follow_up_end,
            history=history,
            markers=markers,
            texts=texts,
            counts=counts,
            follow_up_counts=follow_up_counts,
        )

    def _move_to_known_time(self, events: Events, birth: np.ndarray, counts: Counter[str]) -> Events:
        time, born = events.time.copy(), np.where(birth == NEVER, ALWAYS, birth).take(events.subject)
        early = np.flatnonzero(time < born)
        early = early[time[early] != ALWAYS]
        counts["moved from before birth to birth"] += len(early)
        time[early] = born[early]
        midnight = np.flatnonzero(time // DAY * DAY == time)  # which stands for "some time that day"
        if not self._config.midnight_to_end_of_day:  # these have only a date even where all else has a time
            midnight = midnight[(self._death | self._billing)[events.code[midnight]]]
        counts["moved from midnight to 23:59"] += len(midnight)
        time[midnight] = end_of_day(time[midnight])
        return events._replace(time=time)

    def _move_billing(self, history: Events, size: int, counts: Counter[str]) -> Events:
        billed = np.flatnonzero(self._billing.take(history.code) & (history.time != ALWAYS))
        end = self.stays.end_of_stay(history, size, history.subject[billed], history.time[billed])
        moves = (end != NEVER) & (end > history.time[billed])
        counts["moved to the end of their stay: billing codes"] = int(moves.sum())
        time = history.time.copy()
        time[billed[moves]] = end[moves]
        return history._replace(time=time)

    def _follow_up_end(
        self, history: Events, markers: Events, entry: np.ndarray, death: np.ndarray
    ) -> tuple[np.ndarray, Counter[str]]:
        last = np.where(entry == NEVER, ALWAYS, entry)
        np.maximum.at(last, history.subject, history.time)
        date, days = self._config.follow_up_end_date, self._config.follow_up_days_after_last_event
        if date is not None and days is None:
            rule, end = "at records.follow_up_end_date", np.full(len(last), end_of_date(date))
        elif days is None:
            rule, end = AT_LAST_EVENT, end_of_day(last)
        else:
            rule = f"{days} days after the last event" + (f", by {date} at the latest" if date else "")
            end = np.minimum(end_of_day(last) + days * DAY, end_of_date(date) if date else NEVER)
        stated = markers.where(self._exit[markers.code]).last_time(len(death))
        end = np.where(stated != NEVER, stated, np.where(last == ALWAYS, ALWAYS, end))
        if self._until is not None:
            end = np.minimum(end, np.maximum(end_of_date(self._until), last))
        died = death <= end
        cases = {
            f"at {meds.EXIT}": ~died & (stated != NEVER),
            rule: ~died & (stated == NEVER) & (end != ALWAYS),
            "at death": died,
            "nowhere: the record has no dated event": end == ALWAYS,
            LATE_DEATH: ~died & (death != NEVER),
        }
        return np.minimum(end, death), Counter({case: int(mask.sum()) for case, mask in cases.items()})
