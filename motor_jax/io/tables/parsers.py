"""Typing a column. A parser gives null for what it cannot read, and its docstring is the remedy."""

import hashlib
from collections.abc import Callable

import polars as pl

from motor_jax.io.tables.clocks import UNNAMED_ZONE
from motor_jax.io.tables.form import PLAIN, TableFormat
from motor_jax.messages import MotorError

Parser = Callable[[pl.Series, TableFormat], pl.Series]

YEAR_LAST = r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4})\b"
MISSING = ["", "na", "n/a", "#n/a", "#null!", "nan", "null", "none", ".", "\\n"]  # in any case
_FAILED_FORMULAS = ["#div/0!", "#value!", "#ref!", "#num!"]
SIGNS = r"(?:[<>≤≥]=?\s*)?[+-]?"  # of a bound, and of the number
UTC_OFFSET = r"(:\d\d(?:\.\d+)?) ?(?:Z|UTC|[+-]\d\d(?::?\d\d)?)$"
WITH_EXPONENT = r"^-?\d([.,]\d+)?[eE]\+\d+$"
TYPED = "0123456789.,+-<>=--"
TYPESET = "".join(chr(ord(character) + 0xFEE0) for character in TYPED[:-2]) + "\u2212\u2013"
_BOOLEANS = dict.fromkeys(["1", "1.0", "1,0", "true", "t", "yes", "y"], True) | dict.fromkeys(
    ["0", "0.0", "0,0", "false", "f", "no", "n"], False
)
_CLOCKS = (" %H:%M:%S%.f", "", " %H:%M", " %H:%M:%S%.f%#z", " %H:%M%#z", " %I:%M:%S %p", " %I:%M %p")
_CALENDARS = ("%Y-%m-%d", "%d-%b-%Y", "%d %B %Y", "%B %d, %Y", "%d%b%Y")


def parse_column(
    path: object, column: pl.Series, parser: Parser, form: TableFormat = PLAIN, rows_before: int = 0
) -> pl.Series:
    """`parser(column)`, refusing any value that it could not read."""
    if column.dtype in (pl.Categorical, pl.Enum):
        column = column.cast(pl.String)
    if column.dtype == pl.String and parser is not as_text:  # as a code, NA is sodium
        column = column.str.strip_chars()
        missing = [
            word for word in MISSING if word != "none" or parser is not as_value
        ]  # a result, as of growth
        missing += _FAILED_FORMULAS if parser is as_value else []
        column = column.set(column.str.to_lowercase().is_in(missing).fill_null(False), None)
    try:
        parsed = parser(column, form).alias(column.name)
    except pl.exceptions.PolarsError as error:
        raise MotorError(f"{path}: {column.name} has type {column.dtype}. {_remedy(parser)}") from error
    if parsed.null_count() > column.null_count():
        lost = (parsed.is_null() & column.is_not_null()).arg_true()
        raise MotorError(
            f"{path}: {len(lost):,} values of {column.name} cannot be read "
            f"(first: {str(column[lost[0]])[:60]!r} in row {rows_before + lost[0] + 1}). {_remedy(parser)}"
        )
    return parsed


def _remedy(parser: Parser) -> str:
    return " ".join((parser.__doc__ or "").split())


def as_source_id(column: pl.Series, form: TableFormat) -> pl.Series:
    """Ids must be text or whole numbers. A spreadsheet or a float rounds long ones: export them as text."""
    if column.dtype != pl.String:
        return as_id(column, form).cast(pl.String)
    text = column.str.replace(r"^(0|-?[1-9]\d*)\.0+$", "${1}")
    if not (has_exponent := text.str.contains(WITH_EXPONENT).fill_null(False)).any():
        return text
    # R writes 1e+05, but only where that is exact and shorter. A spreadsheet rounds from 12 digits on.
    spelt = (
        text.set(~has_exponent, None)
        .cast(pl.Float64, strict=False)
        .round()
        .cast(pl.Int64, strict=False)
        .cast(pl.String)
    )
    is_exact = (text.str.len_bytes() < spelt.str.len_bytes()) & (spelt.str.len_bytes() < 12)
    return spelt.set(~is_exact.fill_null(False), None).zip_with(has_exponent, text)


