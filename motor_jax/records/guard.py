"""Which subjects a run, model or classifier has learnt from, so that none of them is ever scored as held out.

A `Guard` holds up to three kinds of evidence, and `Guard.require_unseen` refuses on any of them:

- Record hashes, each of a subject's id together with a stretch of the record, or with a note. One survives a refreshed
  export, is not found in another site's subject of the same id, and gives no id to someone who lacks the record.
- Hashes of the ids alone, which a classifier of notes keeps. They find a subject none of whose notes is at hand.
- The fingerprint of the data, where there are no record hashes, as in an export. It knows only the very same data.
"""

import datetime
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import DTypeLike

from motor_jax.io.arrays import read_array
from motor_jax.messages import MotorError, reading
from motor_jax.ragged import firsts, keyed_bits, offsets_of, records_of
from motor_jax.records import meds
from motor_jax.records.clock import ALWAYS
from motor_jax.records.shard import Shard

GUARD_FILE = "subjects_seen.npy"
# `split` is the one that the subject was learnt from in, and `until` the last day that was seen, as an ordinal.
STORED_HASH = np.dtype([("key", "<u8"), ("split", "i1"), ("until", "<i4")])
UNSEEN = -1

_ID_HASHES_FILE = "subject_keys.npy"
_HASHES_EACH = 4  # of each kind of stretch
_SURE_WEIGHT = 2
_SAME_SOURCE_SHARE = 0.1  # of subjects with any match, from which a single one is no chance
_RESTORE = "Restore that split, or train again with this one."

Fingerprint = dict[str, str]  # hashes of all the `data`, and of the ids that are `held_out`


class RecordHashes(NamedTuple):
    """To look subjects up by. Matches that weigh 2 together cannot be chance."""

    subject: np.ndarray
    key: np.ndarray
    weight: np.ndarray


@dataclass(frozen=True)
class Guard:
    hashes: np.ndarray = field(default_factory=lambda: np.zeros(0, STORED_HASH))  # by key
    id_hashes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))
    # For each stage of learning that has no record hashes: its data, and the last day seen if there was a cut-off.
    stages: Sequence[tuple[Fingerprint, datetime.date | None]] = ()

    @classmethod
    def of(cls, hashes: Iterable[np.ndarray]) -> Self:
        joined = np.concatenate([np.zeros(0, STORED_HASH), *hashes])
        joined = joined[np.lexsort((-joined["until"], joined["key"]))]
        return cls(joined[firsts(joined["key"])])

    def __or__(self, other: "Guard") -> "Guard":
        hashes = Guard.of([self.hashes, other.hashes]).hashes
        return Guard(hashes, np.union1d(self.id_hashes, other.id_hashes), [*self.stages, *other.stages])

    def or_by_fingerprint(self, fingerprint: Fingerprint) -> Self:
        """Falls back on knowing the very same data, if there are no record hashes."""
        return self if len(self.hashes) else replace(self, stages=[(fingerprint, None)])

    def save(self, folder: Path) -> None:
        for name, hashes in [(GUARD_FILE, self.hashes), (_ID_HASHES_FILE, self.id_hashes)]:
            if len(hashes):
                np.save(folder / name, hashes)

    @classmethod
    def load(cls, folder: Path) -> Self:
        def read(path: Path, dtype: DTypeLike) -> np.ndarray:
            with reading(path, "Copy the folder again."):
                return read_array(path) if path.exists() else np.zeros(0, dtype)

        return cls(read(folder / GUARD_FILE, STORED_HASH), read(folder / _ID_HASHES_FILE, np.uint64))

    def matches(self, asked: RecordHashes | None, subjects: int) -> pl.DataFrame:
        """For each subject: the `weight` of its matches, its `split` or UNSEEN, and the latest `until`."""
        weight = np.zeros(subjects)
        split = np.full(subjects, UNSEEN)
        until = np.zeros(subjects, np.int64)
        if asked is not None and len(self.hashes):
            nearest = self.hashes.take(np.searchsorted(self.hashes["key"], asked.key), mode="clip")
            found = nearest["key"] == asked.key
            np.add.at(weight, asked.subject[found], asked.weight[found])
            np.maximum.at(split, asked.subject[found], nearest["split"][found])
            np.maximum.at(until, asked.subject[found], nearest["until"][found])
        return pl.DataFrame({"weight": weight, "split": split, "until": until})

    def knows_ids(self, subject_ids: np.ndarray) -> np.ndarray:
        """Whether a subject of each id was learnt from. At another site, that is someone else."""
        return np.isin(keyed_bits(subject_ids), self.id_hashes)

    def require_unseen(
        self,
        learner: object,
        data: object,
        fingerprint: Fingerprint,
        is_seen: np.ndarray | None = None,
        remedy: str = _RESTORE,
    ) -> None:
        """Refuses the very data that was learnt from if others are now held out, and any held-out subject `is_seen`."""
        held_out_then = {then["held_out"] for then, _ in self.stages if then["data"] == fingerprint["data"]}
        if is_seen is not None and is_seen.any():
            whom = f"{is_seen.sum():,} of the {len(is_seen):,} that {data} holds out"
        elif held_out_then - {fingerprint["held_out"]}:
            whom = f"the very same data as {data}"
        else:
            return
        raise MotorError(
            f"{learner}: was trained under another split, so it may have seen subjects that are now held out: "
            f"it learnt from {whom}. {remedy}"
        )

    def saw_after(self, date: datetime.date, seen: pl.DataFrame, now: Fingerprint) -> bool:
        """Whether records after that day were learnt from: of the `seen` subjects, or of this very data."""
        cut_offs = [until for then, until in self.stages if then["data"] == now["data"]]
        if any((until or datetime.date.max) > date for until in cut_offs):
            return True
        return bool((seen.filter(pl.col("split") != UNSEEN)["until"] > date.toordinal()).any())


