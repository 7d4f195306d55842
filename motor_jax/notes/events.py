"""Writing what notes say as MEDS events, beside a data set's own."""

import shutil
from collections.abc import Mapping
from functools import partial
from itertools import chain
from pathlib import Path

import polars as pl

from motor_jax.convert.shards import Account, finish, write_shards
from motor_jax.convert.table import events_as_they_are, sort_with_ids
from motor_jax.parallel.journal import Work
from motor_jax.records import meds
from motor_jax.records.blocks import blocks_of, read_block
from motor_jax.records.dataset import Dataset
from motor_jax.records.groups import GROUPS_FILE
from motor_jax.records.splits import SPLITS_FILE, splits_file
from motor_jax.records.zones import Zone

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
        own = meds.read_codes(dataset.path)
        codes = pl.concat([own, codes.join(own, "code", "anti")], how="vertical_relaxed")
    finish(
        folder,
        source.name,
        written,
        codes,
        account,
        zone=Zone(time_zone) if dataset is None else dataset.zone,
    )
    if len(ordered["ids"]):
        ordered["ids"].write_parquet(folder / meds.SOURCE_IDS_FILE)
    if dataset is not None and (splits := splits_file(dataset.path)):
        shutil.copyfile(splits, folder / SPLITS_FILE)
    for name in (GROUPS_FILE, meds.SOURCE_IDS_FILE):
        if dataset is not None and (dataset.path / name).exists():
            shutil.copyfile(dataset.path / name, folder / name)


def _copies(events: pl.DataFrame, dataset: Dataset | None, scratch: Path) -> list[str]:
    """Files of one schema, with the new events and the data's own events."""
    blocks = (
        []
        if dataset is None
        else [block for file in meds.event_files(dataset.path) for block in blocks_of(file, dataset.zone)]
    )
    files = []
    for number, table in enumerate(
        chain([events], (batch.table() for own in blocks for batch in read_block(own)))
    ):
        files.append(str(scratch / f"{number}.parquet"))
        whole = pl.concat([pl.DataFrame(schema=_SCHEMA), table], how="diagonal_relaxed").cast(_SCHEMA)
        whole.write_parquet(files[-1], compression="lz4")
    return files
