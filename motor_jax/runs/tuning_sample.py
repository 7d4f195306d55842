"""One random moment of each of some tuning subjects, and the time from it to each task's next occurrence."""

import numpy as np

from motor_jax.corpus.store import Store
from motor_jax.kernels.targets import MINUTES_PER_DAY
from motor_jax.ragged import Ragged, firsts, keyed_uniform
from motor_jax.runs.embed import encode
from motor_jax.runs.run import Run


class TuningSample:
    def __init__(self, tuning: Store, tasks: int, most_subjects: int) -> None:
        store = self._store = tuning.take(np.arange(0, len(tuning), -(-len(tuning) // most_subjects)))
        subject = self._subject = np.arange(len(store))
        row = (keyed_uniform(subject) * store.rows.lengths).astype(int)
        self._time = store.rows.items["time"][store.rows.offsets[:-1] + row]
        self._minute = store.minutes(subject, self._time)
        self._end = store.minutes(subject, store.follow_up_end(subject, self._time))
        self._following = _next_occurrences(store, row, self._end, tasks)
        self.occurrences = self._following.lengths  # of each task

    def states(self, run: Run) -> np.ndarray:
        return encode(run, self._store, self._subject, self._time)

    def outcomes(self, task: int) -> tuple[np.ndarray, np.ndarray]:
        """Days, and whether it occurred. A first occurrence that has already happened has 0 days, and is no event."""
        cases, occurred = self._following[task].T
        minutes = self._end - self._minute
        minutes[cases] = occurred - self._minute[cases]
        is_at_risk = minutes >= 0
        return is_at_risk * np.maximum(minutes, 1) / MINUTES_PER_DAY, is_at_risk & np.isin(
            self._subject, cases
        )


def _next_occurrences(store: Store, row: np.ndarray, end: np.ndarray, tasks: int) -> Ragged:
    """For each task, pairs of a subject and the minute of its first occurrence after that subject's row."""
    items = store.occurrences.items
    owner = store.occurrences.owners
    later = np.flatnonzero((items["row"] >= row[owner]) & (items["minute"] <= end[owner]))
    later = later[np.argsort(items["task"][later], kind="stable")]
    first = later[firsts(items["task"][later], owner[later])]
    return Ragged.from_owners(
        items["task"][first], tasks, np.stack([owner[first], items["minute"][first]], 1)
    )
