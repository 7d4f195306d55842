"""Many files as one table: those of an archive, or a folder with a file for each subject.

Its rows can be asked for two more columns: the name of their file, and their number in it.
"""

import tarfile
import zipfile
from collections.abc import Iterator, Sequence
from itertools import chain, groupby
from pathlib import Path
from typing import IO

import polars as pl

from motor_jax.io.tables import cells
from motor_jax.io.tables.cells import FILE, ROW, Sheet
from motor_jax.io.tables.form import TableFormat
from motor_jax.io.tables.names import is_archive_name, is_excel_name, is_text_name
from motor_jax.io.tables.sources import (
    InMemory,
    Source,
    may_hold_rows,
    require_readable,
    table_files,
    versioned_table,
)
from motor_jax.messages import MotorError


def is_joined(path: Source, required: Sequence[str]) -> bool:
    return FILE in required or ROW in required or (isinstance(path, Path) and is_archive_name(path))


def joined_batches(path: Source, required: Sequence[str], form: TableFormat) -> Iterator[list[pl.Series]]:
    """Files with one header share a batch, as there may be a hundred thousand of a few rows each."""
    for _, alike in groupby(sheets_in(path, required, form), key=lambda sheet: (sheet.header, sheet.units)):
        first = next(alike)
        rows = chain(first.rows, chain.from_iterable(sheet.rows for sheet in alike))  # noqa: B031
        yield from cells.batches(
            path, first._replace(rows=rows), [n for n in required if n not in (FILE, ROW)]
        )


def sheets_in(path: Source, required: Sequence[str], form: TableFormat) -> Iterator[Sheet]:
    """Each must be read to its end before the next is taken."""
    seen: dict[str, Path] = {}
    for name, sheet in _named_sheets(path, required, form):
        stem = Path(name.name.removesuffix(".gz")).stem
        if FILE in required and seen.setdefault(stem, name) != name:
            raise MotorError(
                f"{seen[stem]} and {name} have one name, and so would be one subject. If they are, give their "
                "folders as separate tables. If not, rename one."
            )
        if ROW in required[:1] and seen.setdefault(ROW, name) != name:
            raise MotorError(f"{path}: has several files, so a row's number does not name one subject.")
        units = ["", "", *sheet.units] if sheet.units else []
        rows = ([stem, str(number), *row] for number, row in enumerate(sheet.rows, 1))
        yield Sheet([FILE, ROW, *sheet.header], units, rows)


def _named_sheets(path: Source, required: Sequence[str], form: TableFormat) -> Iterator[tuple[Path, Sheet]]:
    for file in table_files(path, "Give a table, or a folder or an archive of them."):
        if isinstance(file, InMemory):
            yield Path(file.stem), _as_sheet(file.table)
            continue
        for name, content in _members(file) if is_archive_name(file) else [(file, file)]:
            if is_text_name(name):
                yield name, cells.csv_sheet(name, content, required, form)
            elif is_excel_name(name):
                yield name, cells.excel_sheet(name, content, required, form)
            else:
                yield name, _as_sheet(pl.read_parquet(content, glob=False))


def _as_sheet(table: pl.DataFrame) -> Sheet:
    return Sheet(table.columns, [], map(list, table.cast(pl.String).fill_null("").iter_rows()))


def _members(archive: Path) -> Iterator[tuple[Path, IO[bytes]]]:
    """Nothing is unpacked to disk."""
    found = False
    for inner, content in (
        _zip_members(archive) if archive.suffix.lower() == ".zip" else _tar_members(archive)
    ):
        if "_delta_log" in inner.parts or inner.name.endswith(".metadata.json"):
            raise versioned_table(archive)
        if may_hold_rows(inner):
            require_readable(archive, inner)
            found = True
            yield Path(f"{archive}/{inner}"), content
    if not found:
        raise MotorError(f"{archive}: holds no Parquet or CSV file.")


def _zip_members(path: Path) -> Iterator[tuple[Path, IO[bytes]]]:
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if not member.is_dir():
                yield Path(member.filename), archive.open(member)


def _tar_members(path: Path) -> Iterator[tuple[Path, IO[bytes]]]:
    with tarfile.open(path) as archive:
        for member in archive:
            if content := archive.extractfile(member):
                yield Path(member.name), content
