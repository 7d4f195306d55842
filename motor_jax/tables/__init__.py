"""Tables in Parquet, CSV or Excel, read as people save them and typed with a message for each bad value."""

from motor_jax.tables.parsers import (
    Parser,
    as_boolean,
    as_id,
    as_number,
    as_numbers,
    as_source_id,
    as_text,
    as_time,
    as_value,
    parse_column,
)
from motor_jax.tables.read import plain_name, read_batches, read_table, require_columns
from motor_jax.tables.write import is_parquet_name, is_text_name, require_parquet_name, write_csv, write_table

__all__ = [
    "Parser",
    "as_boolean",
    "as_id",
    "as_number",
    "as_numbers",
    "as_source_id",
    "as_text",
    "as_time",
    "as_value",
    "is_parquet_name",
    "is_text_name",
    "parse_column",
    "plain_name",
    "read_batches",
    "read_table",
    "require_columns",
    "require_parquet_name",
    "write_csv",
    "write_table",
]
