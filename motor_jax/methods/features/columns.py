"""What each column of a baseline's matrix means. A model stores this, and its features are computed from it."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl
from scipy import sparse

from motor_jax.config.durations import spell_period
from motor_jax.corpus.tokenizer import Tokenizer
from motor_jax.corpus.vocabulary import Vocabulary
from motor_jax.labels.file import Labels
from motor_jax.methods.features.counts import (
    Matrix,
    TokenCounter,
    age_features,
    count_vocabulary,
    sparse_rows,
)
from motor_jax.methods.features.reader import Features, ShardReader, require_memory
from motor_jax.methods.features.summaries import Summariser, recency
from motor_jax.methods.problem import Problem
from motor_jax.parallel.journal import Parts
from motor_jax.records.clock import ALWAYS, DAY
from motor_jax.records.dataset import Dataset, sample_of
from motor_jax.records.ontology import Ontology
from motor_jax.records.shard import Shard

AGE_KNOTS_YEARS = (0, 10, 20, 30, 40, 50, 60, 70, 80)
SUMMARIES = ("first", "last", "min", "max", "mean", "deviation")
_IN_WORDS = {
    "first": "first value",
    "last": "latest value",
    "min": "lowest value",
    "max": "highest value",
    "mean": "mean value",
    "deviation": "spread of values",
}
# Of the median history, so they suit hours of intensive care and years alike.
_WINDOW_SHARES = (1 / 2, 1 / 4, 1 / 12)
_VALUE_WINDOW_SHARE = 1 / 4
_MOST_ROWS_UNMEASURED = 20_000
_ROWS_MEASURED = 512


@dataclass(frozen=True)
class Columns:
    """In this order:

    1. The count of each token of `vocabulary`.
    2. For each of `windows_days`, the count of each code within it. Then, over all history and within each window, the
       number of events; the same of distinct codes; and of moments. Without windows there are none of these.
    3. Decades of age past each of `age_knots_years`, then whether age is unknown.
    4. For each code that has bins, in the vocabulary's order, each of `summaries` of its values. Then the same within
       each of `value_windows_days`. `standardised` values are centred and scaled by the edges of their code's bins.
    5. If there are windows, how lately each code was seen.
    """

    kind: ClassVar[str] = "columns"

    vocabulary: Vocabulary
    age_knots_years: tuple[float, ...] = AGE_KNOTS_YEARS
    windows_days: tuple[float, ...] = ()
    summaries: tuple[str, ...] = ()
    value_windows_days: tuple[float, ...] = ()
    standardised: bool = False

    @classmethod
    def for_baseline(cls, features: Features, problem: Problem) -> Self:
        """Those that the training labels' subjects call for."""
        train = problem.train
        corpus = problem.config.corpus
        least = min(problem.config.counts.min_subjects)
        key = (train.subject_ids.tobytes(), train.until, corpus, least)
        plain = cls(features.once(key, lambda: count_vocabulary(features.dataset, train, corpus, least)))
        if problem.config.counts.features == "plain":
            return plain
        days = features.once(
            (key, train.times.tobytes()), lambda: _median_history_days(features.dataset, train)
        )
        return replace(
            plain,
            windows_days=tuple(float(f"{share * days:.2g}") for share in _WINDOW_SHARES),
            summaries=SUMMARIES,
            value_windows_days=(float(f"{_VALUE_WINDOW_SHARE * days:.2g}"),),
            standardised=True,
        )

    @property
    def counts(self) -> int:
        """How many of the first columns are counts."""
        windows = len(self.windows_days)
        totals = 3 * (1 + windows) if windows else 0
        return len(self.vocabulary) + windows * int(self.vocabulary.is_code.sum()) + totals

    def names(self) -> list[tuple[str | None, str]]:
        """Each column's code, if it has one, and what it is in words. A text stays out, as it could name someone."""
        vocabulary = self.vocabulary
        table = vocabulary.table
        tokens = vocabulary.names.zip_with(table["text"].is_null(), table["code"] + ": one of its texts")
        codes = table["code"].filter(vocabulary.is_code).to_list()
        valued = table.drop_nulls("at_least")["code"].unique(maintain_order=True).to_list()

        def within(windows: Sequence[float]) -> list[str]:
            return ["", *(f" in the last {spell_period(days)}" for days in windows)]

        names = [(code, f"{token}, count") for code, token in zip(table["code"], tokens, strict=True)]
        spans = within(self.windows_days) if self.windows_days else []
        names += [(code, f"{code}, count{span}") for span in spans[1:] for code in codes]
        names += [
            (None, f"Number of {what}{span}") for what in ("events", "codes", "moments") for span in spans
        ]
        names += [(None, f"Age past {years:g}" if years else "Age") for years in self.age_knots_years]
        names.append((None, "Age unknown"))
        names += [
            (code, f"{code}, {_IN_WORDS[summary]}{span}")
            for span in within(self.value_windows_days)
            for code in valued
            for summary in self.summaries
        ]
        return names + [(code, f"{code}, how lately") for code in (codes if self.windows_days else [])]

    def read(self, features: Features, labels: Labels) -> Matrix:
        def count() -> Matrix:
            job = _RowMaker(self, features.dataset.ontology)
            if len(labels) > _MOST_ROWS_UNMEASURED:
                some = labels[sample_of(np.arange(len(labels)), _ROWS_MEASURED)]
                found = sparse_rows(features.dataset, some, "Measuring features", job)
                require_memory(labels, (found.data.nbytes + found.indices.nbytes) / len(some))
            return Matrix(sparse_rows(features.dataset, labels, "Counting features", job), self.counts)

        return features.once((self, labels.subject_ids.tobytes(), labels.times.tobytes()), count)

    def shard_reader(self, dataset: Dataset) -> ShardReader:
        job = _RowMaker(self, dataset.ontology)
        return lambda shard, subject, time: Matrix(job(shard, subject, time), self.counts)

    def through(self, code_map: pl.DataFrame) -> Self:
        return replace(self, vocabulary=self.vocabulary.through(code_map))

    def save(self, folder: Path) -> dict[str, Any]:
        self.vocabulary.save(folder)
        return {field.name: getattr(self, field.name) for field in fields(self)[1:]}

    @classmethod
    def load(cls, folder: Path, stored: dict[str, Any]) -> Self:
        values = (stored[field.name] for field in fields(cls)[1:])
        rest: list[Any] = [tuple(value) if isinstance(value, list) else value for value in values]
        return cls(Vocabulary.load(folder), *rest)


