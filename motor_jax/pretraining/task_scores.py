"""How well a run predicts its own tasks on tuning subjects: the C-index (Appendix J.9), and the gain."""

from typing import NamedTuple

import numpy as np
import polars as pl

from motor_jax.config.durations import spell_duration
from motor_jax.corpus.onsets import ONSET
from motor_jax.corpus.statistics import kinds_of
from motor_jax.corpus.store import Store
from motor_jax.evaluation.scoring import LEAST_EVENTS
from motor_jax.inference.embed import encode
from motor_jax.io.outputs import new_file
from motor_jax.kernels.targets import MINUTES_PER_DAY
from motor_jax.messages import show_progress
from motor_jax.metrics import time_dependent_c
from motor_jax.predictions.likelihood import event_indicators, exposure_days, likelihood_term
from motor_jax.ragged import Ragged, firsts, keyed_uniform
from motor_jax.runs.run import TASK_SCORES, Run

_SUBJECTS_FOR_SCORES = 4_096
_SUBJECTS_FOR_GAINS = 1_024
TASKS_AT_ONCE = 128
_MOST_KINDS = 12


class TuningSample:
    """One random moment of each of some tuning subjects, and the time from it to each task's next occurrence."""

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


def write_task_scores(run: Run, tuning: Store) -> None:
    if not (run.path / TASK_SCORES).exists():
        with new_file(run.path / TASK_SCORES, True) as scratch:
            task_scores(run, tuning).write_parquet(scratch)


def task_scores(run: Run, tuning: Store) -> pl.DataFrame:
    """Each task's time-dependent C from one random moment of each subject, if it has enough events."""
    sample = TuningSample(tuning, len(run.tasks), _SUBJECTS_FOR_SCORES)
    states = sample.states(run)
    scores = np.full(len(run.tasks), np.nan)
    scored = np.flatnonzero(
        (sample.occurrences >= LEAST_EVENTS) & (run.catalogue.tasks["kind"] != ONSET).to_numpy()
    )
    for first in range(0, len(scored), TASKS_AT_ONCE):
        some = scored[first : first + TASKS_AT_ONCE]
        for task, hazards in zip(some, run.hazards_per_day(states, some).swapaxes(0, 1), strict=True):
            days, observed = sample.outcomes(task)
            scores[task] = time_dependent_c(
                observed, days, hazards, piece_starts_days=run.catalogue.piece_starts_days
            )
        show_progress("Scoring tasks", first + len(some), len(scored))
    return pl.DataFrame({"tuning_c": scores, "tuning_events": sample.occurrences}, nan_to_null=True)


class Gains(NamedTuple):
    """Each table has `name`, `events` and `gain`, and leaves out what has too few events."""

    step: int
    by_kind: pl.DataFrame
    by_piece: pl.DataFrame


def gains_of(run: Run, tuning: Store) -> Gains:
    sample = TuningSample(tuning, len(run.tasks), _SUBJECTS_FOR_GAINS)
    states = sample.states(run)
    starts = run.catalogue.piece_starts_days
    log_rates = run.catalogue.log_rates.T
    gain, events = np.zeros((2, *log_rates.shape))
    for some in np.array_split(np.arange(len(run.tasks)), -(-len(run.tasks) // TASKS_AT_ONCE)):
        for task, hazards in zip(some, run.hazards_per_day(states, some).swapaxes(0, 1), strict=True):
            days, observed = sample.outcomes(task)
            targets = event_indicators(days, observed, starts), exposure_days(days, starts)
            theirs, _ = likelihood_term(log_rates[task], *targets)
            ours, _ = likelihood_term(np.log(np.maximum(hazards, np.finfo(float).tiny)), *targets)
            gain[task] = (theirs - ours).sum(axis=0)
            events[task] = targets[0].sum(axis=0)
    tasks = run.catalogue.tasks
    prefix = kinds_of(tasks["code"].str.strip_prefix("first ")).replace("", "other codes")
    kinds = pl.select(
        pl.when(tasks["kind"] == "code")
        .then(prefix)
        .when(tasks["kind"] == "onset")
        .then(prefix + ", first occurrence")
        .otherwise(tasks["kind"])
    ).to_series()
    pieces = pl.Series([f"from {spell_duration(start)}" if start else "from the start" for start in starts])
    by_kind = _per_event(kinds, gain.sum(axis=1), events.sum(axis=1))
    return Gains(
        run.step,
        by_kind.sort("events", descending=True, maintain_order=True).head(_MOST_KINDS),
        _per_event(pieces, gain.sum(axis=0), events.sum(axis=0)),
    )


def _per_event(names: pl.Series, gain: np.ndarray, events: np.ndarray) -> pl.DataFrame:
    table = pl.DataFrame({"name": names, "events": events.astype(int), "gain": gain})
    table = table.group_by("name", maintain_order=True).sum().filter(pl.col("events") >= LEAST_EVENTS)
    return table.with_columns(gain=pl.col("gain") / pl.col("events"))
