"""The one table reader."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from motor_jax.io.outputs import local_path
from motor_jax.io.tables import cells
from motor_jax.io.tables.cells import plain_name
from motor_jax.io.tables.form import PLAIN, TableFormat
from motor_jax.io.tables.parsers import YEAR_LAST, Parser, as_moment, as_time, parse_column
from motor_jax.io.tables.write import FACTS_KEY, is_excel_name, is_parquet_name, is_text_name
from motor_jax.messages import MotorError, reading

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
_PARQUET_BATCH_BYTES = 2**25
_WHOLE = "It must be a whole Parquet file, or CSV or Excel with a name that says so."
_HOLDS_NO_ROWS = re.compile(
    r"(?i)^(\.|~\$|_[a-z_]+(\d*)$|readme|licen[cs]e|sha\d+sums|thumbs\.db|desktop\.ini)|\.(md|log|crc|ya?ml|json|lock|done)$"
)


@dataclass(frozen=True, eq=False)
class InMemory:
    """A table that was passed in place of a file. `stem` names it, as a file's would."""

    stem: str
    table: pl.DataFrame
    facts: dict[str, Any]

    def __str__(self) -> str:
        return f"The {self.stem} table"


Source = Path | InMemory
TableLike = Any  # a path, or a table of Arrow, pandas or Polars


def source_of(given: TableLike, name: str) -> Source:
    if isinstance(given, str | os.PathLike):
        return local_path(Path(given))
    if not hasattr(given, "__arrow_c_stream__"):
        raise MotorError(
            f"{name}: must be a path, or a table of Arrow, pandas or Polars, not a {type(given).__name__}."
        )
    with reading(name, "Give each column one type."):
        metadata = (given.schema.metadata if isinstance(given, pa.Table) else None) or {}
        return InMemory(name, pl.DataFrame(given), json.loads(metadata.get(FACTS_KEY.encode(), "{}")))


def read_table(
    path: Source,
    required: Sequence[str],
    parsers: Mapping[str, Parser],
    remedy: str,
    form: TableFormat = PLAIN,
) -> pl.DataFrame:
    """The columns that `parsers` names, each parsed. Other columns are left out."""
    return pl.concat(read_batches(path, required, parsers, remedy, form), how="diagonal")


def read_batches(
    path: Source,
    required: Sequence[str],
    parsers: Mapping[str, Parser],
    remedy: str,
    form: TableFormat = PLAIN,
) -> Iterator[pl.DataFrame]:
    """`read_table` in bounded memory. `path` is a file, or a folder of shards."""
    times = [name for name, parser in parsers.items() if parser in (as_time, as_moment)]
    for file in table_files(path, remedy):
        before = 0
        for columns in _columns(file, required, list(parsers), remedy, form):
            if form.dates is None and len(_days_and_months(columns, times)):
                form = replace(form, dates=_order_of_dates(path, required, times, form))
            yield pl.DataFrame([parse_column(file, c, parsers[c.name], form, before) for c in columns])
            before += max(map(len, columns), default=0)


def column_names(path: Source, required: Sequence[str], remedy: str, form: TableFormat = PLAIN) -> list[str]:
    """As `plain_name` spells them. Of a folder, those of its first shard."""
    file = table_files(path, remedy)[0]
    with reading(file, _WHOLE):
        return [column.name for column in next(_batches(file, required, [], form), [])]


def table_files(path: Source, remedy: str) -> Sequence[Source]:
    if isinstance(path, InMemory):
        return [path]
    if not path.exists():
        raise MotorError(f"{path}: no such file. {remedy}")
    if not path.is_dir():
        return [path]
    found = shards_in(path, lambda file: file.suffix.lower() in PARQUET_SUFFIXES or not is_parquet_name(file))
    if not found:
        raise MotorError(f"{path}: is a folder with no Parquet or CSV file. {remedy}")
    return found


def require_plain_folder(folder: Path) -> None:
    """The folder of a Delta or an Iceberg table also holds the rows that were deleted or replaced."""
    if (folder / "_delta_log").is_dir() or any(folder.glob("metadata/*.metadata.json")):
        raise MotorError(
            f"{folder}: is a Delta or Iceberg table, whose files also hold deleted and superseded rows. Write its "
            "current rows as plain Parquet, and give that."
        )


