"""What a corpus hands on to a run: the vocabulary, the tasks and the pieces."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from motor_jax.config.schema import ModelConfig
from motor_jax.corpus.femr import SETS_FILE, FemrTokenizer, FemrVocabulary
from motor_jax.corpus.layout import CarryForward
from motor_jax.corpus.tokenizer import Tokenizer
from motor_jax.corpus.vocabulary import Vocabulary, with_composed_accents
from motor_jax.records.clock import MINUTES_PER_DAY
from motor_jax.records.dataset import Dataset

UNNAMED = "unnamed"  # the kind of an imported checkpoint's tasks

_DESCRIPTIONS = "descriptions.parquet"  # there is none if no code has one


def load_vocabulary(folder: Path) -> Vocabulary:
    return (FemrVocabulary if (folder / SETS_FILE).exists() else Vocabulary).load(folder)


def tokenizer_for(vocabulary: Vocabulary, dataset: Dataset) -> Tokenizer:
    if isinstance(vocabulary, FemrVocabulary):
        return FemrTokenizer(vocabulary, dataset)
    return Tokenizer(vocabulary, dataset.ontology)


@dataclass(frozen=True)
class Catalogue:
    vocabulary: Vocabulary
    tasks: pl.DataFrame  # code, kind, description, subjects, entropy, and log_rates: per day, in each piece
    piece_starts_minutes: np.ndarray
    descriptions: pl.DataFrame  # code and description, for those who review an export

    @property
    def names_tasks(self) -> bool:
        return UNNAMED not in self.tasks["kind"]

    @property
    def piece_starts_days(self) -> np.ndarray:
        return self.piece_starts_minutes / MINUTES_PER_DAY

    @property
    def log_rates(self) -> np.ndarray:
        """[pieces, tasks]"""
        return self.tasks["log_rates"].list.to_array(len(self.piece_starts_minutes)).to_numpy().T

    def carry_forward(self, config: ModelConfig) -> CarryForward:
        return CarryForward(
            self.vocabulary.code_numbers if config.carries_history else None, self.vocabulary.chart
        )

    def save(self, folder: Path) -> None:
        self.vocabulary.save(folder)
        self.tasks.write_parquet(folder / "tasks.parquet")
        pl.DataFrame({"start_minutes": self.piece_starts_minutes}).write_parquet(folder / "pieces.parquet")
        if len(self.descriptions):
            self.descriptions.write_parquet(folder / _DESCRIPTIONS)

    @classmethod
    def load(cls, folder: Path) -> Self:
        tasks, pieces = (
            pl.read_parquet(folder / f"{name}.parquet", glob=False) for name in ("tasks", "pieces")
        )
        descriptions = tasks.select("code", "description").clear()
        if (folder / _DESCRIPTIONS).exists():
            descriptions = pl.read_parquet(folder / _DESCRIPTIONS, glob=False)
        return cls(
            load_vocabulary(folder),
            with_composed_accents(tasks),
            pieces["start_minutes"].to_numpy(),
            descriptions,
        )
