"""Per-subject lists of different lengths, kept flat so that no work loops over their items."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

_WORTH_A_LOOP = 200  # items in an average list


@dataclass(frozen=True)
class Ragged:
    """List `i` is `items[offsets[i]:offsets[i + 1]]`."""

    offsets: np.ndarray
    items: np.ndarray

    @classmethod
    def from_owners(cls, owner: np.ndarray, lists: int, items: np.ndarray) -> Self:
        """From items in the order of `owner`, the index of the list that each belongs to."""
        return cls(offsets_of(np.bincount(owner, minlength=lists)), items)

    @classmethod
    def joined(cls, parts: Sequence["Ragged"]) -> Self:
        lengths = np.concatenate([part.lengths for part in parts])
        return cls(offsets_of(lengths), np.concatenate([part.items for part in parts]))

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    @property
    def owners(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.offsets) - 1), self.lengths)

    def __getitem__(self, index: int) -> np.ndarray:
        return self.items[self.offsets[index] : self.offsets[index + 1]]

    def take(self, indices: np.ndarray) -> "Ragged":
        starts = self.offsets.take(indices)
        stops = self.offsets[1:].take(indices)
        return Ragged(offsets_of(stops - starts), in_ranges(self.items, starts, stops))

    def in_parts(self, longest: int) -> tuple["Ragged", np.ndarray]:
        """Each list cut into parts of at most `longest`, and each list's number of them. An empty list has one."""
        counts = np.maximum(-(-self.lengths // longest), 1)
        starts = np.repeat(self.offsets[:-1], counts) + longest * spans(np.zeros_like(counts), counts)
        return Ragged(np.append(starts, len(self.items)), self.items), counts

    def column(self, name: str) -> "Ragged":
        return Ragged(self.offsets, self.items[name])

    def count_until(self, owner: np.ndarray, value: np.ndarray) -> np.ndarray:
        """For each query, how many items of the sorted list `owner` are at most `value`."""
        start = self.offsets.take(owner)
        items = np.ascontiguousarray(self.items)
        stop = self.offsets.take(owner + 1)
        last = start - 1  # the last item known to be at most `value`
        for bit in reversed(range(int((stop - start).max(initial=0)).bit_length())):
            further = last + (1 << bit)
            last += ((further < stop) & (items.take(further, mode="clip") <= value)) * (1 << bit)
        return last + 1 - start

    def index_after(self, owner: np.ndarray, value: np.ndarray) -> np.ndarray:
        """The index in `items` of the list's first item above `value`, or else of the list's end."""
        return self.offsets.take(owner) + self.count_until(owner, value)

    def places_of(self, values: "Ragged") -> np.ndarray:
        """For each item of `values`, the index in `items` of the first of the same sorted list that is not below it."""
        if len(values.items) < _WORTH_A_LOOP * len(values.offsets):
            return self.index_after(values.owners, values.items - 1)
        return np.concatenate(
            [
                start + np.searchsorted(self[owner], values[owner])
                for owner, start in enumerate(self.offsets[:-1])
            ]
        )

    def any_between(self, owner: np.ndarray, after: np.ndarray, until: np.ndarray) -> np.ndarray:
        """Whether the sorted list `owner` has an item with `after` < item <= `until`."""
        return self.count_until(owner, until) > self.count_until(owner, after)

    def last_until(self, owner: np.ndarray, value: np.ndarray, default: int) -> np.ndarray:
        """The last item of the sorted list `owner` that is at most `value`."""
        index = self.index_after(owner, value)
        return np.append(self.items, default)[np.where(index > self.offsets[owner], index - 1, -1)]

    def first_after(self, owner: np.ndarray, value: np.ndarray, default: int) -> np.ndarray:
        """The first item of the sorted list `owner` that is above `value`."""
        index = self.index_after(owner, value)
        return np.append(self.items, default)[np.where(index < self.offsets[owner + 1], index, -1)]


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def spans(starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """`arange(start, stop)` for each pair, end to end."""
    lengths = stops - starts
    offsets = offsets_of(lengths)
    indices = np.repeat(starts - offsets[:-1], lengths)
    indices += np.arange(len(indices))
    return indices


def in_ranges(items: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """`items[start:stop]` for each pair, end to end."""
    if (stops - starts).sum() <= _WORTH_A_LOOP * len(starts) or items.ndim > 1 or items.dtype.hasobject:
        return items.take(spans(starts, stops))
    as_bytes = items.view(f"V{items.itemsize}")  # else records are copied field by field
    return np.concatenate([as_bytes[start:stop] for start, stop in zip(starts, stops, strict=True)]).view(
        items.dtype
    )


def firsts(*keys: np.ndarray) -> np.ndarray:
    """Marks the first item of each run of equal keys."""
    mask = np.zeros(len(keys[0]), bool)
    mask[:1] = True
    for key in keys:
        mask[1:] |= key[1:] != key[:-1]
    return mask


def lasts(*keys: np.ndarray) -> np.ndarray:
    """Marks the last item of each run of equal keys."""
    return np.roll(firsts(*keys), -1)


def records_of(dtype: np.dtype, **columns: np.ndarray | int) -> np.ndarray:
    """A structured array from its columns. The first gives its length."""
    records = np.empty(np.size(next(iter(columns.values()))), dtype)
    for name, column in columns.items():
        records[name] = column
    return records


def keyed_uniform(*keys: np.ndarray | int) -> np.ndarray:
    """Numbers in [0, 1) that depend on the keys alone, never on sharding or on other subjects."""
    return (keyed_bits(*keys) >> np.uint64(11)) * 2.0**-53


def keyed_bits(*keys: np.ndarray | int) -> np.ndarray:
    """A 64-bit hash of the keys. Stored files hold these, so it must never change."""
    state = np.zeros(1, np.uint64)
    for key in keys:  # one round of the SplitMix64 mixer per key
        state = state + np.asarray(key, np.int64).view(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        state ^= state >> np.uint64(31)
    return state
