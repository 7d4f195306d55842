"""What each column of a user's tables stands for, and the events that a row then gives."""

import datetime
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from motor_jax.io import tables
from motor_jax.io.tables.form import PLAIN
from motor_jax.messages import MotorError
from motor_jax.records import meds
from motor_jax.records.blocks import UNIT
from motor_jax.records.clock import DAY
from motor_jax.records.zones import Zone

DAY_ZERO = datetime.datetime(2000, 1, 1)
REMEDY = "Name the columns with --subject, --time, --code, --value and --unit."

VALUE_COLUMNS = ("numeric_value", "value", "text_value")
_UNIT_COLUMNS = (UNIT, "units", "valueuom", "unit_of_measure")
_MOST_DAYS = 150 * 366
_MISSING = ["", "na", "n/a", "#n/a", "nan", "null", ".", "\\n"]


@dataclass(frozen=True)
class Roles:
    """Names are as `tables.plain_name` spells them. A file uses those that it has."""

    subject: str
    time: str | None
    in_days: bool  # whether `time` counts days from a subject's own day 0
    codes: Sequence[str]
    value: str | None
    wide: Sequence[tuple[str, str]]  # each column, and its code
    sex: str | None
    age: str | None
    follow_up: str | None
    status: str | None
    status_code: str
    group: str | None = None
    flags: Sequence[str] = ()  # those of `wide` that say only yes or no

    @property
    def of_subjects(self) -> list[str]:
        """The columns that give events by themselves."""
        return [own for own in (*(name for name, _ in self.wide), self.sex, self.age, self.follow_up) if own]

    @property
    def named(self) -> list[str]:
        return [
            own
            for own in (self.subject, self.time, *self.codes, self.value, *self.of_subjects, self.status)
            if own
        ]

    @property
    def required(self) -> list[str]:
        """A column of groups may have another role too, as when a site is also a code."""
        return list(dict.fromkeys(filter(None, [*self.named, self.group])))

    def among(self, path: tables.Source, present: Sequence[str]) -> Self:
        """Those that a file with these columns has."""

        def kept(name: str | None) -> str | None:
            return name if name in present else None

        own = replace(
            self,
            time=kept(self.time),
            codes=[name for name in self.codes if name in present],
            value=kept(self.value),
            wide=[pair for pair in self.wide if pair[0] in present],
            sex=kept(self.sex),
            age=kept(self.age),
            follow_up=kept(self.follow_up),
            status=kept(self.status) if self.follow_up in present else None,
            group=kept(self.group),
        )
        if not own.codes and not own.of_subjects and not own.group:
            tables.require_columns(path, present, [" or ".join([*self.codes, *self.of_subjects])], REMEDY)
        if self.time and own.codes:  # else its events would be static facts, and seen before they happened
            tables.require_columns(path, present, [self.time], REMEDY)
        if self.status and own.follow_up:  # else its subjects would all survive
            tables.require_columns(
                path, present, [self.status], "Add it, with 0 for a subject who had no event."
            )
        if own.time is None and not self.in_days and (own.age or own.follow_up or (own.wide and self.time)):
            raise MotorError(
                f"{path}: has no column {self.time}, so it does not say when {own.of_subjects[0]} was known. Add that "
                "column, and leave it empty for what never changes. If times are days from a start, use --days."
            )
        return own

    def parsers(self) -> dict[str, tables.Parser]:
        parsers: dict[str | None, tables.Parser] = {self.group: tables.as_source_id}
        if self.codes:
            parsers |= dict.fromkeys(_UNIT_COLUMNS, tables.as_text)
            parsers |= dict.fromkeys(self._values, tables.as_value)
            parsers |= {"text_value": tables.as_text} if self.value is None else {}
        parsers |= dict.fromkeys((name for name, _ in self.wide), tables.as_value)
        parsers |= dict.fromkeys([*self.codes, self.sex], tables.as_text)
        parsers |= dict.fromkeys([self.age, self.follow_up], tables.as_number)
        parsers |= {self.status: tables.as_boolean, self.subject: tables.as_source_id}
        parsers[self.time] = tables.as_number if self.in_days else tables.as_moment
        return {name: parser for name, parser in parsers.items() if name is not None}

    @property
    def _values(self) -> list[str]:
        return [self.value] if self.value else [name for name in VALUE_COLUMNS if name not in self.named]

    def events(self, path: tables.Source, rows: pl.DataFrame, zone: Zone) -> Iterator[pl.DataFrame]:
        """`source_id`, `time`, `code`, `numeric_value`, `text_value` and `unit`."""
        time = self._times(path, rows, zone)
        always = pl.lit(None, pl.Datetime("us"))
        nothing = pl.lit(None, pl.String)

        def event(
            when: pl.Expr, code: pl.Expr, given: Sequence[pl.Expr] = (), unit: pl.Expr = nothing
        ) -> pl.DataFrame:
            texts = given or [nothing]
            numbers = [text.cast(pl.Float64, strict=False) for text in texts]
            return rows.select(
                source_id=self.subject,
                time=when,
                code=code,
                numeric_value=pl.coalesce(numbers).cast(pl.Float32).fill_nan(None),
                text_value=pl.coalesce(
                    pl.when(n.is_null()).then(text) for n, text in zip(numbers, texts, strict=True)
                ),
                unit=unit,
            )

        for name in self.codes:
            units = [own for own in _UNIT_COLUMNS if own in rows and own not in self.named]
            given = [pl.col(own) for own in self._values if own in rows]
            code = pl.col(name).str.strip_chars().replace("", None)
            yield event(time, code, given, pl.coalesce(*units, nothing).replace(["NA", "NULL"], None))
        for name, spelt in self.wide:
            is_event = (
                says_yes(rows[name]).fill_null(False) if name in self.flags else ~is_missing(rows[name])
            )
            yield event(time, pl.lit(spelt), [pl.col(name)]).filter(is_event)
        if self.sex:
            prefix = "SEX/" if self.sex in ("sex", "gender") else f"SEX/{self.sex}="
            yield (
                event(always, prefix + pl.col(self.sex))
                .filter(~is_missing(rows[self.sex]))
                .unique(maintain_order=True)
            )
        if self.age:
            years = _within(path, rows[self.age], 0, 150, "an age in years")
            days = (
                (years + (years == years.floor()) / 2) * 365.25
            ).floor()  # a whole age is half a year short
            yield event(time - _span(days), pl.lit(meds.BIRTH)).drop_nulls("time")
        if self.follow_up:
            followed = _within(path, rows[self.follow_up], 0, _MOST_DAYS, "a number of days")
            for name in filter(None, [self.follow_up, self.status]):
                if missing := rows[name].null_count():
                    raise MotorError(f"{path}: {missing:,} rows have no {name}. Fill it in, or remove them.")
            end = time + _span(followed)
            yield from (
                event(own, pl.lit(code)).drop_nulls("time")
                for own, code in [(time, meds.ENTRY), (end, meds.EXIT)]
            )
            if self.status:
                yield event(end, pl.lit(self.status_code)).filter(rows[self.status]).drop_nulls("time")

    def has_fractions_of_days(self, rows: pl.DataFrame) -> bool:
        """Whether times are offsets that are finer than days."""
        return bool(self.in_days and self.time and (rows[self.time].fill_nan(None) % 1 != 0).any())

    def _times(self, path: tables.Source, rows: pl.DataFrame, zone: Zone) -> pl.Expr:
        if self.time is None:
            return pl.lit(DAY_ZERO if self.in_days else None, pl.Datetime("us"))
        if self.in_days:
            return DAY_ZERO + _span(
                _within(path, rows[self.time], -_MOST_DAYS, _MOST_DAYS, "a number of days")
            )
        return pl.lit(tables.on_clock(rows[self.time], zone.name, zone.repeated_hours))


