"""How well a run predicts each of its own tasks, on tuning subjects (Appendix J.9)."""

import numpy as np
import polars as pl

from motor_jax.corpus.onsets import ONSET
from motor_jax.corpus.store import Store
from motor_jax.evaluation.outcomes import Outcomes
from motor_jax.evaluation.scoring import LEAST_EVENTS
from motor_jax.evaluation.survival import time_dependent_c
from motor_jax.io.outputs import new_file
from motor_jax.messages import show_progress
from motor_jax.predictions.curves import Curves
from motor_jax.runs.run import TASK_SCORES, Run
from motor_jax.runs.tuning_sample import TuningSample

_MOST_SUBJECTS = 4_096
TASKS_AT_ONCE = 128


def write_task_scores(run: Run, tuning: Store) -> None:
    if not (run.path / TASK_SCORES).exists():
        with new_file(run.path / TASK_SCORES, True) as scratch:
            task_scores(run, tuning).write_parquet(scratch)


def task_scores(run: Run, tuning: Store) -> pl.DataFrame:
    """Each task's time-dependent C from one random moment of each subject, if it has enough events."""
    sample = TuningSample(tuning, len(run.tasks), _MOST_SUBJECTS)
    states = sample.states(run)
    scores = np.full(len(run.tasks), np.nan)
    scored = np.flatnonzero(
        (sample.occurrences >= LEAST_EVENTS) & (run.catalogue.tasks["kind"] != ONSET).to_numpy()
    )
    for first in range(0, len(scored), TASKS_AT_ONCE):
        some = scored[first : first + TASKS_AT_ONCE]
        for task, hazards in zip(some, run.hazards_per_day(states, some).swapaxes(0, 1), strict=True):
            outcomes = Outcomes(*sample.outcomes(task), np.ones(len(states)))
            curves = Curves(run.catalogue.piece_starts_days, hazards[outcomes.order])
            scores[task] = time_dependent_c(outcomes, curves)(outcomes.sample(outcomes.weight))[0]
        show_progress("Scoring tasks", first + len(some), len(scored))
    return pl.DataFrame({"tuning_c": scores, "tuning_events": sample.occurrences}, nan_to_null=True)
