"""The features of labels in one data set. Each is computed once, however many methods ask."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from motor_jax.labels.file import Labels
from motor_jax.labels.screening import Screener
from motor_jax.records.dataset import Dataset

T = TypeVar("T")


class Features:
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
