"""OMOP tables in DuckDB, SQLite or PostgreSQL. Each is only ever read."""

import csv
import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

import duckdb

from motor_jax.convert import cdm
from motor_jax.convert.files import Part, exported_part
from motor_jax.io import tables
from motor_jax.messages import Interrupted, MotorError, log, reading
from motor_jax.parallel import sql
from motor_jax.parallel.sql import Database

_COLUMNS = (
    "SELECT table_schema, table_name, column_name FROM information_schema.columns "
    "WHERE table_schema NOT IN ('information_schema', 'pg_catalog') ORDER BY 1, 2, ordinal_position"
)
# Its information_schema lacks materialised views, and whatever the user may not read.
_POSTGRES_COLUMNS = (
    "SELECT nspname, relname, attname, has_column_privilege(c.oid, attnum, 'SELECT') FROM pg_attribute "
    "JOIN pg_class c ON c.oid = attrelid JOIN pg_namespace n ON n.oid = relnamespace "
    "WHERE relkind IN ('r', 'v', 'm', 'p', 'f') AND attnum > 0 AND NOT attisdropped "
    "AND has_schema_privilege(n.oid, 'USAGE') AND nspname NOT IN ('information_schema', 'pg_catalog') "
    "ORDER BY 1, 2, attnum"
)
_PASSWORDS = (r"(?s)://[^:/]*:(.*)@", r"(?is)password\s*=\s*(.*?)(?:&\w+=|\s+\w+\s*=|$)")


def without_password(text: str, url: str) -> str:
    found = [password for pattern in _PASSWORDS for password in re.findall(pattern, url) if password]
    for password in sorted({*found, *map(unquote, found)}, key=len, reverse=True):
        text = text.replace(password, "***")
    return text


class _Catalogue:
    """The CDM's tables among a database's columns, each given as its schema, table and name."""

    time_zone: str | None = None

    def __init__(self, name: str, columns: Iterable[tuple[str, str, str]], schema: str | None) -> None:
        found: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for table_schema, table, column in columns:
            found[table_schema][table].append(column)
        schemas = [name for name in found if "person" in map(str.lower, found[name])]
        chosen = [name for name in schemas if schema is None or name.lower() == schema.lower()]
        if len(chosen) != 1:
            raise MotorError(
                f"{name}: the schemas with a person table that can be read: {', '.join(schemas) or 'none'}. "
                "Give an OMOP database, and name one such schema with --schema."
            )
        self.name = name
        self._schema = chosen[0]
        self._columns = found[chosen[0]]
        self._spelt = {table.lower(): table for table in self._columns if table.lower() in cdm.TABLES}
        self.tables = list(self._spelt)
        self.unread = [table for table in self._columns if table.lower() not in cdm.TABLES]

    def _qualified(self, table: str) -> str:
        return f"{sql.name(self._schema)}.{sql.name(self._spelt[table])}"

    def _needed(self, table: str, wanted: list[str]) -> list[str]:
        columns = self._columns[self._spelt[table]]
        is_named = cdm.key_of(table) in map(tables.plain_name, columns)
        return [c for c in columns if not is_named or tables.plain_name(c) in (*wanted, cdm.key_of(table))]


class DuckDb(_Catalogue):
    def __init__(self, path: Path, schema: str | None) -> None:
        self._path = path
        self.inputs = [path]
        self.state = ""
        settings = {"autoinstall_known_extensions": "false"}
        with (
            reading(path, "It must be a DuckDB file that no other program is writing to."),
            duckdb.connect(str(path.absolute()), read_only=True, config=dict(settings)) as database,
        ):
            super().__init__(str(path), database.execute(_COLUMNS).fetchall(), schema)

    def parts(self, database: Database, table: str, wanted: list[str], scratch: Path) -> list[Part]:
        database.execute(f"ATTACH IF NOT EXISTS {sql.text(self._path.absolute())} AS source (READ_ONLY)")
        return (
            [Part(f"{self.name}: {table}", f"source.{self._qualified(table)}")]
            if table in self.tables
            else []
        )

    def close(self) -> None:
        """Nothing is held open."""


