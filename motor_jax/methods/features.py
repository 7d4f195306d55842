"""The features of labels in one data set. Each is computed once, however many methods ask."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from motor_jax.config import Config
from motor_jax.curves import KEYS
from motor_jax.labels.file import Labels
from motor_jax.methods.columns import SUMMARIES, Columns
from motor_jax.methods.counts import Matrix, count_features, count_vocabulary, sparse_rows
from motor_jax.methods.summaries import summariser, with_summaries
from motor_jax.model.demographics import state_width
from motor_jax.pretrained.embed import states_at
from motor_jax.pretrained.run import Run
from motor_jax.records.dataset import Dataset


class Features:
    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self._counted: dict[tuple, Any] = {}
        self._states: dict[Run, tuple[pl.DataFrame, np.ndarray]] = {}

    def columns(self, train: Labels, config: Config, with_values: bool = False) -> Columns:
        """The columns that the training labels' subjects call for."""
        least = min(config.counts.min_subjects)
        vocabulary = self._once(
            (train.subject_ids.tobytes(), train.until, config.corpus, least),
            lambda: count_vocabulary(self.dataset, train, config.corpus, least),
        )
        return Columns(vocabulary, summaries=SUMMARIES if with_values else ())

    def counts(self, columns: Columns, labels: Labels) -> Matrix:
        key = (replace(columns, summaries=()), labels.subject_ids.tobytes(), labels.times.tobytes())
        matrix = self._once(key, lambda: count_features(self.dataset, labels, columns))
        if not columns.summaries:
            return matrix
        job = summariser(columns, self.dataset.ontology)
        return with_summaries(matrix, sparse_rows(self.dataset, labels, "Summarising values", job))

    def states(self, run: Run, labels: Labels) -> np.ndarray:
        """Tasks share most of their prediction times, so a pretrained run's states are kept by row."""
        if run.is_adapted:
            return states_at(run, self.dataset, labels)
        asked = pl.DataFrame(dict(zip(KEYS, [labels.subject_ids, labels.times], strict=True)))
        keys, states = self._states.get(
            run, (asked.clear(), np.zeros((0, state_width(run.config.model)), np.float32))
        )
        place = asked.join(keys.with_row_index().unique(KEYS), KEYS, "left", maintain_order="left")["index"]
        if len(new := place.is_null().arg_true().to_numpy()):
            place = place.scatter(new, np.arange(len(new)) + len(keys))
            states = np.concatenate([states, states_at(run, self.dataset, labels[new])])
            self._states[run] = pl.concat([keys, asked[new]]), states
        return states[place.to_numpy()]

    def forget_counts(self) -> None:
        """Counts follow a task's own training subjects, so the next task has no use for them."""
        self._counted.clear()

    def _once(self, key: tuple, compute: Callable[[], Any]) -> Any:
        if key not in self._counted:
            self._counted[key] = compute()
        return self._counted[key]
