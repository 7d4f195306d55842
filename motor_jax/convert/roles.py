"""What each column of a user's tables stands for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import polars as pl

from motor_jax.config.durations import checked_duration
from motor_jax.io import tables
from motor_jax.io.tables.form import TableFormat
from motor_jax.messages import MotorError
from motor_jax.records import meds
from motor_jax.records.blocks import UNIT
from motor_jax.records.missing import Mark

REMEDY = "Name the columns with --subject, --time, --code, --value and --unit."
NO_TIME = "none"
VALUE_COLUMNS = ("numeric_value", "value", "text_value")
UNIT_COLUMNS = (UNIT, "units", "valueuom", "unit_of_measure")
OPERATOR_COLUMNS = ("operator", "comparator", "value_operator")
DAYS_IN = {
    "minutes": 1 / 1_440,
    "hours": 1 / 24,
    "days": 1,
    "weeks": 7,
    "months": 365.25 / 12,
    "years": 365.25,
}


@dataclass(frozen=True, kw_only=True)
class Roles:
    """Names are as `tables.plain_name` spells them. A file uses those that it has."""

    subject: str
    time: str | None
    time_unit: str | None  # if `time` counts from a subject's own start
    codes: Sequence[str]
    terminologies: Mapping[str, str] = field(default_factory=dict)  # of columns of bare codes
    value: str | None
    wide: Mapping[str, str]  # each column's code
    static: Sequence[str] = ()  # those of `wide` that never change
    flags: Sequence[str] = ()  # those of `wide` that say only yes or no
    categories: Sequence[str] = ()  # codes whose values are no quantities
    sex: str | None
    sex_names: Mapping[str, str] = field(default_factory=dict)  # of its values
    age: str | None
    follow_up: str | None
    follow_up_unit: str = "days"
    status: str | None
    status_code: str = meds.DEATH
    onset: str | None = None
    onset_code: str = ""
    onset_delay_days: float = 0
    last_row: str | None = None
    group: str | None
    missing: Sequence[str] = ()  # as `records.missing.Mark` reads them

    def marks(self, columns: Sequence[str | None]) -> dict[str, list[str]]:
        """What stands for missing in those columns. A row of totals has no subject."""
        declared = [mark for mark in map(Mark.parse, self.missing) if mark.text]
        return {self.subject: ["total", "totals", "subtotal", "grand total"]} | {
            name: [mark.text for mark in declared if tables.plain_name(mark.code) in ("", name)]
            for name in filter(None, columns)
        }

    @property
    def changing(self) -> list[str]:
        """The columns that need a time."""
        wide = [name for name in self.wide if name not in self.static]
        return list(filter(None, [*wide, self.age, self.follow_up, self.onset]))

    @property
    def of_subjects(self) -> list[str]:
        """The columns that give events by themselves."""
        return list(filter(None, [*self.wide, self.sex, self.age, self.follow_up, self.onset]))

    @property
    def named(self) -> list[str]:
        return list(
            filter(None, [self.subject, self.time, *self.codes, self.value, *self.of_subjects, self.status])
        )

    @property
    def required(self) -> list[str]:
        """A column of groups may have another role too, as when a site is also a code."""
        return list(dict.fromkeys(filter(None, [*self.named, self.group])))

    @property
    def made(self) -> list[str]:
        """What finds a file's header, with those columns that the reader is to make."""
        return [self.subject, *([self.time] if self.time == tables.ROW else [])]

    @property
    def values(self) -> list[str]:
        return [self.value] if self.value else [name for name in VALUE_COLUMNS if name not in self.named]

    @property
    def units(self) -> list[str]:
        under_header = map(tables.unit_column, self.values)
        return [name for name in [*UNIT_COLUMNS, *under_header] if name not in self.named]

    def among(self, path: tables.Source, present: Sequence[str]) -> Self:
        """Those that a file with these columns has."""

        def kept(name: str | None) -> str | None:
            return name if name in present else None

        found = replace(
            self,
            time=kept(self.time),
            codes=[name for name in self.codes if name in present],
            value=kept(self.value),
            wide={name: code for name, code in self.wide.items() if name in present},
            sex=kept(self.sex),
            age=kept(self.age),
            follow_up=kept(self.follow_up),
            status=kept(self.status) if self.follow_up in present else None,
            onset=kept(self.onset),
            group=kept(self.group),
        )
        if not found.codes and not found.of_subjects and not found.group:
            tables.require_columns(path, present, [" or ".join([*self.codes, *self.of_subjects])], REMEDY)
        if self.time and found.codes:  # else its events would be static facts, and seen before they happened
            tables.require_columns(path, present, [self.time], REMEDY)
        if self.status and found.follow_up:  # else its subjects would all survive
            tables.require_columns(
                path, present, [self.status], "Add it, with 0 for a subject who had no event."
            )
        if self.time and not self.time_unit and found.time is None and found.changing:
            raise MotorError(
                f"{path}: has no column {self.time}, so it does not say when {found.changing[0]} was known. Add that "
                "column, or name what never changes with --static. If times are days from a start, use --days."
            )
        return found

    def parsers(self) -> dict[str, tables.Parser]:
        parsers: dict[str | None, tables.Parser] = {self.group: tables.as_source_id}
        if self.codes:
            parsers |= dict.fromkeys([*self.units, *OPERATOR_COLUMNS], tables.as_text)
            parsers |= dict.fromkeys(self.values, tables.as_value)
            parsers |= {"text_value": tables.as_text} if self.value is None else {}
        parsers |= dict.fromkeys(self.wide, tables.as_value)
        parsers |= dict.fromkeys(map(tables.unit_column, self.wide), tables.as_text)
        parsers |= dict.fromkeys([*self.codes, self.sex], tables.as_text)
        parsers |= {self.age: as_age, self.follow_up: tables.as_duration, self.status: tables.as_boolean}
        parsers[self.onset] = tables.as_boolean
        parsers[self.subject] = tables.as_source_id
        of_time: dict[str | None, tables.Parser] = {None: tables.as_moment, "hours": tables.as_hours}
        parsers[self.time] = of_time.get(self.time_unit, tables.as_duration)
        return {name: parser for name, parser in parsers.items() if name is not None}


