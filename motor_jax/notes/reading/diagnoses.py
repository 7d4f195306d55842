"""The codes of the visit that each note was written in."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl

from motor_jax.parallel.journal import Parts
from motor_jax.records.clock import ALWAYS, DAY, NEVER, end_of_day
from motor_jax.records.dataset import Dataset
from motor_jax.records.shard import Shard
from motor_jax.records.stays import stay_at


def codes_of_visits(dataset: Dataset, notes: pl.DataFrame, patterns: Sequence[str]) -> pl.DataFrame:
    """A row for each note_id and `label`, a code that the patterns cover. A visit is a stay, or else a day."""
    job = partial(_in_shard, dataset.matching(patterns))
    subjects = dataset.find(notes["subject_id"].to_numpy(), "notes")
    times = notes["time"].to_physical().to_numpy()
    return pl.concat(
        pl.DataFrame(
            {
                "note_id": notes["note_id"].gather(rows[parts["pairs"]["note"].to_numpy()]),
                "label": dataset.ontology.codes.gather(parts["pairs"]["code"]),
            }
        )
        for rows, parts in dataset.map_rows("Finding each note's codes", job, subjects, times)
    )


def _in_shard(wanted: np.ndarray, shard: Shard, subject: np.ndarray, time: np.ndarray) -> Parts:
    def visits(subject: np.ndarray, time: np.ndarray) -> pl.DataFrame:
        """Named by their last day. What comes earlier on the day of an admission belongs to that stay."""
        now, tonight = (stay_at(shard.stays, subject, at)["end"] for at in (time, end_of_day(time)))
        end = np.select([now != NEVER, tonight != NEVER], [now, tonight], time)
        return pl.DataFrame({"subject": subject.astype(np.int64), "day": end // DAY})

    coded = shard.history.where(wanted.take(shard.history.code) & (shard.history.time != ALWAYS))
    codes = visits(coded.subject, coded.time).with_columns(code=coded.code).unique()
    return {
        "pairs": visits(subject, time)
        .with_row_index("note")
        .join(codes, ["subject", "day"])
        .select("note", "code")
    }
