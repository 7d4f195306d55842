"""The time pieces, and each task's event rate in them.

Both are sums over rows × tasks, computed from the sparse lists: an occurrence is the next one of its
task for a whole run of rows.
"""

from typing import NamedTuple

import numpy as np

from motor_jax.corpus.store import Store
from motor_jax.kernels.targets import MINUTES_PER_DAY
from motor_jax.ragged import firsts, keyed_uniform, offsets_of

_MOST_OCCURRENCES = 5_000_000  # a larger store is sampled, by subject
_OPEN = 2**31


class _Runs(NamedTuple):
    task: np.ndarray
    start: np.ndarray  # rows, numbered over the whole store
    stop: np.ndarray
    minute: np.ndarray  # of the occurrence


def choose_pieces(store: Store, tasks: int, pieces: int) -> tuple[np.ndarray, np.ndarray]:
    """The minute at which each piece starts, and the log of events a day for each piece and task."""
    stride = -(-len(store.occurrences.items) // _MOST_OCCURRENCES)
    store = store.take(np.arange(0, len(store), stride))
    subject = store.rows.owners
    row_minute = store.minutes(subject, store.rows.items["time"]).astype(np.int64)
    end_minute = store.minutes(subject, store.subjects["follow_up_end"][subject]).astype(np.int64)
    runs = _runs(store)
    starts = _delay_quantiles(runs, row_minute, pieces)

    rows = _RowSums(subject, row_minute)
    events, exposure = np.zeros((2, len(starts) + 1, tasks))
    for edge, limit in enumerate([*starts[1:], _OPEN], 1):
        occurred, to_occurrence = rows.within(runs, runs.minute, limit)
        _, to_end = rows.within(runs, end_minute[runs.start], limit)
        events[edge] = np.bincount(runs.task, occurred, tasks)
        all_censored = np.minimum(end_minute - row_minute, limit).sum(dtype=float)
        exposure[edge] = all_censored - np.bincount(runs.task, to_end - to_occurrence, tasks)
    days = exposure / MINUTES_PER_DAY
    overall = (events[-1] + 0.5) / np.maximum(days[-1], 1 / MINUTES_PER_DAY)
    # Half an event at the task's overall rate keeps an empty piece finite.
    return starts.astype(np.int32), np.log(
        (np.diff(events, axis=0) + 0.5) / (np.diff(days, axis=0) + 0.5 / overall)
    )


def _runs(store: Store) -> _Runs:
    items = store.occurrences.items
    order = np.argsort(items["task"], kind="stable")
    subject, task = store.occurrences.owners[order], items["task"][order]
    stop = store.rows.offsets[subject] + items["row"][order] + 1
    start = np.where(firsts(task, subject), store.rows.offsets[subject], np.roll(stop, 1))
    return _Runs(task, start, stop, items["minute"][order].astype(np.int64))


def _delay_quantiles(runs: _Runs, row_minute: np.ndarray, pieces: int) -> np.ndarray:
    """Quantiles of observed delays, each task weighing the same. One random row stands for its run."""
    size = runs.stop - runs.start
    row = runs.start + (keyed_uniform(np.arange(len(size))) * size).astype(np.int64)
    delay = np.maximum(runs.minute - row_minute[row], 1)
    weight = size / np.bincount(runs.task, size)[runs.task]
    edges = np.quantile(delay, np.arange(pieces) / pieces, weights=weight, method="inverted_cdf")
    return np.unique([0, *edges[1:]])


class _RowSums:
    def __init__(self, subject: np.ndarray, minute: np.ndarray) -> None:
        self._base = subject * 2**33
        self._key = self._base + minute
        self._minutes_before = offsets_of(minute)

    def within(self, runs: _Runs, until: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
        """Over each run's rows: how many delays to `until` are under `limit`, and Σ min(delay, limit)."""
        near = np.searchsorted(self._key, self._base[runs.start] + until - limit, side="right")
        near = np.clip(near, runs.start, runs.stop)
        count = runs.stop - near
        minutes = count * until - (self._minutes_before[runs.stop] - self._minutes_before[near])
        return count, minutes + (near - runs.start) * limit
