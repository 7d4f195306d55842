"""What every method is given, and how it chooses among its fits."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from motor_jax.config.schema import Config
from motor_jax.labels.file import Labels
from motor_jax.labels.screening import Screened
from motor_jax.labels.splits import in_split
from motor_jax.messages import MotorError
from motor_jax.methods.baselines.grids import curve_edges
from motor_jax.methods.features.reader import Features, Reader
from motor_jax.predictions.curves import Predicted
from motor_jax.records.dataset import Dataset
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
    screened: Screened | None = None  # the labels as they were given, and what the records say of them
    kept: np.ndarray | None = None  # the rows of `screened` that these are, if there were too many for all
    scratch: Path | None = None  # a folder that a stopped fit finds again
    # If the event is a competing one: what each method read for the outcome, and is to read again.
    outcome_readers: Mapping[str, Reader] = field(default_factory=dict)

    def split(self, rows: Any) -> tuple[Any, Any]:
        """Features with a row for each label, as those of train and those of tuning."""
        return rows[self.is_train], rows[~self.is_train]

    def tuning_inputs(self, features: Features, readers: Iterable[Reader]) -> dict[Reader, Any]:
        """Taken from the features of all the labels, which a fit has already read."""
        return {reader: reader.read(features, self.labels)[~self.is_train] for reader in readers}

    @cached_property
    def train(self) -> Labels:
        return self.labels[self.is_train]

    @cached_property
    def tuning(self) -> Labels:
        return self.labels[~self.is_train]

    def whole_train(self, dataset: Dataset) -> Labels:
        """With the rows that were thinned out, for a method that reads all of a subject's in one pass."""
        if self.kept is None or self.screened is None:
            return self.train
        labels = self.screened.labels
        return labels[in_split(dataset, labels, "train")].from_end_of_gap()

    @cached_property
    def edges(self) -> dict[int, np.ndarray]:
        """The grid of times for each of `counts.quantiles`."""
        return {size: curve_edges(self.train, size) for size in self.config.counts.quantiles}


class Search:
    """What a method tried, and its fit with the best likelihood on tuning. The first wins a tie.

    A fit's loss counts with the `negative_log_prior` of its settings. With few events, tuning alone would choose by
    chance.
    """

    def __init__(self, tuning: Labels) -> None:
        self._tuning = tuning
        self._loss = math.inf
        self._best: Any = None
        self.tried: list[dict[str, Any]] = []
        self.best_index = 0

    @property
    def best(self) -> Any:
        if self._best is None:
            raise MotorError(
                f"{self._tuning.path}: no fit had a finite loss on tuning. Lower the learning rates."
            )
        return self._best

    @property
    def chosen(self) -> dict[str, Any]:
        return self.tried[self.best_index]

    def add(
        self,
        settings: Mapping[str, Any],
        fitted: object,
        predicted: Predicted | None,
        negative_log_prior: float = 0,
    ) -> float:
        """`predicted` is for the tuning labels, or None if the fit diverged. Returns the loss with the prior."""
        loss = math.inf if predicted is None else self._tuning.loss(predicted)
        return self._record(settings, fitted, loss, negative_log_prior)

    def add_best_grid(
        self,
        settings: Mapping[str, Any],
        heads: Mapping[int, Head],
        predict: Callable[[Any], Predicted],
        negative_log_prior: float = 0,
    ) -> float:
        """`heads` has one fit on each grid of times, and `predict` gives a head's predictions on tuning."""
        losses = {size: self._tuning.loss(predict(head)) for size, head in heads.items()}
        size = min(losses, key=losses.__getitem__)
        return self._record({**settings, "quantiles": size}, heads[size], losses[size], negative_log_prior)

    def _record(
        self, settings: Mapping[str, Any], fitted: object, loss: float, negative_log_prior: float
    ) -> float:
        penalised_loss = loss + negative_log_prior / self._tuning.effective_rows
        if penalised_loss < self._loss:
            self._best = fitted
            self._loss = penalised_loss
            self.best_index = len(self.tried)
        self.tried.append({**settings, "tuning_loss": loss if math.isfinite(loss) else None})
        return penalised_loss
