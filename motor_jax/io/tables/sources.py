"""Where a table comes from: a file, a folder of shards, or memory."""

import json
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from motor_jax.io.outputs import local_path
from motor_jax.io.tables.names import is_archive_name, is_parquet_name, is_table_name
from motor_jax.io.tables.write import FACTS_KEY
from motor_jax.messages import MotorError, log, reading

_HOLDS_NO_ROWS = re.compile(
    r"(?i)^(\.|~\$|_[a-z_]+(\d*)$|(readme|licen[cs]e|sha\d+sums)(\.\w+)?$|thumbs\.db|desktop\.ini)|\.(md|log|crc|ya?ml|json|lock|done)$"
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


def table_files(path: Source, remedy: str) -> Sequence[Source]:
    if isinstance(path, InMemory):
        return [path]
    if not path.exists():
        raise MotorError(f"{path}: no such file. {remedy}")
    if not path.is_dir():
        return [path]
    found = shards_in(path, is_table_name)
    if not found:
        raise MotorError(f"{path}: is a folder with no Parquet or CSV file. {remedy}")
    return found


def require_plain_folder(folder: Path) -> None:
    if (folder / "_delta_log").is_dir() or any(folder.glob("metadata/*.metadata.json")):
        raise versioned_table(folder)


def versioned_table(path: Path) -> MotorError:
    return MotorError(
        f"{path}: is a Delta or Iceberg table, whose files also hold deleted and superseded rows. Write its "
        "current rows as plain Parquet, and give that."
    )


def shards_in(folder: Path, is_read: Callable[[Path], bool]) -> list[Path]:
    """The files at any depth. One that may hold rows and cannot be read is refused, and never passed over."""
    files = []
    passed = []
    for parent, _, names in os.walk(folder, followlinks=True):
        require_plain_folder(Path(parent))
        for within in (Path(parent, name).relative_to(folder) for name in names):
            if may_hold_rows(within):
                files.append(folder / within)
            elif (is_table_name(within) or within.suffix == ".json") and not _is_hidden(within):
                passed.append(str(within))
    if passed:
        log.info(f"{folder}: not read: {', '.join(sorted(passed)[:5])}{', ...' * (len(passed) > 5)}")
    if others := sorted(file for file in files if not is_read(file)):
        raise MotorError(
            f"{folder}: has {len(others):,} files of a kind that is not read there (first: "
            f"{others[0].relative_to(folder)}). Save them as Parquet, named .parquet, or move them out."
        )
    return sorted(files)


def may_hold_rows(within: Path) -> bool:
    """Spark and Hive keep unfinished files in folders such as _temporary."""
    is_set_aside = any(part.startswith("_") for part in within.parts[:-1])
    return not (_is_hidden(within) or is_set_aside or _HOLDS_NO_ROWS.search(within.name))


def _is_hidden(within: Path) -> bool:
    return any(part.startswith(".") and part != ".." for part in within.parts)


def require_readable(archive: Path, member: Path) -> None:
    if not is_table_name(member) or is_archive_name(member):
        raise MotorError(
            f"{archive}: holds {member}, of a kind that is not read. Unpack it, and move that out."
        )


def stored_facts(path: Source) -> dict[str, Any]:
    """What `write_table` stored with the table, if anything."""
    if isinstance(path, InMemory):
        return path.facts
    has_metadata = path.is_file() and is_parquet_name(path)
    return json.loads(pl.read_parquet_metadata(path).get(FACTS_KEY, "{}")) if has_metadata else {}
