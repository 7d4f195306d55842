"""The second half of every conversion: from rows sorted by subject to the files of a MEDS folder."""

import base64
import json
import secrets
import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import polars as pl

from motor_jax import limits
from motor_jax.messages import MotorError, log, log_counts
from motor_jax.parallel import sql
from motor_jax.parallel.journal import Parts, Work
from motor_jax.parallel.sql import Database
from motor_jax.parallel.tally import Tally
from motor_jax.records import index, meds
from motor_jax.records.icd import require_leading_zeros
from motor_jax.records.numbers import LIKE_A_NUMBER, require_few_odd, spelt_odd
from motor_jax.records.splits import hash_splits
from motor_jax.records.zones import Zone

ACCOUNT_FILE = "metadata/conversion.json"

Account = dict[str, Counter[str]]  # for each source table: "rows", then what became of them
SortedFile = tuple[str, int | None, int | None]  # with its lowest and highest subject_id

_ROW_GROUP = f", ROW_GROUP_SIZE {2**17}"


class Range(NamedTuple):
    """The subjects from `low` through `high`, and the sorted files of each table that may have them."""

    low: int
    high: int
    files: dict[str, list[str]]

    def rows(self, table: str) -> str:
        return f"(FROM {sql.parquet(self.files[table])} WHERE subject_id BETWEEN {self.low} AND {self.high})"


# It makes the table or view `events` in the database, and returns the account of the range's rows.
MakeEvents = Callable[[Database, Range], Mapping[str, Mapping[str, int]]]


class Written(NamedTuple):
    codes: pl.Series
    splits: pl.DataFrame
    account: Account
    events: int


def sort_by_subject(database: Database, query: str, folder: Path) -> list[SortedFile]:
    """At least one file, even of no rows."""
    files = sql.write_by_subject(database, query, folder)
    if not files:
        files = [folder / "0.parquet"]
        sql.write(database, f"FROM ({query}) LIMIT 0", files[0])
    ends = "SELECT min(subject_id), max(subject_id) FROM "
    found = (database.execute(ends + sql.parquet([file])).fetchall()[0] for file in files)
    return [(str(file), low, high) for file, (low, high) in zip(files, found, strict=True)]


def all_rows(files: Sequence[SortedFile]) -> str:
    return sql.parquet(file for file, _, _ in files)


def write_shards(
    source: str,
    tables: Mapping[str, Sequence[SortedFile]],
    known: str | None,
    make: MakeEvents,
    work: Work,
    data: Path,
) -> Written:
    """Writes data/. Only subjects of the table `known`, if one is named, count toward a shard's size."""
    scratch = work.scratch()
    plan = work.once("Planning", partial(_plan, source, tables, known, scratch))
    lows = [-(2**63), *plan["lows"][1:]]
    ranges = [
        Range(low, high, {table: _overlapping(files, low, high) for table, files in tables.items()})
        for low, high in zip(lows, [*(low - 1 for low in lows[1:]), 2**63 - 1], strict=True)
    ]
    codes = pl.Series("code", [], pl.String)
    splits = []
    events = 0
    account: Account = defaultdict(Counter)
    values = Tally(["code"], pl.col("numbers", "odd").sum(), pl.col("example").min())
    (data / "data").mkdir()
    for number, parts in enumerate(
        work.map("Writing shards", partial(_write, source, make, plan["has_units"], scratch), ranges)
    ):
        codes = pl.concat([codes, parts["codes"]["code"]]).unique()
        index.require_within_limits(source, parts["subjects"], len(codes))
        values.add(parts["codes"])
        splits.append(parts["subjects"].drop("events"))
        events += int(parts["subjects"]["events"].sum())
        for table, counts in parts["account"].items():
            account[table].update(counts)
        _link(scratch / parts["file"], data / "data" / f"{number:0{len(str(len(ranges) - 1))}}.parquet")
    require_leading_zeros(source, codes)
    if len(odd := values.total().filter(pl.col("numbers") > 0, pl.col("odd") > 0)):
        require_few_odd(source, odd, int(values.total()["numbers"].sum()))
        log.warning(f"{spelt_odd(odd)}. They are kept as text.")
    return Written(codes, pl.concat(splits), account, events)


def finish(
    data: Path,
    name: str,
    written: Written,
    codes: pl.DataFrame,
    account: Account,
    unread: Sequence[str] = (),
    zone: Zone = Zone(),
) -> None:
    """Writes metadata/, and tells what became of every row."""
    meds.write_metadata(data, name, codes, written.splits, zone)
    tables = {
        table: {fate: count for fate, count in counts.items() if count or fate == "rows"}
        for table, counts in account.items()
    }
    (data / ACCOUNT_FILE).write_text(
        json.dumps({"tables": tables, "not_read": list(unread)}, indent=2) + "\n", "utf-8"
    )
    for table, counts in tables.items():
        log_counts(table, counts)
    with_parents = codes.filter(
        pl.col("code").is_in(written.codes.implode()), pl.col("parent_codes").list.len() > 0
    )
    totals = {"subjects": len(written.splits), "events": written.events, "codes": len(written.codes)}
    log_counts("Written", totals | {"codes with a parent": len(with_parents)})