def as_age(column: pl.Series, form: TableFormat) -> pl.Series:
    """Write years as plain numbers, or a top-coded age as in > 89 or 90+. If commas mark decimals, pass --decimal
    comma."""
    text = column.cast(pl.String)
    above = text.str.extract(r"^>\s*(\d+)$").cast(pl.Float64) + 1
    at_least = (
        text.str.extract(r"^(?:>=|≥)\s*(\d+)$").fill_null(text.str.extract(r"^(\d+)\s*\+$")).cast(pl.Float64)
    )
    bound = above.fill_null(at_least).fill_null(text.str.extract(r"^<\s*(1)$").cast(pl.Float64) - 1)
    years = tables.as_number(column, form).fill_null(bound)
    parts = pl.DataFrame({"years": years, "is_bound": bound.is_not_null()})
    return parts.select(pl.when(pl.col("years").is_not_null()).then(pl.struct(pl.all()))).to_series()


def named_roles(
    *,
    subject: str,
    time: str,
    offsets: Mapping[str, str | None],
    code: Sequence[str],
    value: str | None,
    wide: Sequence[str],
    static: Sequence[str],
    category: Sequence[str],
    sex: str | None,
    age: str | None,
    follow_up: str | None,
    status: str | None,
    onset: str | None,
    last_row: str | None,
    group: str | None,
    missing: Sequence[str],
) -> Roles:
    """From the options of `convert_table`. `offsets` has the column, if any, for each unit."""

    def plain(name: str | None) -> str | None:
        return tables.plain_name(name) if name else None

    clocks = [(column, unit) for unit, column in offsets.items() if column]
    if len(clocks) + (time != "time") > 1:
        raise MotorError(
            "Give --time or --days, and not both, nor --hours or --minutes beside them: they have no common clock."
        )
    time, time_unit = clocks[0] if clocks else (time, None)
    status, _, status_code = (status or "").partition("=")
    follow_up, _, follow_up_unit = (follow_up or "").partition("=")
    if status and not follow_up:
        raise MotorError("--status says how follow-up ended, so it needs --follow-up.")
    if follow_up and not follow_up_unit and time_unit in ("hours", "minutes"):
        raise MotorError(
            f"Times are in {time_unit}, so say what {follow_up} counts: --follow-up {follow_up}={time_unit}, or "
            f"--follow-up {follow_up}=days."
        )
    if follow_up_unit and follow_up_unit not in DAYS_IN:
        raise MotorError(
            f"--follow-up {follow_up}={follow_up_unit}: the unit must be one of {', '.join(DAYS_IN)}."
        )
    if last_row not in (None, "discharge", "censored"):
        raise MotorError(f"--last-row {last_row}: must be discharge or censored.")
    if last_row and follow_up:
        raise MotorError("--last-row and --follow-up both say when observation ends. Give one.")
    sex, _, named_sexes = (sex or "").partition("=")
    sex_names = {
        value.strip(): name.strip()
        for value, _, name in (pair.partition(":") for pair in named_sexes.split(",") if pair)
    }
    if not all(sex_names.values()):
        raise MotorError(f"--sex {sex}={named_sexes}: name each value, as in {sex}=0:Female,1:Male.")
    onset, _, onset_code = (onset or "").partition("=")
    onset, has_delay, delay = onset.partition("+")
    codes = [
        (tables.plain_name(column), system) for column, _, system in (name.partition("=") for name in code)
    ]
    roles = Roles(
        subject=tables.plain_name(subject),
        time=None if time == NO_TIME else plain(time),
        time_unit=time_unit,
        codes=[column for column, _ in codes],
        terminologies={column: system for column, system in codes if system},
        value=plain(value),
        wide={tables.plain_name(name): name for name in [*wide, *static]},
        static=list(map(tables.plain_name, static)),
        categories=list(category),
        sex=plain(sex),
        sex_names=sex_names,
        age=plain(age),
        follow_up=plain(follow_up),
        follow_up_unit=follow_up_unit or "days",
        status=plain(status),
        status_code=status_code or meds.DEATH,
        onset=plain(onset),
        onset_code=onset_code or onset,
        onset_delay_days=float(checked_duration(delay, f"--onset {onset}, the delay")) if has_delay else 0,
        last_row=last_row,
        group=plain(group),
        missing=missing,
    )
    if len(set(roles.named)) < len(roles.named) + ("code" in roles.named and not codes):
        raise MotorError(
            "--subject, --time, --code, --value and the other options must name different columns."
        )
    return roles
