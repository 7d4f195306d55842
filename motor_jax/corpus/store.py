"""The token store: one split's timelines, rows and occurrences, as memory-mapped arrays."""

import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.lib import format as npy

from motor_jax.corpus.tokenizer import Timelines
from motor_jax.io.arrays import map_array, read_array
from motor_jax.io.migrations import migrate_store
from motor_jax.ragged import Ragged, firsts, offsets_of

_LISTS = ("tokens", "facts", "measurements", "rows", "occurrences", "gaps")
_MOST_MAPPED_OCCURRENCES = 10_000_000


@dataclass(frozen=True)
class Store(Timelines):
    rows: Ragged  # of ROW, in time order
    occurrences: Ragged  # of OCCURRENCE, by row
    gaps: Ragged  # the times at which gaps in observation start
    folder: Path | None = field(default=None, kw_only=True)  # that it is mapped from

    def __reduce__(self) -> Any:
        """Another process maps the files for itself."""
        return object.__reduce__(self) if self.folder is None else (Store.open, (self.folder,))

    def follow_up_end(self, subject: np.ndarray, time: np.ndarray) -> np.ndarray:
        """For rows at these times: the start of the next gap, or else the end of the subject's follow-up."""
        end = self.subjects["follow_up_end"][subject]
        if not len(self.gaps.items):
            return end
        place = self.gaps.offsets[subject] + self.gaps.count_until(subject, time)
        return np.where(place < self.gaps.offsets[subject + 1], self.gaps.items.take(place, mode="clip"), end)

    def __len__(self) -> int:
        return len(self.subjects)

    def take(self, subjects: np.ndarray) -> "Store":
        lists = (getattr(self, name).take(subjects) for name in _LISTS)
        return Store(self.subjects[subjects], *lists, sets=self.sets)

    @staticmethod
    def joined(parts: Sequence[Timelines]) -> "Store":
        lists = (Ragged.joined([getattr(part, name) for part in parts]) for name in _LISTS)
        return Store(np.concatenate([part.subjects for part in parts]), *lists, sets=parts[0].sets)

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        np.save(folder / "subjects.npy", self.subjects)
        for name in _LISTS if self.sets is None else (*_LISTS, "sets"):
            np.save(folder / f"{name}.npy", getattr(self, name).items)
            np.save(folder / f"{name}_offsets.npy", getattr(self, name).offsets)

    @classmethod
    def open(cls, folder: Path) -> Self:
        arrays = migrate_store({path.stem: map_array(path) for path in folder.glob("*.npy")})
        names = [name for name in (*_LISTS, "sets") if name != "sets" or name in arrays]
        return cls(
            arrays["subjects"],
            folder=folder.resolve(),
            **{name: Ragged(arrays[f"{name}_offsets"], arrays[name]) for name in names},
        )


def merge_stores(parts: Sequence[tuple[Path, np.ndarray]], folder: Path) -> None:
    """Copies saved stores into one, in the order of the keys that come with each: one per subject.

    So the result is the same however the subjects were sharded. Only one part is in memory at a time.
    """
    order = np.argsort(np.concatenate([keys for _, keys in parts]))
    places = np.split(np.argsort(order), np.cumsum([len(keys) for _, keys in parts])[:-1])
    folder.mkdir()
    np.save(
        folder / "subjects.npy",
        np.concatenate([read_array(path / "subjects.npy") for path, _ in parts])[order],
    )
    for path in parts[0][0].glob("sets*.npy"):  # every part has the same
        shutil.copyfile(path, folder / path.name)
    with ThreadPoolExecutor() as pool:
        list(pool.map(partial(_merge_lists, [path for path, _ in parts], places, order, folder), _LISTS))


def _merge_lists(
    paths: list[Path], places: list[np.ndarray], order: np.ndarray, folder: Path, name: str
) -> None:
    lengths = [np.diff(read_array(path / f"{name}_offsets.npy")) for path in paths]
    offsets = offsets_of(np.concatenate(lengths)[order])
    np.save(folder / f"{name}_offsets.npy", offsets)
    dtype = map_array(paths[0] / f"{name}.npy").dtype
    with (folder / f"{name}.npy").open("wb") as file:
        header = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": (int(offsets[-1]),)}
        npy.write_array_header_1_0(file, header)
        first_byte = file.tell()
        for path, place, length in zip(paths, places, lengths, strict=True):
            runs = np.flatnonzero(firsts(place - np.arange(len(place))))  # of subjects that stay neighbours
            edges = (offsets_of(length)[np.append(runs, len(place))] * dtype.itemsize).tolist()
            content = read_array(path / f"{name}.npy").view(np.uint8).data
            for start, (low, high) in zip(offsets[place[runs]].tolist(), pairwise(edges), strict=True):
                file.seek(first_byte + start * dtype.itemsize)
                file.write(content[low:high])


def sample_store(folder: Path, most_occurrences: int) -> Store:
    """Evenly spaced subjects of a saved store, with about that many occurrences at most."""
    store = Store.open(folder)
    subjects = np.arange(0, len(store), -(-len(store.occurrences.items) // most_occurrences))
    # Mapped pages count as the process's memory, so the store is mapped anew for each stretch.
    stretch = store.occurrences.offsets[subjects] // _MOST_MAPPED_OCCURRENCES
    groups = np.split(subjects, np.flatnonzero(np.diff(stretch)) + 1)
    return Store.joined([Store.open(folder).take(group) for group in groups])
