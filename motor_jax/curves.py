"""Piecewise-constant hazards, and the predictions file that holds them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from motor_jax import tables
from motor_jax.messages import MotorError

KEYS = ["subject_id", "prediction_time"]


def exposure_days(follow_up_days: np.ndarray, piece_starts_days: np.ndarray) -> np.ndarray:
    """Days at risk in each piece, as a new last axis: U in the piecewise exponential likelihood."""
    widths = np.diff(piece_starts_days, append=np.inf)
    return np.clip(follow_up_days[..., None] - piece_starts_days, 0, widths)


def piece_of(days: np.ndarray, piece_starts_days: np.ndarray) -> np.ndarray:
    """The piece p with S_p ≤ days < E_p."""
    return np.searchsorted(piece_starts_days, days, side="right") - 1


def weighted_quantile(values: np.ndarray, weights: np.ndarray, q: np.ndarray | float) -> np.ndarray:
    """`np.quantile` of the values, each repeated `weights` times. Weights below 1 are first scaled up."""
    order = np.argsort(values)
    copies = np.cumsum(weights[order] / min(1, weights.min()))
    position = (copies[-1] - 1) * np.asarray(q)
    below, above = (
        values[order][np.minimum(np.searchsorted(copies, np.floor(position) + i, "right"), len(values) - 1)]
        for i in (0, 1)
    )
    return below + (above - below) * (position - np.floor(position))


@dataclass(frozen=True)
class Curves:
    """One hazard curve per row. The pieces start at 0, and the last never ends."""

    piece_starts_days: np.ndarray  # [pieces]
    hazards_per_day: np.ndarray  # [rows, pieces]

    def __getitem__(self, rows: np.ndarray) -> "Curves":
        return Curves(self.piece_starts_days, self.hazards_per_day[rows])

    def cumulative_hazard(self, days: np.ndarray | float) -> np.ndarray:
        """Each row's hazard integrated up to `days`: one day for all rows, or one for each."""
        # Not a matrix product, whose rounding depends on a row's place and would break ties.
        return (self.hazards_per_day * exposure_days(np.asarray(days), self.piece_starts_days)).sum(axis=1)

    def survival(self, days: float) -> np.ndarray:
        return np.exp(-self.cumulative_hazard(days))

    def risk(self, days: float) -> np.ndarray:
        return -np.expm1(-self.cumulative_hazard(days))

    def loss(self, days: np.ndarray, observed: np.ndarray, weight: np.ndarray) -> float:
        """The mean negative log likelihood of the outcomes."""
        hazard = self.hazards_per_day[np.arange(len(days)), piece_of(days, self.piece_starts_days)]
        log_hazard = np.log(np.maximum(hazard, np.finfo(np.float32).tiny))
        return float(np.average(self.cumulative_hazard(days) - observed * log_hazard, weights=weight))


def predictions_table(keys: pl.DataFrame, curves: Curves, horizons: Sequence[float] = ()) -> pl.DataFrame:
    """The predictions file's columns, with `risk_<days>d` for each horizon."""
    starts = np.tile(curves.piece_starts_days, (len(keys), 1))
    return keys.with_columns(
        list_column("piece_starts_days", starts.astype(np.float64)),
        list_column("hazards_per_day", curves.hazards_per_day.astype(np.float32)),
        *(pl.Series(f"risk_{days:.10g}d", curves.risk(days)) for days in dict.fromkeys(horizons)),
    )


def list_column(name: str, rows: np.ndarray) -> pl.Series:
    return pl.Series(name, np.ascontiguousarray(rows)).arr.to_list()


def read_predictions(path: Path) -> tuple[pl.DataFrame, Curves]:
    """The rows' keys and their curves."""
    parsers = {
        "subject_id": tables.as_id,
        "prediction_time": tables.as_time,
        "piece_starts_days": tables.as_numbers,
        "hazards_per_day": tables.as_numbers,
    }
    table = tables.read_table(path, list(parsers), parsers, "Give a Parquet file as `motor predict` writes.")
    if table.is_empty():
        raise MotorError(f"{path}: has no rows. Predict a split that has labels.")
    if empty := [column.name for column in table if column.has_nulls()]:
        raise MotorError(f"{path}: {empty[0]} is empty in some rows. Every row needs a whole curve.")
    if repeats := table.select(KEYS).is_duplicated().sum():
        raise MotorError(
            f"{path}: {repeats:,} rows share a subject_id and prediction_time. Keep one of each."
        )
    starts = table["piece_starts_days"][0].to_numpy()
    increasing = len(starts) and starts[0] == 0 and np.all(np.diff(starts) > 0)
    if not increasing or table["piece_starts_days"].n_unique() > 1:
        raise MotorError(f"{path}: piece_starts_days must rise from 0, and be the same in every row.")
    if (table["hazards_per_day"].list.len() != len(starts)).any():
        raise MotorError(f"{path}: hazards_per_day must have one value for each of the {len(starts)} pieces.")
    hazards = table["hazards_per_day"].list.to_array(len(starts)).to_numpy()
    if len(bad := np.flatnonzero(~(np.isfinite(hazards) & (hazards >= 0)).all(axis=1))):
        raise MotorError(
            f"{path}: {len(bad):,} rows have a hazard that is negative or not finite "
            f"(first: subject {table['subject_id'][int(bad[0])]}). Hazards are events per day."
        )
    return table.select(KEYS), Curves(starts, hazards)
