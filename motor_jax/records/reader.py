"""From blocks on disk to a shard."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from motor_jax.limits import LONGEST_TOKEN_TEXT
from motor_jax.ragged import firsts
from motor_jax.records.blocks import Batch, RowGroups, read_block
from motor_jax.records.clock import ALWAYS
from motor_jax.records.corrections import Corrector
from motor_jax.records.maps import Renaming
from motor_jax.records.missing import is_declared
from motor_jax.records.numbers import ODD, numbers_in, odd_texts
from motor_jax.records.ontology import Ontology
from motor_jax.records.shard import LONG_TEXT, NO_TEXT, Events, Shard
from motor_jax.records.units import KEPT_APART, Units


class ShardPlan(NamedTuple):
    """Some subjects, and the blocks that hold all their events."""

    subjects: np.ndarray
    subject_ids: np.ndarray
    blocks: list[RowGroups]


@dataclass(frozen=True)
class ShardReader:
    ontology: Ontology
    corrector: Corrector
    units: Units
    renaming: Renaming
    missing_values: Sequence[str] = ()

    def __call__(self, plan: ShardPlan) -> Shard:
        parts = []
        texts = list[str]()
        for batch in (batch for block in plan.blocks for batch in read_block(block)):
            batch = _without_missing(batch, self.missing_values) if self.missing_values else batch
            parts.append(self._events(batch, plan.subject_ids, texts))
        events = Events.joined(*parts)
        spelt = pl.Series(texts, dtype=pl.String)
        shard = self.corrector.correct(plan.subjects, plan.subject_ids, events, spelt)
        if len(odd := odd_texts(events, spelt)):
            measured_codes = np.unique(events.code[~np.isnan(events.number)])
            shard.counts[ODD] = int(odd.filter(pl.col("code").is_in(measured_codes))["odd"].sum())
        if len(self.units.others):
            apart = self.ontology.index(self.units.others["apart"])
            shard.counts[KEPT_APART] = int(np.isin(events.code, apart).sum())
        return self.renaming(shard)

    def _events(self, batch: Batch, subject_ids: np.ndarray, texts: list[str]) -> Events:
        """The batch's events of these subjects. Their texts are added to `texts`."""
        ids = batch.subject_id.to_numpy()
        runs = np.flatnonzero(firsts(ids))
        subject = np.searchsorted(subject_ids, ids[runs]).astype(np.int32)
        subject[subject_ids.take(subject, mode="clip") != ids[runs]] = -1
        code = self.units.codes_of(batch)
        events = Events(
            subject=np.repeat(subject, np.diff(runs, append=len(ids))),
            time=batch.time.cast(pl.Int64).fill_null(ALWAYS).to_numpy(),
            code=self.ontology.index(code.values).take(code.indices),
            number=batch.number.cast(pl.Float32).to_numpy(writable=True),
            text=batch.text.indices.astype(np.int32),
        )
        events = events.where(events.subject >= 0)

        worded = np.flatnonzero(events.text != NO_TEXT)
        used, value = np.unique(events.text[worded], return_inverse=True)
        values = batch.text.values.gather(used).str.strip_chars()
        numbers, side = numbers_in(values)
        is_text = np.isnan(numbers) & values.str.len_chars().is_between(1, LONGEST_TOKEN_TEXT).to_numpy()
        is_text &= (values.str.to_lowercase() != "nan").to_numpy()
        # Beside a bound, a number is most often the bound itself.
        unmeasured = np.isnan(events.number[worded]) | (side[value] != NO_TEXT)
        events.number[worded[unmeasured]] = numbers[value[unmeasured]]
        events.number[np.isinf(events.number)] = np.nan
        is_long = (values.str.len_chars() > LONGEST_TOKEN_TEXT).to_numpy()
        side = np.where(np.isnan(numbers) & is_long, LONG_TEXT, side)
        text_number = len(texts) + np.cumsum(is_text) - 1
        events.text[worded] = np.where(unmeasured & is_text[value], text_number[value], side[value])
        texts += values.filter(is_text).to_list()
        return events


def _without_missing(batch: Batch, missing_values: Sequence[str]) -> Batch:
    """An event whose value is declared missing keeps its code."""
    table = batch.table().with_columns(pl.col("numeric_value").cast(pl.Float32))
    is_missing = table.select(is_declared(missing_values)).to_series()
    text = batch.text._replace(indices=np.where(is_missing, -1, batch.text.indices))
    return batch._replace(number=batch.number.set(is_missing, None), text=text)
