"""The parameters that the public metrics share: what each means, and the checks of their values."""

import inspect
import textwrap
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from motor_jax.messages import MotorError
from motor_jax.metrics.horizon import Status
from motor_jax.predictions.curves import Curves

F = TypeVar("F", bound=Callable)

_MEANINGS = {
    "observed": "Whether each row had the outcome.",
    "days": "The days from each row's prediction time to its outcome, or to the end of its follow-up.",
    "hazards": "Events per day: one number for each row, or an array of rows by pieces of time.",
    "piece_starts_days": "The day on which each piece starts, rising from 0. The last piece never ends.",
    "score": "Any number for each row, where higher means that the outcome is likelier.",
    "risk": "Each row's predicted probability of the outcome.",
    "horizon_days": "The day by which the outcome counts.",
    "by_days": "The days to give the estimate at.",
    "thresholds": "Risks from which a prediction counts as positive, rising.",
    "competing": "Whether each row ended in an event, such as death, that rules out the outcome.",
    "weight": "How many copies of itself each row counts as. By default 1.",
    "scaled": "Whether to give 1 minus the score over that of predicting the overall incidence for everyone.",
}


def with_parameters(function: F) -> F:
    """Adds the section on parameters to a docstring, before its `Returns`."""
    rows = [
        f"{name}\n{textwrap.indent(_MEANINGS[name], '    ')}"
        for name in inspect.signature(function).parameters
    ]
    section = "\n".join(["Parameters", "----------", *rows])
    function.__doc__ = (inspect.getdoc(function) or "").replace("Returns\n---", f"{section}\n\nReturns\n---")
    return function


def require(holds: ArrayLike, message: str) -> None:
    if not np.all(holds):
        raise MotorError(message)


def numbers(name: str, values: ArrayLike, rows: int | None = None, most_axes: int = 1) -> np.ndarray:
    """Floats keep their precision, as it decides which of them tie."""
    array = np.asarray(values)
    require(
        array.dtype.kind in "biuf" and not np.isnan(array).any(),
        f"{name} must be numbers, with none missing.",
    )
    require(
        1 <= array.ndim <= most_axes and array.size,
        f"{name} must be a list of values, not of shape {array.shape}.",
    )
    require(rows in (None, len(array)), f"{name} has {len(array):,} rows, and observed has {rows}.")
    return array if array.dtype.kind == "f" else array.astype(float)


def _flags(name: str, values: ArrayLike, rows: int | None = None) -> np.ndarray:
    array = numbers(name, values, rows)
    require((array == 0) | (array == 1), f"{name} must be true or false, or 1 or 0.")
    return array == 1


class Observations:
    """Checked outcomes. With no `days`, they are yes/no answers."""

    def __init__(
        self,
        observed: ArrayLike,
        weight: ArrayLike | None,
        days: ArrayLike | None = None,
        competing: ArrayLike | None = None,
    ) -> None:
        self.observed = _flags("observed", observed)
        rows = len(self.observed)
        self.weight = np.ones(rows) if weight is None else numbers("weight", weight, rows).astype(float)
        require(np.isfinite(self.weight) & (self.weight > 0), "weight must be finite, and above 0.")
        self.days = None if days is None else numbers("days", days, rows)
        if self.days is not None:
            require(np.isfinite(self.days) & (self.days >= 0), "days must be finite, and 0 or more.")
        self.competing = None if competing is None else _flags("competing", competing, rows)
        if self.competing is not None:
            require(~(self.competing & self.observed), "A row cannot be both observed and competing.")

    def score(self, score: ArrayLike) -> np.ndarray:
        return numbers("score", score, len(self.observed))

    def risk(self, risk: ArrayLike) -> np.ndarray:
        array = numbers("risk", risk, len(self.observed)).astype(float)
        require((array >= 0) & (array <= 1), "risk must be between 0 and 1. Give 0.12 for 12%.")
        return array

    def curves(self, hazards: ArrayLike, piece_starts_days: ArrayLike, only_ranks: bool) -> Curves:
        rows = len(self.observed)
        starts = numbers("piece_starts_days", piece_starts_days)
        require(starts[0] == 0 and np.all(np.diff(starts) > 0), "piece_starts_days must rise from 0.")
        array = numbers("hazards", hazards, rows, most_axes=2).reshape(rows, -1)
        require(array.shape[1] == len(starts), "hazards needs one column for each of piece_starts_days.")
        require(only_ranks or np.isfinite(array) & (array >= 0), "hazards must be finite, and 0 or more.")
        return Curves(starts, array)

    def status(self, horizon_days: float | None) -> Status:
        require(
            (self.days is None) == (horizon_days is None),
            "Give both days and horizon_days, or for yes/no outcomes neither.",
        )
        require(
            horizon_days is None or 0 < horizon_days < np.inf, "horizon_days must be finite, and above 0."
        )
        return Status(self.observed, self.days, horizon_days or 0, self.competing)