def shards_in(folder: Path, is_read: Callable[[Path], bool]) -> list[Path]:
    """The files at any depth. One that may hold rows and cannot be read is refused, and never passed over."""
    require_plain_folder(folder)
    files = [
        Path(parent, name)
        for parent, _, names in os.walk(folder, followlinks=True)
        if not any(part.startswith(".") for part in Path(parent).relative_to(folder).parts)
        for name in names
        if not _HOLDS_NO_ROWS.search(name)
    ]
    if others := sorted(file for file in files if not is_read(file)):
        raise MotorError(
            f"{folder}: has {len(others):,} files of a kind that is not read there (first: "
            f"{others[0].relative_to(folder)}). Save them as Parquet, named .parquet, or move them out."
        )
    return sorted(files)


def stored_facts(path: Source) -> dict[str, Any]:
    """What `write_table` stored with the table, if anything."""
    if isinstance(path, InMemory):
        return path.facts
    has_metadata = path.is_file() and is_parquet_name(path)
    return json.loads(pl.read_parquet_metadata(path).get(FACTS_KEY, "{}")) if has_metadata else {}


def require_columns(path: object, present: Sequence[str], required: Sequence[str], remedy: str) -> None:
    if missing := [name for name in required if name not in present]:
        found = ", ".join(present)[:200] or "none"
        raise MotorError(f"{path}: has no column {', '.join(missing)} (its columns: {found}). {remedy}")


def _columns(
    file: Source, required: Sequence[str], wanted: Sequence[str], remedy: str, form: TableFormat
) -> Iterator[list[pl.Series]]:
    ours = {plain_name(theirs): name for name, theirs in form.columns.items()}
    required = [*dict.fromkeys([*(name for name in required if name not in form.columns), *ours])]
    wanted = [
        *(name for name in wanted if name not in form.columns),
        *(own for own in ours if ours[own] in wanted),
    ]
    with reading(file, _WHOLE):
        for columns in _batches(file, required, wanted, form):
            names = [column.name for column in columns]
            require_columns(file, names, required, remedy)
            if twice := [name for name in wanted if names.count(name) > 1]:
                raise MotorError(f"{file}: has two columns named {twice[0]}. Remove one.")
            yield [own.alias(ours.get(own.name, own.name)) for own in columns if own.name in wanted]


def _batches(
    file: Source, required: Sequence[str], wanted: Sequence[str], form: TableFormat
) -> Iterator[list[pl.Series]]:
    if isinstance(file, InMemory):
        return iter([[column.alias(plain_name(column.name)) for column in file.table]])
    if is_text_name(file):
        return cells.csv_cells(file, required, form)
    return cells.excel_cells(file, required, form) if is_excel_name(file) else _parquet_columns(file, wanted)


def _parquet_columns(path: Path, wanted: Sequence[str]) -> Iterator[list[pl.Series]]:
    with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
        names = file.schema_arrow.names
        yield [pl.Series(plain_name(name), []) for name in names]
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        row_bytes = max((group.total_byte_size // max(group.num_rows, 1) for group in groups), default=0)
        rows = min(cells.BATCH_ROWS, 1 + _PARQUET_BATCH_BYTES // (1 + row_bytes))
        for batch in file.iter_batches(rows, columns=[n for n in names if plain_name(n) in wanted]):
            yield [column.alias(plain_name(column.name)) for column in pl.DataFrame(batch)]


def _days_and_months(columns: list[pl.Series], times: Sequence[str]) -> pl.DataFrame:
    """The first two numbers of each date that has its year last."""
    texts = [column.alias("date") for column in columns if column.name in times and column.dtype == pl.String]
    dates = pl.concat([pl.Series("date", [], pl.String), *texts])
    return (
        dates.filter(dates.str.contains(YEAR_LAST))
        .str.extract_groups(YEAR_LAST)
        .struct.unnest()
        .cast(pl.Int32)
    )


def _order_of_dates(path: Source, required: Sequence[str], times: Sequence[str], form: TableFormat) -> str:
    """The one order that fits every date of the table."""
    orders = {"day-first": "2", "month-first": "1"}  # and which number is then the month
    for file in table_files(path, ""):
        for columns in _columns(file, required, times, "", form):
            numbers = _days_and_months(columns, times)
            orders = {order: month for order, month in orders.items() if (numbers[month] <= 12).all()}
    if len(orders) == 1:
        return next(iter(orders))
    if orders:
        raise MotorError(
            f"{path}: the dates in {times[0]} could be day-first or month-first. Pass --dates day-first or "
            "--dates month-first."
        )
    raise MotorError(
        f"{path}: {times[0]} mixes day-first and month-first dates. Write all with the year first."
    )
