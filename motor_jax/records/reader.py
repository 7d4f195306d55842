"""From blocks on disk to a shard."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from motor_jax.limits import LONGEST_TOKEN_TEXT
from motor_jax.ragged import firsts
from motor_jax.records.blocks import Batch, Block, read_block
from motor_jax.records.clock import ALWAYS
from motor_jax.records.corrections import Corrector
from motor_jax.records.ontology import Ontology
from motor_jax.records.shard import NO_TEXT, Events, Shard


class Place(NamedTuple):
    """Some subjects, and the blocks that hold all their events."""

    subjects: np.ndarray
    subject_ids: np.ndarray
    blocks: list[Block]


@dataclass(frozen=True)
class Reader:
    ontology: Ontology
    corrector: Corrector

    def __call__(self, place: Place) -> Shard:
        parts, texts = [], list[str]()
        for batch in (batch for block in place.blocks for batch in read_block(block)):
            parts.append(self._events(batch, place.subject_ids, texts))
        events = Events(*map(np.concatenate, zip(*parts, strict=True)))
        return self.corrector.correct(
            place.subjects, place.subject_ids, events, pl.Series(texts, dtype=pl.String)
        )

    def _events(self, batch: Batch, subject_ids: np.ndarray, texts: list[str]) -> Events:
        """The batch's events of these subjects. Their texts are added to `texts`."""
        ids = batch.subject_id.to_numpy()
        runs = np.flatnonzero(firsts(ids))
        subject = np.searchsorted(subject_ids, ids[runs]).astype(np.int32)
        subject[subject_ids.take(subject, mode="clip") != ids[runs]] = -1
        events = Events(
            subject=np.repeat(subject, np.diff(runs, append=len(ids))),
            time=batch.time.cast(pl.Int64).fill_null(ALWAYS).to_numpy(),
            code=self.ontology.index(batch.code.values).take(batch.code.places),
            number=batch.number.cast(pl.Float32).to_numpy(writable=True),
            text=batch.text.places.astype(np.int32),
        )
        events = events.where(events.subject >= 0)

        worded = np.flatnonzero(events.text != NO_TEXT)
        used, place = np.unique(events.text[worded], return_inverse=True)
        values = batch.text.values.gather(used).str.strip_chars()
        numbers = values.cast(pl.Float64, strict=False)
        is_text = (numbers.is_null() & values.str.len_chars().is_between(1, LONGEST_TOKEN_TEXT)).to_numpy()
        unmeasured = np.isnan(events.number[worded])
        events.number[worded[unmeasured]] = numbers.cast(pl.Float32).to_numpy()[place[unmeasured]]
        events.number[np.isinf(events.number)] = np.nan
        events.text[worded] = np.where(
            unmeasured & is_text[place], len(texts) + np.cumsum(is_text)[place] - 1, NO_TEXT
        )
        texts += values.filter(is_text).to_list()
        return events
