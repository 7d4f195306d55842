"""From a user's own tables to a MEDS folder."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl

from motor_jax.config.arguments import public
from motor_jax.convert.athena import AthenaVocabulary, codes_table, open_vocabulary
from motor_jax.convert.copying import copy_events
from motor_jax.convert.roles import named_roles
from motor_jax.convert.shards import Account, Range, Written, finish, sort_by_subject, write_shards
from motor_jax.convert.sources import of_files
from motor_jax.io import layouts, tables
from motor_jax.io.outputs import PathLike, new_folder
from motor_jax.io.tables.form import PLAIN, TableFormat
from motor_jax.messages import MotorError, log, log_counts, nearest
from motor_jax.parallel import sql
from motor_jax.parallel.journal import Parts, resumable, temporary
from motor_jax.parallel.sql import Database
from motor_jax.records import meds
from motor_jax.records.groups import group_ids_of, write_groups
from motor_jax.records.splits import hash_splits
from motor_jax.records.zones import Zone


@public
def convert_table(
    file: tables.TableLike | Sequence[tables.TableLike],
    data: PathLike,
    *,
    subject: str = "subject_id",
    time: str = "time",
    days: str | None = None,
    hours: str | None = None,
    minutes: str | None = None,
    code: str | Sequence[str] = (),
    value: str | None = None,
    unit: str | None = None,
    wide: str | Sequence[str] = (),
    static: str | Sequence[str] = (),
    category: str | Sequence[str] = (),
    sex: str | None = None,
    age: str | None = None,
    follow_up: str | None = None,
    status: str | None = None,
    onset: str | None = None,
    last_row: Literal["discharge", "censored"] | None = None,
    group: str | None = None,
    missing: str | Sequence[str] = (),
    birth: str | None = None,
    death: str | None = None,
    vocabulary: PathLike | None = None,
    table_format: TableFormat | None = None,
    overwrite: bool = False,
    scheduler: str | None = None,
) -> None:
    """Writes tables of events, or of subjects, as MEDS.

    Each table uses those of the named columns that it has. A row with no time is a static fact. Text ids
    become numbers, listed in metadata/subject_ids.parquet.

    Parameters
    ----------
    file
        Delimited text, Parquet or Excel, a folder or an archive of such shards, or a data frame. Or several of those.
    data
        The MEDS folder to write.
    subject
        The column of ids. Or `@file` if each file is one subject, or `@row` if each row is.
    time
        The column of times, or `none`.
    days
        In place of `time`, a column of days from each subject's own day 0. A table without it is of day 0.
    hours
        The same in hours. `@row` is a row's number in its file.
    minutes
        The same in minutes.
    code
        The column of codes, or one for each table. By default `code`. For bare codes, as in `dx=ICD10CM`, add
        their terminology.
    value
        The column of numbers or texts.
    unit
        The column of units.
    wide
        Columns whose name is a code, and whose cells are its values. In one of yes and no, only a yes is an event.
        `A..B` is every column from A through B.
    static
        The same for what never changes. It is seen from the start of the record.
    category
        Columns or codes whose values are categories. Each value becomes a code, as in `ward/3`.
    sex
        A column of sexes. To name its values, write as in `Gender=0:Female,1:Male`.
    age
        A column of ages in years, at the row's time.
    follow_up
        A column of the days for which the subject was observed, from the row's time. In another unit, as
        in `stay=hours`, add that.
    status
        A column that is 1 if follow-up ended in death. With `COLUMN=CODE`, in that event.
    onset
        A column of yes and no that turns on with an outcome. Only its first yes is an event, after any delay, as in
        `SepsisLabel+6h=SEPSIS`. No model sees the column itself.
    last_row
        Ends each subject's observation at their last row: in a `discharge`, or else `censored`.
    group
        A column whose subjects share a split, a fold and a resample, such as the patient when subjects are stays.
    missing
        Values that stand for not measured, such as `-1` or `?`. With `CODE=-1`, for that code alone.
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
    given = file if isinstance(file, list | tuple) else [file]
    paths = [
        tables.source_of(table, f"events {number}" if len(given) > 1 else "events")
        for number, table in enumerate(given, 1)
    ]
    path = " and ".join(map(str, paths))
    form = table_format or PLAIN
    roles = named_roles(
        subject=subject,
        time=time,
        offsets={"days": days, "hours": hours, "minutes": minutes},
        code=_listed(code),
        value=value,
        wide=_listed(wide),
        static=_listed(static),
        category=_listed(category),
        sex=sex,
        age=age,
        follow_up=follow_up,
        status=status,
        onset=onset,
        last_row=last_row,
        group=group,
        missing=_listed(missing),
    )
    tables_read = of_files(paths, roles, form, unit)
    renamed = {
        name: standard for name, standard in [(birth, meds.BIRTH), (death, meds.DEATH)] if name is not None
    }
    with ExitStack() as stack:
        sources = [] if vocabulary is None else [stack.enter_context(closing(open_vocabulary(vocabulary)))]
        files = [file for file in paths if isinstance(file, Path)]
        inputs = [*files, *(file for source in sources for file in source.inputs)]
        folder = stack.enter_context(new_folder(data, overwrite, layouts.CONVERTED, inputs))
        work = stack.enter_context(
            resumable(data, scheduler, (tables_read, renamed), inputs)
            if files == paths
            else temporary(scheduler)
        )

        copies = work.scratch()
        scratch = work.scratch()
        read = work.once("Reading", partial(copy_events, tables_read, renamed, copies))
        ordered = work.once("Sorting by subject", partial(sort_with_ids, path, read["files"], scratch))
        written = write_shards(path, {"events": ordered["files"]}, None, events_as_they_are, work, folder)
        for local, standard in renamed.items():
            if standard not in written.codes:
                raise MotorError(
                    f"{path}: has no code {local}. The nearest codes: {nearest(local, written.codes)}."
                )
        codes = (
            AthenaVocabulary(sources, work).describe(written.codes) if sources else codes_table(written.codes)
        )
        accounts = {name: Counter(account) for name, account in read["accounts"].items()}
        group_ids = None
        if group is not None:
            written, group_ids = _split_by_group(path, written, read["groups"])
        finish(folder, ", ".join(accounts), written, codes, accounts, zone=Zone.from_recorded(read["zone"]))
        if group_ids is not None:
            write_groups(folder, written.splits["subject_id"].to_numpy(), group_ids)
        if len(ordered["ids"]):
            ordered["ids"].write_parquet(folder / meds.SOURCE_IDS_FILE)
            log.info(f"{len(ordered['ids']):>14,}  text ids, with their numbers in {meds.SOURCE_IDS_FILE}")
    if not any(account["(with a number)"] + account["(with a text)"] for account in accounts.values()):
        log.info("No event has a value. If a column holds values, name it with --value.")
    if not meds.is_one_of(written.codes, meds.BIRTHS).any():
        log.warning(
            "No event is a birth, so age is unknown. Name a code for birth with --birth, or a column with --age."
        )


def _listed(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _split_by_group(path: object, written: Written, groups: pl.DataFrame) -> tuple[Written, np.ndarray]:
    """Each subject gets the split of its group. Also returns the id of that."""
    subject_ids = written.splits["subject_id"]
    group_ids = group_ids_of(path, groups, subject_ids.to_numpy())
    alone = int((~subject_ids.is_in(groups["subject_id"].implode())).sum())
    log_counts(
        "Groups", {"in all": len(np.unique(group_ids)), "(of one subject, for whom none is given)": alone}
    )
    splits = hash_splits(group_ids.tolist()).with_columns(subject_ids)
    return written._replace(splits=splits), group_ids


def sort_with_ids(path: object, files: list[str], scratch: Path) -> Parts:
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