def as_id(column: pl.Series, form: TableFormat) -> pl.Series:
    """Ids must be text or whole numbers. A spreadsheet or a float rounds long ones: export them as text."""
    if column.dtype.is_float():  # beyond the float's precision, an id has already lost digits
        exact_below = 2**24 if column.dtype == pl.Float32 else 2**53
        return column.set((column != column.floor()) | (column.abs() >= exact_below), None).cast(pl.Int64)
    if column.dtype.is_temporal():
        raise pl.exceptions.InvalidOperationError
    if column.dtype != pl.String:
        return column.cast(pl.Int64, strict=False)
    text = as_source_id(column, form)
    number = text.cast(pl.Int64, strict=False)
    names = text.filter(number.cast(pl.String).ne_missing(text)).unique()  # 007 is not 7
    numbers = pl.Series([_number_for(name) for name in names], dtype=pl.Int64)
    return text.replace_strict(names, numbers, default=number) if len(names) else number


def _number_for(name: str) -> int:
    """It depends on the text alone, so every file that names a subject gives the same number."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], "big") >> 1


def plain_digits(text: pl.Series) -> pl.Series:
    """With full-width digits and signs, and a typeset minus, as in ASCII. The rest stays: 10² is not 102."""
    if text.str.len_bytes().sum() == text.str.len_chars().sum():
        return text
    return text.str.replace_many(dict(zip(TYPESET, TYPED, strict=True)))


def grouped_by(separators: str) -> str:
    """A pattern for numbers with one of these between their thousands."""
    decimal = {",": ".", ".": ","}.get(separators, ".,")
    return rf"^{SIGNS}[1-9]\d{{0,2}}([{separators}]\d{{3}})+([{decimal}]\d+)?$"


def ungrouped(text: pl.Series, separators: str) -> pl.Series:
    is_grouped = text.str.contains(grouped_by(separators)).fill_null(False)
    return (
        text.str.replace_all(f"[{separators}]", "").zip_with(is_grouped, text) if is_grouped.any() else text
    )


def _without_thousands(text: pl.Series, form: TableFormat) -> pl.Series:
    text = ungrouped(text, " '\u00a0\u2009\u202f\u2019")
    return text if form.decimal is None else ungrouped(text, "," if form.decimal == "point" else ".")


def as_number(column: pl.Series, form: TableFormat) -> pl.Series:
    """Write plain numbers. If commas mark decimals, pass --decimal comma, and if thousands, --decimal point."""
    if column.dtype.is_temporal():
        raise pl.exceptions.InvalidOperationError  # a duration would cast to its count of microseconds
    if column.dtype == pl.String:
        column = _without_thousands(plain_digits(column), form)
        if form.decimal == "comma":
            column = column.str.replace_many({",": ".", ".": ","})
    return column.cast(pl.Float64, strict=False)


def as_duration(column: pl.Series, form: TableFormat) -> pl.Series:
    """Write plain numbers. If commas mark decimals, pass --decimal comma, and if thousands, --decimal point."""
    return as_number(column, form)


def as_hours(column: pl.Series, form: TableFormat) -> pl.Series:
    """Write plain numbers, or hours and minutes, as in 36:05. If commas mark decimals, pass --decimal comma."""
    if column.dtype != pl.String:
        return as_number(column, form)
    sign, *parts = column.str.extract_groups(r"^(-?)(\d+):([0-5]\d)(?::([0-5]\d))?$").struct.unnest()
    hours, minutes, seconds = (part.cast(pl.Float64) for part in parts)
    clock = (hours + minutes / 60 + seconds.fill_null(0) / 3_600) * (1 - 2 * (sign == "-").cast(pl.Int8))
    return as_number(column, form).fill_null(clock)


def as_value(column: pl.Series, form: TableFormat) -> pl.Series:
    """Write numbers one way. If commas mark decimals, pass --decimal comma. If they mark thousands, or such a value
    is text, pass --decimal point."""
    text = column.cast(pl.String)
    plain = plain_digits(text)
    text = plain.zip_with(plain.str.contains(r"^[^\pL]*(\d[eE][^\pL]*)?$").fill_null(False), text)
    if column.dtype != pl.String:
        return text
    text = _without_thousands(text, form)
    if form.decimal == "point":
        return text
    with_comma = text.str.contains(rf"^{SIGNS}[\d.]*\d,\d[\d,.]*([eE][+-]?\d+)?$").fill_null(False)
    if form.decimal is None:
        return text.set(with_comma, None)
    ambiguous = (with_comma | text.cast(pl.Float64, strict=False).is_not_null()) & text.str.contains(r"\.")
    return text.str.replace(",", ".").zip_with(with_comma, text).set(ambiguous.fill_null(False), None)


def as_boolean(column: pl.Series, form: TableFormat) -> pl.Series:
    """Write 1 or 0, true or false, or yes or no."""
    words = column.cast(pl.String).str.to_lowercase()
    return words.replace_strict(_BOOLEANS, default=None, return_dtype=pl.Boolean)


def as_time(column: pl.Series, form: TableFormat) -> pl.Series:
    """Times must be timestamps, or dates with a four-digit year, as in 2020-01-31 23:59:00. If the year
    comes last, pass --dates day-first or --dates month-first. For Excel's serial numbers, pass --dates excel."""
    if column.dtype.is_integer() and column.is_between(18_000_101, 29_991_231).all():
        column = column.cast(pl.String)
    if column.dtype == pl.String:
        return _time_of_text(column, form)
    if isinstance(column.dtype, pl.Datetime) and column.dtype.time_zone:
        column = column.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    if column.dtype not in (pl.Datetime, pl.Date) and column.null_count() < len(column):
        raise pl.exceptions.InvalidOperationError  # a bare number has no known unit
    return column.cast(pl.Datetime("us"))


