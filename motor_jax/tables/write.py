"""The kind of table that a name stands for, and writing tables."""

from pathlib import Path

import polars as pl

from motor_jax.messages import MotorError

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


def write_table(table: pl.DataFrame, path: Path, metadata: dict[str, str] | None = None) -> None:
    """Writes CSV or Parquet, as the name says. Only Parquet keeps `metadata`."""
    if is_excel_name(path):
        raise MotorError(
            f"{path.name}: Excel files are read, but not written. End the name in .csv or .parquet."
        )
    if is_text_name(path):
        write_csv(table, path)
    else:
        table.write_parquet(path, metadata=metadata)


def require_parquet_name(path: str | Path, why: str) -> None:
    if not is_parquet_name(Path(path)):
        raise MotorError(f"{path}: {why}. Give a name that ends in .parquet.")
