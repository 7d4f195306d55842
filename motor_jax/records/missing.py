"""Marks that stand for "not measured": those that the user declares, and numbers that look like one."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import polars as pl

from motor_jax.messages import MotorError

SENTINELS = [-1.0, -9.0, -99.0, -999.0, -9999.0, 999.0, 9999.0, 99999.0]

_LEAST_VALUES = 5
_VERY_FAR = 10  # times the range of the other values
_LEAST_DISTINCT = 8  # a scale such as -1, 0, 1, 2 has fewer


class Mark(NamedTuple):
    """Written as VALUE, or as CODE=VALUE. `CODE=` alone says that all of that code's values are real."""

    code: str  # or empty, for every code
    text: str
    number: float | None

    @classmethod
    def parse(cls, spelt: str) -> "Mark":
        code, _, text = spelt.rpartition("=")
        return cls(code, text, pl.Series([text]).cast(pl.Float32, strict=False).item())


def is_declared(marks: Sequence[str]) -> pl.Expr:
    """From `code`, `numeric_value` and `text_value`."""
    found = [pl.repeat(False, pl.len())]
    for code, text, number in map(Mark.parse, marks):
        is_mark = pl.col("text_value").eq_missing(text)
        if number is not None:
            is_mark |= pl.col("numeric_value").eq_missing(number)
        found.append(is_mark & pl.col("code").eq_missing(code) if code else is_mark)
    return pl.any_horizontal(found)


def require_no_sentinel(
    source: object, counts: pl.LazyFrame, marks: Sequence[str], option: Callable[[str], str]
) -> None:
    """Refuses a usual sentinel that lies far from a code's other values, or is alone below zero.

    `counts` has `code`, `number` and `count`. `option` says how to declare a mark.
    """
    number, least, most = pl.col("number"), pl.col("least"), pl.col("most")
    real = [mark.code for mark in map(Mark.parse, marks) if not mark.text]
    counts = counts.filter(~pl.col("code").is_in(real))
    suspects = counts.filter(number.is_in(SENTINELS)).group_by("code", "number").agg(pl.col("count").sum())
    others = (
        counts.filter(~number.is_in(SENTINELS))
        .group_by("code")
        .agg(
            least=number.min(),
            most=number.max(),
            others=pl.col("count").sum(),
            distinct=number.approx_n_unique(),
        )
    )
    ranges_away = pl.max_horizontal(least - number, number - most) / (most - least)
    is_alone_below_zero = (number < 0) & (least >= 0) & (pl.col("distinct") >= _LEAST_DISTINCT)
    is_common = pl.col("count") >= _LEAST_VALUES
    found = suspects.join(others, "code").filter(
        most > least,
        pl.col("others") >= _LEAST_VALUES,
        (ranges_away > _VERY_FAR) | (is_common & ((ranges_away > 1) | is_alone_below_zero)),
    )
    if len(table := found.sort("code", "number").collect(engine="streaming")):
        code, sentinel, count, low, high, *_ = table.row(0)
        raise MotorError(
            f"{source}: {count:,} values of {code} are {sentinel:g}, and the rest lie from {low:g} to {high:g}. If "
            f"it stands for not measured, pass {option(f'{code}={sentinel:g}')}, or {option(f'{sentinel:g}')} for "
            f"every code. If it is real, pass {option(f'{code}=')}."
        )
