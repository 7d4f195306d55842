"""The one table reader."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq

from motor_jax.io.tables import cells
from motor_jax.io.tables.cells import plain_name
from motor_jax.io.tables.conventions import Conventions
from motor_jax.io.tables.form import PLAIN, TableFormat
from motor_jax.io.tables.joined import is_joined, joined_batches, sheets_in
from motor_jax.io.tables.names import is_parquet_name, is_text_name
from motor_jax.io.tables.parsers import Parser
from motor_jax.io.tables.sources import InMemory, Source, table_files
from motor_jax.messages import MotorError, quietly, reading

_PARQUET_BATCH_BYTES = 2**25
_WHOLE = "It must be a whole Parquet file, or CSV or Excel with a name that says so."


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
    marks: Mapping[str, Sequence[str]] | None = None,
) -> Iterator[pl.DataFrame]:
    """`read_table` in bounded memory. `marks` has further values that stand for missing in some columns."""

    def scan(names: Sequence[str], only: Source | None) -> Iterator[list[pl.Series]]:
        for file in [only] if only else _files(path, required, remedy):
            yield from _columns(file, required, names, remedy, form)

    conventions = Conventions(path, parsers, form, scan)
    for file in _files(path, required, remedy):
        before = 0
        for columns in _columns(file, required, list(parsers), remedy, form):
            columns = [_without(column, (marks or {}).get(column.name, ())) for column in columns]
            yield pl.DataFrame([conventions.parsed(file, column, before) for column in columns])
            before += max(map(len, columns), default=0)


def _without(column: pl.Series, marks: Sequence[str]) -> pl.Series:
    if not marks or column.dtype == pl.Null:
        return column
    text = column.cast(pl.String).str.to_lowercase()
    spelt = pl.Series(marks).str.to_lowercase()
    numbers = spelt.cast(pl.Float64, strict=False).drop_nulls()
    is_mark = text.is_in(spelt.implode())
    if len(numbers):
        is_mark |= text.cast(pl.Float64, strict=False).is_in(numbers.implode())
    return pl.select(pl.when(~is_mark.fill_null(False)).then(column).alias(column.name)).to_series()


def headers_of(
    path: Source, required: Sequence[str], remedy: str, form: TableFormat = PLAIN
) -> dict[Source, list[str]]:
    """Each different header as it is spelt, under the first shard that has it. Of joined files, the first one's."""
    found: dict[tuple[str, ...], Source] = {}
    for file in _files(path, required, remedy):
        with reading(file, _WHOLE), quietly():
            if isinstance(file, InMemory) and not is_joined(file, required):
                header = file.table.columns
            elif isinstance(file, Path) and not is_joined(file, required) and is_parquet_name(file):
                header = pq.read_schema(file).names
            else:
                header = next(sheets_in(file, required, form)).header
                header = header if is_joined(file, required) else header[2:]
        found.setdefault(tuple(header), file)
    return {file: list(header) for header, file in found.items()}


def column_names(path: Source, required: Sequence[str], remedy: str, form: TableFormat = PLAIN) -> list[str]:
    """As `plain_name` spells them. Of a folder, those that any shard has."""
    headers = headers_of(path, required, remedy, form).values()
    return list(dict.fromkeys(plain_name(name) for header in headers for name in header))


def _files(path: Source, required: Sequence[str], remedy: str) -> Sequence[Source]:
    files = table_files(path, remedy)
    return [path] if is_joined(path, required) else files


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
        *(name for name in ours if ours[name] in wanted),
    ]
    with reading(file, _WHOLE):
        for columns in _batches(file, required, wanted, form):
            names = [column.name for column in columns]
            require_columns(file, names, required, remedy)
            if twice := [name for name in wanted if names.count(name) > 1]:
                raise MotorError(f"{file}: has two columns named {twice[0]}. Remove one.")
            yield [
                column.alias(ours.get(column.name, column.name))
                for column in columns
                if column.name in wanted
            ]


def _batches(
    file: Source, required: Sequence[str], wanted: Sequence[str], form: TableFormat
) -> Iterator[list[pl.Series]]:
    if is_joined(file, required):
        return joined_batches(file, required, form)
    if isinstance(file, InMemory):
        return iter([[column.alias(plain_name(column.name)) for column in file.table]])
    if is_parquet_name(file):
        return _parquet_columns(file, wanted)
    read_sheet = cells.csv_sheet if is_text_name(file) else cells.excel_sheet
    return cells.batches(file, read_sheet(file, file, required, form), required)


def _parquet_columns(path: Path, wanted: Sequence[str]) -> Iterator[list[pl.Series]]:
    with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
        names = file.schema_arrow.names
        yield [pl.Series(plain_name(name), []) for name in names]
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        row_bytes = max((group.total_byte_size // max(group.num_rows, 1) for group in groups), default=0)
        rows = min(cells.BATCH_ROWS, 1 + _PARQUET_BATCH_BYTES // (1 + row_bytes))
        for batch in file.iter_batches(rows, columns=[n for n in names if plain_name(n) in wanted]):
            yield [column.alias(plain_name(column.name)) for column in pl.DataFrame(batch)]
