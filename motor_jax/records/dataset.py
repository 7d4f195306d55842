"""A MEDS folder, served as shards of whole, corrected records."""

import copy
import datetime
import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from motor_jax.config.schema import RecordsConfig
from motor_jax.io.outputs import PathLike
from motor_jax.io.tables import InMemory, TableLike, require_columns, source_of
from motor_jax.messages import MotorError, log, nearest, show_progress
from motor_jax.parallel.journal import Parts, Work, resumable, temporary
from motor_jax.ragged import Ragged
from motor_jax.records import meds
from motor_jax.records.clock import date_of, end_of_date
from motor_jax.records.corrections import Corrector, is_death
from motor_jax.records.cutoff import day_of
from motor_jax.records.dropout import DropoutModel, Visits
from motor_jax.records.follow_up import FollowUp
from motor_jax.records.groups import read_groups, require_whole_groups
from motor_jax.records.guard import Fingerprint, RecordHasher
from motor_jax.records.icd import require_leading_zeros, with_spelt_parents
from motor_jax.records.index import Index
from motor_jax.records.maps import NO_MAP, Renaming, overlaid, units_through
from motor_jax.records.ontology import Ontology
from motor_jax.records.reader import ShardPlan, ShardReader
from motor_jax.records.shard import Shard
from motor_jax.records.splits import SPLITS, SPLITS_FILE, splits_and_absent_share
from motor_jax.records.timing import real_midnights
from motor_jax.records.units import NO_UNITS, UNIT_INFIX
from motor_jax.records.zones import Zone

_SUBJECTS_FOR_DROPOUT = 4_096
_SUBJECTS_FOR_MIDNIGHTS = 128
_NEIGHBOURS = 64
_MOST_READS = 4  # of each event, on average, before it is cheaper to sort a copy


def working_on(
    data: TableLike,
    output: PathLike | None,
    scheduler: str | None,
    arguments: object,
    inputs: Sequence[object] = (),
) -> AbstractContextManager[Work]:
    """Work from a MEDS folder and other `inputs` toward `output`. It can resume if all of them are files."""
    inputs = [given for given in inputs if given is not None]
    files = [Path(given) for given in (data, *inputs) if isinstance(given, str | os.PathLike)]
    if output is None or len(files) <= len(inputs):
        return temporary(scheduler)
    return resumable(output, scheduler, arguments, [*meds.parts_of(Path(data)), *files[1:]])


class CodeMetadata(NamedTuple):
    """What a run or model knows of codes from the data that it learnt on."""

    links: pl.DataFrame = pl.DataFrame(schema={"code": pl.String, "parent": pl.String})  # the ontology
    timed_codes: pl.Series = pl.Series("code", [], pl.String)  # those for which midnight is a real time
    units: pl.DataFrame = NO_UNITS  # code, and the unit that its values were in
    code_map: pl.DataFrame = NO_MAP

    @staticmethod
    def merged(parts: Sequence["CodeMetadata"]) -> "CodeMetadata":
        """Where they differ on a code's unit or its map, the first counts."""
        return CodeMetadata(
            pl.concat(part.links for part in parts),
            pl.concat([part.timed_codes for part in parts]),
            pl.concat(part.units for part in parts),
            overlaid(*(part.code_map for part in parts)),
        )


class _Source:
    """The files, and their index. Every view of a data set shares one."""

    def __init__(self, data: TableLike, time_zone: str | None, work: Work) -> None:
        source = source_of(data, "events")
        self.work = work
        self.path = work.scratch() if isinstance(source, InMemory) else source
        self.name = "the events table" if isinstance(source, InMemory) else str(source)
        if isinstance(source, InMemory):
            require_columns(source, source.table.columns, ["time", "code"], "Give MEDS events.")
            source.table.write_parquet(self.path / "data/events.parquet", mkdir=True)
        files = meds.event_files(self.path)
        self.zone = Zone.of(self.path, files, time_zone)
        self.index = Index.of(files, work, self.path, self.zone)
        require_leading_zeros(self.name, self.index.codes)
        self.group_ids = read_groups(self.path, self.index.subject_ids)
        self.split, self.absent_share = splits_and_absent_share(self.path, self.index.subject_ids)
        self._is_regrouped = False

    def plan(self, subjects: np.ndarray | None) -> list[ShardPlan]:
        subject_ids = self.index.subject_ids
        subjects = np.arange(len(subject_ids)) if subjects is None else np.unique(subjects)
        plan = self.index.plan(subjects)
        reads = sum(block.rows for _, blocks in plan for block in blocks)
        if reads > _MOST_READS * self.index.event_counts.sum() and not self._is_regrouped:
            log.info(
                "Subjects are scattered over the files, so a copy is sorted first. Sorted files save this."
            )
            self.index = self.index.regrouped(self.work, self.path)
            self._is_regrouped = True
            plan = self.index.plan(subjects)
        return [ShardPlan(members, subject_ids[members], blocks) for members, blocks in plan]


