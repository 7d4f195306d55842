"""The kind of table that a name stands for, and writing tables."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from motor_jax.messages import MotorError

FACTS_KEY = "motor_jax"

_TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
_EXCEL_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")


def is_text_name(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith(_TEXT_SUFFIXES)


def is_excel_name(path: Path) -> bool:
    return path.suffix.lower() in _EXCEL_SUFFIXES


def is_parquet_name(path: Path) -> bool:
    return not is_text_name(path) and not is_excel_name(path)


def write_csv(table: pl.DataFrame, path: Path) -> None:
    """Writes CSV in which a spreadsheet takes no text for a formula."""
    safe = pl.col(pl.String).str.replace(r"^([=+\-@\t\r])", "'${1}")
    table.with_columns(safe).write_csv(
        path,
        separator="\t" if ".tsv" in path.name.lower() else ",",
        datetime_format="%Y-%m-%d %H:%M:%S%.f",
        compression="gzip" if path.suffix == ".gz" else "uncompressed",
    )


def write_table(table: pl.DataFrame, path: Path, facts: Mapping[str, Any] | None = None) -> None:
    """Writes CSV or Parquet, as the name says. Only Parquet keeps `facts`."""
    if is_excel_name(path):
        raise MotorError(
            f"{path.name}: Excel files are read, but not written. End the name in .csv or .parquet."
        )
    if is_text_name(path):
        write_csv(table, path)
    else:
        table.write_parquet(path, metadata={FACTS_KEY: json.dumps(facts)} if facts else None)


def as_arrow(table: pl.DataFrame, facts: Mapping[str, Any]) -> pa.Table:
    """What a public function returns. It carries the facts that its file would."""
    return table.to_arrow().replace_schema_metadata({FACTS_KEY: json.dumps(facts)})


def require_parquet_name(path: str | Path, why: str) -> None:
    if not is_parquet_name(Path(path)):
        raise MotorError(f"{path}: {why}. Give a name that ends in .parquet.")
