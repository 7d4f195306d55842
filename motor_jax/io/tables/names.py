"""The kind of table that a file's name stands for."""

from pathlib import Path

from motor_jax.messages import MotorError

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")

_DELIMITERS = {".csv": ",", ".tsv": "\t", ".psv": "|", ".txt": ","}
_EXCEL_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz")


def is_text_name(path: Path) -> bool:
    return _text_suffix(path) in _DELIMITERS


def delimiter_for(path: Path) -> str:
    """To write with. In reading, the header shows it."""
    return _DELIMITERS.get(_text_suffix(path), ",")


def _text_suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_excel_name(path: Path) -> bool:
    return path.suffix.lower() in _EXCEL_SUFFIXES


def is_archive_name(path: Path) -> bool:
    return path.name.lower().endswith(_ARCHIVE_SUFFIXES)


def is_parquet_name(path: Path) -> bool:
    """Any name that says nothing else."""
    return not (is_text_name(path) or is_excel_name(path) or is_archive_name(path))


def is_table_name(path: Path) -> bool:
    return path.suffix.lower() in PARQUET_SUFFIXES or not is_parquet_name(path)


def require_parquet_name(path: str | Path, why: str) -> None:
    if not is_parquet_name(Path(path)):
        raise MotorError(f"{path}: {why}. Give a name that ends in .parquet.")
