"""From OMOP's Common Data Model to a MEDS folder."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import polars as pl

from motor_jax.config.arguments import public
from motor_jax.config.loading import load_config
from motor_jax.config.schema import Overrides
from motor_jax.convert import cdm
from motor_jax.convert.athena import AthenaVocabulary, open_vocabulary
from motor_jax.convert.omop_events import NO_DATE, UNKNOWN_PERSON, make_events
from motor_jax.convert.omop_rows import NOTE_ROW_GROUP, copy_table, count_table
from motor_jax.convert.shards import Account, SortedFile, all_rows, finish, write_shards
from motor_jax.convert.source import Source, open_source
from motor_jax.io import layouts
from motor_jax.io.outputs import PathLike, new_folder
from motor_jax.messages import Interrupted, MotorError, log
from motor_jax.parallel import sql
from motor_jax.parallel.journal import Parts, Work, resumable
from motor_jax.records import meds
from motor_jax.records.stays import StayRules
from motor_jax.records.zones import Zone

NOTES_FILE = "notes.parquet"

Copies = Mapping[str, Sequence[SortedFile]]


@public
def convert_omop(
    source: PathLike,
    data: PathLike,
    *,
    vocabulary: PathLike | None = None,
    source_codes: bool = False,
    schema: str | None = None,
    sample: float = 1.0,
    config: PathLike | None = None,
    overrides: Overrides | None = None,
    overwrite: bool = False,
    scheduler: str | None = None,
) -> None:
    """Writes OMOP 5.0 or later as MEDS, with an account of every row in metadata/conversion.json.

    Parameters
    ----------
    source
        A folder of tables, a DuckDB or SQLite file, or a PostgreSQL URL.
    data
        The MEDS folder to write.
    vocabulary
        A download from Athena, which names codes and gives their ancestors.
    source_codes
        Whether each event is also kept under the source's own code, such as the ICD code that was billed.
    schema
        Of a database that has several.
    sample
        The share of people to convert, such as 0.01 for a rehearsal. Their ids decide who they are.
    config
        A preset's name, or a YAML file of settings.
    overrides
        Single settings, such as `{"train.steps": 500}`.
    overwrite
        Whether to replace an earlier output.
    scheduler
        The address of a Dask cluster to do the work on.

    Examples
    --------
    >>> motor_jax.convert_omop("export", "DATA", vocabulary="athena")
    """
    if not 0 < sample <= 1:
        raise MotorError(f"--sample must be a share above 0 and at most 1, such as 0.01, and not {sample:g}.")
    records = load_config(config, overrides).records
    stay_rules = StayRules.of(records)
    with ExitStack() as stack:
        export = stack.enter_context(closing(open_source(source, schema)))
        export.time_zone = records.time_zone or export.time_zone
        if "person" not in export.tables:
            found = ", ".join([*export.tables, *export.unread])[:200] or "nothing"
            raise MotorError(
                f"{export.name}: has no person table (it has {found}). Give the folder that holds it."
            )
        sources = (
            [export]
            if vocabulary is None
            else [stack.enter_context(closing(open_vocabulary(vocabulary))), export]
        )
        inputs = [path for source in sources for path in source.inputs]
        folder = stack.enter_context(new_folder(data, overwrite, layouts.CONVERTED, inputs))
        facts = (
            [(source.name, source.state) for source in sources],
            schema,
            stay_rules,
            export.time_zone,
            source_codes,
            sample,
        )
        work = stack.enter_context(resumable(data, scheduler, facts, inputs))

        copies, account = _copy_tables(export, work, source_codes, sample)
        notes = copies.pop("note", None)
        concepts = AthenaVocabulary(sources, work)
        names = work.once("Naming concepts", partial(_name_concepts, concepts, copies, work.scratch()))[
            "file"
        ]
        stays = work.once("Finding stays", partial(_stay_concepts, copies, work.scratch()))["concepts"]
        written = write_shards(
            export.name,
            copies,
            "person",
            partial(make_events, names, tuple(stays), stay_rules, source_codes),
            work,
            folder,
        )
        for table, counts in written.account.items():
            account[table].update(counts)
        if notes:
            account["note"].update(_write_notes(notes, copies["person"], folder / NOTES_FILE, work.scratch()))
        finish(
            folder,
            "OMOP" if sample == 1 else f"OMOP, a sample of {100 * sample:g}% of people",
            written,
            _with_answers(concepts.describe(written.codes), copies, names, work.scratch()),
            account,
            export.unread,
            Zone(export.time_zone),
        )
    if sample < 1:
        log.info(
            f"This is a sample of about {100 * sample:g}% of people. The account is of their rows alone."
        )
    if export.unread:
        log.info(f"Not read: {', '.join(export.unread)}")
    if unknown := written.codes.str.starts_with("OMOP/").sum():
        log.warning(
            f"{unknown:,} of the {len(written.codes):,} codes are concepts that no vocabulary table names, and are "
            "spelt OMOP/<concept_id>. For their names and ancestors, pass --vocabulary with a download from Athena."
        )
    if "observation_period" not in copies:
        log.info("There is no observation period, so the end of follow-up will be inferred from visits.")


def _copy_tables(
    source: Source, work: Work, source_codes: bool, sample: float
) -> tuple[dict[str, list[SortedFile]], Account]:
    """The copies of the tables that have rows. An era is used only if the table that it sums up has none."""
    copies: dict[str, list[SortedFile]] = {}
    account: Account = {}
    scratch = work.scratch()
    for table in (
        table for table in cdm.TABLES if table in source.tables and table not in cdm.VOCABULARY_TABLES
    ):
        finer = cdm.EVENT_TABLES[table].stands_in_for if table in cdm.EVENT_TABLES else None
        if table in cdm.UNUSED_TABLES or finer in copies:
            rows = work.once(f"Counting {table}", partial(_count_if_readable, source, scratch, table))["rows"]
            reason = f"{finer} has the same events" if finer else "no event is made from this table"
            if rows is None:
                source.unread.append(table)
            else:
                account[table] = Counter({"rows": rows, f"dropped: {reason}": rows})
            continue
        parts = work.once(
            f"Reading {table}", partial(copy_table, source, scratch, table, source_codes, sample)
        )
        account[table] = Counter(parts["account"])
        dropped = sum(count for fate, count in account[table].items() if fate.startswith("dropped"))
        if table == "person" or account[table]["rows"] > dropped:
            copies[table] = parts["files"]
    return copies, account


def _count_if_readable(source: Source, scratch: Path, table: str) -> Parts:
    try:
        return count_table(source, scratch, table)
    except Interrupted:
        raise
    except MotorError:  # nothing is lost, so it should not stop the conversion
        return {"rows": None}


def _name_concepts(concepts: AthenaVocabulary, copies: Copies, scratch: Path) -> Parts:
    with sql.connect(scratch) as database:
        used = ["SELECT NULL::BIGINT"]
        for files in copies.values():
            columns = [row[0] for row in database.execute(f"DESCRIBE FROM {all_rows(files)}").fetchall()]
            used += [
                f"SELECT DISTINCT {name} FROM {all_rows(files)}"
                for name in columns
                if name.endswith("concept")
            ]
        database.execute(f"CREATE TABLE used AS {' UNION '.join(used)}")
        billed = f"regexp_matches(code, '^({cdm.BILLING_VOCABULARIES})/') AS billed_as"
        names = concepts.names(database, "FROM used")
        compound = (
            "id IN (SELECT child FROM concept_relationship WHERE maps AND child IN (FROM used) "
            "GROUP BY child HAVING count(DISTINCT parent) > 1) AS is_compound"
        )
        sql.write(
            database,
            f"SELECT *, {billed}, {compound} FROM ({names}) WHERE id IS NOT NULL",
            scratch / "names.parquet",
        )
    return {"file": str(scratch / "names.parquet")}


def _with_answers(codes: pl.DataFrame, copies: Copies, names: str, scratch: Path) -> pl.DataFrame:
    """Lists the concepts that are values too, such as Negative. An event has the concept's code as its text."""
    rows = [
        all_rows(copies[name])
        for name, table in cdm.EVENT_TABLES.items()
        if table.has_values and name in copies
    ]
    used = " UNION ".join(
        ["SELECT NULL::BIGINT", *(f"SELECT DISTINCT value_concept FROM {part}" for part in rows)]
    )
    with sql.connect(scratch) as database:
        answers = sql.table(
            database,
            f"SELECT code, description, id AS {meds.CONCEPT_ID}, []::VARCHAR[] AS parent_codes "
            f"FROM {sql.parquet([names])} WHERE id IN ({used}) ORDER BY id",
        )
    return pl.concat([codes, answers], how="diagonal_relaxed").unique("code", keep="first").sort("code")


