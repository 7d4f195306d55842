"""A run's state at the prediction time, as features."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from motor_jax.corpus.catalogue import tokenizer_for
from motor_jax.corpus.vocabulary import Vocabulary
from motor_jax.inference.embed import encode, states_at
from motor_jax.labels.file import Labels
from motor_jax.methods.features.reader import Features, ShardReader, require_memory
from motor_jax.methods.problem import Problem
from motor_jax.model.encoder import state_width
from motor_jax.predictions.curves import KEYS
from motor_jax.records.dataset import Dataset
from motor_jax.records.shard import Shard
from motor_jax.runs.run import Run, load_run


@dataclass(frozen=True)
class States:
    kind: ClassVar[str] = "states"

    run: Run

    @classmethod
    def of_run(cls, _: Features, problem: Problem) -> Self:
        assert problem.run is not None
        return cls(problem.run)

    @property
    def vocabulary(self) -> Vocabulary:
        return self.run.vocabulary

    def read(self, features: Features, labels: Labels) -> np.ndarray:
        """Tasks share most of their prediction times, so a pretrained run's states are kept by row."""
        require_memory(labels, 4 * state_width(self.run.config.model))
        if self.run.is_adapted:
            key = (self, labels.subject_ids.tobytes(), labels.times.tobytes())
            return features.once(key, lambda: states_at(self.run, features.dataset, labels))
        shared = features.screen.shared
        if self not in features.across_tasks and shared is not None and shared is not labels:
            self.read(features, shared)
        asked = pl.DataFrame(dict(zip(KEYS, [labels.subject_ids, labels.times], strict=True)))
        no_states = np.zeros((0, state_width(self.run.config.model)), np.float32)
        keys, states = features.across_tasks.get(self, (asked.clear(), no_states))
        index = asked.join(keys.with_row_index().unique(KEYS), KEYS, "left", maintain_order="left")["index"]
        new = index.is_null().arg_true().to_numpy()
        if len(new):
            index = index.scatter(new, np.arange(len(new)) + len(keys))
            states = np.concatenate([states, states_at(self.run, features.dataset, labels[new])])
            features.across_tasks[self] = pl.concat([keys, asked[new]]), states
        return states[index.to_numpy()]

    def shard_reader(self, dataset: Dataset) -> ShardReader:
        tokenizer = tokenizer_for(self.vocabulary, dataset)

        def read(shard: Shard, subject: np.ndarray, time: np.ndarray) -> np.ndarray:
            timelines = tokenizer.timelines(shard, self.run.config.corpus.drop_repeats)
            return encode(self.run, timelines, subject, time)

        return read

    def through(self, code_map: pl.DataFrame) -> Self:
        return type(self)(self.run.through(code_map))

    def save(self, folder: Path) -> dict[str, Any]:
        self.run.save(folder / "run")
        self.run.guard.save(folder / "run")
        return {}

    @classmethod
    def load(cls, folder: Path, stored: dict[str, Any]) -> Self:
        return cls(load_run(folder / "run"))