def _link(kept: Path, target: Path) -> None:
    """The first stays, so that a kill from here on loses nothing."""
    try:
        target.hardlink_to(kept)
    except OSError:  # object stores and some network drives have no links
        shutil.copyfile(kept, target)


def _overlapping(files: Sequence[SortedFile], low: int, high: int) -> list[str]:
    found = [
        file
        for file, first, last in files
        if first is not None and last is not None and first <= high and last >= low
    ]
    return found or [files[0][0]]


def _plan(source: str, tables: Mapping[str, Sequence[SortedFile]], known: str | None, scratch: Path) -> Parts:
    rows = " UNION ALL ".join(f"SELECT subject_id FROM {all_rows(files)}" for files in tables.values())
    wanted = (
        f"subject_id IN (SELECT subject_id FROM {all_rows(tables[known])})"
        if known
        else "subject_id IS NOT NULL"
    )
    with sql.connect(scratch) as database:
        database.execute(
            f"CREATE TABLE size AS FROM (SELECT subject_id, count(*) AS events FROM ({rows}) GROUP BY 1) WHERE {wanted}"
        )
        index.require_within_limits(source, sql.table(database, "FROM size ORDER BY events DESC LIMIT 1"), 0)
        before = "SELECT subject_id, sum(events) OVER (ORDER BY subject_id) - events AS before FROM size"
        lows = database.execute(
            f"SELECT min(subject_id) FROM ({before}) GROUP BY before // {index.SHARD_EVENTS} ORDER BY 1"
        ).fetchall()
        has_units = any(_has_units(database, files) for files in tables.values())
    if not lows:
        raise MotorError(f"{source}: has no subjects. Export it again.")
    return {"lows": [low for (low,) in lows], "has_units": has_units}


def _has_units(database: Database, files: Sequence[SortedFile]) -> bool:
    """Whether any row fills a column with `unit` in its name."""
    rows = all_rows(files)
    filled = [f"{name} IS NOT NULL" for name in database.sql(f"FROM {rows}").columns if meds.UNIT in name]
    return bool(filled and database.execute(f"FROM {rows} WHERE {' OR '.join(filled)} LIMIT 1").fetchall())


def _write(source: str, make: MakeEvents, has_units: bool, scratch: Path, part: Range) -> Parts:
    schema = meds.WITH_UNITS_SCHEMA if has_units else meds.EVENTS_SCHEMA
    path = scratch / f"{secrets.token_hex(8)}.parquet"
    with sql.connect(scratch, threads=1) as database:
        account = make(database, part)
        ordered = (
            f"SELECT {', '.join(schema.names)} "
            "FROM (SELECT * REPLACE (numeric_value::FLOAT AS numeric_value) FROM events) "
            "ORDER BY subject_id, time NULLS FIRST, code, numeric_value, text_value, unit"
        )
        # With this in its metadata, Arrow reads a file of DuckDB's with the very types that MEDS names.
        types = f", KV_METADATA {{'ARROW:schema': '{base64.b64encode(schema.serialize()).decode()}'}}"
        sql.write(database, ordered, path, types + _ROW_GROUP)
        events = sql.parquet([path])
        subjects = sql.table(
            database, f"SELECT subject_id, count(*) AS events FROM {events} GROUP BY 1 ORDER BY 1"
        )
        is_odd = (
            "FILTER (regexp_matches(text_value, $1) "
            "AND coalesce(numeric_value, TRY_CAST(text_value AS FLOAT)) IS NULL)"
        )
        codes = sql.table(
            database,
            f"SELECT code, max(strlen(text_value)) AS longest, count(numeric_value) AS numbers, "
            f"count(*) {is_odd} AS odd, min(text_value) {is_odd} AS example FROM {events} GROUP BY code",
            LIKE_A_NUMBER,
        )
    for name, longest, most in [
        ("code", codes["code"].str.len_bytes(), limits.MOST_CODE_BYTES),
        ("value", codes["longest"], limits.MOST_VALUE_BYTES),
    ]:
        if (size := longest.fill_null(0).to_numpy().max(initial=0)) > most:
            raise MotorError(f"{source}: a {name} has {size:,} bytes, and the limit is {most:,}. Shorten it.")
    subjects = hash_splits(subjects["subject_id"]).with_columns(subjects["events"])
    return {"file": path.name, "subjects": subjects, "codes": codes.drop("longest"), "account": account}
