"""What every method is given, and how it chooses among its fits."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from motor_jax.config.schema import Config
from motor_jax.labels.file import Labels
from motor_jax.labels.screening import Screened
from motor_jax.messages import MotorError
from motor_jax.methods.baselines.grids import curve_edges
from motor_jax.predictions.curves import Predicted
from motor_jax.runs.run import Run

# From the features of some labels to their predictions.
Head = Callable[[Any], Predicted]


@dataclass(frozen=True)
class Problem:
    """The labels of train and tuning subjects. No method sees any other."""

    labels: Labels
    is_train: np.ndarray
    config: Config
    run: Run | None = None
    screened: Screened | None = None  # what the records say of these labels

    @cached_property
    def train(self) -> Labels:
        return self.labels[self.is_train]

    @cached_property
    def tuning(self) -> Labels:
        return self.labels[~self.is_train]

    @cached_property
    def edges(self) -> dict[int, np.ndarray]:
        """The grid of times for each of `counts.quantiles`."""
        return {size: curve_edges(self.train, size) for size in self.config.counts.quantiles}


class Search:
    """What a method tried, and its fit with the best likelihood on tuning. The first wins a tie.

    A fit's `handicap` is the log likelihood by which it must beat one with none: minus the log of a prior on its
    settings. With few events, tuning alone would choose by chance.
    """

    def __init__(self, tuning: Labels) -> None:
        self._tuning = tuning
        self._loss = math.inf
        self._best: Any = None
        self.tried: list[dict[str, Any]] = []
        self.place = 0

    @property
    def best(self) -> Any:
        if self._best is None:
            raise MotorError(
                f"{self._tuning.path}: no fit had a finite loss on tuning. Lower the learning rates."
            )
        return self._best

    @property
    def chosen(self) -> dict[str, Any]:
        return self.tried[self.place]

    def add(
        self, settings: Mapping[str, Any], fitted: object, predicted: Predicted | None, handicap: float = 0
    ) -> float:
        """`predicted` is for the tuning labels, or None if the fit diverged."""
        return self._record(
            settings, fitted, math.inf if predicted is None else self._tuning.loss(predicted), handicap
        )

    def try_grids(
        self, settings: Mapping[str, Any], heads: Mapping[int, Head], features: object, handicap: float = 0
    ) -> float:
        """Adds the best of one fit's grids of times."""
        losses = {size: self._tuning.loss(head(features)) for size, head in heads.items()}
        size = min(losses, key=losses.__getitem__)
        return self._record({**settings, "quantiles": size}, heads[size], losses[size], handicap)

    def _record(self, settings: Mapping[str, Any], fitted: object, loss: float, handicap: float) -> float:
        judged = loss + handicap / self._tuning.effective_rows
        if judged < self._loss:
            self._best = fitted
            self._loss = judged
            self.place = len(self.tried)
        self.tried.append({**settings, "tuning_loss": loss if math.isfinite(loss) else None})
        return judged
