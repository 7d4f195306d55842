"""Hospital stays: from an admission through its discharge."""

import numpy as np

from motor_jax.config.schema import RecordsConfig
from motor_jax.messages import MotorError
from motor_jax.ragged import Ragged, firsts, lasts
from motor_jax.records.clock import ALWAYS, DAY, NEVER
from motor_jax.records.ontology import Ontology
from motor_jax.records.shard import Events

_STAY_WORDS = "admissions?|admit(ted)?|discharged?|inpatient|hospitali[sz]ation"
_LIKE_A_STAY = f"(?i)(^|[^a-z])({_STAY_WORDS})([^a-z]|$)|^Visit/(ER)?IP$"


class Stays:
    """Finds the stay that a time falls in.

    Whether a stay is open at a time depends only on earlier events, so that nothing is revealed by
    a discharge that has yet to come. One whose discharge is missing lapses at the next admission or
    after `records.longest_stay_days`.
    """

    def __init__(self, ontology: Ontology, config: RecordsConfig, in_use: np.ndarray) -> None:
        self._admits = ontology.matching(config.admission_codes)
        self._discharges = ontology.matching(config.discharge_codes)
        self._longest = config.longest_stay_days * DAY
        self._codes = ontology.codes
        self._suspects = np.zeros(len(ontology), bool)
        if config.admission_codes and not (self._admits & in_use).any():
            looks_like_a_stay = ontology.codes.str.contains(_LIKE_A_STAY).to_numpy()
            self._suspects = looks_like_a_stay & ~ontology.matching(config.billing_codes)

    @property
    def have_ends(self) -> bool:
        return bool(self._discharges.any())

    def require_recognised(self, events: Events, subjects: int, billed: np.ndarray) -> None:
        """Refuses billing codes in what may be a stay that no setting names: they would be seen from the admission."""
        if not self._suspects.any():
            return
        alike = events.where(self._suspects[events.code] & (events.time != ALWAYS))
        bills = events.where(billed).in_order()
        times = Ragged.from_owners(bills.subject, subjects, bills.time)
        before = times.count_until(alike.subject, alike.time - self._longest)
        after = times.count_until(alike.subject, alike.time + self._longest)
        if len(codes := self._codes.gather(np.unique(alike.code[after > before]))):
            raise MotorError(
                f"The data has billing codes near codes that look like stays ({', '.join(codes[:3])}), but none "
                "matches records.admission_codes. A stay's diagnoses would be seen before they were made. Name its "
                "start and end with --set records.admission_codes and records.discharge_codes. If billing codes are "
                "already dated when they became known, --set 'records.admission_codes=[]'."
            )

    def end_of_stay(self, events: Events, subjects: int, subject: np.ndarray, time: np.ndarray) -> np.ndarray:
        """When the stay that is open at each `time` ends, or NEVER where none is open."""
        return self.ends_and_lapses(events, subjects, subject, time)[0]

    def ends_and_lapses(
        self, events: Events, subjects: int, subject: np.ndarray, time: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """`end_of_stay`, and whether that stay has no discharge."""
        owner, starts, ends, lapses = self._find(events)
        if not len(owner):
            return np.full(len(time), NEVER), np.zeros(len(time), bool)
        begun = Ragged.from_owners(owner, subjects, starts)
        count = begun.count_until(subject, time)
        stay = np.maximum(begun.offsets[subject] + count - 1, 0)
        is_open = (count > 0) & (time <= ends[stay])
        return np.where(is_open, ends[stay], NEVER), is_open & lapses[stay]

    def _find(self, events: Events) -> tuple[np.ndarray, ...]:
        marks = events.where((self._admits | self._discharges).take(events.code))
        marks = marks.where(marks.time != ALWAYS).in_order()
        if not len(marks.time):
            return marks.subject, marks.time, marks.time, marks.time
        moments = np.flatnonzero(firsts(marks.subject, marks.time))
        admits = np.logical_or.reduceat(self._admits[marks.code], moments)
        discharges = np.logical_or.reduceat(self._discharges[marks.code], moments)
        changes = admits != discharges  # both at once is a transfer, or a stay of no length
        subject = marks.subject[moments[changes]]
        time = marks.time[moments[changes]]
        following = np.where(lasts(subject), NEVER, np.roll(time, -1))
        opens = admits[changes]
        ends = np.minimum(following, time + self._longest)
        lapses = (ends != following) | np.roll(opens, -1)
        return subject[opens], time[opens], ends[opens], lapses[opens]
