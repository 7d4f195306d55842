"""The event files of a MEDS folder, cut into blocks that can be read alone and in bounded memory."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from motor_jax import limits
from motor_jax.io import tables
from motor_jax.messages import MotorError, reading
from motor_jax.records.zones import Zone

_BLOCK_ROWS = 100_000
_BATCH_ROWS = 2**18
_BATCH_BYTES = 2**26
_DAMAGED = "It is not a whole Parquet file: copy or export it again."
COLUMNS = ("subject_id", "time", "code", "numeric_value", "text_value")
UNIT = "unit"  # a further column, which some sources have


class RowGroups(NamedTuple):
    path: Path
    row_groups: list[int]
    rows: int  # of events, or about that many in a nested file
    batch_rows: int
    coded: list[str]  # the columns to read as dictionaries, which grow with their row group
    zone: Zone


def blocks_of(path: Path, zone: Zone = Zone()) -> list[RowGroups]:
    with reading(path, _DAMAGED):
        metadata = pq.read_metadata(path)
    blocks: list[RowGroups] = []
    size = 0  # of the last block, in bytes
    texts = [
        c.path
        for c in metadata.schema
        if c.path in ("code", "text_value", UNIT) and c.physical_type == "BYTE_ARRAY"
    ]
    for number in range(metadata.num_row_groups):
        group = metadata.row_group(number)
        if not group.num_rows:
            continue
        chunks = map(group.column, range(group.num_columns))
        codes = [c.num_values for c in chunks if c.path_in_schema.rpartition(".")[2] == "code"]
        rows = max(codes, default=group.num_rows)
        share = min(_BATCH_ROWS / rows, _BATCH_BYTES / max(group.total_byte_size, 1))
        batch_rows = max(int(share * group.num_rows), 1)
        coded = [name for name in texts if name == "code" or group.total_byte_size < 4 * _BATCH_BYTES]
        row_groups = [number]
        size += group.total_byte_size
        if blocks and blocks[-1].rows < _BLOCK_ROWS and size < _BATCH_BYTES:  # so the whole fits in one batch
            last = blocks.pop()
            row_groups = [*last.row_groups, number]
            rows += last.rows
            batch_rows = max(last.batch_rows, batch_rows)
        else:
            size = group.total_byte_size
        blocks.append(RowGroups(path.absolute(), row_groups, rows, batch_rows, coded, zone))
    return blocks


class Coded(NamedTuple):
    """A column of text as indices into a list of its values, or -1 for none. The list may have unused values."""

    indices: np.ndarray
    values: pl.Series

    def decoded(self) -> pl.Series:
        return self.values.gather(pl.Series(self.indices).replace(-1, None))


class Batch(NamedTuple):
    subject_id: pl.Series
    code: Coded
    text: Coded
    time: pl.Series
    number: pl.Series
    unit: Coded

    def table(self) -> pl.DataFrame:
        code, text, unit = (column.decoded() for column in (self.code, self.text, self.unit))
        columns = (self.subject_id, self.time, code, self.number, text, unit)
        return pl.DataFrame(dict(zip((*COLUMNS, UNIT), columns, strict=True)))


def read_block(block: RowGroups, columns: Sequence[str] = COLUMNS) -> Iterator[Batch]:
    """Its events, with the types of MEDS. Columns that are absent are empty, and so may those not asked for be."""
    path = block.path
    with reading(path, _DAMAGED), pq.ParquetFile(path, read_dictionary=block.coded) as file:
        names = file.schema_arrow.names
        subject = "patient_id" if "subject_id" not in names and "patient_id" in names else "subject_id"
        nested = "events" in names and "code" not in names
        present = ["subject_id" if name == subject else name for name in names]
        required = ["subject_id"] if nested else ["subject_id", "time", "code"]
        tables.require_columns(path, present, required, "MEDS events need subject_id, time and code.")
        wanted = {subject, *(("events", "static_measurements") if nested else columns)} & set(names)
        if UNIT in names:
            wanted |= {UNIT, "numeric_value"} & set(names)
        for rows in file.iter_batches(block.batch_rows, block.row_groups, list(wanted), use_threads=False):
            if nested:
                rows = _flattened(pl.DataFrame(rows), subject).to_arrow()
            for name in (subject, "code"):
                if empty := rows[name].null_count:
                    raise MotorError(f"{path}: {empty:,} events have no {name}. Fill it in, or remove them.")
            yield Batch(
                _typed(path, rows, subject, tables.as_id),
                _coded(path, rows, "code", limits.MOST_CODE_BYTES),
                _coded(path, rows, "text_value", limits.MOST_VALUE_BYTES),
                block.zone.of_events(path, _column(rows, "time")),
                _typed(path, rows, "numeric_value", tables.as_number),
                _coded(path, rows, UNIT, limits.MOST_CODE_BYTES),
            )


def _column(rows: pa.RecordBatch, name: str) -> pl.Series:
    return pl.Series(name, rows[name]) if name in rows.column_names else pl.Series(name).clear(len(rows))


def _typed(path: Path, rows: pa.RecordBatch, name: str, parser: tables.Parser) -> pl.Series:
    return tables.parse_column(path, _column(rows, name), parser)


def _coded(path: Path, rows: pa.RecordBatch, name: str, most_bytes: int) -> Coded:
    if name not in rows.column_names or rows[name].null_count == len(rows):
        return Coded(np.full(len(rows), -1), pl.Series(name, [], pl.String))
    column = rows[name].combine_chunks() if isinstance(rows, pa.Table) else rows[name]
    if not pa.types.is_dictionary(column.type):
        column = column.cast(pa.large_string()).dictionary_encode()
    values = tables.parse_column(path, pl.Series(name, column.dictionary), tables.as_text)
    if (longest := values.str.len_bytes().to_numpy().max()) > most_bytes:
        raise MotorError(
            f"{path}: a {name} has {longest:,} bytes, and the limit is {most_bytes:,}. Shorten it."
        )
    return Coded(pl.Series(column.indices).cast(pl.Int32).fill_null(-1).to_numpy(), values)


def _flattened(table: pl.DataFrame, subject: str) -> pl.DataFrame:
    """MEDS 0.1 and 0.2 hold a row per subject, with a list of events that may each list measurements."""

    def opened(table: pl.DataFrame, keys: list[str], name: str) -> pl.DataFrame:
        items = table.select(*keys, name).explode(name).drop_nulls(name)
        fields = [field for field in items[name].struct.fields if field in (*COLUMNS, UNIT, "measurements")]
        columns = [pl.col(name).struct[field] for field in fields if field not in keys]
        extras = items[name].struct.schema.get("metadata")
        if UNIT not in fields and isinstance(extras, pl.Struct) and UNIT in extras.to_schema():
            columns.append(pl.col(name).struct["metadata"].struct[UNIT])
        return items.select(*keys, *columns)

    events = opened(table, [subject], "events")
    parts = [opened(events, [subject, "time"], "measurements") if "measurements" in events else events]
    if "static_measurements" in table and table["static_measurements"].dtype == pl.List(pl.Struct):
        parts.append(opened(table, [subject], "static_measurements"))
    return pl.concat(parts, how="diagonal_relaxed")
