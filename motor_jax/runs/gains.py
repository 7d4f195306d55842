"""Where a run beats the event rates: its gain in log likelihood for each event, by kind of task and by piece."""

from typing import NamedTuple

import numpy as np
import polars as pl

from motor_jax.corpus.kinds import kinds_of
from motor_jax.corpus.store import Store
from motor_jax.evaluation.scoring import LEAST_EVENTS
from motor_jax.messages import spell_days
from motor_jax.predictions.likelihood import event_indicators, exposure_days, likelihood_term
from motor_jax.runs.run import Run
from motor_jax.runs.task_scores import TASKS_AT_ONCE
from motor_jax.runs.tuning_sample import TuningSample

_MOST_KINDS = 12
_MOST_SUBJECTS = 1_024


class Gains(NamedTuple):
    """Each table has `name`, `events` and `gain`, and leaves out what has too few events."""

    step: int
    by_kind: pl.DataFrame
    by_piece: pl.DataFrame


def gains_of(run: Run, tuning: Store) -> Gains:
    sample = TuningSample(tuning, len(run.tasks), _MOST_SUBJECTS)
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
    pieces = pl.Series([f"from day {spell_days(start)}" for start in starts])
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
