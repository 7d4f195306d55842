"""What each column of a baseline's matrix means. A model stores this, and its features are computed from it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from motor_jax.corpus.vocabulary import Vocabulary
from motor_jax.labels.file import Labels
from motor_jax.methods.features.cache import Features
from motor_jax.methods.features.counts import Matrix, count_vocabulary, feature_counter, sparse_rows
from motor_jax.methods.features.reader import ShardReader
from motor_jax.methods.features.summaries import summariser, with_summaries
from motor_jax.methods.problem import Problem
from motor_jax.records.dataset import Dataset
from motor_jax.records.shard import Shard

AGE_KNOTS_YEARS = (0, 10, 20, 30, 40, 50, 60, 70, 80)
SUMMARIES = ("first", "last", "min", "max", "mean")


@dataclass(frozen=True)
class Columns:
    """In this order:

    1. The count of each token of `vocabulary`.
    2. Decades of age past each of `age_knots_years`, then whether age is unknown.
    3. For each code that has bins, in the vocabulary's order, each of `summaries` of its values.
    """

    kind: ClassVar[str] = "columns"

    vocabulary: Vocabulary
    age_knots_years: tuple[float, ...] = AGE_KNOTS_YEARS
    summaries: tuple[str, ...] = ()

    @classmethod
    def of_counts(cls, features: Features, problem: Problem) -> Self:
        """Those that the training labels' subjects call for."""
        train = problem.train
        corpus = problem.config.corpus
        least = min(problem.config.counts.min_subjects)
        key = (train.subject_ids.tobytes(), train.until, corpus, least)
        return cls(features.once(key, lambda: count_vocabulary(features.dataset, train, corpus, least)))

    @classmethod
    def of_counts_and_values(cls, features: Features, problem: Problem) -> Self:
        return cls(cls.of_counts(features, problem).vocabulary, summaries=SUMMARIES)

    def read(self, features: Features, labels: Labels) -> Matrix:
        dataset = features.dataset

        def count() -> Matrix:
            job = feature_counter(self.vocabulary, self.age_knots_years, dataset.ontology)
            return Matrix(sparse_rows(dataset, labels, "Counting features", job), len(self.vocabulary))

        key = (self.vocabulary, self.age_knots_years, labels.subject_ids.tobytes(), labels.times.tobytes())
        matrix = features.once(key, count)
        if not self.summaries:
            return matrix
        job = summariser(self.vocabulary, self.summaries, dataset.ontology)
        return with_summaries(matrix, sparse_rows(dataset, labels, "Summarising values", job))

    def shard_reader(self, dataset: Dataset) -> ShardReader:
        count = feature_counter(self.vocabulary, self.age_knots_years, dataset.ontology)
        summarise = summariser(self.vocabulary, self.summaries, dataset.ontology)

        def read(shard: Shard, subject: np.ndarray, time: np.ndarray) -> Matrix:
            matrix = Matrix(count(shard, subject, time), len(self.vocabulary))
            return with_summaries(matrix, summarise(shard, subject, time)) if self.summaries else matrix

        return read

    def save(self, folder: Path) -> dict[str, Any]:
        self.vocabulary.save(folder)
        return {"age_knots_years": self.age_knots_years, "summaries": self.summaries}

    @classmethod
    def load(cls, folder: Path, stored: dict[str, Any]) -> Self:
        return cls(Vocabulary.load(folder), tuple(stored["age_knots_years"]), tuple(stored["summaries"]))