class _Codes:
    """The data's codes, as one who has `learnt` more of them reads them."""

    def __init__(self, source: _Source, config: RecordsConfig, learnt: CodeMetadata) -> None:
        in_use = source.index.codes
        used = learnt.code_map.filter(pl.col("code").is_in(in_use.implode()))
        self.learnt = learnt
        self.units, used = units_through(source.index.units, learnt.units, used)
        codes = pl.concat([in_use, used["to_code"].alias("code")])
        bare = Ontology(in_use, self.units.links.clear())
        deaths = bare.codes.filter(is_death(bare, config))
        in_other_units = used.filter(pl.col("to_code").str.contains(UNIT_INFIX, literal=True))["to_code"]
        self.links = pl.concat(
            [
                with_spelt_parents(codes, meds.read_links(source.path)),
                self.units.links,
                pl.DataFrame(
                    {"code": in_other_units, "parent": in_other_units.str.split(UNIT_INFIX).list.first()}
                ),
                deaths.to_frame("code").with_columns(parent=pl.lit(meds.DEATH)),
                learnt.links,
            ]
        )
        self.ontology = Ontology(pl.concat([codes, self.units.others["apart"].alias("code")]), self.links)
        self.renaming = Renaming.of(used, self.ontology)
        self.timed: pl.Series | None = None  # found when they are first needed, as that reads some records


class _View(NamedTuple):
    config: RecordsConfig
    codes: _Codes
    split: np.ndarray
    until: datetime.date | None
    follows_up: bool


