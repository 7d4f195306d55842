"""Copying each OMOP table to scratch, in one shape and in the order of its subjects."""

import tempfile
from pathlib import Path

from motor_jax.convert import cdm
from motor_jax.convert.shards import SortedFile, all_rows, sort_by_subject
from motor_jax.convert.source import (
    AS_SPELT,
    BOUND_START,
    HEADER,
    Kind,
    Source,
    count_problems,
    reading_table,
    typed,
)
from motor_jax.io.tables.parsers import TYPED, TYPESET
from motor_jax.parallel import sql
from motor_jax.parallel.journal import Parts

NOTE_ROW_GROUP = ", ROW_GROUP_SIZE 4096"
_BOUND = rf"({BOUND_START}=? *[-.\d]+)( *[\pL%/].*)?$"  # with any unit after it
# From 0 to 1, by Fibonacci hashing. It is the same for any share, so a larger sample holds a smaller one.
_LOT = "abs(person_id % 2147483647) * 1327217885 % 2147483647 / 2147483647"

# What to select, from which columns, and which of those must be there.
Reading = tuple[str, dict[str, Kind], list[list[str]]]


def copy_table(source: Source, scratch: Path, table: str, keeps_source: bool, sample: float) -> Parts:
    """The files of the copy, and the account of the rows that belong to nobody."""
    selected, kinds, required = (
        _person() if table == "person" else _note() if table == "note" else _events(table, keeps_source)
    )
    with (
        sql.connect(scratch) as database,
        tempfile.TemporaryDirectory(dir=scratch) as exports,
        reading_table(source, table),
    ):
        rows = typed(
            database,
            source,
            table,
            {"person_id": "BIGINT", **kinds},
            [["person_id"], *required],
            Path(exports),
        )
        query = f"SELECT person_id AS subject_id, {selected}, problem FROM ({rows})"
        if sample < 1:
            query += f" WHERE person_id IS NULL OR {_LOT} < {sample}"
        if table == "note":  # too bulky to sort
            sql.write(database, query, scratch / "note.parquet", NOTE_ROW_GROUP)
            files: list[SortedFile] = [(str(scratch / "note.parquet"), None, None)]
        else:
            files = sort_by_subject(database, query, scratch / table)
        count, headers, unreadable = count_problems(database, source, table, all_rows(files))
        ((nobody,),) = database.execute(
            f"SELECT count(*) FROM {all_rows(files)} WHERE subject_id IS NULL"
        ).fetchall()
    account = {
        "rows": count,
        "kept": 0,
        f"dropped: repeats the {HEADER}": headers,
        "dropped: no person_id": nobody - headers,
        "(with a value that cannot be read, taken as missing)": unreadable,
    }
    return {"files": files, "account": account}


def count_table(source: Source, scratch: Path, table: str) -> Parts:
    """The account of a table that no event is made from."""
    with (
        sql.connect(scratch) as database,
        tempfile.TemporaryDirectory(dir=scratch) as exports,
        reading_table(source, table),
    ):
        rows = 0
        for part in source.parts(database, table, [], Path(exports)):
            # Some databases hold an empty table's header as its one row.
            first = database.execute(f"DESCRIBE FROM {part.relation}").fetchall()[0][0]
            is_header = f"regexp_full_match({sql.name(first)}::VARCHAR, '(?i)[a-z_]+_id(_1)?')"
            query = f"SELECT count(*) FROM {part.relation} WHERE {is_header} IS NOT true"
            rows += database.execute(query).fetchall()[0][0]
        return {"rows": rows}


def _time(stem: str) -> tuple[str, dict[str, Kind]]:
    """The date wins over a datetime on another day. One in UTC may be on the day after the local date."""
    date = f"{stem}_date"
    time = f"{stem}_datetime"
    fits = f"{time}::DATE - {date}::DATE BETWEEN 0 AND 1"
    return f"CASE WHEN {fits} THEN {time} ELSE coalesce({date}, {time}) END", {
        date: "TIMESTAMP",
        time: "TIMESTAMP",
    }


