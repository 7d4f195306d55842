"""The cells under the header of a CSV file or an Excel sheet, as text, a batch at a time."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

import polars as pl
import pyarrow as pa
from python_calamine import CalamineWorkbook

from motor_jax.limits import MOST_VALUE_BYTES
from motor_jax.messages import MotorError
from motor_jax.tables.form import TableFormat

BATCH_ROWS = 200_000
_STEP_ROWS, _BATCH_BYTES = 500, 2**26
_HEADER_WITHIN = 20
_DELIMITERS = ",;\t|"

Row = list[str]


def plain_name(name: str) -> str:
    return "_".join(name.lower().replace("-", " ").split())


def csv_cells(path: Path, required: Sequence[str], form: TableFormat) -> Iterator[list[pl.Series]]:
    csv.field_size_limit(max(csv.field_size_limit(), MOST_VALUE_BYTES))
    try:
        with io.TextIOWrapper(pa.input_stream(path), form.encoding, newline="") as file:
            top = [line.removeprefix("\ufeff") for line in islice(file, _HEADER_WITHIN)]
            if any("\0" in line for line in top):
                raise UnicodeError
            _, at, delimiter = max(
                (_covered(cells, required), -at, delimiter)
                for at, line in enumerate(top or [""])
                for delimiter in _DELIMITERS
                for cells in csv.reader([line], delimiter=delimiter, skipinitialspace=True)
            )
            lines = chain(top[-at:], file)
            header = next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), [])
            rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
            yield from _batches(path, header, rows, required)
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


def excel_cells(path: Path, required: Sequence[str], form: TableFormat) -> Iterator[list[pl.Series]]:
    def spelt(cell: object) -> str:
        if not isinstance(cell, float):
            return str(cell)
        return f"{cell:.15g}".replace(".", "," if form.decimal == "comma" else ".")  # Excel keeps 15 digits

    with CalamineWorkbook.from_path(path) as book:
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
        yield from _batches(path, next(rows, []), rows, required)


def _covered(cells: Iterable[str], required: Sequence[str]) -> tuple[int, int]:
    """How much a row looks like the header: a title may come before it."""
    names = set(map(plain_name, cells))
    return len(names & set(required)), len(names)


def _batches(
    path: Path, header: Row, rows: Iterator[Row], required: Sequence[str]
) -> Iterator[list[pl.Series]]:
    """At least one batch, so that a table with no rows still has its names."""
    names = list(map(plain_name, header))
    yield [pl.Series(name, [], pl.String) for name in names]
    before = 0
    while len(lists := _next_lists(rows)):
        columns = [
            lists.list.get(place, null_on_oob=True).str.strip_chars().replace("", None).alias(str(place))
            for place in range(max(len(names), lists.list.len().to_numpy().max()))
        ]
        table = pl.DataFrame(columns).filter(pl.any_horizontal(pl.all().is_not_null()))
        is_header = [pl.col(str(names.index(n))).eq_missing(header[names.index(n)].strip()) for n in required]
        table = table.filter(~pl.all_horizontal(is_header))  # files joined end to end repeat it
        for extra in table.get_columns()[len(names) :]:
            if len(long := extra.is_not_null().arg_true()):
                raise MotorError(
                    f"{path}: row {before + long[0] + 1} has more cells than the {len(names)} headings. "
                    "Quote any cell that holds the delimiter, such as a number with a decimal comma."
                )
        yield [column.alias(name) for name, column in zip(names, table, strict=False)]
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
