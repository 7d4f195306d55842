"""Predictions with no curves, from any tool: risks by some days, or a score that only ranks."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import scipy  # it loads scipy.stats, which takes a second, only if that is used

from motor_jax.config.durations import MINUTES_IN, Horizon
from motor_jax.io import tables
from motor_jax.messages import MotorError
from motor_jax.predictions.curves import BinaryPredictions, Curves, Predicted

SCORE = "score"
_RISK = re.compile(rf"(absolute_)?risk_(\d+(?:[._]\d+)?)({'|'.join(MINUTES_IN)})")


@dataclass(frozen=True)
class Risks:
    score: np.ndarray  # higher means sooner, or likelier
    by_day: Mapping[float, np.ndarray]
    is_absolute: bool = False  # whether other events, such as death, compete

    def __getitem__(self, rows: np.ndarray) -> "Risks":
        return replace(
            self, score=self.score[rows], by_day={day: risk[rows] for day, risk in self.by_day.items()}
        )

    def ranked(self, is_binary: bool) -> Predicted:
        """Predictions in the same order, for the metrics that see nothing else."""
        rank = scipy.stats.rankdata(self.score) / (len(self.score) + 1)
        return BinaryPredictions(rank) if is_binary else Curves(np.zeros(1), rank[:, None])


Scorable = Predicted | Risks


def risk_columns(names: Sequence[str], is_binary: bool) -> list[str]:
    return [name for name in names if name == SCORE or (_RISK.fullmatch(name) and not is_binary)]


def risks_in(path: tables.Source, table: pl.DataFrame) -> Risks:
    """`table` has those columns. With no score, the risk by the last day ranks."""
    found = [match for name in table.columns if (match := _RISK.fullmatch(name))]
    is_absolute = any(match[1] for match in found)
    by_day: dict[float, pl.Series] = {
        Horizon(float(match[2].replace("_", ".")), match[3]): table[match[0]]
        for match in found
        if bool(match[1]) == is_absolute
    }
    for column in by_day.values():
        if bad := (~column.is_between(0, 1)).sum():
            raise MotorError(
                f"{path}: {bad:,} rows have a {column.name} that is not between 0 and 1. Give 0.12 for 12%, or name "
                f"the column {SCORE} if it only ranks."
            )
    score = table[SCORE] if SCORE in table else by_day[max(by_day)]
    return Risks(score.to_numpy(), {day: risk.to_numpy() for day, risk in by_day.items()}, is_absolute)


def is_absolute(predicted: Scorable) -> bool:
    if isinstance(predicted, Curves):
        return predicted.competing_hazards_per_day is not None
    return isinstance(predicted, Risks) and predicted.is_absolute


def risk_by(predicted: Scorable, days: float) -> np.ndarray | None:
    """With competing events, if the method has those. None if it gives no risk by that day."""
    if isinstance(predicted, BinaryPredictions):
        return predicted.probability
    if isinstance(predicted, Risks):
        return predicted.by_day.get(days)
    return predicted.absolute_risk(days) if is_absolute(predicted) else predicted.risk(days)