def _concept(stem: str, prefix: str = "") -> tuple[str, dict[str, Kind]]:
    """The standard concept, else the source's concept, else the source's own code."""
    standard = f"{stem}_concept_id"
    source = f"{stem}_source_concept_id"
    value = f"{stem}_source_value"
    concept = f"coalesce(nullif({standard}, 0), nullif({source}, 0))"
    local = f"CASE WHEN {concept} IS NULL THEN '{stem.upper()}/' || {value} END"
    return f"{concept} AS {prefix}concept, {local} AS {prefix}local_code", {
        standard: "BIGINT",
        source: "BIGINT",
        value: "VARCHAR",
    }


def _person() -> Reading:
    given = {"year": "year_of_birth", "month": "month_of_birth", "day": "day_of_birth"}
    year, month, day = (f"nullif({name}, 0)" for name in given.values())
    agrees = " AND ".join(
        f"coalesce({part}(birth_datetime) = nullif({name}, 0), true)" for part, name in given.items()
    )
    dates = [f"TRY(make_date({year}, {m}, {d}))" for m, d in [(month, day), (month, "1"), ("1", "1")]]
    selected = [f"coalesce(CASE WHEN {agrees} THEN birth_datetime END, {', '.join(dates)}) AS birth"]
    kinds: dict[str, Kind] = dict.fromkeys(given.values(), "BIGINT")
    kinds |= {"birth_datetime": "TIMESTAMP", "death_datetime": "TIMESTAMP"}
    selected.append("death_datetime AS death")  # CDM 6.0 has no table of deaths
    for stem in cdm.DEMOGRAPHICS:
        concept, more_kinds = _concept(stem, f"{stem}_")
        selected.append(concept)
        kinds |= more_kinds
    return ", ".join(selected), kinds, []


def _note() -> Reading:
    time, kinds = _time("note")
    texts: dict[str, Kind] = {"note_title": "VARCHAR", "note_text": "VARCHAR"}
    return (
        f"{time} AS time, note_text AS text, note_title AS title",
        kinds | texts,
        [list(kinds), ["note_text"]],
    )


def _events(name: str, keeps_source: bool) -> Reading:
    """Columns that a table has no use for are left out: `omop_events` takes them as null."""
    table = cdm.EVENT_TABLES[name]
    time, kinds = _time(table.when)
    selected = [f"{time} AS time"]
    required = [list(kinds)]
    if table.what is None:
        selected.append(f"'{table.code}' AS local_code")
    else:
        concept, more_kinds = _concept(table.what)
        selected += [
            concept,
            f"{table.what}_source_concept_id AS source_concept",
            "visit_occurrence_id AS visit",
        ]
        if keeps_source and not table.what.startswith("visit"):
            selected.append(
                f"'{table.what.upper()}/' || nullif(trim({table.what}_source_value), '') AS source_code"
            )
        kinds |= more_kinds | {"visit_occurrence_id": "BIGINT"}
        required.append(list(more_kinds))
    if table.until:
        until, more_kinds = _time(table.until)
        selected.append(f"{until} AS until")
        kinds |= more_kinds
    if table.has_values:
        unnamed = "value_as_number IS NULL AND coalesce(value_as_concept_id, 0) = 0"
        spelt = f"value_as_number{AS_SPELT}"
        signs = " ".join(f"WHEN {concept} THEN '{sign}'" for concept, sign in cdm.OPERATORS.items())
        bounds = [
            f"CASE operator_concept_id {signs} END || coalesce(value_as_number, TRY_CAST(value_source_value AS FLOAT))",
            *(
                f"CASE WHEN regexp_matches({text}, '{BOUND_START}') THEN "
                f"nullif(regexp_extract(translate({text}, '{TYPESET}', '{TYPED}'), '{_BOUND}', 1), '') END"
                for text in (spelt, "value_source_value")
            ),
        ]
        selected += [
            "value_as_number AS number, nullif(value_as_concept_id, 0) AS value_concept",
            f"coalesce({', '.join(bounds)}, value_as_string, CASE WHEN {unnamed} THEN value_source_value END) AS text",
            "nullif(unit_concept_id, 0) AS unit_concept, unit_source_value AS own_unit",
        ]
        kinds |= {"value_as_number": "FLOAT", "value_as_concept_id": "BIGINT", spelt: "VARCHAR"}
        kinds |= {"value_as_string": "VARCHAR", "value_source_value": "VARCHAR"}
        kinds |= {
            "operator_concept_id": "BIGINT",
            "unit_concept_id": "BIGINT",
            "unit_source_value": "VARCHAR",
        }
    return ", ".join(selected), kinds, required
