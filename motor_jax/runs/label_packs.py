"""The records behind some labels, as packs of one shape that the network reads."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from jaxtyping import Array, Bool, Int

from motor_jax.corpus.layout import padded
from motor_jax.corpus.tokenizer import Timelines
from motor_jax.model.inputs import Rows, Tokens
from motor_jax.runs.queries import QueryPacks

ShardTimelines = tuple[np.ndarray, Timelines, np.ndarray]  # its labels' places, and each one's subject in it


class LabelPack(NamedTuple):
    tokens: Tokens
    rows: Rows
    label: Int[Array, " rows"]  # the place of each row's label, or 0 for padding
    is_label: Bool[Array, " rows"]


class LabelPacks(Sequence[LabelPack]):
    """Each of the `labels` is a row of exactly one pack."""

    def __init__(self, queries: QueryPacks, labels: pa.Table) -> None:
        self._queries = queries
        self.labels = labels

    def __len__(self) -> int:
        return len(self._queries)

    def __getitem__(self, index: int) -> LabelPack:  # type: ignore[override]
        asked, tokens, rows = self._queries[range(len(self))[index]]
        size = len(rows.position)
        return LabelPack(tokens, rows, padded(asked, size, 0), padded(asked >= 0, size, False, np.bool_))


def needed_timelines(
    shards: Iterable[ShardTimelines], times: np.ndarray, reach: int | None
) -> tuple[Timelines, np.ndarray]:
    """The tokens that some label's state depends on, and each label's subject among them.

    With no `reach`, a state depends on the whole history.
    """
    subjects = np.empty(len(times), np.int64)
    parts = list[Timelines]()
    for rows, timelines, subject in shards:
        token = timelines.last_token_at(subject, times[rows])
        size = len(timelines.subjects)
        first = np.full(size, token.max())
        last = np.zeros(size, np.int64)
        np.minimum.at(first, subject, token)
        np.maximum.at(last, subject, token)
        subjects[rows] = subject + sum(len(part.subjects) for part in parts)
        # One token more than the reach, for the gap before the first that counts.
        start = np.zeros_like(first) if reach is None else np.maximum(first - reach - 1, 0)
        parts.append(timelines.between(np.arange(size), start, last + 1))
    return Timelines.joined(parts), subjects
