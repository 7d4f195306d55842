"""The time pieces, and each task's event rate in them.

Both are sums over rows × tasks, computed from the sparse lists: an occurrence is the next one of its
task for a whole run of rows.
"""

from typing import NamedTuple

import numpy as np

from motor_jax.corpus.store import Store
from motor_jax.ragged import firsts, keyed_uniform, offsets_of
from motor_jax.records.clock import MINUTES_PER_DAY

MOST_OCCURRENCES = 2_000_000  # a larger store is sampled, by subject
_OPEN = 2**31


class _Runs(NamedTuple):
    task: np.ndarray
    start: np.ndarray  # rows, numbered over the whole store
    stop: np.ndarray
    minute: np.ndarray  # of the occurrence


def choose_pieces(store: Store, tasks: int, pieces: int) -> tuple[np.ndarray, np.ndarray]:
    """The minute at which each piece starts, and the log of events a day for each piece and task."""
    delays = _Delays(store, tasks)
    starts = delays.quantiles(pieces)
    totals = [np.zeros((2, tasks)), *map(delays.within, [*starts[1:], _OPEN])]
    events, exposure_minutes = np.stack(totals, axis=1)
    days = exposure_minutes / MINUTES_PER_DAY
    overall_rate = (events[-1] + 0.5) / np.maximum(days[-1], 1 / MINUTES_PER_DAY)
    # Half an event at the task's overall rate keeps an empty piece finite.
    rates = (np.diff(events, axis=0) + 0.5) / (np.diff(days, axis=0) + 0.5 / overall_rate)
    return starts.astype(np.int32), np.log(rates)


class _Delays:
    """The times from every row to each task's next occurrence, or to the end of follow-up."""

    def __init__(self, store: Store, tasks: int) -> None:
        subject = store.rows.owners
        time = store.rows.items["time"]
        end = store.follow_up_end(subject, time)
        self._tasks = tasks
        self._row_minute = store.minutes(subject, time).astype(np.int64)
        self._follow_up_minutes = store.minutes(subject, end) - self._row_minute
        self._listed = _runs(store, firsts(subject, end))
        # Rows and occurrences on one rising clock, each subject's after the last's.
        self._row_clock = subject * 2**33 + self._row_minute
        self._clock = subject.take(self._listed.start) * 2**33 + self._listed.minute
        # Past a first occurrence, rows have no target.
        self._runs = self._listed._replace(stop=self._first_row_after(self._clock, self._listed))

    def _first_row_after(self, clock: np.ndarray, runs: _Runs) -> np.ndarray:
        return np.clip(np.searchsorted(self._row_clock, clock, side="right"), runs.start, runs.stop)

    def quantiles(self, pieces: int) -> np.ndarray:
        has_rows = self._runs.stop > self._runs.start
        return _delay_quantiles(_Runs(*(column[has_rows] for column in self._runs)), self._row_minute, pieces)

    def within(self, limit_minutes: int) -> np.ndarray:
        """[2, tasks]: the events, and the minutes at risk, within so long after a row."""
        runs = self._runs
        first_with_event = self._first_row_after(self._clock - limit_minutes, runs)
        events = runs.stop - first_with_event
        # Sums over the rows before each: of their exposure if they were all censored, and of the minute of its end.
        if_censored = offsets_of(np.minimum(self._follow_up_minutes, limit_minutes))
        censored_at = if_censored + offsets_of(self._row_minute)
        after_event = censored_at.take(runs.stop) - censored_at.take(first_with_event) - events * runs.minute
        not_at_risk = if_censored.take(self._listed.stop) - if_censored.take(runs.stop)
        exposure = if_censored[-1] - np.bincount(runs.task, after_event + not_at_risk, self._tasks)
        return np.stack([np.bincount(runs.task, events, self._tasks), exposure])


def _runs(store: Store, opens: np.ndarray) -> _Runs:
    """In the order of the occurrences, so that neighbours look up rows that lie together.

    `opens` marks each subject's first row, and the first after each gap.
    """
    items = store.occurrences.items
    subject = store.occurrences.owners
    task = items["task"].astype(np.int64)
    stop = store.rows.offsets.take(subject) + items["row"] + 1
    first_row = np.maximum.accumulate(np.arange(len(opens)) * opens).take(stop - 1)
    order = np.sort(task << 32 | np.arange(len(task)))
    is_first = firsts(order >> 32)
    order = order & 0xFFFFFFFF
    before = np.empty_like(stop)
    before[order] = np.where(is_first, 0, np.roll(stop.take(order), 1))  # the task's last stop, anyone's
    return _Runs(task, np.maximum(before, first_row), stop, items["minute"].astype(np.int64))


def _delay_quantiles(runs: _Runs, row_minute: np.ndarray, pieces: int) -> np.ndarray:
    """Quantiles of observed delays, each task weighing the same. One random row stands for its run."""
    size = runs.stop - runs.start
    row = runs.start + (keyed_uniform(np.arange(len(size))) * size).astype(np.int64)
    delay = np.maximum(runs.minute - row_minute[row], 1)
    weight = size / np.bincount(runs.task, size)[runs.task]
    ordered = np.sort(delay << 32 | np.arange(len(delay)))
    through = np.cumsum(weight.take(ordered & 0xFFFFFFFF))
    edges = ordered[np.searchsorted(through, through[-1] * np.arange(pieces) / pieces)] >> 32
    return np.unique([0, *edges[1:]])