class Dataset:
    """An index of the folder's subjects and codes. Events stay on disk until a shard is asked for.

    Subjects are numbered in the order of their ids. `learnt` adds to what the folder itself shows of its codes.
    A table of events in place of the folder is split by the hash of its ids. Without `follows_up`, which saves a
    pass over the data, a shard's follow-up takes no account of subjects who leave unannounced.
    """

    def __init__(
        self,
        data: TableLike,
        config: RecordsConfig,
        learnt: CodeMetadata | None = None,
        work: Work | None = None,
        follows_up: bool = True,
    ) -> None:
        source = _Source(data, config.time_zone, work or Work())
        codes = _Codes(source, config, learnt or CodeMetadata())
        self._open(source, _View(config, codes, source.split, None, follows_up))

    def _open(self, source: _Source, view: _View) -> None:
        self._source = source
        self._view = view
        self.path, self.name, self.zone, self.work = source.path, source.name, source.zone, source.work
        self.subject_ids, self.event_counts = source.index.subject_ids, source.index.event_counts
        self.codes_in_use = source.index.codes
        self.group_ids = source.group_ids
        self.absent_share = source.absent_share  # of the subjects in the splits file, those with no events
        self.config, self.split = view.config, view.split
        self.learnt, self.units = view.codes.learnt, view.codes.units
        self.ontology, self.renaming = view.codes.ontology, view.codes.renaming
        if self.group_ids is not None:
            require_whole_groups(self.name, self.group_ids, self.split)

    def view(
        self,
        *,
        learnt: CodeMetadata | None = None,
        split: np.ndarray | None = None,
        until: datetime.date | None = None,
        as_exported: bool = False,
        follows_up: bool = False,
    ) -> Self:
        """The same files, read otherwise. It starts with nothing cached.

        `learnt` is what another run or model knows of codes. `split` has an index into SPLITS, or UNASSIGNED, for
        each subject. All that came after the day or moment `until` is hidden, and if `as_exported`, the ends of
        follow-up are inferred as if the data had been exported that day. `follows_up` turns that on.
        """
        if learnt is None and split is None and until is None and follows_up <= self._view.follows_up:
            return self
        view = self._view._replace(
            until=until or self._view.until, follows_up=follows_up or self._view.follows_up
        )
        if split is not None:
            view = view._replace(split=split)
        if learnt is not None:
            view = view._replace(codes=_Codes(self._source, self.config, learnt))
        if as_exported and (day := day_of(until)) is not None:
            config = replace(self.config, follow_up_end_date=min(day, self.last_day))
            view = view._replace(config=config, follows_up=True)
        other = object.__new__(type(self))
        other._open(self._source, view)
        return other

    def checked_against(self, code_map: pl.DataFrame) -> Self:
        """Refuses a map that the user gave, if it would change nothing."""
        listed = code_map.drop_nulls("to_code")["code"]
        if len(listed) and not listed.is_in(self.codes_in_use.implode()).any():
            raise MotorError(
                f"{self.name}: has none of the {len(listed):,} codes of the map, such as {listed[0]}. The nearest to "
                f"that: {nearest(listed[0], self.codes_in_use)}. Its column code must hold this data's own codes."
            )
        return self

    @cached_property
    def _data_end(self) -> int:
        return FollowUp.of(self.config, self._source.index.timing, None).data_end

    @property
    def last_day(self) -> datetime.date:
        """Where the data ends, stray events apart."""
        if not self.has_dated_events:
            raise MotorError(f"{self.name}: has no dated event.")
        return date_of(self._data_end)

    @property
    def last_moment(self) -> int:
        """The time of the latest event or end of observation by that day's end."""
        return self._source.index.timing.latest_by(end_of_date(self.last_day))

    @property
    def events_after_last_day(self) -> int:
        return self._source.index.timing.events_after(self._data_end)

    @property
    def has_dated_events(self) -> bool:
        return self._data_end >= end_of_date(datetime.date.min)

    @property
    def has_times_of_day(self) -> bool:
        return self.zone.has_offsets or self._source.index.timing.has_times_of_day

    def _mask_of(self, codes: pl.Series) -> np.ndarray:
        return self.ontology.codes.is_in(codes.implode()).to_numpy()

    @property
    def timed_codes(self) -> pl.Series:
        """Those for which midnight is a real time."""
        codes = self._view.codes
        if codes.timed is None:
            codes.timed = self._find_timed_codes()
        return codes.timed

    def _find_timed_codes(self) -> pl.Series:
        timing = self._source.index.timing
        timed = timing.timed_codes(self.learnt.timed_codes)
        corrector = self._corrector_with(timed, None)
        unsettled = self._mask_of(timing.codes_at_midnight) & ~self._mask_of(timed)
        opens = unsettled & (corrector.stay_codes.admits | meds.is_one_of(self.ontology.codes, meds.ENTRY))
        closes = unsettled & (
            corrector.stay_codes.discharges | meds.is_one_of(self.ontology.codes, meds.EXIT)
        )
        if not (timing.has_times_of_day and (opens | closes).any()):
            return timed
        reader = ShardReader(self.ontology, corrector, self.units, Renaming())
        first = np.arange(min(len(self.subject_ids), _SUBJECTS_FOR_MIDNIGHTS))
        is_real = real_midnights(map(reader, self._source.plan(first)), opens, closes)
        return pl.concat([timed, self.ontology.codes.filter(is_real).alias("code")]).sort()

    def _corrector_with(self, timed_codes: pl.Series, until: datetime.date | None) -> Corrector:
        follow_up = FollowUp.of(self.config, self._source.index.timing, day_of(until))
        is_timed = self._mask_of(timed_codes)
        in_use = self._mask_of(self.codes_in_use)
        return Corrector(
            self.ontology, self.config, is_timed, in_use, follow_up, until, self.zone.has_offsets
        )

    @cached_property
    def corrector(self) -> Corrector:
        corrector = self._corrector_with(self.timed_codes, self._view.until)
        if self._view.follows_up and self.config.follow_up_days_after_last_event is None:
            corrector.follow_up = replace(corrector.follow_up, dropout=self._dropout_model(corrector))
        return corrector

    def _reader(self, renamed: bool = True) -> ShardReader:
        renaming = self.renaming if renamed else Renaming()
        return ShardReader(self.ontology, self.corrector, self.units, renaming, self.config.missing_values)

    def _dropout_model(self, corrector: Corrector) -> DropoutModel:
        """From subjects with no stated end, and never from held-out ones."""
        subjects = np.flatnonzero(~self._source.index.has_exit & (self.split != SPLITS.index("held_out")))
        subjects = sample_of(subjects, _SUBJECTS_FOR_DROPOUT)
        if not len(subjects):
            return DropoutModel()
        unmoved = copy.copy(corrector)
        # A billing code that was held back is no sign that the subject was there.
        unmoved.is_billing = np.zeros_like(corrector.is_billing)
        reader = ShardReader(self.ontology, unmoved, self.units, Renaming())
        found = self._map("Inferring follow-up", reader, partial(_visits, corrector.follow_up), subjects)
        table = pl.concat(parts["visits"] for parts in found).sort("subject")
        return DropoutModel.fit(Visits(*(table[name].to_numpy() for name in Visits._fields)))

    def subjects_in(self, split: str) -> np.ndarray:
        """The subjects of a split, which must have some."""
        subjects = np.flatnonzero(self.split == SPLITS.index(split))
        if not len(subjects):
            raise MotorError(
                f"{self.name}: the {split} split has no subjects, of {len(self.split):,} in all. "
                f"Assign some to it in {SPLITS_FILE}."
            )
        return subjects

    def find(self, subject_ids: np.ndarray, source: object) -> np.ndarray:
        """The number of each subject that `source` names."""
        subjects = np.minimum(np.searchsorted(self.subject_ids, subject_ids), len(self.subject_ids) - 1)
        if len(unknown := np.flatnonzero(self.subject_ids[subjects] != subject_ids)):
            raise MotorError(
                f"{source}: {len(unknown):,} rows are of subjects that {self.name} does not have "
                f"(first: {', '.join(map(str, subject_ids[unknown[:3]]))}). Remove them, or give the data they "
                "came from. Ids must be spelt alike in both: 007 is not 7."
            )
        return subjects

    def matching(self, patterns: Sequence[str], mapped: bool = False) -> np.ndarray:
        """Marks the codes that the patterns cover, with `mapped` in other terminologies too. There must be some."""
        return self._require_some(self.covered_by(patterns, mapped), patterns)

    def covered_by(self, patterns: Sequence[str], mapped: bool) -> np.ndarray:
        """The same, where there may be none."""
        return self._mapped(patterns) if mapped else self.ontology.matching(patterns)

    def related_to(self, patterns: Sequence[str], required: bool = True) -> np.ndarray:
        """Marks all that the patterns could stand for: more than `matching` does with `mapped`."""
        listed = self.listed.with_equivalents(self.listed.matching(patterns))
        related = self._in_use(listed) | self._mapped_from(listed)
        return self._require_some(related, patterns) if required else related

    @cached_property
    def listed(self) -> Ontology:
        """With the codes that only the metadata has, such as the ICD codes that map to concepts in use."""
        links = self._view.codes.links
        return Ontology(pl.concat([self.ontology.codes, links["code"]]), links)

    def lists(self, pattern: str) -> bool:
        """Whether the pattern matches a code of the events or of the metadata."""
        return bool(self.listed.named([pattern]).any())

    def _mapped(self, patterns: Sequence[str]) -> np.ndarray:
        named = self.listed.named(patterns)
        concepts = self._in_use(self.listed.with_mapped(named))
        return concepts | self._mapped_from(self.listed.with_descendants(named))

    def _mapped_from(self, listed: np.ndarray) -> np.ndarray:
        return self._mask_of(meds.MAPPED_FROM + self.listed.codes.filter(listed))

    def _in_use(self, listed: np.ndarray) -> np.ndarray:
        return listed[self.listed.index(self.ontology.codes)]

    def _require_some(self, covered: np.ndarray, patterns: Sequence[str]) -> np.ndarray:
        if covered.any():
            return covered
        hint = f"The nearest codes: {nearest(patterns[0].strip('*'), self.ontology.codes)}."
        if self._mapped(patterns).any():
            hint = "The data has concepts that it maps to. To count those in `motor label`, pass --mapped."
        raise MotorError(f"{self.name}: no code matches {' or '.join(patterns)}. {hint}")

    @cached_property
    def concept_ids(self) -> np.ndarray | None:
        """OMOP's, for each code of the ontology, if the data lists any. Else its mapped code's, or infinity."""
        listed = meds.read_concept_ids(self.path)
        if listed.is_empty():
            return None
        own = self.ontology.codes.replace_strict(*listed, default=np.inf, return_dtype=pl.Float64).to_numpy()
        of_sources = np.full(len(own), np.inf)
        if self.renaming.codes is not None:
            np.minimum.at(of_sources, self.renaming.codes, own)
        return np.where(np.isinf(own), of_sources, own)

    @cached_property
    def hasher(self) -> RecordHasher:
        return RecordHasher(self.ontology.codes)

    @cached_property
    def fingerprint(self) -> Fingerprint:
        """Hashes of the records' ids and sizes, and of each split's ids. No id can be read from them."""
        parts = {"data": np.stack([self.subject_ids, self.event_counts])}
        parts |= {name: self.subject_ids[self.split == number] for number, name in enumerate(SPLITS)}
        return {
            name: hashlib.sha256(part.astype("<i8").tobytes()).hexdigest() for name, part in parts.items()
        }

    def shards(
        self, subjects: np.ndarray | None = None, title: str = "Reading", renamed: bool = True
    ) -> Iterator[Shard]:
        """Each of the subjects (or of all) once, read in this process. Unless `renamed`, in the data's own codes."""
        reader = self._reader(renamed)
        plan = self._source.plan(subjects)
        for number, part in enumerate(plan):
            show_progress(title, number, len(plan))
            yield reader(part)
        show_progress(title, len(plan), len(plan))

    def map(
        self,
        title: str,
        job: Callable[[Shard], Parts],
        subjects: np.ndarray | None = None,
        renamed: bool = True,
    ) -> Iterator[Parts]:
        """`job(shard)` for the same shards, through the executor."""
        return self._map(title, self._reader(renamed), job, subjects)

    def _map(
        self, title: str, reader: ShardReader, job: Callable[[Shard], Parts], subjects: np.ndarray | None
    ) -> Iterator[Parts]:
        items = [(part, ()) for part in self._source.plan(subjects)]
        return self.work.map(title, partial(_apply, reader, job), items)

    def map_rows(
        self,
        title: str,
        job: Callable[[Shard, np.ndarray, np.ndarray], Parts],
        subjects: np.ndarray,
        times: np.ndarray,
        renamed: bool = True,
    ) -> Iterator[tuple[np.ndarray, Parts]]:
        """`job(shard, subject, time)` for each shard's rows, by subject and time, beside those rows' indices."""
        order = np.lexsort((times, subjects))
        by_subject = Ragged.from_owners(subjects[order], len(self.subject_ids), order)
        plan = self._source.plan(subjects)
        shard_rows = [by_subject.take(part.subjects) for part in plan]
        items = [
            (part, (rows.owners, times[rows.items])) for part, rows in zip(plan, shard_rows, strict=True)
        ]
        results = self.work.map(title, partial(_apply, self._reader(renamed), job), items)
        return zip((rows.items for rows in shard_rows), results, strict=True)


def sample_of(subjects: np.ndarray, size: int) -> np.ndarray:
    """All of them, or from `size` to twice as many. They are taken in runs of neighbours, which are read together."""
    stretch = np.arange(len(subjects)) // _NEIGHBOURS
    return subjects[stretch % max(len(subjects) // size, 1) == 0]


def _visits(follow_up: FollowUp, shard: Shard) -> Parts:
    history = follow_up.without_booked(shard.history)
    visits = Visits.of(history, shard.follow_up_start, shard.death, follow_up.data_end)
    return {"visits": pl.DataFrame({"subject": shard.subjects, **visits._asdict()})}


def _apply(reader: ShardReader, job: Callable[..., Parts], item: tuple[ShardPlan, tuple]) -> Parts:
    part, arguments = item
    return job(reader(part), *arguments)
