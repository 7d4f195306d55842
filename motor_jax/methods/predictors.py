"""The features that a baseline leans on most, by name."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from motor_jax.methods.features.columns import Columns
from motor_jax.methods.features.counts import Matrix
from motor_jax.records import meds
from motor_jax.records.dataset import Dataset

_SHOWN = 15


class Importance(NamedTuple):
    measure: str
    form: str  # of its numbers
    of_columns: Callable[[Any, Matrix], np.ndarray]  # from a head and its training rows

    def strongest(self, head: object, columns: Columns, train: Matrix, dataset: Dataset) -> dict[str, Any]:
        values = self.of_columns(head, train)
        names = columns.names()
        descriptions = dict(meds.read_descriptions(dataset.path).rows())
        rows = [
            [names[column][1], descriptions.get(names[column][0]), float(values[column])]
            for column in np.argsort(-np.abs(values), kind="stable")[:_SHOWN]
            if values[column]
        ]
        return {"measure": self.measure, "form": self.form, "rows": rows}


def deviations(values: sparse.csr_array) -> np.ndarray:
    return np.maximum(values.power(2).mean(axis=0) - values.mean(axis=0) ** 2, 0) ** 0.5
