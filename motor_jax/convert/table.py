"""From one long table of events to a MEDS folder."""

from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import polars as pl

from motor_jax.config.arguments import public
from motor_jax.convert.athena import Vocabulary, codes_table, open_vocabulary
from motor_jax.convert.shards import Account, Range, finish, sort_by_subject, write_shards
from motor_jax.io import layouts, tables
from motor_jax.io.outputs import PathLike, new_folder
from motor_jax.io.tables.form import PLAIN, TableFormat
from motor_jax.messages import MotorError, log, nearest, show_progress
from motor_jax.parallel import sql
from motor_jax.parallel.journal import Parts, resumable
from motor_jax.parallel.sql import Database
from motor_jax.records import meds
from motor_jax.records.blocks import UNIT
from motor_jax.records.zones import zone_of_moments

IDS_FILE = "metadata/subject_ids.parquet"

_VALUE_COLUMNS = ("numeric_value", "value", "text_value")
_UNIT_COLUMNS = (UNIT, "units", "valueuom", "unit_of_measure")
_REMEDY = "Name the columns with --subject, --time, --code, --value and --unit."


@public
def convert_table(
    file: PathLike,
    data: PathLike,
    *,
    subject: str = "subject_id",
    time: str = "time",
    code: str = "code",
    value: str | None = None,
    unit: str | None = None,
    birth: str | None = None,
    death: str | None = None,
    vocabulary: PathLike | None = None,
    table_format: TableFormat | None = None,
    overwrite: bool = False,
    scheduler: str | None = None,
) -> None:
    """Writes a table with a row for each event as MEDS.

    A row with no time is a static fact. Text ids become numbers, listed in metadata/subject_ids.parquet.

    Parameters
    ----------
    file
        CSV, TSV, Parquet or Excel, or a folder of such shards.
    data
        The MEDS folder to write.
    subject
        The column of ids.
    time
        The column of times.
    code
        The column of codes.
    value
        The column of numbers or texts.
    unit
        The column of units.
    birth
        The code that stands for birth.
    death
        The code that stands for death.
    vocabulary
        A download from Athena, which names codes and gives their ancestors.
    table_format
        How to read a CSV or Excel file that is ambiguous.
    overwrite
        Whether to replace an earlier output.
    scheduler
        The address of a Dask cluster to do the work on.

    Examples
    --------
    >>> motor_jax.convert_table("events.csv", "DATA", subject="mrn", birth="BORN")
    """
    path = Path(file)
    form = table_format or PLAIN
    if unit is not None:
        form = replace(form, columns={**form.columns, UNIT: unit})
    names = [tables.plain_name(name) for name in (subject, time, code, *([value] if value else []))]
    if len(set(names)) < len(names):
        raise MotorError(f"{path}: --subject, --time, --code and --value must name different columns.")
    renamed = {
        own: standard for own, standard in [(birth, meds.BIRTH), (death, meds.DEATH)] if own is not None
    }
    with ExitStack() as stack:
        sources = [] if vocabulary is None else [stack.enter_context(closing(open_vocabulary(vocabulary)))]
        inputs = [path, *(own for source in sources for own in source.inputs)]
        folder = stack.enter_context(new_folder(data, overwrite, layouts.CONVERTED, inputs))
        work = stack.enter_context(resumable(data, scheduler, (names, renamed, form), inputs))

        copies = work.scratch()
        scratch = work.scratch()
        read = work.once("Reading", partial(_copy, path, names, renamed, form, copies))
        ordered = work.once("Sorting by subject", partial(sort_with_ids, path, read["files"], scratch))
        written = write_shards(
            str(path), {"events": ordered["files"]}, None, events_as_they_are, work, folder
        )
        for own, standard in renamed.items():
            if standard not in written.codes:
                raise MotorError(
                    f"{path}: has no code {own}. The nearest codes: {nearest(own, written.codes)}."
                )
        codes = Vocabulary(sources, work).describe(written.codes) if sources else codes_table(written.codes)
        finish(
            folder,
            path.name,
            written,
            codes,
            {path.name: Counter(read["account"])},
            time_zone=read["time_zone"],
        )
        if len(ordered["ids"]):
            ordered["ids"].write_parquet(folder / IDS_FILE)
            log.info(f"{len(ordered['ids']):>14,}  text ids, with their numbers in {IDS_FILE}")
    if not read["account"]["(with a number)"] + read["account"]["(with a text)"]:
        log.info("No event has a value. If a column holds values, name it with --value.")
    if not meds.marks(written.codes, meds.BIRTHS).any():
        log.warning(
            "No event is a birth, so age is unknown. If a code stands for birth, name it with --birth."
        )


