"""An OMOP export, wherever it is kept, as typed SQL."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import duckdb

from motor_jax.convert import cdm
from motor_jax.convert.databases import DuckDb, Postgres, Sqlite, without_password
from motor_jax.convert.files import Files, Part
from motor_jax.io import tables
from motor_jax.io.outputs import PathLike
from motor_jax.io.tables.parsers import MISSING, TYPED, TYPESET, UTC_OFFSET
from motor_jax.messages import MotorError
from motor_jax.parallel import sql
from motor_jax.parallel.sql import Database

Source = Files | DuckDb | Sqlite | Postgres
Kind = Literal["BIGINT", "TIMESTAMP", "FLOAT", "VARCHAR"]

HEADER = "header"
AS_SPELT = "_as_spelt"  # after a column's name, to get it a second time as text
BOUND_START = "^ *[<>≤≥]"
_MOST_UNREADABLE_SHARE = 0.01  # more is a matter of format, not of a few bad rows
_EARLIEST = "TIMESTAMP '1000-01-01'"
_LATEST = "TIMESTAMP '9999-12-31'"
_MISSING = f"({', '.join(map(sql.text, MISSING))})"


def open_source(source: PathLike, schema: str | None = None) -> Source:
    spelt = str(source)
    path = Path(source)
    if re.match(r"postgres(ql)?(\+\w+)?://", spelt):
        return Postgres(spelt, schema)
    remedy = "Give a folder of OMOP tables, a DuckDB or SQLite file, or a postgresql:// URL."
    if path.is_dir():
        return Files(path)
    if not path.is_file():
        shown = without_password(
            spelt, spelt.replace(":/", "://", "://" not in spelt)
        )  # a Path joins slashes
        raise MotorError(f"{shown}: no such folder or file. {remedy}")
    with path.open("rb") as file:
        start = file.read(16)
    if start.startswith(b"SQLite format 3"):
        return Sqlite(path)
    if start[8:12] == b"DUCK":
        return DuckDb(path, schema)
    raise MotorError(f"{path}: is no database. {remedy} For one long table, use `motor convert table`.")


@contextmanager
def reading_table(source: Source, table: str) -> Iterator[None]:
    """Turns DuckDB's account of a malformed file into one line, without the row that it quotes."""
    try:
        yield
    except (
        duckdb.InvalidInputException,
        duckdb.ConversionException,
        duckdb.BinderException,
        duckdb.IOException,
    ) as error:
        text = str(error)
        if re.search("No space|Could not write", text):
            raise
        causes = re.findall(
            r"^(?:Expected Number of|Value with unterminated|Invalid unicode|Maximum line).*", text, re.M
        )
        files = re.findall(r"^\s*file = (.*)", text, re.M)
        cause = ". ".join([text.splitlines()[0].rstrip("."), *causes[:1]]).rstrip(".")
        raise MotorError(
            f"{files[0] if files else source.name}: the {table} table cannot be read ({cause}). Export it again, "
            "as Parquet, or as CSV in UTF-8 with quotes around any text that holds the delimiter."
        ) from None


