"""OMOP tables as files: CSV, TSV or Parquet, gzipped or not, whole or as a folder of shards."""

import csv
import io
import re
import secrets
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from motor_jax.convert import cdm
from motor_jax.io import tables
from motor_jax.io.tables.cells import find_header, opened
from motor_jax.limits import MOST_VALUE_BYTES
from motor_jax.messages import MotorError, reading
from motor_jax.parallel import sql
from motor_jax.parallel.sql import Database
from motor_jax.records.zones import zone_of_files

_NAME = re.compile(rf"(?:cdm_|2b_)?({'|'.join(cdm.TABLES)})(?:_cpt4)?(?:[-_.]\d+)*")
_SUFFIXES = re.compile(r"(\.(csv|tsv|txt|snappy|zstd|parquet|gz))+$")
_HEADER_WITHIN = 20
_REMEDY = "It must be CSV or TSV in UTF-8, or Parquet."


class Part(NamedTuple):
    """Some of a table's rows."""

    origin: str  # for messages
    relation: str  # what follows FROM
    names: list[str] | None = None  # if they are not the relation's own


class Files:
    def __init__(self, folder: Path) -> None:
        self.name = str(folder)
        self.inputs = [folder]
        self.state = ""
        self._files: dict[str, list[Path]] = defaultdict(list)
        self.unread: list[str] = []
        seen: dict[str, Path] = {}
        for path in sorted(folder.iterdir()):
            stem = _SUFFIXES.sub("", path.name.lower())
            if not (match := _NAME.fullmatch(stem)):
                self.unread += [path.name] if not path.name.startswith(".") else []
                continue
            if seen.setdefault(stem, path) != path:
                raise MotorError(
                    f"{folder}: has both {seen[stem].name} and {path.name}. Keep one of the two."
                )
            self._files[match[1]] += tables.shards_in(path, Path.is_file) if path.is_dir() else [path]
        self.tables = list(self._files)
        self.time_zone = _zone_of(
            [file for table in cdm.EVENT_TABLES for file in self._files.get(table, [])[:1]]
        )

    def parts(self, database: Database, table: str, wanted: list[str], scratch: Path) -> list[Part]:
        files = [file for file in self._files.get(table, []) if file.stat().st_size]
        parquet = [file for file in files if _is_parquet(file)]
        parts = []
        if parquet:
            relation = f"read_parquet({sql.paths(parquet)}, union_by_name = true, hive_partitioning = false)"
            parts.append(Part(_origin(parquet), relation))
        alike: dict[_Layout, list[Path]] = defaultdict(list)
        for file in files:
            if file not in parquet and (layout := _layout(file, table)):
                alike[layout].append(file)
        for layout, group in alike.items():
            part = csv_part(
                [_with_one_line_end(file, layout.quote, scratch) for file in group], layout, table
            )
            parts.append(Part(_origin(group), _with_whole_rows(part, layout, table), part.names))
        return parts

    def close(self) -> None:
        """Nothing is held open."""


def _is_parquet(path: Path) -> bool:
    """Hive and Athena write it with no extension."""
    with path.open("rb") as file:
        return path.suffix.lower() == ".parquet" or file.read(4) == b"PAR1"


def _with_one_line_end(path: Path, quote: str, scratch: Path) -> Path:
    """The file, or a copy if its lines do not all end alike: DuckDB takes the first line's end for all."""
    with reading(path, _REMEDY):
        feeds = returns = pairs = 0
        last = b""
        for chunk in _chunks(path):
            feeds += chunk.count(b"\n")
            returns += chunk.count(b"\r")
            pairs += (last + chunk).count(b"\r\n")
            last = chunk[-1:]
        if (not returns or returns == feeds == pairs) and path.suffix != ".GZ":  # DuckDB knows only .gz
            return path
        copy = scratch / f"{secrets.token_hex(8)}.csv"
        quotes = 0
        with copy.open("wb") as target:
            for chunk in _chunks(path):
                parts = chunk.split(quote.encode()) if quote else [chunk]
                unquoted = slice(quotes % 2, None, 2)
                parts[unquoted] = [re.sub(rb"\r\n?", b"\n", part) for part in parts[unquoted]]
                quotes += len(parts) - 1
                target.write(quote.encode().join(parts))
    return copy


def _chunks(path: Path) -> Iterator[bytes]:
    with opened(path) as stream:
        while chunk := stream.read(2**22):
            yield chunk


