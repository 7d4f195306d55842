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
    subject = store.rows.owners
    row_minute = store.minutes(subject, store.rows.items["time"]).astype(np.int64)
    end = store.follow_up_end(subject, store.rows.items["time"])
    end_minute = store.minutes(subject, end).astype(np.int64)
    runs = _runs(store, firsts(subject, end))

    # Rows and occurrences on one rising clock, each subject's after the last's.
    row_clock = subject * 2**33 + row_minute
    clock = subject.take(runs.start) * 2**33 + runs.minute
    listed_stop = runs.stop  # past a first occurrence, rows have no target
    runs = runs._replace(stop=np.clip(np.searchsorted(row_clock, clock, side="right"), runs.start, runs.stop))
    starts = _delay_quantiles(_Runs(*(column[runs.stop > runs.start] for column in runs)), row_minute, pieces)
    minutes_before = offsets_of(row_minute)
    events, exposure = np.zeros((2, len(starts) + 1, tasks))
    for edge, limit in enumerate([*starts[1:], _OPEN], 1):
        near = np.clip(np.searchsorted(row_clock, clock - limit, side="right"), runs.start, runs.stop)
        occurred = runs.stop - near  # the rows whose delay is under the limit
        to_end = offsets_of(np.minimum(end_minute - row_minute, limit))
        # For those rows, exposure ends at the occurrence, and not where it would if they were censored.
        through = to_end + minutes_before
        spared = through.take(runs.stop) - through.take(near) - occurred * runs.minute
        spared += to_end.take(listed_stop) - to_end.take(runs.stop)
        events[edge] = np.bincount(runs.task, occurred, tasks)
        exposure[edge] = to_end[-1] - np.bincount(runs.task, spared, tasks)
    days = exposure / MINUTES_PER_DAY
    overall = (events[-1] + 0.5) / np.maximum(days[-1], 1 / MINUTES_PER_DAY)
    # Half an event at the task's overall rate keeps an empty piece finite.
    return starts.astype(np.int32), np.log(
        (np.diff(events, axis=0) + 0.5) / (np.diff(days, axis=0) + 0.5 / overall)
    )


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
    before[order] = np.where(
        is_first, 0, np.roll(stop.take(order), 1)
    )  # the task's last stop, of any subject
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