def typed(
    database: Database,
    source: Source,
    table: str,
    kinds: Mapping[str, Kind],
    required: Sequence[Sequence[str]],
    scratch: Path,
) -> str:
    """A query for those columns, null where absent. One of each group in `required` must be there.

    Its column `problem` is HEADER for a repeated header, or else names the row's first unreadable value.
    """
    key = cdm.key_of(table)
    nothing = ", ".join(f"NULL::{kind} AS {name}" for name, kind in kinds.items())
    queries = [f"SELECT {nothing}, NULL::VARCHAR AS problem WHERE false"]
    for part in source.parts(database, table, list(kinds), scratch):
        if not (columns := _columns(database, part, table)):
            continue
        missing = [group[0] for group in required if not columns.keys() & set(group)]
        tables.require_columns(part.origin, list(columns), missing, f"OMOP's {table} needs it.")
        values = []
        raws = []
        problems = [f"WHEN {key} IS NULL AND lower(trim(raw_{key}::VARCHAR)) = '{key}' THEN '{HEADER}'"]
        for name, kind in kinds.items():
            raw, stored = columns.get(name.removesuffix(AS_SPELT), ("NULL::VARCHAR", "VARCHAR"))
            if (
                kind == "VARCHAR"
                and table not in cdm.VOCABULARY_TABLES
                and name != "measurement_source_value"
            ):
                raw = f"nullif({raw}, 'NA')" if stored == "VARCHAR" else raw  # R's. As a test, it is sodium
            values.append(
                f"{_cast(raw, stored, kind, name.endswith(('person_id', 'occurrence_id')), source.time_zone)} AS {name}"
            )
            raws.append(f"{raw} AS raw_{name}")
            if name in columns and kind != "VARCHAR":
                problems.append(
                    f"WHEN {_is_lost(name, kind)} THEN '{name} ' || left(raw_{name}::VARCHAR, 40)"
                )
        inner = f"SELECT {', '.join(values + raws)} FROM {part.relation}"
        queries.append(f"SELECT {', '.join(kinds)}, CASE {' '.join(problems)} END AS problem FROM ({inner})")
    return " UNION ALL ".join(queries)


def count_problems(database: Database, source: Source, table: str, relation: str) -> tuple[int, int, int]:
    """How many rows there are, how many repeat the header, and how many have an unreadable value."""
    is_bad = f"FILTER (problem != '{HEADER}')"
    ((rows, headers, bad, example),) = database.execute(
        f"SELECT count(*), count(*) FILTER (problem = '{HEADER}'), count(*) {is_bad}, min(problem) {is_bad} "
        f"FROM {relation}"
    ).fetchall()
    if bad > _MOST_UNREADABLE_SHARE * rows:
        raise MotorError(
            f"{source.name}: {bad:,} of the {rows:,} rows of {table} have a value that cannot be read (such as "
            f"{example}). Export ids as whole numbers, dates with the year first, decimals with a point, "
            "and a result that is no plain number in value_source_value."
        )
    return rows, headers, bad


def _columns(database: Database, part: Part, table: str) -> dict[str, tuple[str, str]]:
    """Each column's name in the CDM, with its name and type in the relation. Empty if it has no rows."""
    described = database.execute(f"DESCRIBE FROM {part.relation}").fetchall()
    if not (
        first := database.execute(f"SELECT COLUMNS(*)::VARCHAR FROM {part.relation} LIMIT 1000").fetchall()
    ):
        return {}
    names = part.names or [tables.plain_name(row[0]) for row in described]
    if all(re.fullmatch(r"(column|_c|f|v)\d+", name) for name in names):
        orders = cdm.column_orders(table)
        names = [tables.plain_name(cell or "") for cell in first[0]]
        if cdm.key_of(table) not in names:
            if not (fitting := [order for order in orders if len(order) == len(names)]):
                counts = " or ".join(map(str, sorted(set(map(len, orders)))))
                raise MotorError(
                    f"{part.origin}: has no header, and {len(names)} columns where {table} has {counts} in CDM 5.0 "
                    "to 5.4. Add a line that names them."
                )
            names = max(fitting, key=lambda order: cdm.fit_of(order, first))
    if table == "visit_detail":  # as 5.3.0 named them
        names = [re.sub("^visit_(start|source)_", r"visit_detail_\1_", name) for name in names]
    return {name: (sql.name(row[0]), row[1]) for name, row in zip(names, described, strict=True)}


