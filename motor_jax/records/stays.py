"""Hospital stays: from an admission through its discharge."""

import numpy as np

from motor_jax.config import RecordsConfig
from motor_jax.messages import log
from motor_jax.ragged import Ragged, firsts, lasts
from motor_jax.records.clock import ALWAYS, DAY, NEVER
from motor_jax.records.ontology import Ontology
from motor_jax.records.shard import Events


class Stays:
    """Finds the stay that a time falls in.

    Whether a stay is open at a time depends only on earlier events, so that nothing is revealed by
    a discharge that has yet to come. One whose discharge is missing lapses at the next admission or
    after `records.longest_stay_days`.
    """

    def __init__(self, ontology: Ontology, config: RecordsConfig) -> None:
        self._admits = ontology.matching(config.admission_codes)
        self._discharges = ontology.matching(config.discharge_codes)
        self._longest = config.longest_stay_days * DAY
        if self._admits.any() and not self._discharges.any():
            log.warning(
                f"The data has admissions but no discharges, so each stay is taken to last up to "
                f"{config.longest_stay_days} days. Set records.discharge_codes, or records.admission_codes=[]."
            )

    def end_of_stay(self, events: Events, subjects: int, subject: np.ndarray, time: np.ndarray) -> np.ndarray:
        """When the stay that is open at each `time` ends, or NEVER where none is open."""
        owner, starts, ends = self._find(events)
        if not len(owner):
            return np.full(len(time), NEVER)
        begun = Ragged.from_owners(owner, subjects, starts)
        count = begun.count_until(subject, time)
        end = ends[np.maximum(begun.offsets[subject] + count - 1, 0)]
        return np.where((count > 0) & (time <= end), end, NEVER)

    def _find(self, events: Events) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        marks = events.where((self._admits | self._discharges).take(events.code))
        marks = marks.where(marks.time != ALWAYS).in_order()
        if not len(marks.time):
            return marks.subject, marks.time, marks.time
        moments = np.flatnonzero(firsts(marks.subject, marks.time))
        admits = np.logical_or.reduceat(self._admits[marks.code], moments)
        discharges = np.logical_or.reduceat(self._discharges[marks.code], moments)
        changes = admits != discharges  # both at once is a transfer, or a stay of no length
        subject, time = marks.subject[moments[changes]], marks.time[moments[changes]]
        ends = np.minimum(np.where(lasts(subject), NEVER, np.roll(time, -1)), time + self._longest)
        return subject[admits[changes]], time[admits[changes]], ends[admits[changes]]
