"""Packs that answer queries: the state of a subject at a time, from the events at or before it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from jaxtyping import Array, Bool, Int

from motor_jax.corpus.layout import (
    Capacity,
    CarryForward,
    lay_out_rows,
    lay_out_tokens,
    most_in_a_pack,
    padded,
    set_capacity,
)
from motor_jax.corpus.segments import first_fit
from motor_jax.corpus.tokenizer import Timelines
from motor_jax.model.inputs import Rows, Tokens
from motor_jax.ragged import firsts, offsets_of, spans

_LEAST_CAPACITY = 256


class QueryPacks:
    """Each query is in one pack. All of a subject's share one pass, unless its record needs several packs.

    A segment starts a `receptive_field` before its first query, and is handed the summary of the rest, so no state can
    feel where it was cut. With none, no record is cut. With a `seed`, segments are packed in a random order.
    """

    def __init__(
        self,
        timelines: Timelines,
        subject: np.ndarray,
        time: np.ndarray,
        tokens: int,
        receptive_field: int | None,
        carried: CarryForward,
        seed: int | None = None,
    ) -> None:
        token = timelines.last_token_at(subject, time)
        order = np.lexsort((token, subject))
        if receptive_field is None:
            context = int(token.max())
            capacity = max(tokens, 2 ** context.bit_length())
            stretch = np.zeros(len(order), int)
        else:
            context = receptive_field
            capacity = max(tokens, 2 * context + 2)
            is_whole = timelines.tokens.lengths[subject[order]] <= capacity
            stretch = np.where(is_whole, 0, token[order] // (capacity - context))
        new_stretch = firsts(subject[order], stretch)
        rank_in_stretch = np.arange(len(order)) - np.flatnonzero(new_stretch)[np.cumsum(new_stretch) - 1]
        starts = np.flatnonzero(rank_in_stretch % capacity == 0)
        stops = np.append(starts[1:], len(order))
        if seed is not None:
            starts, stops = np.random.default_rng(seed).permutation(np.stack([starts, stops]), axis=1)
        self._timelines = timelines
        self._subject = subject
        self._time = time
        self._token = token
        self._order = order
        self._starts = starts
        self._stops = stops
        self._owner = subject[order[starts]]
        self._ranges = np.stack(
            [np.maximum(token[order[starts]] - context, 0), token[order[stops - 1]] + 1], axis=1
        )
        self._carried = carried
        facts = carried.capacity_needed(timelines, self._owner, self._ranges[:, 0])
        self._sizes = np.stack([np.diff(self._ranges)[:, 0], stops - starts, facts], axis=1)
        # A deep network's receptive field is far longer than most records.
        capacity = min(capacity, max(tokens, 2 ** int(self._sizes[:, :2].max() - 1).bit_length()))
        # Powers of two, so that few shapes are compiled, and only one for a few subjects.
        usual = 1.5 * capacity * self._sizes.sum(axis=0) / max(self._sizes[:, 0].sum(), capacity)
        needed = np.maximum(np.maximum(np.minimum(usual, capacity), self._sizes.max(axis=0)), _LEAST_CAPACITY)
        self.capacity = np.array([capacity, *2 ** np.ceil(np.log2(needed[1:]))], np.int64)
        self._plan = first_fit(self._sizes, self.capacity)
        placed = timelines, self._owner, self._ranges
        readings = max(most_in_a_pack(carried.readings_needed(*placed), self._plan), capacity)
        members = set_capacity(*placed, self._plan)
        self._of_tokens = Capacity(capacity, self.capacity[2], 2 ** (readings - 1).bit_length(), members)

    def __len__(self) -> int:
        return len(self._plan.offsets) - 1

    def __getitem__(self, index: int) -> tuple[np.ndarray, Tokens, Rows]:
        """The places of the queries that the pack's first rows answer, and the pack."""
        segments = self._plan[index]
        rows = self.capacity[1]
        asked = self._order[spans(self._starts[segments], self._stops[segments])]
        shift = offsets_of(self._sizes[segments, 0])[:-1] - self._ranges[segments, 0]
        token = self._token[asked]
        position = np.repeat(shift, self._sizes[segments, 1]) + token
        owner = self._owner[segments]
        series = self._carried.series(self._timelines, owner, self._ranges[segments])
        return (
            asked,
            lay_out_tokens(
                self._timelines, owner, self._ranges[segments], self._of_tokens, self._carried, series
            ),
            lay_out_rows(self._timelines, self._subject[asked], token, self._time[asked], position, rows),
        )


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
    shards: Iterable[ShardTimelines], times: np.ndarray, receptive_field: int | None
) -> tuple[Timelines, np.ndarray]:
    """The tokens that some label's state depends on, and each label's subject among them.

    With no `receptive_field`, a state depends on the whole history.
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
        # One token more than that, for the gap before the first that counts.
        start = (
            np.zeros_like(first) if receptive_field is None else np.maximum(first - receptive_field - 1, 0)
        )
        parts.append(timelines.between(np.arange(size), start, last + 1))
    return Timelines.joined(parts), subjects
