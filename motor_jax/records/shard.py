"""The records of some subjects, in memory."""

import json
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from motor_jax.io.arrays import read_array
from motor_jax.ragged import Ragged, firsts, lasts, spans
from motor_jax.records.clock import ALWAYS, NEVER

NO_TEXT = -1
# in place of a text, for a number that is only known to lie on that side
BELOW = -2
ABOVE = -3
LONG_TEXT = -4  # in place of one that is too long to be a token
_EVENTS = ("history", "redated", "markers")
GAP = np.dtype([("subject", "<i8"), ("start", "<i8"), ("end", "<i8")])  # nothing after its start is observed
STAY = np.dtype([("subject", "<i8"), ("start", "<i8"), ("end", "<i8"), ("is_discharged", "?")])


class Events(NamedTuple):
    subject: np.ndarray  # index into the shard's subjects
    time: np.ndarray  # ALWAYS for a static fact
    code: np.ndarray  # index into the ontology
    number: np.ndarray  # NaN where there is none
    text: np.ndarray  # index into the shard's texts, or NO_TEXT, BELOW, ABOVE or LONG_TEXT

    def where(self, rows: np.ndarray) -> "Events":
        if rows.dtype == bool:
            kept = np.count_nonzero(rows)
            if kept == len(rows):
                return self
            if kept > 0.7 * len(rows):  # long runs are copied whole
                return Events(*(column[rows] for column in self))
            rows = np.flatnonzero(rows)
        return Events(*(column.take(rows) for column in self))

    @staticmethod
    def joined(*parts: "Events") -> "Events":
        return Events(*map(np.concatenate, zip(*parts, strict=True)))

    def in_order(self) -> "Events":
        """Sorted by subject, then time."""
        if self._is_ordered():
            return self
        # Corrections leave events nearly in order, where a merge sort on one key takes about one pass.
        is_dated = self.time != ALWAYS
        since = np.maximum(self.time - self.time.min(where=is_dated, initial=NEVER) + 2**20, 0)
        time_bits = 63 - int(self.subject.max()).bit_length()
        since >>= max(int(since.max()).bit_length() - time_bits, 0)
        events = self.where(np.argsort(self.subject.astype(np.int64) << time_bits | since, kind="stable"))
        return events if events._is_ordered() else events.where(np.lexsort((events.time, events.subject)))

    def _is_ordered(self) -> bool:
        subject = self.subject
        time = self.time
        falls = np.flatnonzero(time[1:] < time[:-1])
        return bool(np.all(subject[falls] != subject[falls + 1]) and np.all(subject[1:] >= subject[:-1]))

    def dated(self) -> "Events":
        """Without the static facts."""
        return self.where(self.time != ALWAYS)

    def times(self, subjects: int) -> Ragged:
        """Each subject's times among these ordered events."""
        return Ragged.from_owners(self.subject, subjects, self.time)

    def first_time(self, subjects: int) -> np.ndarray:
        """Each subject's earliest time among these ordered events, or NEVER."""
        return self._time_at(firsts(self.subject), subjects)

    def last_time(self, subjects: int) -> np.ndarray:
        """Each subject's latest time among these ordered events, or NEVER."""
        return self._time_at(lasts(self.subject), subjects)

    def _time_at(self, rows: np.ndarray, subjects: int) -> np.ndarray:
        times = np.full(subjects, NEVER)
        rows = np.flatnonzero(rows)
        times[self.subject[rows]] = self.time[rows]
        return times


