"""Which of the named columns each of a user's tables has. One that is overlooked loses data, or misdates it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations
from typing import NamedTuple

import polars as pl

from motor_jax.convert.roles import REMEDY, VALUE_COLUMNS, Roles, is_missing, says_yes
from motor_jax.io import tables
from motor_jax.io.tables.form import TableFormat
from motor_jax.messages import MotorError, log, nearest
from motor_jax.records.blocks import UNIT


class File(NamedTuple):
    path: tables.Source
    roles: Roles
    form: TableFormat


def of_files(paths: Sequence[tables.Source], roles: Roles, form: TableFormat, unit: str | None) -> list[File]:
    """Every column that is named must be in some file."""
    with_code = roles if roles.codes else replace(roles, codes=["code"])
    with_unit = form if unit is None else replace(form, columns={**form.columns, UNIT: unit})
    if len(paths) == 1 and not roles.of_subjects:
        return [File(paths[0], with_code, with_unit)]
    renamed = {tables.plain_name(theirs): ours for ours, theirs in form.columns.items()}
    present = [
        [renamed.get(name, name) for name in tables.column_names(path, [roles.subject], REMEDY, form)]
        for path in paths
    ]
    every = list(dict.fromkeys(name for own in present for name in own))
    if roles.time == "time" and not roles.in_days and "time" not in every:
        roles = replace(roles, time=None)
        if roles.follow_up and not roles.codes and "code" not in every:  # a study's table of subjects
            with_code = replace(with_code, in_days=True)
    for name in filter(None, [*roles.required, unit and tables.plain_name(unit)]):
        remedy = f"The nearest: {nearest(name, every)}. {REMEDY}"
        tables.require_columns(" and ".join(map(str, paths)), every, [name], remedy)
    files = [
        File(path, with_code.among(path, own), with_unit if tables.plain_name(unit or "") in own else form)
        for path, own in zip(paths, present, strict=True)
    ]
    for (file, own), (fellow, theirs) in permutations(zip(files, present, strict=True), 2):
        _require_alike(file, own, fellow, theirs)
    for file in files:
        _require_one_row_each(file)
    return _with_flags(files)


def _require_alike(file: File, own: list[str], fellow: File, theirs: list[str]) -> None:
    """Two tables of one kind must not differ in what they call their time or their value."""
    roles = file.roles
    wanted = []
    if fellow.roles.time and set(roles.wide) & set(fellow.roles.wide):
        wanted.append(fellow.roles.time)
    others = [name for name in own if name not in theirs and name not in roles.required]
    values = [fellow.roles.value] if fellow.roles.value else VALUE_COLUMNS
    if others and set(roles.codes) & set(fellow.roles.codes) and not set(values) & set(own):
        wanted += [name for name in values if name in theirs][:1]
    for name in wanted:
        remedy = f"{fellow.path} has it. Rename the column that holds the same, or add an empty one."
        tables.require_columns(file.path, own, [name], remedy)


def _require_one_row_each(file: File) -> None:
    """A table with no time is of day 0. One with several rows for a subject must have been of several days."""
    path, roles, form = file
    if roles.time or not roles.in_days or not (roles.wide or roles.follow_up):
        return
    wanted = [roles.subject, *roles.of_subjects]
    parsers = {name: parser for name, parser in roles.parsers().items() if name in wanted}
    ids = tables.read_table(path, wanted, parsers, REMEDY, form).unique()[roles.subject].drop_nulls()
    if len(twice := ids.filter(ids.is_duplicated())):
        raise MotorError(
            f"{path}: has no time, but several rows for the subject {twice.min()!s}. Name its column of times with "
            "--time or --days, or keep one row for each subject."
        )


def _with_flags(files: list[File]) -> list[File]:
    """Finds the wide columns that say only yes or no, in all the files."""
    flags = {name for file in files for name, _ in file.roles.wide}
    for path, roles, form in files:
        names = [name for name, _ in roles.wide if name in flags]
        parsers: dict[str, tables.Parser] = dict.fromkeys(names, tables.as_value)
        for rows in (
            tables.read_batches(path, [roles.subject, *names], parsers | _ids(roles), REMEDY, form)
            if names
            else ()
        ):
            of_subjects = rows.drop_nulls(roles.subject)  # a row of units or of totals has none
            flags -= {name for name in names if not _is_flag(of_subjects[name])}
            if flags.isdisjoint(names):
                break
    if flags:
        log.info(f"These columns say yes or no, so only a yes is an event: {', '.join(sorted(flags))}")
    return [file._replace(roles=replace(file.roles, flags=sorted(flags))) for file in files]


def _ids(roles: Roles) -> dict[str, tables.Parser]:
    return {roles.subject: tables.as_source_id}


def _is_flag(cells: pl.Series) -> bool:
    return bool((is_missing(cells) | says_yes(cells).is_not_null()).all())
