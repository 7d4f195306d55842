"""Tables in Parquet or CSV, read as people save them and typed with a message for each bad value."""

import csv
import io
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import polars as pl

from motor_jax.messages import MotorError, reading

TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
_DELIMITERS = ",;\t|"
_MISSING = ["", "NA", "N/A", "NULL", "null"]
_BOOLEANS = dict.fromkeys(["1", "1.0", "true", "t", "yes", "y"], True) | dict.fromkeys(
    ["0", "0.0", "false", "f", "no", "n"], False
)

Parser = Callable[[pl.Series], pl.Series]


def read_table(
    path: Path, required: Sequence[str], parsers: Mapping[str, Parser], remedy: str
) -> pl.DataFrame:
    """The columns of the file that `parsers` names, each parsed. Other columns are left out."""
    if not path.exists():
        raise MotorError(f"{path}: no such file. {remedy}")
    if path.suffix.lower() in TEXT_SUFFIXES:
        names, columns = _read_text(path, required)
    else:
        with reading(path, "It must be a whole Parquet file, or a CSV file whose name ends in .csv."):
            table = pl.read_parquet(path, glob=False)
        names, columns = [_plain_name(name) for name in table.columns], table.get_columns()
    require_columns(path, names, required, remedy)
    parsed = []
    for name, column in zip(names, columns, strict=True):
        if name in parsers and names.count(name) > 1:
            raise MotorError(f"{path}: has two columns named {name}. Remove one.")
        if name in parsers:
            parsed.append(parse_column(path, column.alias(name), parsers[name]))
    return pl.DataFrame(parsed)


def require_columns(path: Path, present: Sequence[str], required: Sequence[str], remedy: str) -> None:
    if missing := [name for name in required if name not in present]:
        found = ", ".join(present)[:200] or "none"
        raise MotorError(f"{path}: has no column {', '.join(missing)} (its columns: {found}). {remedy}")


def parse_column(path: Path, column: pl.Series, parser: Parser) -> pl.Series:
    """`parser(column)`, refusing any value that it could not read."""
    try:
        parsed = parser(column).alias(column.name)
    except pl.exceptions.PolarsError as error:
        raise MotorError(f"{path}: {column.name} has type {column.dtype}. {parser.__doc__}") from error
    lost = (parsed.is_null() & column.is_not_null()).arg_true()
    if len(lost):
        raise MotorError(
            f"{path}: {len(lost):,} values of {column.name} cannot be read "
            f"(first: {column[lost[0]]!r} in row {lost[0] + 1}). {parser.__doc__}"
        )
    return parsed


def _plain_name(name: str) -> str:
    return "_".join(name.lower().replace("-", " ").split())


def _read_text(path: Path, required: Sequence[str]) -> tuple[list[str], list[pl.Series]]:
    with reading(path, "Save it as CSV in UTF-8."):
        lines = io.StringIO(path.read_text("utf-8-sig")).readlines()
        header_at, delimiter, names = _find_header(lines, required)
        rows = [
            row
            for row in csv.reader(lines[header_at + 1 :], delimiter=delimiter, skipinitialspace=True)
            if any(cell.strip() for cell in row)
        ]
    if not set(required) <= set(names):
        rows = []
    for number, row in enumerate(rows, 1):
        if any(cell.strip() for cell in row[len(names) :]):
            raise MotorError(
                f"{path}: row {number} has {len(row)} cells under {len(names)} headings. "
                f"Quote any cell that holds {delimiter!r}, and write decimals with a point."
            )
    cells = [[row[i] if i < len(row) else "" for row in rows] for i in range(len(names))]
    return names, [pl.Series(c, dtype=pl.String).str.strip_chars().replace(_MISSING, None) for c in cells]


def _find_header(lines: Sequence[str], required: Sequence[str]) -> tuple[int, str, list[str]]:
    """The line, the delimiter and the names that cover most of `required`: a title may come first."""
    candidates = [
        (number, delimiter, [_plain_name(cell) for cell in row])
        for number, line in enumerate(lines[:20])
        for delimiter in _DELIMITERS
        for row in csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    ]
    return max(candidates, key=lambda found: len(set(required) & set(found[2])), default=(0, ",", []))


# A parser gives null for what it cannot read, and its docstring is the remedy that the user sees.


def as_id(column: pl.Series) -> pl.Series:
    """Ids must be whole numbers that fit in 64 bits."""
    if column.dtype.is_float():  # beyond the float's precision, an id has already lost digits
        exact_below = 2**24 if column.dtype == pl.Float32 else 2**53
        return column.set((column != column.floor()) | (column.abs() >= exact_below), None).cast(pl.Int64)
    if column.dtype == pl.String:
        column = column.str.replace(r"\.0+$", "")
    return column.cast(pl.Int64, strict=False)


def as_number(column: pl.Series) -> pl.Series:
    """Write plain numbers, with a point for decimals and no thousands separator."""
    if column.dtype.is_temporal():
        raise pl.exceptions.InvalidOperationError  # a duration would cast to its count of microseconds
    return column.cast(pl.Float64, strict=False)


def as_boolean(column: pl.Series) -> pl.Series:
    """Write 1 or 0, true or false, or yes or no."""
    words = column.cast(pl.String).str.to_lowercase()
    return words.replace_strict(_BOOLEANS, default=None, return_dtype=pl.Boolean)


def as_time(column: pl.Series) -> pl.Series:
    """Times must be timestamps, or text with the year first, as in 2020-01-31 23:59:00."""
    if column.dtype == pl.String:
        text = column.str.replace(r"^(\d{4})/(\d\d?)/", "${1}-${2}-").str.replace(r"(\d)T", "${1} ")
        text = text.set(~text.str.contains(r"^\d{4}-").fill_null(True), None)  # else 01-02-20 is the year 1
        forms = ["%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M", "%Y-%m-%d", "%Y-%m-%d %H:%M:%S%.f%#z"]
        tries = [as_time(text.str.to_datetime(form, time_unit="us", strict=False)) for form in forms]
        return pl.select(pl.coalesce(tries)).to_series()
    if isinstance(column.dtype, pl.Datetime) and column.dtype.time_zone:
        column = column.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    if column.dtype not in (pl.Datetime, pl.Date) and column.null_count() < len(column):
        raise pl.exceptions.InvalidOperationError  # a bare number has no known unit
    return column.cast(pl.Datetime("us"))


def as_text(column: pl.Series) -> pl.Series:
    """It must be text."""
    return column.cast(pl.String)


def as_numbers(column: pl.Series) -> pl.Series:
    """It must hold a list of numbers in each row."""
    return column.cast(pl.List(pl.Float64))


def write_csv(table: pl.DataFrame, path: Path) -> None:
    """Writes CSV in which a spreadsheet takes no text for a formula."""
    safe = pl.col(pl.String).str.replace(r"^([=+\-@\t\r])", "'${1}")
    table.with_columns(safe).write_csv(
        path, separator="\t" if path.suffix.lower() == ".tsv" else ",", datetime_format="%Y-%m-%d %H:%M:%S%.f"
    )


def write_table(table: pl.DataFrame, path: Path, metadata: dict[str, str] | None = None) -> None:
    """Writes CSV or Parquet, as the name says. Only Parquet keeps `metadata`."""
    if path.suffix.lower() in TEXT_SUFFIXES:
        write_csv(table, path)
    else:
        table.write_parquet(path, metadata=metadata)


def require_parquet_name(path: str | Path, why: str) -> None:
    if Path(path).suffix.lower() in TEXT_SUFFIXES:
        raise MotorError(f"{path}: {why}. Give a name that ends in .parquet.")
