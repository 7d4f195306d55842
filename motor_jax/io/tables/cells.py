"""The cells under the header of a CSV file or an Excel sheet, as text, a batch at a time."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import IO, NamedTuple

import polars as pl
import pyarrow as pa
from python_calamine import CalamineWorkbook

from motor_jax.io.tables.form import TableFormat
from motor_jax.io.tables.margins import Row, units_in, without_totals
from motor_jax.limits import MOST_VALUE_BYTES
from motor_jax.messages import MotorError

FILE = "@file"  # two columns that are made on request: the name of a row's file, and its number there
ROW = "@row"
BATCH_ROWS = 200_000
_STEP_ROWS = 500
_BATCH_BYTES = 2**26
_HEADER_WITHIN = 20
_ROWS_UNDER_UNITS = 30
_DELIMITERS = ",;\t|"


class Sheet(NamedTuple):
    header: Row
    units: Row  # empty, unless a row of them stood under the header
    rows: Iterator[Row]


@lru_cache(maxsize=4_096)
def plain_name(name: str) -> str:
    return "_".join(name.lower().replace("-", " ").split())


def unit_column(name: str) -> str:
    """What to ask for to get the unit that stood under this heading."""
    return f"{name} unit"


def csv_sheet(path: Path, content: Path | IO[bytes], required: Sequence[str], form: TableFormat) -> Sheet:
    rows = _csv_rows(path, content, required, form)
    return _sheet(path, next(rows), rows, required)


def _sheet(path: Path, header: Row, rows: Iterator[Row], required: Sequence[str]) -> Sheet:
    if (
        ROW not in required[1:]
    ):  # where a row's number is its time, an empty one is an hour with no measurement
        rows = filter(any, rows)
    top = list(islice(rows, _ROWS_UNDER_UNITS))
    names = list(map(plain_name, header))
    key = names.index(required[0]) if required and required[0] in names else None
    units = units_in(top[0], top[1:], key) if top else None
    return Sheet(header, units or [], without_totals(path, chain(top[bool(units) :], rows), key))


def opened(path: Path, content: Path | IO[bytes] | None = None) -> pa.NativeFile:
    return pa.input_stream(content or path, "gzip" if path.suffix.lower() == ".gz" else None)


def _csv_rows(
    path: Path, content: Path | IO[bytes], required: Sequence[str], form: TableFormat
) -> Iterator[Row]:
    """From the header on."""
    csv.field_size_limit(max(csv.field_size_limit(), MOST_VALUE_BYTES))
    try:
        with io.TextIOWrapper(opened(path, content), form.encoding, newline="") as file:
            top = [line.removeprefix("\ufeff") for line in islice(file, _HEADER_WITHIN)]
            if any("\0" in line for line in top):
                raise UnicodeError
            at, delimiter, _ = find_header(top, required)
            lines = chain(top[at:], file)
            yield next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), [])
            yield from _rows(lines, delimiter)
    except UnicodeError as error:
        raise MotorError(
            f"{path}: is not text in {form.encoding}. Save it as CSV in UTF-8, or name its encoding, as in "
            "--encoding cp1252 or --encoding utf-16."
        ) from error
    except csv.Error as error:
        raise MotorError(
            f"{path}: has a stray quote, or a cell of over {MOST_VALUE_BYTES:,} characters ({error}). "
            "Close each quote, and double any inside a quoted cell."
        ) from error


def has_semicolons(path: Path, form: TableFormat) -> bool:
    """Between its cells, as spreadsheets write where a comma marks decimals."""
    with io.TextIOWrapper(opened(path), form.encoding) as file:
        return find_header(list(islice(file, _HEADER_WITHIN)), [])[1] == ";"


def find_header(lines: Sequence[str], required: Sequence[str]) -> tuple[int, str, Row]:
    """The line that looks most like the header, its delimiter and its cells."""
    _, at, delimiter, cells = max(
        (_covered(cells, required), -at, delimiter, cells)
        for at, line in enumerate(lines or [""])
        for delimiter in _DELIMITERS
        if delimiter in line or delimiter == _DELIMITERS[-1]
        for cells in csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    )
    return -at, delimiter, cells


def _rows(lines: Iterator[str], delimiter: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    before = 0
    while step := list(islice(reader, _STEP_ROWS)):
        if reader.line_num - before > len(step) and any(_has_swallowed(row, delimiter) for row in step):
            raise csv.Error(f"a quoted cell before line {reader.line_num + 1:,} holds whole rows")
        before = reader.line_num
        yield from step


def _has_swallowed(row: Row, delimiter: str) -> bool:
    """Two stray quotes make one cell of all between them. Each of its lines then looks like the row itself."""
    for place, cell in enumerate(row):
        if len(inside := cell.splitlines()) > 1:
            shapes = [_shape(other) for other in row]
            lines = [line.split(delimiter) for line in inside if line]
            numbered = [at for at, shape in enumerate(shapes) if at != place and "0" in shape]
            if before := [at for at in numbered if at < place]:
                return len(lines) > 1 - (not inside[0]) and all(
                    len(line) > place and all(_shape(line[at]) in (shapes[at], "") for at in before[:1])
                    for line in lines[bool(inside[0]) :]
                )
            return bool(numbered) and all(
                len(line) >= len(row) - place
                and _shape(line[numbered[-1] - len(row)]) == shapes[numbered[-1]]
                for line in lines[:-1] or [[]]
            )
    return False


def _shape(cell: str) -> str:
    """Ids such as A1 and B27 have one shape."""
    return re.sub(r"^[A-Za-z]{1,3}(?=[-_]?0)", "A", re.sub(r"\d+", "0", cell[:40].strip('" ')))


def excel_sheet(path: Path, content: Path | IO[bytes], required: Sequence[str], form: TableFormat) -> Sheet:
    def spelt(cell: object) -> str:
        if not isinstance(cell, float):
            return str(cell)
        return f"{cell:.15g}".replace(".", "," if form.decimal == "comma" else ".")  # Excel keeps 15 digits

    with CalamineWorkbook.from_object(content) as book:
        if form.sheet not in (None, *book.sheet_names):
            raise MotorError(f"{path}: has no sheet {form.sheet}. Its sheets: {', '.join(book.sheet_names)}.")
        found = {}
        for name in [form.sheet] if form.sheet else book.sheet_names:
            top = book.get_sheet_by_name(name).to_python(nrows=_HEADER_WITHIN) or [[]]
            found[name] = max((_covered(map(str, row), required), -at) for at, row in enumerate(top))
        if len(whole := [name for name, ((count, _), _) in found.items() if count == len(required)]) > 1:
            raise MotorError(f"{path}: the sheets {', '.join(whole)} all have these columns. Pass --sheet.")
        name = max(found, key=found.__getitem__)
        cells = book.get_sheet_by_name(name).to_python()[-found[name][1] :]
    rows = (list(map(spelt, row)) for row in cells)
    return _sheet(path, next(rows, []), rows, required)


def _covered(cells: Iterable[str], required: Sequence[str]) -> tuple[int, int]:
    """How much a row looks like the header: a title may come before it."""
    names = list(map(plain_name, cells))
    has_row_names = len(names) > 1 and not names[0] and all(names[1:])  # as pandas and R write them
    return len(set(names) & set(required)), sum(map(bool, names)) + has_row_names


def batches(path: object, sheet: Sheet, required: Sequence[str]) -> Iterator[list[pl.Series]]:
    """At least one batch, so that a table with no rows still has its names."""
    header, units, rows = sheet
    names = list(map(plain_name, header))
    units_of = {unit_column(name): unit for name, unit in zip(names, units, strict=False) if unit}
    yield [pl.Series(name, [], pl.String) for name in [*names, *units_of]]
    before = 0
    while len(lists := _next_lists(rows)):
        columns = [
            lists.list.get(place, null_on_oob=True).str.strip_chars().replace("", None).alias(str(place))
            for place in range(max(len(names), lists.list.len().to_numpy().max()))
        ]
        table = pl.DataFrame(columns).filter(pl.any_horizontal(pl.all().is_not_null()))
        is_header = [pl.col(str(names.index(n))).eq_missing(header[names.index(n)].strip()) for n in required]
        if is_header:  # files joined end to end repeat it
            table = table.filter(~pl.all_horizontal(is_header))
        for extra in table.get_columns()[len(names) :]:
            if len(long := extra.is_not_null().arg_true()):
                raise MotorError(
                    f"{path}: row {before + long[0] + 1} has more cells than the {len(names)} headings. "
                    "Quote any cell that holds the delimiter, such as a number with a decimal comma."
                )
        named = [column.alias(name) for name, column in zip(names, table, strict=False)]
        yield named + [pl.repeat(unit, len(table), eager=True).alias(name) for name, unit in units_of.items()]
        before += len(table)


def _next_lists(rows: Iterator[Row]) -> pl.Series:
    kind = pa.list_(pa.string())
    chunks: list[pa.Array] = []
    size = 0
    while (
        len(chunks) * _STEP_ROWS < BATCH_ROWS
        and size < _BATCH_BYTES
        and (step := list(islice(rows, _STEP_ROWS)))
    ):
        chunks.append(pa.array(step, kind))
        size += chunks[-1].nbytes
    return pl.Series(pa.chunked_array(chunks, kind).combine_chunks())
