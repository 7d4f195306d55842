"""Writing tables."""

import json
import mmap
import tempfile
from collections import deque
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from motor_jax.io.tables.names import (
    delimiter_for,
    is_archive_name,
    is_excel_name,
    is_parquet_name,
    is_text_name,
)
from motor_jax.messages import MotorError

FACTS_KEY = "motor_jax"


def write_csv(table: pl.DataFrame, path: Path, appending: bool = False) -> None:
    """Writes CSV in which a spreadsheet takes no text for a formula."""
    safe = pl.col(pl.String).str.replace(r"^([=+\-@\t\r])", "'${1}")
    with path.open("ab" if appending else "wb") as file:
        table.with_columns(safe).write_csv(
            file,
            include_header=not appending,
            separator=delimiter_for(path),
            datetime_format="%Y-%m-%d %H:%M:%S%.f",
            compression="gzip" if path.suffix == ".gz" else "uncompressed",
        )


def write_parts(parts: Iterator[pl.DataFrame], path: Path, facts: Mapping[str, Any]) -> None:
    """`write_table` for a table that is never in memory whole."""
    first = next(parts)
    if not is_parquet_name(path):
        write_table(first, path)
        for part in parts:
            write_csv(part, path, appending=True)
        return
    with pq.ParquetWriter(path, as_arrow(first, facts).schema, compression="zstd") as writer:
        for part in chain([first], parts):
            writer.write_table(as_arrow(part, facts))


def write_and_map(parts: Iterator[pl.DataFrame], path: Path | None, facts: Mapping[str, Any]) -> pa.Table:
    """`write_parts` if there is a path, and the table too, which is read from disk only as it is used."""
    first = next(parts)
    with tempfile.TemporaryFile() as file:
        with pa.ipc.new_stream(file, as_arrow(first, facts).schema) as stream:

            def kept(part: pl.DataFrame) -> pl.DataFrame:
                stream.write_table(as_arrow(part, facts))
                return part

            passing = map(kept, chain([first], parts))
            if path is None:
                deque(passing, maxlen=0)
            else:
                write_parts(passing, path, facts)
        file.flush()
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return pa.ipc.open_stream(pa.py_buffer(mapped)).read_all()


def write_table(table: pl.DataFrame, path: Path, facts: Mapping[str, Any] | None = None) -> None:
    """Writes CSV or Parquet, as the name says. Only Parquet keeps `facts`."""
    if is_excel_name(path) or is_archive_name(path):
        raise MotorError(
            f"{path.name}: archives and Excel files are read, but not written. End the name in .csv or .parquet."
        )
    if is_text_name(path):
        write_csv(table, path)
    else:
        table.write_parquet(path, metadata={FACTS_KEY: json.dumps(facts)} if facts else None)


def as_arrow(table: pl.DataFrame, facts: Mapping[str, Any]) -> pa.Table:
    """What a public function returns. It carries the facts that its file would."""
    return table.to_arrow().replace_schema_metadata({FACTS_KEY: json.dumps(facts)})