@dataclass(frozen=True)
class Shard:
    """Corrected events, by subject and time, and the dates that frame each subject's record."""

    subjects: np.ndarray  # index into the data set's subjects, rising
    subject_ids: np.ndarray
    birth: np.ndarray  # NEVER if unknown
    before_birth: (
        np.ndarray
    )  # how many events of the history, at the time of birth, are in rows before the birth's
    death: np.ndarray  # NEVER if unknown
    entry: np.ndarray  # ALWAYS if the record marks none
    follow_up_start: np.ndarray  # entry, or else the first event that shows the subject was there, or NEVER
    follow_up_end: np.ndarray  # ALWAYS if the record has nothing to follow up from
    presence: np.ndarray  # where that end is inferred, the probability of being there until the data ends
    gaps: np.ndarray  # of GAP, in order. A prediction can be made again from a gap's end
    history: Events  # what models see
    stays: np.ndarray  # of STAY, in order
    redated: Events  # those of `history` that count as outcomes at another time than a model sees them
    outcome_times: np.ndarray  # that time, for each, or NEVER if it is no outcome
    markers: Events  # death and the start and end of observation: these define labels only
    texts: pl.Series
    counts: Counter[str]  # of events moved or dropped, by reason
    follow_up_counts: Counter[str]  # of subjects, by the rule that ended their follow-up
    stored: Events | None = None  # before any correction. It is not saved

    def __len__(self) -> int:
        return len(self.subjects)

    def record_start(self, events: Events) -> np.ndarray:
        """Each subject's entry, or the first of these ordered events if that is earlier, or NEVER."""
        first_event = events.dated().first_time(len(self))
        return np.minimum(first_event, np.where(self.entry == ALWAYS, NEVER, self.entry))

    def observed_until(self, subject: np.ndarray, time: np.ndarray) -> np.ndarray:
        """When the observation that each time lies in ends, or ALWAYS for a time before entry or in a gap."""
        end = self.follow_up_end.take(subject)
        if len(self.gaps):
            gaps = Ragged.from_owners(self.gaps["subject"], len(self), self.gaps)
            next_gap = gaps.column("end").index_after(subject, time)
            following = self.gaps["start"].take(next_gap, mode="clip")
            end = np.where(next_gap < gaps.offsets[subject + 1], following, end)
        return np.where((time >= self.entry.take(subject)) & (time < end), end, ALWAYS)

    def is_observed(self, subject: np.ndarray, time: np.ndarray) -> np.ndarray:
        """Whether an event at each time falls in follow-up."""
        return self.observed_until(subject, time - 1) != ALWAYS

    def occurrences(self, is_wanted: np.ndarray) -> Events:
        """The history of the codes that are marked, with each event at the time that it counts as an outcome."""
        events = self.history.where(is_wanted.take(self.history.code))
        if not (is_redated := is_wanted.take(self.redated.code)).any():
            return events
        redated = self.redated.where(is_redated)
        times = events.times(len(self))
        starts = times.index_after(redated.subject, redated.time - 1)
        stops = times.index_after(redated.subject, redated.time)
        moments, first = np.unique(starts, return_index=True)
        near = spans(moments, stops[first])
        moment_of_near = np.repeat(moments, stops[first] - moments)
        is_kept = np.ones(len(events.time), bool)
        is_kept[near] = ~np.isin(moment_of_near << 32 | events.code[near], starts << 32 | redated.code)
        counted = redated._replace(time=self.outcome_times[is_redated])
        return Events.joined(events.where(is_kept), counted.where(counted.time != NEVER)).in_order()

    def of_subjects(self, is_kept: np.ndarray) -> "Shard":
        """Without the history of the subjects that are not marked."""
        redated = is_kept[self.redated.subject]
        history = self.history.where(is_kept.take(self.history.subject))
        times = self.outcome_times[redated]
        return replace(self, history=history, redated=self.redated.where(redated), outcome_times=times)

    def observed_since(self, subject: np.ndarray, time: np.ndarray) -> np.ndarray:
        """The end of the last gap by each time, or else the subject's entry."""
        ends = Ragged.from_owners(self.gaps["subject"], len(self), self.gaps["end"])
        return np.maximum(ends.last_until(subject, time, ALWAYS), self.entry[subject])

    def save(self, folder: Path) -> None:
        arrays = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        for part in _EVENTS:
            arrays |= {f"{part}.{name}": column for name, column in getattr(self, part)._asdict().items()}
        for name, array in arrays.items():
            np.save(folder / f"{name}.npy", array)
        words = [self.texts.to_list(), self.counts, self.follow_up_counts]
        (folder / "words.json").write_text(json.dumps(words))

    @classmethod
    def load(cls, folder: Path) -> Self:
        arrays: dict[str, Any] = {path.stem: read_array(path) for path in folder.glob("*.npy")}
        events: dict[str, Any] = {
            part: Events(*(arrays.pop(f"{part}.{name}") for name in Events._fields)) for part in _EVENTS
        }
        texts, counts, follow_up = json.loads((folder / "words.json").read_text())
        return cls(
            texts=pl.Series(texts, dtype=pl.String),
            counts=Counter(counts),
            follow_up_counts=Counter(follow_up),
            **events,
            **arrays,
        )

    def text_values(self, events: Events) -> pl.Series:
        """Each event's text, or null."""
        return self.texts.gather(pl.Series(np.maximum(events.text, NO_TEXT)).replace(NO_TEXT, None))

    def texts_of(self, events: Events) -> pl.DataFrame:
        """The index, code and text of each of these events that has a text."""
        rows = np.flatnonzero(events.text > NO_TEXT)
        text = self.texts.gather(events.text[rows])
        return pl.DataFrame({"event": rows, "code": events.code[rows], "text": text})

    def holds(self, subjects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of these subjects of the data set are here, and the index of each in this shard."""
        here = np.flatnonzero(np.isin(subjects, self.subjects))
        return here, np.searchsorted(self.subjects, subjects[here])