def confirmed(matches: pl.DataFrame) -> pl.DataFrame:
    """Drops weak matches, unless so many subjects have one that the data must be from the same source."""
    if (matches["split"] != UNSEEN).sum() >= _SAME_SOURCE_SHARE * len(matches):
        return matches
    return matches.with_columns(
        split=pl.when(pl.col("weight") >= _SURE_WEIGHT).then("split").otherwise(UNSEEN)
    )


def stored_hashes(keys: np.ndarray, split: np.ndarray, until: datetime.date | None = None) -> np.ndarray:
    last_day = (until or datetime.date.max).toordinal()
    return records_of(STORED_HASH, key=keys, split=split, until=last_day)


class RecordHasher:
    """Hashes records as they were stored, which no setting changes.

    A stretch is three moments in a row with their codes and values, or four by their times alone. Those survive
    a change of terminology, and count only as weak matches.
    """

    def __init__(self, codes: pl.Series) -> None:
        self._code_hashes = np.array([zlib.crc32(code.encode()) for code in codes], np.int64)
        self._may_change = meds.is_one_of(codes, f"{meds.EXIT}|{meds.DEATHS}")

    def every(self, shard: Shard) -> RecordHashes:
        subject, _, (contents, times) = self._stretches(shard)
        subject = np.tile(subject, 2)
        stretches = np.concatenate([contents, times])
        keys = keyed_bits(shard.subject_ids[subject], stretches.view(np.int64))
        return RecordHashes(subject, keys, np.repeat([1, 0], len(contents)))

    def sample(self, shard: Shard, split: np.ndarray, until: datetime.date | None) -> np.ndarray:
        """A few for each subject, spread over the record. `split` is that of each subject of the data set."""
        subject, index, kinds = self._stretches(shard)
        moments = np.bincount(subject, minlength=len(shard))[subject]
        found = []
        for length, stretches in zip((3, 4), kinds, strict=True):
            ends_short_record = (moments < length) & (index == moments - 1) & (index > 0)
            rows = np.flatnonzero((index % length == length - 1) | ends_short_record)
            is_unique = pl.Series(stretches[rows]).is_unique()  # one that many share tells nothing
            rows = rows[is_unique.to_numpy()]
            counts = np.bincount(subject[rows], minlength=len(shard))
            rank = np.arange(len(rows)) - offsets_of(counts)[subject[rows]]
            rows = rows[firsts(subject[rows], rank * _HASHES_EACH // counts[subject[rows]])]
            keys = keyed_bits(shard.subject_ids[subject[rows]], stretches[rows].view(np.int64))
            found.append(stored_hashes(keys, split[shard.subjects[subject[rows]]], until))
        return np.concatenate(found)

    def _stretches(self, shard: Shard) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
        """For each moment: its subject, its index in the record, and the hash of each kind of stretch that it ends."""
        assert shard.stored is not None
        is_lasting = (shard.stored.time != ALWAYS) & ~self._may_change[shard.stored.code]
        events = shard.stored.where(is_lasting).in_order()
        starts = np.flatnonzero(firsts(events.subject, events.time))
        subject = events.subject[starts]
        time = events.time[starts]
        each = keyed_bits(self._code_hashes[events.code] << 31 ^ np.nan_to_num(events.number).view(np.int32))
        content = keyed_bits(time, np.add.reduceat(each, starts).view(np.int64)) if len(starts) else each
        index = np.arange(len(starts)) - offsets_of(np.bincount(subject, minlength=len(shard)))[subject]

        def ending_here(values: np.ndarray, length: int) -> np.ndarray:
            return keyed_bits(*(np.where(index >= back, np.roll(values, back), 0) for back in range(length)))

        return subject, index, [ending_here(content.view(np.int64), 3), ending_here(time, 4)]
