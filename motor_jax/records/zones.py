"""The zone of a data set. Every time is read as a clock on the wall there showed it, so days are that zone's."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from motor_jax.io import tables
from motor_jax.messages import MotorError, reading

DATASET_FILE = "metadata/dataset.json"


class Zone(NamedTuple):
    name: str | None = None
    stored_in_utc: bool = False  # whether times with no zone are in UTC, and not in this zone
    is_of_clocks: bool = False  # whether only a setting names it, so events have plain readings of a clock
    repeated_hours: tuple[tables.RepeatedHour, ...] = ()  # if it has no name
    has_offsets: bool = False  # whether times were given from a start, and so none is a date alone

    @classmethod
    def of(cls, data: Path, files: Iterable[Path], setting: str | None) -> Self:
        """The setting, or else the zone that a converter recorded, or that the files' times have."""
        recorded = {}
        if (data / DATASET_FILE).exists():
            with reading(data / DATASET_FILE, "Correct it, or remove it."):
                recorded = dict(json.loads((data / DATASET_FILE).read_bytes()))
        zone = cls.from_recorded(recorded)
        stored = zone.name or zone_of_files(files)
        is_moved = zone.name == "UTC" and setting is not None
        return zone._replace(name=setting or stored, stored_in_utc=is_moved, is_of_clocks=stored is None)

    @classmethod
    def from_recorded(cls, stored: Mapping[str, Any]) -> Self:
        repeated = tuple(tables.RepeatedHour(*hour) for hour in stored.get("repeated_hours", []))
        has_offsets = stored.get("has_offsets", False)
        return cls(stored.get("time_zone"), repeated_hours=repeated, has_offsets=has_offsets)

    def recorded(self) -> dict[str, object]:
        """What a converter writes into DATASET_FILE."""
        stored = {
            "time_zone": self.name,
            "repeated_hours": self.repeated_hours,
            "has_offsets": self.has_offsets,
        }
        return {key: value for key, value in stored.items() if value}

    def of_events(self, path: Path, column: pl.Series) -> pl.Series:
        if isinstance(column.dtype, pl.Datetime) and not column.dtype.time_zone:
            if not self.stored_in_utc:
                return column.cast(pl.Datetime("us"))
            column = column.dt.replace_time_zone("UTC")
        moments = tables.parse_column(path, column, tables.as_moment)
        return tables.on_clock(moments, self.name, self.repeated_hours)

    def of_rows(self, source: object, moments: pl.Series) -> pl.Series:
        """The times of labels or reports, from `as_moment`."""
        if self.name == tables.UNNAMED_ZONE and zone_of_moments(moments) == "UTC":
            raise MotorError(
                f"{source}: its times are in UTC, and the events' are local times of a zone that is not named. "
                "Name it, as in --set records.time_zone=America/New_York."
            )
        return tables.on_clock(moments, self.name, self.repeated_hours, in_order=not self.is_of_clocks)


def zone_of_files(files: Iterable[Path]) -> str | None:
    """The first zone that a column of times in these Parquet files has. A damaged file is for its reader to report."""
    for path in files:
        try:
            fields = pq.read_schema(path)
        except (OSError, pa.ArrowException):
            continue
        for field in fields:
            is_time = re.fullmatch(r"time|\w+_datetime", field.name.lower())
            if is_time and pa.types.is_timestamp(field.type) and field.type.tz:
                return str(field.type.tz)
    return None


def zone_of_moments(moments: pl.Series) -> str | None:
    """An offset of 0 is UTC's only if no other offset occurs."""
    zones = set(moments.struct.field("zone").drop_nulls().unique())
    return min(zones - {"UTC"} or zones, default=None)
