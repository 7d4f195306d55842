"""The scores of the PhysioNet 2019 challenge's own task, sepsis at every hour: AUROC and the challenge's utility."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from eval.results.runs import alone_in
from eval.results.sets import FIRST_ID_AT_B
from motor_jax.metrics.binary import auroc
from motor_jax.metrics.bootstrap import poisson_times_drawn
from motor_jax.predictions.curves import KEYS
from motor_jax.predictions.file import PROBABILITY
from motor_jax.records.splits import SPLITS_FILE
from motor_jax.studies.resuming import made_once

_FALSE_ALARM = -0.05


def alarm_gains(labels: pl.DataFrame) -> np.ndarray:
    """What an alarm in each row adds to the utility of Reyna et al. (2020), over silence.

    The label turns on 6 hours before the onset. An alarm's reward rises from 0 at 12 hours before the onset to 1 at 6
    hours before, and falls to 0 at 3 hours after. Over those last 9 hours, the cost of silence grows from 0 to 2.
    """
    time = pl.col("prediction_time")
    since_label = (time - time.filter("boolean_value").min().over("subject_id")).dt.total_minutes() / 60
    hours = labels.select(since_label).to_series().to_numpy() - 6
    early = np.maximum((hours + 12) / 6, _FALSE_ALARM)
    late = (3 - hours) / 9 + 2 * (hours + 6) / 9
    return np.select([np.isnan(hours), hours <= -6, hours <= 3], [_FALSE_ALARM, early, late], 0)


def best_threshold(gains: np.ndarray, risk: np.ndarray) -> float:
    """The least risk at which to raise an alarm."""
    levels, level = np.unique(-risk, return_inverse=True)
    return -levels[np.argmax(np.cumsum(np.bincount(level, gains)))]


def utility(gains: np.ndarray, is_alarm: np.ndarray, weight: np.ndarray) -> float:
    """0 for no alarms, and 1 for the best that are possible."""
    return weight @ (gains * is_alarm) / (weight @ np.maximum(gains, 0))


def scores(data: Path, labels: Path, predictions: Path, resamples: int) -> dict[str, np.ndarray]:
    """Each metric at each hospital, for the stays as they are and then for each resample of them."""
    with alone_in(predictions.parent):
        kept = made_once(
            predictions.with_stem(f"scores-{resamples}"),
            lambda path: _scores(data, labels, predictions, resamples).write_parquet(path),
        )
    return {column.name: column.to_numpy() for column in pl.read_parquet(kept)}


def _scores(data: Path, labels: Path, predictions: Path, resamples: int) -> pl.DataFrame:
    """The threshold is the best on `tuning`. In development, A's `tuning` is scored in place of its held-out stays."""
    rows = (
        pl.read_parquet(labels)
        .join(pl.read_parquet(predictions, columns=[*KEYS, PROBABILITY]), KEYS)
        .join(pl.read_parquet(data / SPLITS_FILE), "subject_id")
        .sort(KEYS)
    )
    risk = rows[PROBABILITY].to_numpy()
    gains = alarm_gains(rows)
    is_tuning = (rows["split"] == "tuning").to_numpy()
    is_alarm = risk >= best_threshold(gains[is_tuning], risk[is_tuning])
    is_at_b = rows["subject_id"].to_numpy() >= FIRST_ID_AT_B
    is_at_a = ~is_at_b & ~is_tuning if labels.stem.endswith("reserved") else is_tuning
    columns = {}
    for hospital, inside in [("A", is_at_a), ("B", is_at_b)]:
        stays, stay = np.unique(rows["subject_id"].filter(inside), return_inverse=True)
        metrics: dict[str, Callable[[np.ndarray], float]] = {
            "AUROC": auroc(rows["boolean_value"].to_numpy()[inside], risk[inside]),
            "Utility": partial(utility, gains[inside], is_alarm[inside]),
        }
        for name, metric in metrics.items():
            weights = (poisson_times_drawn(stays, number)[stay] for number in range(1 + resamples))
            columns[f"{name} at {hospital}"] = list(map(metric, weights))
    return pl.DataFrame(columns)
