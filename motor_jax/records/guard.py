"""Which subjects a run or model has learnt from, so that none of them is ever scored as held out.

A subject is known by a few marks. A mark is a hash of the id together with a stretch of the record, so it survives
a refreshed export, is not found in another site's subject of the same id, and cannot be turned back into an id by
someone who lacks the record. Where there are no marks, as in an export, only the very same data is recognised.
"""

import datetime
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from motor_jax.io.arrays import read_array
from motor_jax.messages import MotorError, reading
from motor_jax.ragged import firsts, keyed_bits, offsets_of, records_of
from motor_jax.records import meds
from motor_jax.records.clock import ALWAYS
from motor_jax.records.shard import Shard

GUARD_FILE = "subjects_seen.npy"
# `split` is the one that the subject was learnt from in, and `until` the last day that was seen, as an ordinal.
MARK = np.dtype([("key", "<u8"), ("split", "i1"), ("until", "<i4")])
UNSEEN = -1

_MARKS_EACH = 4  # of each kind
_SURE_WEIGHT = 2
_SAME_SOURCE_SHARE = 0.1  # of subjects with any match, from which a single one is no chance


class Clues(NamedTuple):
    """Keys that would be marks of their subjects. Matches that weigh 2 together cannot be chance."""

    subject: np.ndarray
    key: np.ndarray
    weight: np.ndarray


@dataclass(frozen=True)
class Guard:
    marks: np.ndarray = field(default_factory=lambda: np.zeros(0, MARK))  # by key
    # For each stage of learning that has no marks: `Dataset.fingerprint`, and the last day seen if there was a cut-off.
    stages: Sequence[tuple[dict[str, str], datetime.date | None]] = ()

    @classmethod
    def of(cls, marks: Iterable[np.ndarray]) -> Self:
        joined = np.concatenate([np.zeros(0, MARK), *marks])
        joined = joined[np.lexsort((-joined["until"], joined["key"]))]
        return cls(joined[firsts(joined["key"])])

    def __or__(self, other: "Guard") -> "Guard":
        return replace(Guard.of([self.marks, other.marks]), stages=[*self.stages, *other.stages])

    def or_by_fingerprint(self, fingerprint: dict[str, str]) -> Self:
        """Falls back on knowing the very same data, if there are no marks."""
        return self if len(self.marks) else replace(self, stages=[(fingerprint, None)])

    def save(self, folder: Path) -> None:
        if len(self.marks):
            np.save(folder / GUARD_FILE, self.marks)

    @classmethod
    def load(cls, folder: Path) -> Self:
        if not (folder / GUARD_FILE).exists():
            return cls()
        with reading(folder / GUARD_FILE, "Copy the folder again."):
            return cls(read_array(folder / GUARD_FILE))

    def matches(self, clues: Clues | None, subjects: int) -> pl.DataFrame:
        """For each subject: the `weight` of its matches, its `split` or UNSEEN, and the latest `until`."""
        weight = np.zeros(subjects)
        split = np.full(subjects, UNSEEN)
        until = np.zeros(subjects, np.int64)
        if clues is not None and len(self.marks):
            nearest = self.marks.take(np.searchsorted(self.marks["key"], clues.key), mode="clip")
            found = nearest["key"] == clues.key
            np.add.at(weight, clues.subject[found], clues.weight[found])
            np.maximum.at(split, clues.subject[found], nearest["split"][found])
            np.maximum.at(until, clues.subject[found], nearest["until"][found])
        return pl.DataFrame({"weight": weight, "split": split, "until": until})

    def require_same_split(self, now: dict[str, str], source: object, data: object) -> None:
        """Refuses the very data that was learnt from, if other subjects are now held out."""
        if any(
            then["data"] == now["data"] and then["held_out"] != now["held_out"] for then, _ in self.stages
        ):
            raise MotorError(
                f"{source}: was trained on {data} under another split, so it may have seen subjects "
                "that are now held out. Restore that split, or train again with this one."
            )

    def saw_after(self, date: datetime.date, seen: pl.DataFrame, now: dict[str, str]) -> bool:
        """Whether records after that day were learnt from: of the `seen` subjects, or of this very data."""
        whole = any(
            then["data"] == now["data"] and (until or datetime.date.max) > date for then, until in self.stages
        )
        return whole or bool((seen.filter(pl.col("split") != UNSEEN)["until"] > date.toordinal()).any())


