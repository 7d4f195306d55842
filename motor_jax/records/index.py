"""Which subjects and codes a MEDS folder has, and which blocks hold each subject."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from motor_jax import limits
from motor_jax.io.outputs import whole_folder
from motor_jax.messages import MotorError
from motor_jax.parallel import sql
from motor_jax.parallel.journal import Parts, Work
from motor_jax.parallel.tally import Tally
from motor_jax.ragged import offsets_of
from motor_jax.records import meds
from motor_jax.records.blocks import RowGroups, blocks_of, read_block
from motor_jax.records.timing import Timing, TimingCounter
from motor_jax.records.units import count_units
from motor_jax.records.zones import Zone

SHARD_EVENTS = 1_000_000


def cut_by_size(sizes: np.ndarray, most: int) -> list[np.ndarray]:
    """The indices of consecutive items, in groups whose sizes sum to about `most`."""
    group = offsets_of(sizes)[:-1] // most
    return np.split(np.arange(len(sizes)), np.flatnonzero(np.diff(group)) + 1) if len(sizes) else []


def require_within_limits(source: object, subjects: pl.DataFrame, codes: int) -> None:
    """`subjects` has subject_id and events."""
    if len(over := subjects.filter(pl.col("events") > limits.MOST_EVENTS_PER_SUBJECT)):
        raise MotorError(
            f"{source}: subject {over['subject_id'][0]} has {over['events'][0]:,} events, and the limit is "
            f"{limits.MOST_EVENTS_PER_SUBJECT:,}. If that id stands for unknown people, remove it. Else thin "
            "its signals."
        )
    if codes > limits.MOST_CODES:
        raise MotorError(
            f"{source}: has over {limits.MOST_CODES:,} distinct codes, which is the limit. Move values, dates "
            "and free text out of the codes."
        )


@dataclass(frozen=True)
class Index:
    blocks: list[RowGroups]
    codes: pl.Series
    timing: Timing
    units: pl.DataFrame  # code, unit and count
    subject_ids: np.ndarray  # rising
    event_counts: np.ndarray
    first_block: np.ndarray
    last_block: np.ndarray
    has_exit: np.ndarray

    @classmethod
    def of(cls, files: Sequence[Path], work: Work, source: Path, zone: Zone = Zone()) -> Self:
        blocks = [block for file in files for block in blocks_of(file, zone)]
        timing = TimingCounter()
        units = _unit_tally()
        subjects = _subject_tally()
        codes = pl.Series("code", [], pl.String)
        for parts in work.map("Indexing", partial(_survey, source), _batches(blocks, 2 * SHARD_EVENTS)):
            subjects.add(parts["subjects"])
            timing.add(parts)
            units.add(parts["units"])
            codes = pl.concat([codes, parts["codes"]["code"]]).unique()
            require_within_limits(source, parts["subjects"], len(codes))
        if not len(codes):
            raise MotorError(f"{source}: its files hold no events. Export the data again.")
        table = subjects.total().sort("subject_id")
        require_within_limits(source, table, len(codes))
        columns = (column.to_numpy() for column in table)
        return cls(blocks, codes, timing.total(), units.total(), *columns)

    def plan(self, subjects: np.ndarray) -> list[tuple[np.ndarray, list[RowGroups]]]:
        """The subjects in shards of about SHARD_EVENTS events, each with the blocks that it must read."""
        subjects = subjects[np.argsort(self.first_block[subjects], kind="stable")]
        shards = []
        for group in cut_by_size(self.event_counts[subjects], SHARD_EVENTS):
            members = np.sort(subjects[group])
            opened = np.bincount(self.first_block[members], minlength=len(self.blocks) + 1)
            closed = np.bincount(self.last_block[members] + 1, minlength=len(self.blocks) + 1)
            shards.append((members, [self.blocks[at] for at in np.flatnonzero(np.cumsum(opened - closed))]))
        return shards

    def regrouped(self, work: Work, source: Path) -> "Index":
        """The index of a copy in which each subject's events lie together."""
        copies = work.scratch()
        ordered = work.scratch()
        batches = _batches(self.blocks, SHARD_EVENTS)
        copied = work.map("Copying", partial(_copy, copies), batches)
        files = [file for parts in copied for file in parts["files"]]

        def sort() -> Parts:
            with sql.connect(copies) as database:
                # Rows of one time keep their order, which FEMR's tokens depend on.
                rows = f"SELECT *, row_number() OVER () AS row FROM {sql.parquet(files)}"
                written = sql.write_by_subject(database, rows, ordered, then_by=["row"])
            return {"files": list(map(str, written))}

        return Index.of(list(map(Path, work.once("Sorting by subject", sort)["files"])), work, source)


def _batches(blocks: list[RowGroups], rows: int) -> list[dict[int, RowGroups]]:
    groups = cut_by_size(np.array([block.rows for block in blocks], np.int64), rows)
    return [{number: blocks[number] for number in group.tolist()} for group in groups]


def _subject_tally() -> Tally:
    totals = [pl.col("events").sum(), pl.col("first").min(), pl.col("last").max(), pl.col("has_exit").any()]
    return Tally(["subject_id"], *totals)


def _unit_tally() -> Tally:
    return Tally(["code", "unit"], pl.col("count").sum())


def _survey(source: Path, blocks: dict[int, RowGroups]) -> Parts:
    subjects = _subject_tally()
    codes = pl.Series("code", [], pl.String)
    timing = TimingCounter()
    units = _unit_tally()
    for number, block in blocks.items():
        for batch in read_block(block, ["time", "code", "text_value"]):
            timing.add_events(batch)
            units.add(count_units(batch))
            is_exit = meds.is_one_of(batch.code.values, meds.EXIT)[batch.code.indices]
            exited = batch.subject_id.filter(batch.time.is_not_null() & pl.Series(is_exit)).implode()
            runs = batch.subject_id.rle().struct.unnest().rename({"value": "subject_id"})
            sizes = runs.group_by("subject_id").agg(events=pl.col("len").cast(pl.Int64).sum())
            has_exit = pl.col("subject_id").is_in(exited)
            subjects.add(sizes.with_columns(first=number, last=number, has_exit=has_exit))
            is_used = np.bincount(batch.code.indices, minlength=len(batch.code.values)) > 0
            codes = pl.concat([codes, batch.code.values.filter(is_used)]).unique()
            require_within_limits(source, sizes, len(codes))
    return {"subjects": subjects.total(), "codes": codes.to_frame(), "units": units.total()} | timing.parts()


def _copy(scratch: Path, blocks: dict[int, RowGroups]) -> Parts:
    target = scratch / str(min(blocks))
    with whole_folder(target) as folder:
        for number, batch in enumerate(batch for block in blocks.values() for batch in read_block(block)):
            batch.table().write_parquet(folder / f"{number}.parquet", compression="lz4")
    return {"files": list(map(str, sorted(target.iterdir(), key=lambda file: int(file.stem))))}
