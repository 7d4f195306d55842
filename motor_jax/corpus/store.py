"""The token store: one split's timelines, rows and occurrences, as memory-mapped arrays."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from motor_jax.corpus.tokenizer import Timelines
from motor_jax.ragged import Ragged, offsets_of, spans

_LISTS = ("tokens", "facts", "rows", "occurrences")


@dataclass(frozen=True)
class Store(Timelines):
    rows: Ragged  # of ROW, in time order
    occurrences: Ragged  # of OCCURRENCE, by row

    def __len__(self) -> int:
        return len(self.subjects)

    def take(self, subjects: np.ndarray) -> "Store":
        return Store(self.subjects[subjects], *(getattr(self, name).take(subjects) for name in _LISTS))

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        np.save(folder / "subjects.npy", self.subjects)
        for name in _LISTS:
            np.save(folder / f"{name}.npy", getattr(self, name).items)
            np.save(folder / f"{name}_offsets.npy", getattr(self, name).offsets)

    @classmethod
    def open(cls, folder: Path) -> Self:
        def mapped(name: str) -> np.ndarray:
            return np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r"))  # np.memmap slices slowly

        return cls(mapped("subjects"), *(Ragged(mapped(f"{name}_offsets"), mapped(name)) for name in _LISTS))


def merge_stores(parts: list[tuple[Path, np.ndarray]], folder: Path) -> None:
    """Moves saved stores into one, in the order of the keys that come with each: one per subject.

    So the result is the same however the subjects were sharded.
    """
    stores = [Store.open(path) for path, _ in parts]
    order = np.argsort(np.concatenate([keys for _, keys in parts]))
    places = np.split(np.argsort(order), np.cumsum([len(store) for store in stores])[:-1])
    folder.mkdir()
    np.save(folder / "subjects.npy", np.concatenate([store.subjects for store in stores])[order])
    for name in _LISTS:
        lists: list[Ragged] = [getattr(store, name) for store in stores]
        offsets = offsets_of(np.concatenate([part.lengths for part in lists])[order])
        np.save(folder / f"{name}_offsets.npy", offsets)
        items = np.lib.format.open_memmap(
            folder / f"{name}.npy", "w+", lists[0].items.dtype, (int(offsets[-1]),)
        )
        for part, place in zip(lists, places, strict=True):
            items[spans(offsets[place], offsets[place + 1])] = part.items
        items.flush()
    for path, _ in parts:
        shutil.rmtree(path)