def confirmed(matches: pl.DataFrame) -> pl.DataFrame:
    """Drops weak matches, unless so many subjects have one that the data must be from the same source."""
    if (matches["split"] != UNSEEN).sum() >= _SAME_SOURCE_SHARE * len(matches):
        return matches
    return matches.with_columns(
        split=pl.when(pl.col("weight") >= _SURE_WEIGHT).then("split").otherwise(UNSEEN)
    )


def refuse_seen(seen: np.ndarray, source: object, data: object) -> None:
    """`seen` has the split in which each held-out subject was learnt from, or UNSEEN."""
    if count := np.count_nonzero(seen != UNSEEN):
        raise MotorError(
            f"{source}: was trained under another split, so it may have seen subjects that are now held out: it learnt "
            f"from {count:,} of the {len(seen):,} in {data}. Restore that split, or train again with this one."
        )


def as_marks(keys: np.ndarray, split: np.ndarray, until: datetime.date | None = None) -> np.ndarray:
    return records_of(MARK, key=keys, split=split, until=np.array((until or datetime.date.max).toordinal()))


class Marker:
    """Finds marks in records as they were stored, which no setting changes.

    A stretch is three moments in a row with their codes and values, or four by their times alone. Those survive
    a change of terminology, and count only as weak matches.
    """

    def __init__(self, codes: pl.Series) -> None:
        self._hashes = np.array([zlib.crc32(code.encode()) for code in codes], np.int64)
        self._may_change = meds.marks(codes, f"{meds.EXIT}|{meds.DEATHS}")

    def clues(self, shard: Shard) -> Clues:
        subject, _, (contents, times) = self._stretches(shard)
        subject = np.tile(subject, 2)
        stretches = np.concatenate([contents, times])
        keys = keyed_bits(shard.subject_ids[subject], stretches.view(np.int64))
        return Clues(subject, keys, np.repeat([1, 0], len(contents)))

    def marks(self, shard: Shard, split: np.ndarray, until: datetime.date | None) -> np.ndarray:
        """A few for each subject, spread over the record. `split` is that of each subject of the data set."""
        subject, place, kinds = self._stretches(shard)
        moments = np.bincount(subject, minlength=len(shard))[subject]
        found = []
        for length, stretches in zip((3, 4), kinds, strict=True):
            is_whole = (place % length == length - 1) | (
                (moments < length) & (place == moments - 1) & (place > 0)
            )
            rows = np.flatnonzero(is_whole)
            rows = rows[
                pl.Series(stretches[rows]).is_unique().to_numpy()
            ]  # one that many share tells nothing
            counts = np.bincount(subject[rows], minlength=len(shard))
            rank = np.arange(len(rows)) - offsets_of(counts)[subject[rows]]
            rows = rows[firsts(subject[rows], rank * _MARKS_EACH // counts[subject[rows]])]
            keys = keyed_bits(shard.subject_ids[subject[rows]], stretches[rows].view(np.int64))
            found.append(as_marks(keys, split[shard.subjects[subject[rows]]], until))
        return np.concatenate(found)

    def _stretches(self, shard: Shard) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
        """For each moment: its subject, its place in the record, and the hash of each kind of stretch that it ends."""
        assert shard.stored is not None
        events = shard.stored.where(
            (shard.stored.time != ALWAYS) & ~self._may_change[shard.stored.code]
        ).in_order()
        starts = np.flatnonzero(firsts(events.subject, events.time))
        subject = events.subject[starts]
        time = events.time[starts]
        each = keyed_bits(self._hashes[events.code] << 31 ^ np.nan_to_num(events.number).view(np.int32))
        content = keyed_bits(time, np.add.reduceat(each, starts).view(np.int64)) if len(starts) else each
        place = np.arange(len(starts)) - offsets_of(np.bincount(subject, minlength=len(shard)))[subject]

        def ending_here(values: np.ndarray, length: int) -> np.ndarray:
            return keyed_bits(*(np.where(place >= back, np.roll(values, back), 0) for back in range(length)))

        return subject, place, [ending_here(content.view(np.int64), 3), ending_here(time, 4)]