class _RowMaker:
    def __init__(self, columns: Columns, ontology: Ontology) -> None:
        vocabulary = columns.vocabulary
        self._columns = columns
        self._tokenizer = Tokenizer(vocabulary, ontology)
        self._counter = TokenCounter(vocabulary)
        self._summariser = Summariser(vocabulary, columns.summaries, columns.standardised, ontology)
        self._codes = vocabulary.table["code"].filter(vocabulary.is_code)
        indices = pl.int_range(len(self._codes), eager=True)
        code_column = vocabulary.table["code"].replace_strict(self._codes, indices, default=-1)
        self._code_column = code_column.to_numpy()

    def __call__(self, shard: Shard, subject: np.ndarray, time: np.ndarray) -> sparse.csr_array:
        columns = self._columns
        token = self._tokenizer.tokens(shard)
        blocks = self._counter(shard, token, subject, time, columns.windows_days)
        blocks.append(age_features(shard.birth[subject], time, columns.age_knots_years))
        if columns.summaries:
            blocks += self._summariser(shard, subject, time, columns.value_windows_days)
        if columns.windows_days:
            half_days = min(columns.windows_days)
            code = self._code_column[token]
            blocks.append(recency(shard, code, len(self._codes), subject, time, half_days))
        return sparse.hstack(blocks, "csr")


def _median_history_days(dataset: Dataset, labels: Labels) -> float:
    """Of the labels that have any, or else 1."""
    subjects = dataset.find(labels.subject_ids, labels.path)
    found = dataset.map_rows("Measuring histories", _history_days, subjects, labels.times)
    days = np.concatenate([parts["days"] for _, parts in found])
    return float(np.median(days)) if len(days) else 1.0


def _history_days(shard: Shard, subject: np.ndarray, time: np.ndarray) -> Parts:
    first = shard.history.where(shard.history.time != ALWAYS).first_time(len(shard))[subject]
    return {"days": (time - first)[first < time] / DAY}
