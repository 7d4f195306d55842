"""What turns a record into a method's features, and the cache that all methods share."""

from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self, TypeVar

import numpy as np
import polars as pl

from motor_jax.corpus.vocabulary import Vocabulary
from motor_jax.labels.file import Labels
from motor_jax.labels.screening import Screener
from motor_jax.messages import TooLarge
from motor_jax.parallel.cores import free_memory
from motor_jax.records.dataset import Dataset
from motor_jax.records.shard import Shard

T = TypeVar("T")

_COPIES = 5


class Features:
    """The features of labels in one data set. Each is computed once, however many methods ask."""

    def __init__(self, dataset: Dataset, tasks: Sequence[Labels] = ()) -> None:
        self.dataset = dataset
        self.screen = Screener(dataset, tasks)
        self.across_tasks: dict[Hashable, Any] = {}
        self._of_task: dict[Hashable, Any] = {}

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        """For what follows a task's own labels."""
        if key not in self._of_task:
            self._of_task[key] = compute()
        return self._of_task[key]

    def end_task(self) -> None:
        self._of_task.clear()


def require_memory(labels: Labels, bytes_each: float) -> None:
    """For features of that size, and the copies that a fit makes of them."""
    needed, free = _COPIES * bytes_each * len(labels), free_memory()
    if needed > free:
        raise TooLarge(
            f"{labels.path}: the features of {len(labels):,} rows would need about {needed / 1e9:,.1f} GB, and "
            f"{free / 1e9:,.1f} GB are free. Lower fit.most_rows, label fewer subjects, or use a larger machine."
        )


# From a shard, and the subject and time of some rows in that order, to their features.
ShardReader = Callable[[Shard, np.ndarray, np.ndarray], Any]


class Reader(Protocol):
    """It sees only the events at or before each prediction time. A model stores it with what its columns mean."""

    kind: ClassVar[str]

    @property
    def vocabulary(self) -> Vocabulary: ...

    def read(self, features: Features, labels: Labels) -> Any:
        """A row for each label."""

    def shard_reader(self, dataset: Dataset) -> ShardReader:
        """The same for records that are already in memory."""

    def through(self, code_map: pl.DataFrame) -> Self:
        """With that map in its vocabulary."""

    def save(self, folder: Path) -> dict[str, Any]:
        """Writes its files, and returns the rest for the manifest."""

    @classmethod
    def load(cls, folder: Path, stored: dict[str, Any]) -> Self: ...
