"""One subject's record, as a model sees it."""

from typing import Any

import numpy as np
import polars as pl

from motor_jax.corpus.catalogue import tokenizer_for
from motor_jax.corpus.vocabulary import Vocabulary
from motor_jax.io import tables
from motor_jax.io.tables.form import PLAIN
from motor_jax.messages import MotorError
from motor_jax.records import meds
from motor_jax.records.clock import ALWAYS, DAY, NEVER
from motor_jax.records.dataset import Dataset
from motor_jax.records.shard import Shard


def record_of(dataset: Dataset, subject: str) -> Shard:
    """`subject` is the id as a number, or as the text that `convert table` made the number from."""
    subject_id = tables.as_id(pl.Series([subject]), PLAIN)[0]
    if not len(found := np.flatnonzero(dataset.subject_ids == subject_id)):
        raise MotorError(f"{dataset.name}: has no subject {subject}. Spell the id as the data does.")
    (shard,) = dataset.shards(found)
    return shard


def frame_of(shard: Shard) -> dict[str, str]:
    """The dates that frame the record."""
    times = {
        "birth": shard.birth,
        "entry": shard.entry,
        "end of follow-up": shard.follow_up_end,
        "death": shard.death,
    }
    return {
        name: str(np.datetime64(int(time), "us").astype("datetime64[m]")).replace("T", " ")
        for name, (time,) in times.items()
        if time not in (ALWAYS, NEVER)
    }


def events_table(dataset: Dataset, shard: Shard) -> pl.DataFrame:
    """One subject's corrected events, with their descriptions."""
    events = shard.history
    has_age = (shard.birth != NEVER) & (events.time != ALWAYS)
    columns = {
        "time": pl.Series(events.time).replace(ALWAYS, None).cast(pl.Datetime("us")),
        "age": np.where(has_age, events.time - shard.birth, np.nan) / (365.25 * DAY),
        "code": dataset.ontology.codes.gather(events.code),
        "numeric_value": events.number,
        "text_value": shard.text_values(events),
    }
    descriptions = meds.read_descriptions(dataset.path)
    return pl.DataFrame(columns, nan_to_null=True).join(descriptions, "code", "left", maintain_order="left")


def timeline_of(
    dataset: Dataset, shard: Shard, vocabulary: Vocabulary | None, drop_repeats: bool
) -> list[dict[str, Any]]:
    """Each corrected event, and with a vocabulary the token that it becomes, in the model's order."""
    table = events_table(dataset, shard)
    if vocabulary is None:
        return table.sort("time", "code").to_dicts()
    order, seen = tokenizer_for(vocabulary, dataset).in_words(shard, drop_repeats)
    return table[order].with_columns(token=pl.Series(seen.tolist(), dtype=pl.String)).to_dicts()
