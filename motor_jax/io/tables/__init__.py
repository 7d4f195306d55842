"""Tables in Parquet, CSV or Excel, read as people save them and typed with a message for each bad value."""

from motor_jax.io.tables.cells import FILE, ROW, plain_name, unit_column
from motor_jax.io.tables.clocks import UNNAMED_ZONE, RepeatedHour, night_offsets, on_clock, repeated_hours
from motor_jax.io.tables.names import PARQUET_SUFFIXES, is_parquet_name, is_text_name, require_parquet_name
from motor_jax.io.tables.parsers import (
    Parser,
    as_boolean,
    as_duration,
    as_hours,
    as_id,
    as_moment,
    as_number,
    as_numbers,
    as_source_id,
    as_text,
    as_time,
    as_value,
    parse_column,
    plain_digits,
)
from motor_jax.io.tables.read import column_names, headers_of, read_batches, read_table, require_columns
from motor_jax.io.tables.sources import InMemory, Source, TableLike, shards_in, source_of, stored_facts
from motor_jax.io.tables.write import as_arrow, write_and_map, write_csv, write_table

__all__ = [
    "FILE",
    "PARQUET_SUFFIXES",
    "ROW",
    "UNNAMED_ZONE",
    "InMemory",
    "Parser",
    "RepeatedHour",
    "Source",
    "TableLike",
    "as_arrow",
    "as_boolean",
    "as_duration",
    "as_hours",
    "as_id",
    "as_moment",
    "as_number",
    "as_numbers",
    "as_source_id",
    "as_text",
    "as_time",
    "as_value",
    "column_names",
    "headers_of",
    "is_parquet_name",
    "is_text_name",
    "night_offsets",
    "on_clock",
    "parse_column",
    "plain_digits",
    "plain_name",
    "read_batches",
    "read_table",
    "repeated_hours",
    "require_columns",
    "require_parquet_name",
    "shards_in",
    "source_of",
    "stored_facts",
    "unit_column",
    "write_and_map",
    "write_csv",
    "write_table",
]
