"""The events that the rows of a user's table give."""

import datetime
from collections.abc import Iterator, Sequence

import polars as pl

from motor_jax.convert.roles import DAYS_IN, OPERATOR_COLUMNS, Roles
from motor_jax.convert.terminologies import in_terminology
from motor_jax.io import tables
from motor_jax.io.tables.form import PLAIN
from motor_jax.io.tables.parsers import MISSING
from motor_jax.messages import MotorError
from motor_jax.records import meds
from motor_jax.records.clock import DAY
from motor_jax.records.zones import Zone

DAY_ZERO = datetime.datetime(2000, 1, 1)
STATED_AT = "stated_at"  # the row's own time, beside a birth or an end that is worked out from it
SPELT = "spelt"  # the value, as the table has it

NO_EVENTS = pl.DataFrame(
    schema={
        "source_id": pl.String,
        "time": pl.Datetime("us"),
        "code": pl.String,
        "numeric_value": pl.Float32,
        "text_value": pl.String,
        "unit": pl.String,
        SPELT: pl.String,
        STATED_AT: pl.Datetime("us"),
    }
)

_MOST_DAYS = 150 * 366
_ALWAYS = pl.lit(None, pl.Datetime("us"))
_NOTHING = pl.lit(None, pl.String)


class TableRows:
    """A batch of a table. Its events have the columns of NO_EVENTS."""

    def __init__(self, path: tables.Source, table: pl.DataFrame, roles: Roles, zone: Zone) -> None:
        self._path = path
        self._table = _with_bounds(table, roles)
        self._roles = roles
        if roles.time is None:
            self._time = pl.lit(DAY_ZERO if roles.time_unit else None, pl.Datetime("us"))
        elif roles.time_unit:
            self._time = DAY_ZERO + self._span(roles.time, roles.time_unit, least_days=-_MOST_DAYS)
        else:
            self._time = pl.lit(tables.on_clock(table[roles.time], zone.name, zone.repeated_hours))

    @property
    def times(self) -> pl.Series:
        return self._table.with_columns(self._time.alias(STATED_AT))[STATED_AT]

    @property
    def has_exact_offsets(self) -> bool:
        """Whether times count from a start in steps finer than days, so that none is a date alone."""
        roles = self._roles
        if roles.time_unit != "days":
            return roles.time_unit is not None
        columns = [(roles.time, "days"), (roles.follow_up, roles.follow_up_unit)]
        return any(
            (self._table[name].fill_nan(None) * DAYS_IN[unit] % 1 != 0).any()
            for name, unit in columns
            if name
        )

    @property
    def guesses(self) -> dict[str, int]:
        age, follow_up = self._roles.age, self._roles.follow_up
        return {
            "(top-coded ages, taken as their bound)": int(self._table[age].struct["is_bound"].sum())
            if age
            else 0,
            "(with no end of follow-up yet)": self._table[follow_up].null_count() if follow_up else 0,
        }

    def events(self) -> pl.DataFrame:
        """What happened at each row's time."""
        roles, table = self._roles, self._table
        parts = [NO_EVENTS]
        for name in roles.codes:
            code = table[name].str.strip_chars().replace("", None)
            if name in roles.terminologies:
                code = in_terminology(self._path, code, roles.terminologies[name])
            unit = pl.coalesce(*(column for column in roles.units if column in table), _NOTHING)
            given = [column for column in roles.values if column in table]
            parts.append(self._event(self._time, pl.lit(code), given, unit.replace(["NA", "NULL"], None)))
        return pl.concat(
            [*parts, *(self._wide(name, self._time) for name in roles.wide if name not in roles.static)]
        )

    def facts(self) -> pl.DataFrame:
        """What a row says of its subject, which other rows may say again."""
        roles, table = self._roles, self._table
        parts = [NO_EVENTS]
        parts += [self._wide(name, _ALWAYS) for name in roles.wide if name in roles.static]
        if roles.sex:
            prefix = "SEX/" if roles.sex in ("sex", "gender") or roles.sex_names else f"SEX/{roles.sex}="
            is_missing = table[roles.sex].fill_null("").str.strip_chars().str.to_lowercase().is_in(MISSING)
            spellings = {
                value + ending: name for value, name in roles.sex_names.items() for ending in ("", ".0")
            }
            parts.append(
                self._event(_ALWAYS, prefix + pl.col(roles.sex).replace(spellings)).filter(~is_missing)
            )
        if roles.age:
            years = self._within(table[roles.age].struct["years"].alias(roles.age), 0, 150, "an age in years")
            days = (
                (years + (years == years.floor()) / 2) * 365.25
            ).floor()  # a whole age is half a year short
            parts.append(self._event(self._time - _as_span(days), pl.lit(meds.BIRTH)).drop_nulls("time"))
        if roles.follow_up:
            parts += [part.drop_nulls(STATED_AT) for part in self._follow_up(roles.follow_up)]
        return pl.concat(parts)

    def _follow_up(self, name: str) -> Iterator[pl.DataFrame]:
        """An end that has not come yet has no time."""
        end = self._time + self._span(name, self._roles.follow_up_unit, least_days=0)
        yield self._event(self._time, pl.lit(meds.ENTRY))
        yield self._event(end, pl.lit(meds.EXIT))
        if self._roles.status:
            status, is_open = self._table[self._roles.status], self._table[name].fill_nan(None).is_null()
            for is_bad, what in [
                (status.is_null() & ~is_open, f"no {status.name}"),
                (status & is_open, f"a {status.name} of 1, but no {name}"),
            ]:
                if count := is_bad.sum():
                    raise MotorError(f"{self._path}: {count:,} rows have {what}. Fill it in, or remove them.")
            yield self._event(end, pl.lit(self._roles.status_code)).filter(status.fill_null(False))

    def _wide(self, name: str, when: pl.Expr) -> pl.DataFrame:
        cells = self._table[name]
        is_event = tables.as_boolean(cells, PLAIN) if name in self._roles.flags else cells.is_not_null()
        unit = pl.col(tables.unit_column(name)) if tables.unit_column(name) in self._table else _NOTHING
        return self._event(when, pl.lit(self._roles.wide[name]), [name], unit, is_event.fill_null(False))

    def _event(
        self,
        when: pl.Expr,
        code: pl.Expr,
        values: Sequence[str] = (),
        unit: pl.Expr = _NOTHING,
        where: pl.Series | bool = True,
    ) -> pl.DataFrame:
        texts = [pl.col(name) for name in values] or [_NOTHING]
        numbers = [text.cast(pl.Float64, strict=False) for text in texts]
        words = (pl.when(number.is_null()).then(text) for number, text in zip(numbers, texts, strict=True))
        return self._table.select(
            source_id=self._roles.subject,
            time=when,
            code=code,
            numeric_value=pl.coalesce(numbers).cast(pl.Float32).fill_nan(None),
            text_value=pl.coalesce(words),
            unit=unit,
            spelt=pl.coalesce(texts),
            stated_at=self._time,
        ).filter(where)

    def _span(self, name: str, unit: str, least_days: float) -> pl.Expr:
        least, most = (round(days / DAYS_IN[unit]) for days in (least_days, _MOST_DAYS))
        return _as_span(self._within(self._table[name], least, most, f"a number of {unit}") * DAYS_IN[unit])

    def _within(self, column: pl.Series, least: float, most: float, what: str) -> pl.Series:
        column = column.fill_nan(None)
        if len(bad := column.filter(~column.is_between(least, most))):
            raise MotorError(
                f"{self._path}: {column.name} has {len(bad):,} values, such as {bad[0]:g}, that are not {what} from "
                f"{least:,} to {most:,}. Correct them, or leave them empty."
            )
        return column


def _with_bounds(table: pl.DataFrame, roles: Roles) -> pl.DataFrame:
    """An operator such as < in a column of its own goes before the number."""
    operators = [name for name in OPERATOR_COLUMNS if name in table and name not in roles.named]
    if not operators:
        return table
    sign = pl.col(operators[0]).str.strip_chars()
    return table.with_columns(
        pl.when(
            sign.str.contains("^([<>]=?|[≤≥])$") & pl.col(name).cast(pl.Float64, strict=False).is_not_null()
        )
        .then(sign + pl.col(name))
        .otherwise(name)
        .alias(name)
        for name in roles.values
        if name in table
    )


def _as_span(days: pl.Series) -> pl.Expr:
    return pl.lit((days * DAY).round().cast(pl.Int64).cast(pl.Duration("us")))
