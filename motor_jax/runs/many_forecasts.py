"""Risks of many tasks for many subjects, as one long table that is written a part at a time."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from motor_jax.labels.splits import PredictionRows
from motor_jax.predictions.curves import Curves
from motor_jax.predictions.file import REASON, SPLIT
from motor_jax.records.dataset import Dataset
from motor_jax.runs.forecaster import Forecaster, death_task
from motor_jax.runs.run import Run

_HAZARDS_AT_ONCE = 2**22


def risks_of(run: Run, hazards: np.ndarray, tasks: np.ndarray, days: float) -> np.ndarray:
    """[rows, tasks], from [rows, tasks, pieces]. If death is among them, it competes with every other."""
    competing = np.zeros_like(hazards)
    for death in death_task(run):
        competing[:, tasks != death] = hazards[:, tasks == death]
    pieces = run.catalogue.piece_starts_days
    flat = (own.reshape(-1, len(pieces)) for own in (hazards, competing))
    return Curves(pieces, *flat).absolute_risk(days).reshape(hazards.shape[:2])


def forecast_parts(
    run: Run, dataset: Dataset, asked: PredictionRows, tasks: Sequence[int], horizons: Sequence[float]
) -> Iterator[pl.DataFrame]:
    """A row for each prediction time and task, a shard after another."""
    with_death = np.array(list(dict.fromkeys([*tasks, *death_task(run)])))
    forecaster = Forecaster(run, dataset, with_death)
    labels = asked.labels
    keys = labels.keys.with_columns(
        asked.split.alias(SPLIT), *[asked.reason.alias(REASON)] * bool(asked.reason.count())
    )
    codes = run.catalogue.tasks["code"].gather(list(tasks))
    kind = "absolute_risk" if death_task(run) else "risk"
    size = max(_HAZARDS_AT_ONCE // (len(with_death) * len(run.catalogue.piece_starts_days)), 1)
    subjects = dataset.find(labels.subject_ids, labels.path)
    for shard in dataset.shards(subjects, "Forecasting"):
        rows, subject = shard.holds(subjects)
        for some, hazards in forecaster.in_parts(shard, subject, labels.times[rows], size):
            own = np.repeat(rows[some], len(tasks))
            risks = [
                pl.Series(
                    f"{kind}_{days:.10g}d", risks_of(run, hazards, with_death, days)[:, : len(tasks)].ravel()
                )
                for days in dict.fromkeys(horizons)
            ]
            blank = asked.reason.gather(own).is_not_null()
            code = codes.gather(np.arange(len(own)) % len(tasks))
            yield keys[own].with_columns(code, *(risk.set(blank, None) for risk in risks))
