"""Writing what notes say as MEDS events, beside a data set's own."""

import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import polars as pl

from motor_jax.convert.shards import Account, finish, write_shards
from motor_jax.convert.table import events_as_they_are, sort_with_ids
from motor_jax.messages import MotorError
from motor_jax.notes.reading.table import Notes
from motor_jax.parallel.journal import Work
from motor_jax.records import meds
from motor_jax.records.blocks import blocks_of, read_block
from motor_jax.records.dataset import Dataset
from motor_jax.records.groups import GROUPS_FILE
from motor_jax.records.splits import SPLITS_FILE, splits_file
from motor_jax.records.zones import Zone

NOTE = "CLINICAL_NOTE"  # else only a subject with a label would seem to be under observation

_SCHEMA = pl.Schema({"source_id": pl.String} | pl.Schema(meds.WITH_UNITS_SCHEMA))


def write_events(
    source: Path,
    events: pl.DataFrame,
    descriptions: Mapping[str, str],
    dataset: Dataset | None,
    account: Account,
    time_zone: str | None,
    work: Work,
    folder: Path,
) -> None:
    """Fills a MEDS folder with `events`, which came from `source`, and with those of `dataset`, under its splits."""
    files = _copies(events, dataset, work.scratch())
    ordered = work.once("Sorting by subject", partial(sort_with_ids, source, files, work.scratch()))
    written = write_shards(str(source), {"events": ordered["files"]}, None, events_as_they_are, work, folder)
    codes = events.select(pl.col("code").unique().sort()).with_columns(
        description=pl.col("code").replace_strict(descriptions), parent_codes=pl.lit([], pl.List(pl.String))
    )
    if dataset is not None:
        listed = meds.read_codes(dataset.path)
        codes = pl.concat([listed, codes.join(listed, "code", "anti")], how="vertical_relaxed")
    zone = Zone(time_zone) if dataset is None else dataset.zone
    finish(folder, source.name, written, codes, account, zone=zone)
    if len(ordered["ids"]):
        ordered["ids"].write_parquet(folder / meds.SOURCE_IDS_FILE)
    if dataset is None:
        return
    if splits := splits_file(dataset.path):
        shutil.copyfile(splits, folder / SPLITS_FILE)
    for name in (GROUPS_FILE, meds.SOURCE_IDS_FILE):
        if (dataset.path / name).exists():
            shutil.copyfile(dataset.path / name, folder / name)


def _copies(events: pl.DataFrame, dataset: Dataset | None, scratch: Path) -> list[str]:
    """Files of one schema, with the new events and the data's own events."""
    blocks = []
    if dataset is not None:
        blocks = [block for file in meds.event_files(dataset.path) for block in blocks_of(file, dataset.zone)]
    stored = (batch.table() for block in blocks for batch in read_block(block))
    files = []
    for number, table in enumerate(chain([events], stored)):
        files.append(str(scratch / f"{number}.parquet"))
        whole = pl.concat([pl.DataFrame(schema=_SCHEMA), table], how="diagonal_relaxed").cast(_SCHEMA)
        whole.write_parquet(files[-1], compression="lz4")
    return files


class LabelEvents:
    """A classifier's labels as events, each at the time when its note was written."""

    def __init__(self, notes: Notes, dataset: Dataset, labels: Sequence[str], prefix: str) -> None:
        self._source = Path(str(notes.source))
        self._dataset = dataset
        self._prefix = prefix
        self._descriptions = {prefix + label: f"{label}, by a classifier of notes" for label in labels}
        codes = dataset.ontology.codes
        if len(taken := codes.filter(codes.is_in(list(self._descriptions)))):
            raise MotorError(f"{dataset.name}: already has {taken[0]}. Give another --prefix.")
        rows = notes.table.with_columns(dataset.zone.of_rows(notes.source, notes.table["time"]))
        dated = rows.drop_nulls("time")  # as a static fact, a label would be known from birth
        known = dated.filter(pl.col("subject_id").is_in(pl.Series(dataset.subject_ids).implode()))
        self._notes = known.select("note_id", "subject_id", "time")
        self._fates = Counter(rows=len(rows))
        self._fates["dropped: no time"] = len(rows) - len(dated)
        self._fates["dropped: the data lacks the subject"] = len(dated) - len(known)
        self._fates["read"] = len(known)
        if known.is_empty():
            raise MotorError(
                f"{notes.source}: no note has both a time and a subject of {dataset.name}. Spell ids alike in both."
            )
        self._given: list[pl.DataFrame] = []

    def add(self, predictions: pl.DataFrame) -> pl.DataFrame:
        """Keeps the labels that were given, and passes the predictions on."""
        self._given.append(predictions.filter("predicted").select("note_id", "label"))
        return predictions

    def write(self, work: Work, folder: Path) -> None:
        given = pl.concat(self._given).join(self._notes, "note_id")
        labels = given.select("subject_id", "time", code=self._prefix + pl.col("label"))
        events = pl.concat([labels, self._notes.select("subject_id", "time", code=pl.lit(NOTE))])
        account = {self._source.name: self._fates, "Labels": Counter(given["label"].sort())}
        descriptions = self._descriptions | {NOTE: "A clinical note"}
        write_events(self._source, events, descriptions, self._dataset, account, None, work, folder)