def named_roles(
    subject: str,
    time: str,
    days: str | None,
    code: str | Sequence[str],
    value: str | None,
    wide: Sequence[str],
    sex: str | None,
    age: str | None,
    follow_up: str | None,
    status: str | None,
    group: str | None,
) -> Roles:
    def plain(name: str | None) -> str | None:
        return tables.plain_name(name) if name else None

    codes, columns = ([own] if isinstance(own, str) else list(own) for own in (code, wide))
    status, _, status_code = (status or "").partition("=")
    if status and not follow_up:
        raise MotorError("--status says how follow-up ended, so it needs --follow-up.")
    if days and time != "time":
        raise MotorError(
            "Give --time or --days, and not both: dates and days from a start have no common clock."
        )
    roles = Roles(
        subject=tables.plain_name(subject),
        time=plain(days or time),
        in_days=bool(days),
        codes=list(map(tables.plain_name, codes)),
        value=plain(value),
        wide=[(tables.plain_name(name), name) for name in columns],
        sex=plain(sex),
        age=plain(age),
        follow_up=plain(follow_up),
        status=plain(status),
        status_code=status_code or meds.DEATH,
        group=plain(group),
    )
    if len(set(roles.named)) < len(roles.named) + ("code" in roles.named and not codes):
        raise MotorError(
            "--subject, --time, --code, --value and the other options must name different columns."
        )
    return roles


def is_missing(cells: pl.Series) -> pl.Series:
    return cells.fill_null("").str.strip_chars().str.to_lowercase().is_in(_MISSING)


def says_yes(cells: pl.Series) -> pl.Series:
    """Null for a cell that says neither yes nor no."""
    return tables.as_boolean(cells, PLAIN)


def _span(days: pl.Series) -> pl.Expr:
    return pl.lit((days * DAY).round().cast(pl.Int64).cast(pl.Duration("us")))


def _within(path: tables.Source, column: pl.Series, least: float, most: float, what: str) -> pl.Series:
    column = column.fill_nan(None)
    if len(bad := column.filter(~column.is_between(least, most))):
        raise MotorError(
            f"{path}: {column.name} has {len(bad):,} values, such as {bad[0]:g}, that are not {what} from {least:,} "
            f"to {most:,}. Correct them, or leave them empty."
        )
    return column
