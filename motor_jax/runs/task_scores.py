"""How well a run predicts each of its own tasks, on tuning subjects (Appendix J.9)."""

import numpy as np
import polars as pl

from motor_jax.corpus.onsets import ONSET
from motor_jax.corpus.store import Store
from motor_jax.evaluation.outcomes import Outcomes
from motor_jax.evaluation.scoring import LEAST_EVENTS
from motor_jax.evaluation.survival import time_dependent_c
from motor_jax.io.outputs import new_file
from motor_jax.kernels.targets import MINUTES_PER_DAY
from motor_jax.messages import show_progress
from motor_jax.predictions.curves import Curves
from motor_jax.ragged import Ragged, firsts, keyed_uniform
from motor_jax.runs.embed import encode
from motor_jax.runs.run import TASK_SCORES, Run

_MOST_SUBJECTS = 4_096
_TASKS_AT_ONCE = 128


def write_task_scores(run: Run, tuning: Store) -> None:
    if not (run.path / TASK_SCORES).exists():
        with new_file(run.path / TASK_SCORES, False) as scratch:
            task_scores(run, tuning).write_parquet(scratch)


def task_scores(run: Run, tuning: Store) -> pl.DataFrame:
    """Each task's time-dependent C from one random moment of each subject, if it has enough events."""
    store = tuning.take(np.arange(0, len(tuning), -(-len(tuning) // _MOST_SUBJECTS)))
    subject = np.arange(len(store))
    tasks = len(run.tasks)
    row = (keyed_uniform(subject) * store.rows.lengths).astype(int)
    time = store.rows.items["time"][store.rows.offsets[:-1] + row]
    states = encode(run, store, subject, time)
    minute = store.minutes(subject, time)
    end = store.minutes(subject, store.follow_up_end(subject, time))
    follow_up = end - minute
    following = _next_occurrences(store, row, end, tasks)

    scores = np.full(tasks, np.nan)
    scored = np.flatnonzero(
        (following.lengths >= LEAST_EVENTS) & (run.catalogue.tasks["kind"] != ONSET).to_numpy()
    )
    for first in range(0, len(scored), _TASKS_AT_ONCE):
        some = scored[first : first + _TASKS_AT_ONCE]
        for task, hazards in zip(some, run.hazards_per_day(states, some).swapaxes(0, 1), strict=True):
            (cases, occurred) = following[task].T
            minutes = follow_up.copy()
            minutes[cases] = occurred - minute[cases]
            days = np.maximum(minutes, 1) / MINUTES_PER_DAY
            outcomes = Outcomes(days, np.isin(subject, cases), np.ones(len(days)))
            curves = Curves(run.catalogue.piece_starts_days, hazards[outcomes.order])
            scores[task] = time_dependent_c(outcomes, curves)(outcomes.sample(outcomes.weight))[0]
        show_progress("Scoring tasks", first + len(some), len(scored))
    return pl.DataFrame({"tuning_c": scores, "tuning_events": following.lengths}, nan_to_null=True)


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