def _stay_concepts(copies: Copies, scratch: Path) -> Parts:
    """Decided for the whole source: a visit's own length is not known when it begins."""
    found = []
    if "visit_occurrence" in copies:
        with sql.connect(scratch) as database:
            found = database.execute(
                f"SELECT concept FROM {all_rows(copies['visit_occurrence'])} WHERE concept IN ? "
                "GROUP BY concept HAVING avg((until::DATE > time::DATE)::INT) >= 0.5 ORDER BY concept",
                [list(cdm.ENTRANCE_CONCEPTS)],
            ).fetchall()
    return {"concepts": [*cdm.INPATIENT_CONCEPTS, *(concept for (concept,) in found)]}


def _write_notes(
    notes: Sequence[SortedFile], people: Sequence[SortedFile], path: Path, scratch: Path
) -> dict[str, int]:
    judged = f"""
        SELECT *, CASE
            WHEN subject_id NOT IN (SELECT subject_id FROM {all_rows(people)} WHERE subject_id IS NOT NULL)
                THEN '{UNKNOWN_PERSON}'
            WHEN time IS NULL THEN '{NO_DATE}'
            WHEN text IS NULL THEN 'dropped: no text'
            ELSE 'kept' END AS fate
        FROM {all_rows(notes)} WHERE subject_id IS NOT NULL"""
    with sql.connect(scratch) as database:
        sql.write(
            database,
            f"SELECT subject_id, time, text, title FROM ({judged}) WHERE fate = 'kept'",
            path,
            NOTE_ROW_GROUP,
        )
        return dict(
            database.execute(f"SELECT fate, count(*) FROM ({judged}) GROUP BY 1 ORDER BY 1").fetchall()
        )
