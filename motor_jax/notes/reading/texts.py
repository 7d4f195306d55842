"""Notes' texts, kept on disk so that memory holds only a row of numbers for each."""

import tempfile
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

LOCATION = ["text_start", "text_bytes"]  # the columns that stand for a text


class TextStore:
    """Its file has no name, so no patient data stays behind, however the process ends."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def without_text(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Stores the column `text`, and gives the rows with its location instead."""
        end = self._file.seek(0, 2)
        self._file.writelines(text.encode() for text in rows["text"])
        size = pl.col("text").str.len_bytes().cast(pl.Int64)
        return rows.with_columns(text_start=end + size.cum_sum() - size, text_bytes=size).drop("text")

    def with_text(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.with_columns(text=pl.Series(self.texts(rows)[:], dtype=pl.String)).drop(LOCATION)

    def texts(self, rows: pl.DataFrame) -> "Texts":
        return Texts(self, rows.select(LOCATION).to_numpy())

    def read(self, start: int, size: int) -> str:
        self._file.seek(start)
        return self._file.read(size).decode()


@dataclass(frozen=True)
class Texts(Sequence[str]):
    """Each is read when it is asked for."""

    store: TextStore
    locations: np.ndarray

    def __len__(self) -> int:
        return len(self.locations)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return [self.store.read(*location) for location in self.locations[index].tolist()]
        return self.store.read(*self.locations[index].tolist())

    def take(self, order: np.ndarray) -> "Texts":
        return Texts(self.store, self.locations[order])
