"""Tasks on a code's first occurrence. They have no targets once a subject has had the code.

Most occurrences of a chronic disease are repeats, and a state of few dimensions cannot say of every code whether it has
been seen. So a task on the next occurrence, alone, expects far too many first ones.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from motor_jax.corpus.store import Store
from motor_jax.corpus.targets import OCCURRENCE
from motor_jax.ragged import Ragged, firsts, lasts, records_of
from motor_jax.records.ontology import Ontology
from motor_jax.records.shard import Shard

ONSET = "onset"  # the kind of these tasks
_PREFIX = "first "


def onset_tasks(code_tasks: pl.DataFrame) -> pl.DataFrame:
    return code_tasks.with_columns(code=_PREFIX + pl.col("code"), kind=pl.lit(ONSET))


def coded_as(tasks: pl.DataFrame) -> pl.Series:
    """Each task's code. One on a first occurrence has that of its next occurrence."""
    return tasks["code"].zip_with(tasks["kind"] != ONSET, tasks["code"].str.strip_prefix(_PREFIX))


def onset_task_of(tasks: pl.DataFrame) -> np.ndarray:
    """For each task, the place of the task on its first occurrence, or -1."""
    onsets = tasks.with_row_index().filter(kind=ONSET)
    places = (_PREFIX + tasks["code"]).replace_strict(
        onsets["code"], onsets["index"].cast(pl.Int64), default=-1
    )
    return places.to_numpy()


class Onsets(NamedTuple):
    subject: np.ndarray  # rising
    task: np.ndarray
    time: np.ndarray


class OnsetFinder:
    def __init__(self, tasks: pl.DataFrame, ontology: Ontology, withheld: np.ndarray) -> None:
        codes = ontology.index(coded_as(tasks))
        self._tasks_of_code = ontology.lineage_among(np.where(tasks["kind"] == ONSET, codes, -1))
        self._counts = (self._tasks_of_code.lengths > 0) & ~withheld

    def __call__(self, shard: Shard) -> Onsets:
        """Over the whole history, before follow-up too."""
        events = shard.occurrences(self._counts)
        _, first = np.unique(events.subject.astype(np.int64) << 32 | events.code, return_index=True)
        events = events.where(first)
        tasks = self._tasks_of_code.take(events.code)
        found = Onsets(events.subject[tasks.owners], tasks.items, events.time[tasks.owners])
        order = np.lexsort(found[::-1])
        order = order[firsts(found.subject[order], found.task[order])]
        return Onsets(*(column[order] for column in found))


def with_onsets(store: Store, onsets: Onsets) -> tuple[Ragged, np.ndarray]:
    """The store's occurrences with these among them, and which of these follow some row of their subject.

    An onset is listed at the last row of each stretch of follow-up that ends at or after it. It is dated a minute
    early, so a row has a target exactly if its own minute is no later.
    """
    owner = store.rows.owners
    end = store.follow_up_end(owner, store.rows.items["time"])
    last = np.flatnonzero(lasts(owner, end))
    first = np.flatnonzero(firsts(owner, end))
    pairs = Ragged.from_owners(owner[last], len(store), np.arange(len(last))).take(onsets.subject)
    reached = onsets.time[pairs.owners] <= end[last][pairs.items]
    onset = pairs.owners[reached]
    stretch = pairs.items[reached]

    subject = onsets.subject[onset]
    row = last[stretch] - store.rows.offsets[subject]
    minute = store.minutes(subject, onsets.time[onset]) - 1
    added = records_of(OCCURRENCE, row=row, task=onsets.task[onset], minute=minute)
    items = np.concatenate([store.occurrences.items, added])
    owners = np.concatenate([store.occurrences.owners, subject])
    order = np.argsort(owners.astype(np.int64) << 32 | items["row"], kind="stable")
    is_target = np.zeros(len(onsets.time), bool)
    is_target[onset[onsets.time[onset] > store.rows.items["time"][first[stretch]]]] = True
    return Ragged.from_owners(owners[order], len(store), items[order]), is_target