def _copy(
    path: Path, names: list[str], renamed: Mapping[str, str], form: TableFormat, scratch: Path
) -> Parts:
    subject, time, code = names[:3]
    values = names[3:] or [name for name in _VALUE_COLUMNS if name not in names]
    units = [name for name in _UNIT_COLUMNS if name not in names]
    parsers = (
        dict.fromkeys(units, tables.as_text)
        | dict.fromkeys(values, tables.as_value)
        | {
            subject: tables.as_source_id,
            time: tables.as_moment,
            code: tables.as_text,
        }
    )
    if "text_value" in values and len(values) > 1:
        parsers["text_value"] = tables.as_text
    account: Counter[str] = Counter()
    files: list[str] = []
    zone = None
    for rows in tables.read_batches(path, names, parsers, _REMEDY, form):
        if zone in (None, "UTC"):
            zone = zone_of_moments(rows[time]) or zone
        given = [pl.col(name) for name in values if name in rows] or [pl.lit(None, pl.String)]
        numbers = [text.cast(pl.Float64, strict=False) for text in given]
        events = rows.select(
            source_id=subject,
            subject_id=tables.as_id(rows[subject], form),
            time=tables.on_clock(rows[time], zone),
            code=pl.col(code).str.strip_chars().replace({"": None, **renamed}),
            numeric_value=pl.coalesce(numbers).cast(pl.Float32).fill_nan(None),
            text_value=pl.coalesce(
                pl.when(n.is_null()).then(text) for n, text in zip(numbers, given, strict=True)
            ),
            unit=pl.coalesce(*(name for name in units if name in rows), pl.lit(None, pl.String)).replace(
                ["NA", "NULL"], None
            ),
        )
        known = events.drop_nulls("subject_id")
        kept = known.drop_nulls("code")
        account.update(
            {
                "rows": len(events),
                "kept": len(kept),
                "dropped: no subject": len(events) - len(known),
                "dropped: no code": len(known) - len(kept),
                "(with no time, as static facts)": kept["time"].null_count(),
                "(with a number)": kept["numeric_value"].count(),
                "(with a text)": kept["text_value"].count(),
            }
        )
        if len(kept):
            files.append(str(scratch / f"{len(files)}.parquet"))
            kept.write_parquet(files[-1], compression="lz4")
        show_progress("Rows read", account["rows"], None)
    if not files:
        raise MotorError(f"{path}: has no row with a subject and a code. {_REMEDY}")
    return {"files": files, "account": account, "time_zone": zone}


def sort_with_ids(path: Path, files: list[str], scratch: Path) -> Parts:
    rows = sql.parquet(files)
    with sql.connect(scratch) as database:
        database.execute(
            f"CREATE TABLE ids AS SELECT DISTINCT subject_id, source_id FROM {rows} WHERE source_id NOT NULL"
        )
        if clash := database.execute(
            "SELECT list(source_id) FROM ids GROUP BY subject_id HAVING count(*) > 1"
        ).fetchone():
            raise MotorError(
                f"{path}: the ids {' and '.join(clash[0])} give the same number. Change one of them."
            )
        return {
            "ids": sql.table(database, "FROM ids WHERE source_id != subject_id::VARCHAR ORDER BY source_id"),
            "files": sort_by_subject(
                database, f"SELECT * EXCLUDE (source_id) FROM {rows}", scratch / "sorted"
            ),
        }


def events_as_they_are(database: Database, part: Range) -> Account:
    database.execute(f"CREATE VIEW events AS FROM {part.rows('events')}")
    return {}