def _with_whole_rows(part: Part, layout: "_Layout", table: str) -> str:
    """Two stray quotes make one cell of the rows between them, which each start with ids or dates."""
    if not layout.quote or table in cdm.UNUSED_TABLES:
        return part.relation
    row = r"\n-?\d+D[\d-]+D[\d-]"
    if table != "note":  # or with any id, in a cell that has a whole row's delimiters
        row += rf"|\n-?\d+D([^\nD]*D){{{max(len(layout.names) - 2, 0)}}}|^([^\nD]*D)+[^\nD]*\d\n-?\d+D"
    row = sql.text(row.replace("D", re.escape(layout.delimiter)))
    swallowed = " OR ".join(
        f"(contains(c{place}, chr(10)) AND regexp_matches(c{place}, {row}))"
        for place in range(len(layout.names))
    )
    check = f"CASE WHEN {swallowed} THEN error('a stray quote has swallowed rows') ELSE true END"
    return f"(FROM {part.relation} WHERE {check})"


def _zone_of(files: list[Path]) -> str | None:
    """The zone of Parquet's times. Text names none, but its first lines show whether its times are local ones."""
    if zone := zone_of_files(file for file in files if _is_parquet(file)):
        return zone
    offsets = set[bytes]()
    for file in files:
        if not _is_parquet(file):
            with (
                suppress(OSError, pa.ArrowException),
                opened(file) as stream,
            ):  # its reader reports damage
                offsets.update(re.findall(rb"\d:\d\d:\d\d(?:\.\d+)? ?(Z|[+-]\d\d)", stream.read(2**16)))
    return tables.UNNAMED_ZONE if offsets - {b"Z", b"+00"} else "UTC" if offsets else None


class _Layout(NamedTuple):
    delimiter: str
    quote: str
    skip: int
    names: tuple[str, ...]


def exported_part(path: Path, names: list[str], table: str, origin: str) -> Part:
    """A database's table, from the plain CSV with no header that it was copied to."""
    # Left to itself, DuckDB would take a line break inside the first row's text for the file's own.
    return csv_part([path], _Layout(",", '"', 0, tuple(names)), table, ", new_line = '\\n'")._replace(
        origin=origin
    )


def csv_part(files: list[Path], layout: _Layout, table: str, options: str = "") -> Part:
    columns = ", ".join(f"c{place}: 'VARCHAR'" for place in range(len(layout.names)))
    if table in ("note", "measurement", "observation"):
        options += f", max_line_size = {2 * MOST_VALUE_BYTES}, buffer_size = {4 * MOST_VALUE_BYTES}"
    relation = (
        f"read_csv({sql.paths(files)}, auto_detect = false, hive_partitioning = false, header = false, "
        f"skip = {layout.skip}, delim = {sql.text(layout.delimiter)}, quote = {sql.text(layout.quote)}, "
        f"escape = {sql.text(layout.quote)}, nullstr = ['', 'NULL', '\\N'], columns = {{{columns}}}{options})"
    )
    return Part(_origin(files), relation, list(layout.names))


def _origin(files: list[Path]) -> str:
    return str(files[0]) + (f" and {len(files) - 1:,} more" if len(files) > 1 else "")


def _layout(path: Path, table: str) -> _Layout | None:
    """None for a file with no line of text."""
    with (
        reading(path, _REMEDY),
        io.TextIOWrapper(opened(path), "utf-8-sig") as file,
    ):
        lines = [line[:100_000] for line in islice(file, _HEADER_WITHIN)]
    if not any(map(str.strip, lines)):
        return None
    at, delimiter, cells = find_header(lines, [cdm.key_of(table)])
    if cdm.key_of(table) not in map(tables.plain_name, cells):
        at = next(at for at, line in enumerate(lines) if line.strip())
        cells = next(csv.reader([lines[at]], delimiter=delimiter))
    names = tuple(map(tables.plain_name, cells))
    has_header = any(name.endswith("_id") for name in names)
    # Athena writes tabs, and quotes that are part of the text.
    bare = table in cdm.VOCABULARY_TABLES and delimiter == "\t" and not lines[at].startswith('"')
    positional = tuple(f"column{place}" for place in range(len(names)))
    return _Layout(delimiter, "" if bare else '"', at + has_header, names if has_header else positional)
