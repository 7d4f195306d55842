"""The records of some subjects, in memory."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from motor_jax.ragged import firsts, lasts
from motor_jax.records.clock import NEVER


class Events(NamedTuple):
    subject: np.ndarray  # index into the shard's subjects
    time: np.ndarray  # ALWAYS for a static fact
    code: np.ndarray  # index into the ontology
    number: np.ndarray  # NaN where there is none
    source_row: np.ndarray  # index into the shard's texts

    def where(self, rows: np.ndarray) -> "Events":
        return Events(*(column[rows] for column in self))

    def in_order(self) -> "Events":
        """Sorted by subject, then time."""
        subject_steps = np.diff(self.subject)
        if np.all((subject_steps > 0) | ((subject_steps == 0) & (np.diff(self.time) >= 0))):
            return self
        keys = pl.DataFrame({"subject": self.subject, "time": self.time})
        return self.where(keys.select(pl.arg_sort_by("subject", "time")).to_series().to_numpy())

    def first_time(self, subjects: int) -> np.ndarray:
        """Each subject's earliest time among these ordered events, or NEVER."""
        return self._time_at(firsts(self.subject), subjects)

    def last_time(self, subjects: int) -> np.ndarray:
        """Each subject's latest time among these ordered events, or NEVER."""
        return self._time_at(lasts(self.subject), subjects)

    def _time_at(self, rows: np.ndarray, subjects: int) -> np.ndarray:
        times = np.full(subjects, NEVER)
        times[self.subject[rows]] = self.time[rows]
        return times


@dataclass(frozen=True)
class Shard:
    """Corrected events, by subject and time, and the dates that frame each subject's record."""

    subjects: np.ndarray  # index into the data set's subjects, rising
    subject_ids: np.ndarray
    birth: np.ndarray  # NEVER if unknown
    death: np.ndarray  # NEVER if unknown
    entry: np.ndarray  # ALWAYS if the record marks none
    follow_up_end: np.ndarray  # ALWAYS if the record has nothing to follow up from
    history: Events  # what models see
    markers: Events  # death and the start and end of observation: these define labels only
    texts: pl.Series
    counts: Counter[str]  # of events moved or dropped, by reason
    follow_up_counts: Counter[str]  # of subjects, by the rule that ended their follow-up

    def __len__(self) -> int:
        return len(self.subjects)

    def holds(self, subjects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of these subjects of the data set are here, and the index of each in this shard."""
        here = np.flatnonzero(np.isin(subjects, self.subjects))
        return here, np.searchsorted(self.subjects, subjects[here])
