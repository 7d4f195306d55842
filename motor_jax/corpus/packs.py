"""A store as a sequence of fixed-shape packs, served through Grain."""

from typing import Any

import grain
import numpy as np

from motor_jax.corpus.layout import (
    Capacity,
    CarryForward,
    gather,
    lay_out_rows,
    lay_out_tokens,
    most_in_a_pack,
    padded,
    set_capacity,
)
from motor_jax.corpus.segments import cut_segments, first_fit, pack_capacity
from motor_jax.corpus.store import Store
from motor_jax.corpus.tokenizer import whole_minutes
from motor_jax.kernels.targets import NO_OCCURRENCE, Targets
from motor_jax.model.inputs import Pack
from motor_jax.model.tokens import VALUE_TARGETS
from motor_jax.ragged import lasts, offsets_of


class Packs:
    """Every token of the store is in exactly one pack. Which segments share one depends on `seed` alone."""

    def __init__(
        self,
        store: Store,
        tokens: int,
        tasks: int,
        seed: int,
        carried: CarryForward = CarryForward(),
        next_values: bool = False,
    ) -> None:
        self._has_next_values = next_values
        self._store = store
        self._tasks = tasks
        self._seed = seed
        self.capacity = pack_capacity(store, tokens, tasks)
        segments, sizes = cut_segments(store, self.capacity, tasks)
        self._carried = carried
        sizes[:, 3] = carried.capacity_needed(store, segments["subject"], segments["tokens"][:, 0])
        self.capacity[3] += -(-(sizes[:, 3] - store.facts.lengths[segments["subject"]]).max() // 128) * 128
        order = np.random.default_rng(seed).permutation(len(segments))
        self._segments = segments[order]
        self._plan = first_fit(sizes[order], self.capacity)
        placed = store, self._segments["subject"], self._segments["tokens"]
        readings = most_in_a_pack(carried.readings_needed(*placed), self._plan)
        members = set_capacity(*placed, self._plan)
        self._of_tokens = Capacity(tokens, self.capacity[3], (readings // 128 + 1) * 128, members)

    def __len__(self) -> int:
        return len(self._plan.offsets) - 1

    def __getitem__(self, index: int) -> Pack:
        return self._build(self._segments[self._plan[index]])

    def empty(self) -> Pack:
        """A pack of padding, which adds nothing to the loss."""
        return self._build(self._segments[:0])

    @property
    def fill(self) -> float:
        return len(self._store.tokens.items) / (len(self) * self.capacity[0])

    @property
    def longest_record(self) -> int:
        return int(self._store.tokens.lengths.max())

    def locate(self, subject: np.ndarray, token: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pack that holds that token of each subject's timeline, and its position there."""
        segments = self._segments[self._plan.items]
        starts = offsets_of(np.diff(segments["tokens"])[:, 0])
        in_store = self._store.tokens.offsets[segments["subject"]] + segments["tokens"][:, 0]
        order = np.argsort(in_store)
        wanted = self._store.tokens.offsets[subject] + token
        segment = order[np.searchsorted(in_store[order], wanted, "right") - 1]
        pack = self._plan.owners[segment]
        return pack, starts[segment] - starts[self._plan.offsets[pack]] + wanted - in_store[segment]

    def stream(self) -> grain.MapDataset:
        """The packs without end, in a new order each epoch. Any index can be read at once."""
        return grain.MapDataset.source(self).shuffle(self._seed).repeat()

    def _build(self, segments: np.ndarray) -> Pack:
        store = self._store
        subject = segments["subject"]
        _, most_rows, most_occurrences, _ = self.capacity
        rows, segment = gather(store.rows, subject, segments["rows"])
        token = rows["token"]
        time = rows["time"].copy()
        owner = subject[segment]
        position = _shift(segments["tokens"])[segment] + token
        origin = store.subjects["origin"][subject].take(segment)
        minute = whole_minutes(time - origin)
        end = store.follow_up_end(owner, time)
        follow_up = np.maximum(whole_minutes(end - origin) - minute, 1)
        row, task, occurrence_minute = self._occurrences(segments)
        series = self._carried.series(store, subject, segments["tokens"], self._has_next_values)
        next_values: Any = np.zeros((most_rows, 0, len(VALUE_TARGETS)), np.float32)
        if self._has_next_values:
            next_values = series.targets(segment, time, end, most_rows)
        return Pack(
            lay_out_tokens(store, subject, segments["tokens"], self._of_tokens, self._carried, series),
            lay_out_rows(store, owner, token, time, position, most_rows),
            Targets(
                minute=padded(minute, most_rows, 0),
                follow_up_minutes=padded(follow_up, most_rows, 0),
                ends_segment=padded(lasts(segment, end), most_rows, True, np.bool_),
                occurrence_row=padded(row, most_occurrences, most_rows),
                occurrence_task=padded(task, most_occurrences, 0),
                occurrence_minute=padded(occurrence_minute, most_occurrences, NO_OCCURRENCE),
            ),
            next_values,
        )

    def _occurrences(self, segments: np.ndarray) -> np.ndarray:
        """[3, occurrences]: row in the pack, task and minute, by row."""
        lists = self._store.occurrences
        subject = segments["subject"]
        shift = _shift(segments["rows"])
        items, segment = gather(lists, subject, segments["occurrences"])
        listed = np.stack([shift.astype(np.int32)[segment] + items["row"], items["task"], items["minute"]])

        # A cut is not censoring: a segment's last row carries each task's first occurrence after it.
        is_cut = lists.offsets[subject] + segments["occurrences"][:, 1] < lists.offsets[subject + 1]
        for cut in np.flatnonzero(is_cut & (np.diff(segments["rows"])[:, 0] > 0)):
            later = lists[subject[cut]][segments["occurrences"][cut, 1] :]
            if len(self._store.gaps[subject[cut]]):  # but a gap is
                times = self._store.rows[subject[cut]]["time"]
                ends = self._store.follow_up_end(np.full(len(times), subject[cut]), times)
                later = later[ends[later["row"]] == ends[segments["rows"][cut, 1] - 1]]
            first = np.full(self._tasks, NO_OCCURRENCE, np.int32)
            np.minimum.at(first, later["task"], np.ascontiguousarray(later["minute"]))
            task = np.flatnonzero(first != NO_OCCURRENCE)
            last_row = shift[cut] + segments["rows"][cut, 1] - 1
            at = np.searchsorted(listed[0], last_row, "right")
            carried = np.stack([np.full(len(task), last_row), task, first[task]], dtype=np.int32)
            listed = np.concatenate([listed[:, :at], carried, listed[:, at:]], axis=1)
        return listed


def _shift(ranges: np.ndarray) -> np.ndarray:
    """What turns a place within a segment's subject into a place in the pack."""
    return offsets_of(ranges[:, 1] - ranges[:, 0])[:-1] - ranges[:, 0]