def _cast(raw: str, stored: str, kind: Kind, exact: bool, zone: str | None) -> str:
    is_float = stored in ("FLOAT", "DOUBLE") or stored.startswith("DECIMAL")
    if kind == "VARCHAR":
        return (
            f"nullif(trim({raw}::VARCHAR), '')"
            if not is_float
            else f"regexp_replace({raw}::VARCHAR, '\\.0+$', '')"
        )
    if kind == "TIMESTAMP":
        return _time(raw, stored, zone)
    value = f"TRY_CAST({raw} AS {kind})"
    if kind == "FLOAT":
        return (
            value
            if stored != "VARCHAR"
            else f"coalesce({value}, TRY_CAST(translate({raw}, '{TYPESET}', '{TYPED}') AS FLOAT))"
        )
    if is_float:  # beyond a float's precision, an id has already lost digits
        exact_below = {"FLOAT": 2**24, "DOUBLE": 2**53}.get(stored, 2**63)
        return f"CASE WHEN {raw} = floor({raw}) AND abs({raw}) < {exact_below} THEN {value} END"
    if stored == "VARCHAR" and exact:
        is_rs = f"strlen({raw}) < strlen({value}::VARCHAR) AND strlen({value}::VARCHAR) < 12"  # as in as_source_id
        return (
            f"CASE WHEN contains({raw}, '+') THEN CASE WHEN {is_rs} THEN {value} END "
            f"WHEN NOT contains({raw}, '.') OR regexp_matches({raw}, '\\.0+ *$') THEN {value} END"
        )
    return value


def _time(raw: str, stored: str, zone: str | None) -> str:
    """As a clock on the wall showed it: in `zone` if that has a name, and else at the time's own offset."""
    named = None if zone in (None, tables.UNNAMED_ZONE) else sql.text(str(zone))
    if stored == "TIMESTAMP WITH TIME ZONE" and named:
        value = _wall_clock(raw, named)
    elif stored.startswith(("DATE", "TIMESTAMP")):
        value = f"TRY_CAST({raw} AS TIMESTAMP)"
    else:
        text = raw if stored == "VARCHAR" else f"TRY_CAST({raw} AS BIGINT)::VARCHAR"
        has_no_zone = f"strlen({text}) = 10 OR (strlen({text}) = 19 AND {text} LIKE '%:%:%')"
        local = f"regexp_replace(trim({text}), {sql.text(UTC_OFFSET)}, '\\1')"
        in_zone = _wall_clock(f"TRY_CAST(trim({text}) AS TIMESTAMPTZ)", str(named))
        moved = f"CASE WHEN {local} != trim({text}) THEN {in_zone} END, "
        value = (
            f"coalesce(CASE WHEN {has_no_zone} THEN TRY_CAST({text} AS TIMESTAMP) END, "
            f"{moved if named else ''}TRY_CAST({local} AS TIMESTAMP), "
            f"try_strptime(trim({text}), ['%Y%m%d', '%Y%m%d %H:%M:%S']))"
        )
    # DuckDB takes 01-02-20 for a day of the year 1.
    return f"nullif(least(greatest({value}, {_EARLIEST}), {_LATEST}), {_EARLIEST})"


def _wall_clock(moment: str, zone: str) -> str:
    """`io.tables.clocks.wall_clock`, in SQL."""
    clock = f"timezone({zone}, {moment})"
    hour = f"date_trunc('hour', {clock})"
    half_past = f"to_microseconds((epoch_us({clock}) - epoch_us({hour})) // 2)"
    first, second, third = (
        f"{clock} = timezone({zone}, {moment} - INTERVAL {hours + 1} HOUR) + INTERVAL {hours} HOUR"
        for hours in range(3)
    )
    return (
        f"CASE WHEN hour({clock}) BETWEEN 6 AND 22 OR {clock} = {clock}::DATE THEN {clock} "
        f"WHEN {first} THEN {clock} + INTERVAL 1 HOUR "
        f"WHEN {second} THEN {hour} + INTERVAL 1 HOUR + {half_past} "
        f"WHEN {third} THEN {hour} + INTERVAL 30 MINUTE + {half_past} ELSE {clock} END"
    )


def _is_lost(name: str, kind: Kind) -> str:
    text = f"lower(trim(raw_{name}::VARCHAR))"
    is_lost = f"{name} IS NULL AND raw_{name} IS NOT NULL AND {text} NOT IN {_MISSING}"
    if kind == "TIMESTAMP":  # some databases write a missing date as 0000-00-00
        is_lost += f" AND NOT starts_with({text}, '000')"
        is_lost += f" AND NOT regexp_matches({text}, '^\\d\\d?:\\d\\d')"  # a time of day alone, as in CDM 5.0
    if kind == "FLOAT":
        is_lost += f" AND NOT regexp_matches({text}, '{BOUND_START}')"
    return is_lost
