"""What turns a record into a method's features."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self

import numpy as np
import polars as pl

from motor_jax.corpus.vocabulary import Vocabulary
from motor_jax.labels.file import Labels
from motor_jax.methods.features.cache import Features
from motor_jax.records.dataset import Dataset
from motor_jax.records.shard import Shard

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