def as_moment(column: pl.Series, form: TableFormat) -> pl.Series:
    """Times must be timestamps, or dates with a four-digit year, as in 2020-01-31 23:59:00. If the year
    comes last, pass --dates day-first or --dates month-first. For Excel's serial numbers, pass --dates excel."""
    # `time` is as `as_time` gives it, so in UTC if it has a `zone`. `clock` is what a clock on the wall showed.
    time = as_time(column, form)
    clock = time
    zone = pl.repeat(None, len(time), dtype=pl.String, eager=True)
    is_date = pl.repeat(not isinstance(column.dtype, pl.Datetime), len(time), eager=True)
    if isinstance(column.dtype, pl.Datetime) and column.dtype.time_zone:
        clock = column.dt.cast_time_unit("us").dt.replace_time_zone(None)
        zone = zone.fill_null(column.dtype.time_zone)
    elif column.dtype == pl.String:
        is_date = ~column.str.contains(":", literal=True)
        if (has_offset := column.str.contains(UTC_OFFSET)).any():
            clock = _time_of_text(column.str.replace(UTC_OFFSET, "${1}"), form)
            named = pl.when(clock == time).then(pl.lit("UTC")).otherwise(pl.lit(UNNAMED_ZONE))
            zone = pl.select(pl.when(has_offset).then(named)).to_series()
    parts = pl.DataFrame({"time": time, "clock": clock, "zone": zone, "is_date": is_date})
    return parts.select(pl.when(pl.col("time").is_not_null()).then(pl.struct(pl.all()))).to_series()


def _time_of_text(text: pl.Series, form: TableFormat) -> pl.Series:
    distinct = text.drop_nulls().unique()
    tidy = (
        distinct.str.replace(r"^(\d{4})[/.](\d\d?)[/.]", "${1}-${2}-")
        .str.replace(r"^(\d{4})(\d\d)(\d\d)\b", "${1}-${2}-${3}")
        .str.replace(r"(\d)T(\d)|([a-zA-Z]\d{4}):", "${1}${3} ${2}")
        .str.replace(r" ?(UTC|Z)$", "")
    )
    if form.dates in ("day-first", "month-first"):
        tidy = tidy.str.replace(
            YEAR_LAST, "${3}-${2}-${1}" if form.dates == "day-first" else "${3}-${1}-${2}"
        )
    times = tidy.clear(len(tidy)).cast(pl.Datetime("us"))
    for pattern in (calendar + clock for calendar in _CALENDARS for clock in _CLOCKS):
        if not len(left := times.is_null().arg_true()):
            break
        read = as_time(tidy.gather(left).str.to_datetime(pattern, time_unit="us", strict=False), form)
        times.scatter(left, read.set((read.dt.year() < 1_000).fill_null(True), None))  # 01-02-20 is no year 1
    return text.replace_strict(distinct, times, default=None, return_dtype=pl.Datetime("us"))


def as_text(column: pl.Series, form: TableFormat) -> pl.Series:
    """It must be text."""
    text = column.cast(pl.String)
    is_ascii = text.str.len_bytes().sum() == text.str.len_chars().sum()
    return text if is_ascii else text.str.normalize("NFC")  # a Mac writes é as two characters


def as_numbers(column: pl.Series, form: TableFormat) -> pl.Series:
    """It must hold a list of numbers in each row."""
    return column.cast(pl.List(pl.Float64))


OF_TIMES = (as_time, as_moment)
OF_NUMBERS = (as_number, as_duration, as_hours, as_value)