class Sqlite(_Catalogue):
    def __init__(self, path: Path) -> None:
        self.inputs = [path, path.with_name(f"{path.name}-wal")]
        self.state = ""
        with reading(path, "It must be a whole SQLite file."):
            self._connection = sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)
            query = (
                "SELECT 'main', t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c "
                "WHERE t.type IN ('table', 'view') ORDER BY t.name, c.cid"
            )
            super().__init__(str(path), self._connection.execute(query), None)

    def parts(self, database: Database, table: str, wanted: list[str], scratch: Path) -> list[Part]:
        if table not in self.tables:
            return []
        columns = self._needed(table, wanted)
        copy = scratch / f"{table}.csv"
        origin = f"{self.name}: {table}"
        query = f"SELECT {', '.join(map(self._value, columns))} FROM {self._qualified(table)}"
        with copy.open("w", encoding="utf-8", newline="") as file:
            try:
                csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC).writerows(
                    self._connection.execute(query)
                )
            except sqlite3.Error as error:
                raise MotorError(f"{origin}: cannot be read ({error}). Export it again.") from error
        return [exported_part(copy, list(map(tables.plain_name, columns)), table, origin)]

    @staticmethod
    def _value(column: str) -> str:
        """OHDSI's tools store dates in SQLite as seconds since 1970."""
        name = sql.name(column)
        if not (kind := re.search(r"_date(time)?$", column.lower())):
            return name
        is_seconds = f"typeof({name}) IN ('real', 'integer')" + (
            f" AND {name} % 86400 = 0" if not kind[1] else ""
        )
        return f"CASE WHEN {is_seconds} THEN datetime({name}, 'unixepoch') ELSE {name} END"

    def close(self) -> None:
        self._connection.close()


class Postgres(_Catalogue):
    """All tables are read in one transaction, and so as they stood at one moment."""

    def __init__(self, url: str, schema: str | None) -> None:
        try:
            import psycopg
        except ImportError:
            raise MotorError('PostgreSQL needs a driver: pip install "psycopg[binary]"') from None
        self._url = url
        self._errors = psycopg.Error
        self.name = without_password(url, url)
        if any(re.search(r"[@/]|%(?![0-9A-Fa-f]{2})", found) for found in re.findall(_PASSWORDS[0], url)):
            raise MotorError(
                f"{self.name}: in a URL's password, write @ as %40, / as %2F and % as %25. Or leave it out, and "
                "put it in ~/.pgpass."
            )
        with self._speaking(MotorError, "Check the URL, and that the server is running."):
            self._connection = psycopg.connect(
                re.sub(r"^\w+(\+\w+)?", "postgresql", url), client_encoding="UTF8"
            )
            self._connection.read_only = True
            self._connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
            self._connection.execute("SET LOCAL DateStyle = 'ISO'")
            self.time_zone = getattr(self._connection.info.timezone, "key", None)  # the server's own
            self.inputs: list[Path] = []
            self.state = str(self._connection.execute("SELECT txid_current_snapshot()::text").fetchall())
            columns = self._connection.execute(_POSTGRES_COLUMNS).fetchall()
        try:
            super().__init__(self.name, [row[:3] for row in columns if row[3]], schema)
            denied = [
                (table, name) for within, table, name, may in columns if within == self._schema and not may
            ]
            self._denied = [(table.lower(), tables.plain_name(name)) for table, name in denied]
            for table in sorted({table for table, _ in self._denied} - set(self.tables)):
                if table in cdm.EVENT_TABLES:
                    raise self._not_granted(table)
                self.unread.append(table)
        except MotorError:
            self.close()
            raise

    def _not_granted(self, what: str) -> MotorError:
        return MotorError(
            f"{self.name}: this user may not read {what}, so its rows or values would be lost. Ask for SELECT on it, "
            "or name with --schema a schema of views that leaves it out."
        )

    @contextmanager
    def _speaking(self, kind: type[MotorError], remedy: str) -> Iterator[None]:
        try:
            yield
        except self._errors as error:
            cause = without_password(str(error), self._url).strip().splitlines()[0]
            raise kind(
                f"{self.name}: {cause}. {remedy}"
            ) from None  # the driver's error can hold the password

    def parts(self, database: Database, table: str, wanted: list[str], scratch: Path) -> list[Part]:
        if table not in self.tables:
            return []
        for name in (name for within, name in self._denied if within == table and name in wanted):
            if not name.endswith(
                ("_source_value", "_of_birth", "birth_datetime")
            ):  # often kept back, as identifying
                raise self._not_granted(f"{table}.{name}")
            log.warning(f"This user may not read {table}.{name}, so it is taken as empty.")
        columns = self._needed(table, wanted)
        copy = scratch / f"{table}.csv"
        query = f"SELECT {', '.join(map(sql.name, columns))} FROM {self._qualified(table)}"
        with (
            self._speaking(Interrupted, "Put that right, and run the command again."),
            self._connection.cursor().copy(f"COPY ({query}) TO STDOUT (FORMAT csv)".encode()) as rows,
            copy.open("wb") as file,
        ):
            file.writelines(rows)
        return [exported_part(copy, list(map(tables.plain_name, columns)), table, f"{self.name}: {table}")]

    def close(self) -> None:
        self._connection.close()
