"""The zone of a data set. Every time is read as a clock on the wall there showed it, so days are that zone's."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, Self

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from motor_jax.io import tables
from motor_jax.messages import MotorError, reading

DATASET_FILE = "metadata/dataset.json"


class Zone(NamedTuple):
    name: str | None = None
    stored_in_utc: bool = False  # whether times with no zone are in UTC, and not in this zone

    @classmethod
    def of(cls, data: Path, files: Iterable[Path], setting: str | None) -> Self:
        """The setting, or else the zone that a converter recorded, or that the files' times have."""
        recorded = None
        if (data / DATASET_FILE).exists():
            with reading(data / DATASET_FILE, "Correct it, or remove it."):
                recorded = json.loads((data / DATASET_FILE).read_bytes()).get("time_zone")
        return cls(setting or recorded or zone_of_files(files), recorded == "UTC" and setting is not None)

    def of_events(self, path: Path, column: pl.Series) -> pl.Series:
        if isinstance(column.dtype, pl.Datetime) and not column.dtype.time_zone:
            if not self.stored_in_utc:
                return column.cast(pl.Datetime("us"))
            column = column.dt.replace_time_zone("UTC")
        return tables.on_clock(tables.parse_column(path, column, tables.as_moment), self.name)

    def of_rows(self, source: object, moments: pl.Series) -> pl.Series:
        """The times of labels or reports, from `as_moment`."""
        if self.name == tables.UNNAMED_ZONE and zone_of_moments(moments) == "UTC":
            raise MotorError(
                f"{source}: its times are in UTC, and the events' are local times of a zone that is not named. "
                "Name it, as in --set records.time_zone=America/New_York."
            )
        return tables.on_clock(moments, self.name)


def zone_of_files(files: Iterable[Path]) -> str | None:
    """The first zone that a column of times in these Parquet files has. A damaged file is for its reader to report."""
    for path in files:
        try:
            fields = pq.read_schema(path)
        except (OSError, pa.ArrowException):
            continue
        for field in fields:
            if (
                re.fullmatch(r"time|\w+_datetime", field.name.lower())
                and pa.types.is_timestamp(field.type)
                and field.type.tz
            ):
                return str(field.type.tz)
    return None


def zone_of_moments(moments: pl.Series) -> str | None:
    """An offset of 0 is UTC's only if no other offset occurs."""
    zones = set(moments.struct.field("zone").drop_nulls().unique())
    return min(zones - {"UTC"} or zones, default=None)
