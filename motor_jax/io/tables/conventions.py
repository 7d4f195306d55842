"""How a table writes its dates and numbers, where the table as a whole leaves only one way."""

import datetime
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import polars as pl

from motor_jax.io.tables.cells import has_semicolons
from motor_jax.io.tables.form import TableFormat
from motor_jax.io.tables.names import is_excel_name, is_text_name
from motor_jax.io.tables.parsers import (
    OF_NUMBERS,
    OF_TIMES,
    SIGNS,
    YEAR_LAST,
    Parser,
    as_duration,
    grouped_by,
    parse_column,
    ungrouped,
)
from motor_jax.io.tables.sources import InMemory, Source
from motor_jax.messages import MotorError, log

# Such as 0.5, 1.25, 1234.567, 1,234.5 and 1,234,567. But 1.200 and 1,200 show nothing.
_SHOWS_A_POINT = rf"^{SIGNS}(\d*\.(\d\d?|\d{{4,}})|(0|\d{{4,}})?\.\d+|\d+(,\d{{3}})+(\.\d+|,\d{{3}}))$"
_SERIAL = r"^\d{1,5}([.,]\d+)?$"
_SERIAL_ZERO = datetime.datetime(1899, 12, 30)
# The years 1910, 1980 and 2050. Days from a start, and the day numbers of SAS, Stata and R, are mostly smaller.
_LEAST_SERIAL, _LEAST_MEDIAN_SERIAL, _MOST_SERIAL = 3_654, 29_221, 55_000


class Conventions:
    """`scan` reads the named columns anew, a batch at a time, of one file or else of the whole table."""

    def __init__(
        self,
        name: object,
        parsers: Mapping[str, Parser],
        form: TableFormat,
        scan: Callable[[Sequence[str], Source | None], Iterator[list[pl.Series]]],
    ) -> None:
        self._name = name
        self._parsers = parsers
        self._form = form
        self._scan = scan
        self._has_decimal_points = cache(self._shows_a_point)
        self._times = [name for name, parser in parsers.items() if parser in OF_TIMES]
        self._numbers = [name for name, parser in parsers.items() if parser in OF_NUMBERS]

    def parsed(self, file: Source, column: pl.Series, rows_before: int) -> pl.Series:
        if column.dtype == pl.String and column.name in self._times:
            column = self._with_plain_dates(column)
        if column.dtype == pl.String and column.name in self._numbers and self._form.decimal is None:
            column = self._with_plain_numbers(file, column)
        return parse_column(file, column, self._parsers[column.name], self._form, rows_before)

    def _with_plain_dates(self, text: pl.Series) -> pl.Series:
        distinct = text.unique()
        has_serials = distinct.str.contains(_SERIAL).any()
        if self._form.dates is None and distinct.str.contains(YEAR_LAST).any():
            self._form = replace(self._form, dates=self._order_of_dates())
        if self._form.dates is None and has_serials and _are_like_dates(_serials(text)):
            log.info(f"{self._name}: the numbers in {text.name} are read as Excel's dates.")
            self._form = replace(self._form, dates="excel")
        if not has_serials or self._form.dates != "excel":
            return text
        seconds = (_serials(text) * 86_400).round().cast(pl.Int64)
        times = pl.select(_SERIAL_ZERO + pl.duration(seconds=pl.lit(seconds))).to_series()
        spelt = times.dt.to_string("%Y-%m-%d %H:%M:%S").str.strip_suffix(" 00:00:00")
        return spelt.fill_null(text).alias(text.name)

    def _order_of_dates(self) -> str:
        """The one order that fits every date of the table."""
        orders = {"day-first": "2", "month-first": "1"}  # and which number is then the month
        for text in self._texts(self._times):
            numbers = text.str.extract_groups(YEAR_LAST).struct.unnest().cast(pl.Int32)
            orders = {order: month for order, month in orders.items() if (numbers[month] <= 12).all()}
        if len(orders) == 1:
            return next(iter(orders))
        if orders:
            raise MotorError(
                f"{self._name}: the dates in {self._times[0]} could be day-first or month-first. Pass --dates "
                "day-first or --dates month-first."
            )
        raise MotorError(
            f"{self._name}: {self._times[0]} mixes day-first and month-first dates. Write all with the year first."
        )

    def _with_plain_numbers(self, file: Source, text: pl.Series) -> pl.Series:
        is_typed = isinstance(file, InMemory) or is_excel_name(file)  # so its numbers are stored as such
        if text.str.contains(",", literal=True).any():
            return ungrouped(text, ",") if self._has_decimal_points(file) else text
        dotted = text.filter(text.str.contains(grouped_by(".")))
        if is_typed or dotted.is_empty() or text.str.contains(_SHOWS_A_POINT).any():
            return text
        # Values such as a pH may all have three decimals. Beside whole numbers, they would seldom.
        is_in_doubt = self._parsers[text.name] is as_duration or text.str.contains(r"^-?\d{1,3}$").any()
        if is_in_doubt and not text.str.contains(r"^-?\d{4,}$").any() and not self._has_decimal_points(file):
            raise MotorError(
                f"{self._name}: in {text.name}, the point in {dotted[0]} could mark decimals or thousands. Pass "
                "--decimal point, or for thousands --decimal comma."
            )
        return text

    def _shows_a_point(self, file: Source) -> bool:
        if isinstance(file, Path) and is_text_name(file) and has_semicolons(file, self._form):
            return False
        return any(text.str.contains(_SHOWS_A_POINT).any() for text in self._texts(self._numbers, file))

    def _texts(self, names: Sequence[str], file: Source | None = None) -> Iterator[pl.Series]:
        return (column for batch in self._scan(names, file) for column in batch if column.dtype == pl.String)


def _serials(text: pl.Series) -> pl.Series:
    return text.str.extract(_SERIAL, 0).str.replace(",", ".", literal=True).cast(pl.Float64)


def _are_like_dates(serials: pl.Series) -> bool:
    known = serials.drop_nulls()
    are_seconds = (known % 60 == 0).all() and known.n_unique() > 1
    is_mostly_recent = 2 * (known >= _LEAST_MEDIAN_SERIAL).sum() >= len(known)
    are_in_range = known.is_between(_LEAST_SERIAL, _MOST_SERIAL).all() and (known != 9_999).all()
    return are_in_range and is_mostly_recent and not are_seconds
