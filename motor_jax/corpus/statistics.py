"""Counts over training subjects. All are whole numbers, so their sums do not depend on sharding."""

import numpy as np
import polars as pl
from scipy import sparse

from motor_jax.records.ontology import Ontology
from motor_jax.records.shard import Events, Shard

_DROPPED_MANTISSA_BITS = 11  # leaves 12, or nearly four digits


def subjects_with(events: Events, subjects: int, ontology: Ontology) -> np.ndarray:
    """For each code, how many subjects have it or a descendant among these events."""
    ones = np.ones(len(events.code), bool)
    has = sparse.csr_array((ones, (events.subject, events.code)), (subjects, len(ontology)))
    return np.bincount((has @ ontology.lineage.astype(bool)).indices, minlength=len(ontology))


def rounded_down(number: np.ndarray) -> np.ndarray:
    """Float32 values on a grid coarse enough to count exactly in little memory."""
    bits, low = (number + np.float32(0)).view(np.uint32), np.uint32(2**_DROPPED_MANTISSA_BITS - 1)
    return (np.where(number < 0, bits + low, bits) & ~low).view(np.float32)


class CodeCounts:
    """What the vocabulary is chosen from."""

    def __init__(self, ontology: Ontology, longest_text: int) -> None:
        self.ontology = ontology
        self._longest_text = longest_text
        self.subjects = np.zeros(len(ontology), np.int64)
        self.subjects_with_number = np.zeros(len(ontology), np.int64)
        self.numbers = pl.DataFrame(schema={"code": pl.Int32, "number": pl.Float32, "count": pl.Int64})
        self.texts = pl.DataFrame(schema={"code": pl.Int32, "text": pl.String, "count": pl.Int64})

    def add(self, shard: Shard) -> None:
        history = shard.history
        self.subjects += subjects_with(history, len(shard), self.ontology)

        measured = history.where(~np.isnan(history.number))
        pairs = np.unique(measured.code.astype(np.int64) * len(shard) + measured.subject)
        self.subjects_with_number += np.bincount(pairs // len(shard), minlength=len(self.ontology))
        numbers = pl.DataFrame({"code": measured.code, "number": rounded_down(measured.number)})
        self.numbers = _counted(self.numbers, numbers)

        texts = pl.DataFrame(
            {"subject": history.subject, "code": history.code, "text": shard.texts.gather(history.source_row)}
        )
        short = texts.filter(pl.col("text").str.len_chars() <= self._longest_text)
        self.texts = _counted(self.texts, short.unique().drop("subject"))


def _counted(totals: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
    ones = rows.with_columns(count=pl.lit(1, pl.Int64))
    return pl.concat([totals, ones]).group_by(rows.columns).agg(pl.col("count").sum())
