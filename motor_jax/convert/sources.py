"""Which of the named columns each of a user's tables has. One that is overlooked loses data, or misdates it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import permutations
from typing import NamedTuple

import polars as pl

from motor_jax.convert.roles import NO_TIME, REMEDY, VALUE_COLUMNS, Roles
from motor_jax.convert.rows import DAY_ZERO
from motor_jax.io import tables
from motor_jax.io.tables.form import PLAIN, TableFormat
from motor_jax.messages import MotorError, log, nearest, quietly
from motor_jax.records.blocks import UNIT

_RANGE = ".."
_LIKE_A_TIME = re.compile(r"time|offset|date$|(^|_)date|(^|_)(days?|hours?|minutes?|dt|dttm|ts|at)$")
_LIKE_NO_VALUE = re.compile(r"desc|name|label|title|type|source|seq|version|_id$")
_NO_SUBJECT = (
    f"If each file is one subject, pass --subject {tables.FILE}, and if each row is, --subject {tables.ROW}."
)
_NAME_THE_TIME = (
    f"Name its times with --time, --days, --hours or --minutes. If it has none, pass --time {NO_TIME}."
)


class File(NamedTuple):
    path: tables.Source
    roles: Roles
    form: TableFormat


def of_files(paths: Sequence[tables.Source], roles: Roles, form: TableFormat, unit: str | None) -> list[File]:
    """Every column that is named must be in some file."""
    if roles.subject == tables.ROW and len(paths) > 1:
        raise MotorError(
            f"--subject {tables.ROW}: takes one table, as a row's number names nobody in another."
        )
    ours = {tables.plain_name(theirs): name for name, theirs in form.columns.items()}
    spelt = [tables.headers_of(path, roles.made, REMEDY, form) for path in paths]
    shards = [
        {
            shard: [ours.get(name, name) for name in map(tables.plain_name, header)]
            for shard, header in headers.items()
        }
        for headers in spelt
    ]
    present = [
        list(dict.fromkeys(name for names in of_file.values() for name in names)) for of_file in shards
    ]
    every = list(dict.fromkeys(name for names in present for name in names))
    roles = _with_wide_columns(roles, [header for headers in spelt for header in headers.values()])
    may_overlook_time = roles.time == "time" and not roles.time_unit and "time" not in every
    if may_overlook_time:
        roles = replace(roles, time=None)
    for name in filter(None, [*roles.required, unit and tables.plain_name(unit)]):
        if name not in every:
            remedy = f"The nearest: {nearest(name, every)}. {REMEDY}"
            remedy += f" {_NO_SUBJECT}" if name == roles.subject else ""
            tables.require_columns(" and ".join(map(str, paths)), every, [name], remedy)
    roles = replace(roles, codes=roles.codes or ["code"])
    if roles.time is None and (roles.age or roles.follow_up):
        log.info(
            f"No table has a time, so every row is of its subject's day 0, which is {DAY_ZERO:%Y-%m-%d}."
        )
        roles = replace(roles, time_unit="days")
    with_unit = form if unit is None else replace(form, columns={**form.columns, UNIT: unit})
    files = [
        File(path, roles.among(path, names), with_unit if tables.plain_name(unit or "") in names else form)
        for path, names in zip(paths, present, strict=True)
    ]
    _require_alike(roles, {shard: names for of_file in shards for shard, names in of_file.items()})
    with quietly():
        for file, names in zip(files, present, strict=True):
            if may_overlook_time:
                _require_no_time(file, names, _NAME_THE_TIME)
            elif roles.time and not file.roles.time and set(file.roles.wide) - set(roles.static):
                _require_no_time(
                    file,
                    names,
                    f"If that is its time, name it {roles.time}. If not, add a {roles.time} of 0.",
                )
            _require_one_row_each(file)
        flags = _flags(files)
    if flags:
        log.info(f"These columns say yes or no, so only a yes is an event: {', '.join(flags)}")
    return [file._replace(roles=replace(file.roles, flags=flags)) for file in files]


def _with_wide_columns(roles: Roles, headers: Sequence[list[str]]) -> Roles:
    """Spells out each range, such as HR..Platelets. A category that is a column is a wide one."""
    headings = {tables.plain_name(heading): heading.strip() for header in headers for heading in header}

    def columns_in(name: str) -> list[str]:
        first, _, last = name.partition(_RANGE)
        found: list[str] = []
        for header in headers:
            names = list(map(tables.plain_name, header))
            if name not in names and first in names and last in names[names.index(first) :]:
                found += names[names.index(first) : names.index(last) + 1]
        return found or [name]

    taken = [name for name in roles.named if name not in roles.wide]
    wide = {
        column: code if column == name else headings[column]
        for name, code in roles.wide.items()
        for column in columns_in(name)
        if column not in taken
    }
    for code in roles.categories:
        if (name := tables.plain_name(code)) in headings and name not in taken:
            wide[name] = code
    static = [column for name in roles.static for column in columns_in(name)]
    missing = []
    for spelt in roles.missing:  # a heading's case makes no difference
        code, equals, text = spelt.rpartition("=")
        missing.append(wide.get(tables.plain_name(code), code) + equals + text)
    return replace(roles, wide=wide, static=static, missing=missing)


def _require_alike(roles: Roles, headers: Mapping[tables.Source, list[str]]) -> None:
    """Two tables of one kind must not differ in what they call their time or their value."""
    distinct = {tuple(names): shard for shard, names in reversed(list(headers.items()))}
    values = {roles.value} if roles.value else set(VALUE_COLUMNS)
    for (names, shard), (theirs, fellow) in permutations(distinct.items(), 2):
        shared = set(names) & set(theirs)
        wanted = []
        if roles.time and roles.time in theirs and shared & (set(roles.wide) - set(roles.static)):
            wanted.append(roles.time)
        has_others = not all(map(_LIKE_NO_VALUE.search, set(names) - set(theirs) - set(roles.required)))
        if has_others and shared & set(roles.codes) and not values & set(names):
            wanted += sorted(values & set(theirs))[:1]
        for name in wanted:
            remedy = f"{fellow} has it. Rename the column that holds the same, or add an empty one."
            tables.require_columns(shard, names, [name], remedy)


def _require_no_time(file: File, names: list[str], remedy: str) -> None:
    """With no time, a row is seen from the start. So no column that was left unnamed may be its time."""
    roles = file.roles
    unnamed = [name for name in names if name not in (*roles.parsers(), tables.FILE, tables.ROW) and name]
    if roles.codes and unnamed:
        tables.require_columns(file.path, names, ["time"], remedy)
    if not roles.changing or not unnamed:
        return
    if suspects := [name for name in unnamed if _LIKE_A_TIME.search(name)]:
        raise MotorError(
            f"{file.path}: has no column time, so it does not say when {roles.changing[0]} was known, unless "
            f"{suspects[0]} does. {remedy}"
        )
    first = next(
        (rows for rows in _batches(file, dict.fromkeys(unnamed, _as_it_is)) if len(rows)), pl.DataFrame()
    )
    for column in first.drop(roles.subject, strict=False):
        if _holds_dates(column):
            raise MotorError(f"{file.path}: has no column time, but it has dates in {column.name}. {remedy}")


def _holds_dates(column: pl.Series) -> bool:
    if column.dtype != pl.String:
        return column.dtype.is_temporal()
    readings = (
        tables.as_time(column.head(100), TableFormat(dates=order)) for order in ("day-first", "month-first")
    )
    return any(2 * times.count() > column.head(100).count() for times in readings)


def _as_it_is(column: pl.Series, _: TableFormat) -> pl.Series:
    return column


def _require_one_row_each(file: File) -> None:
    """A table with no time that has several rows for a subject must have been of several days."""
    path, roles, _ = file
    if roles.time or roles.codes or not roles.changing:
        return
    parsers = {name: parser for name, parser in roles.parsers().items() if name in roles.changing}
    ids = pl.concat(_batches(file, parsers), how="diagonal").unique()[roles.subject]
    if len(twice := ids.filter(ids.is_duplicated())):
        raise MotorError(
            f"{path}: has no time, but several rows for the subject {twice.min()!s}. Name its column of times with "
            "--time or --days, or keep one row for each subject."
        )


def _flags(files: Sequence[File]) -> list[str]:
    """The wide columns that say only yes or no, in all the files. Some must say one, and categories never do."""
    flags = {
        name for _, roles, _ in files for name, code in roles.wide.items() if code not in roles.categories
    }
    filled = set()
    for file in files:
        if not (names := [name for name in file.roles.wide if name in flags]):
            continue
        for rows in _batches(file, dict.fromkeys(names, tables.as_value)):
            flags -= {
                name for name in names if tables.as_boolean(rows[name], PLAIN).count() < rows[name].count()
            }
            filled |= {name for name in names if rows[name].count()}
            if flags.isdisjoint(names):
                break
    return sorted(flags & filled)


def _batches(file: File, parsers: Mapping[str, tables.Parser]) -> Iterator[pl.DataFrame]:
    path, roles, form = file
    with_ids = {**parsers, roles.subject: tables.as_source_id}
    batches = tables.read_batches(path, roles.required, with_ids, REMEDY, form, roles.marks(list(parsers)))
    return (rows.drop_nulls(roles.subject) for rows in batches)
