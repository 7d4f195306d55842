"""Marks that stand for "not measured": those that the user declares, and numbers that look like one."""

from collections.abc import Sequence

import polars as pl

from motor_jax.messages import MotorError

_SENTINELS = [-1.0, -9.0, -99.0, -999.0, -9999.0, 999.0, 9999.0, 99999.0]
_LEAST_VALUES = 5


def is_declared(marks: Sequence[str]) -> pl.Expr:
    """Marks the events whose value is one of these, each written as MARK or as CODE=MARK."""
    found = [pl.repeat(False, pl.len())]
    for code, _, mark in (own.rpartition("=") for own in marks):
        number = pl.Series([mark]).cast(pl.Float32, strict=False).item()
        is_mark = (
            pl.col("text_value").eq_missing(mark)
            if number is None
            else pl.col("numeric_value").eq_missing(number)
        )
        found.append(is_mark & pl.col("code").eq_missing(code) if code else is_mark)
    return pl.any_horizontal(found)


def require_no_sentinel(path: object, files: list[str]) -> None:
    """Refuses a usual sentinel that lies further from a code's other values than those lie from one another."""
    value = pl.col("numeric_value")
    numbers = pl.scan_parquet(files, glob=False).select("code", value).drop_nulls()
    suspects = numbers.filter(value.is_in(_SENTINELS)).group_by("code", value).len("count")
    others = (
        numbers.filter(~value.is_in(_SENTINELS))
        .group_by("code")
        .agg(least=value.min(), most=value.max(), others=pl.len())
    )
    spread = pl.col("most") - pl.col("least")
    is_far = (spread > 0) & ~value.is_between(pl.col("least") - spread, pl.col("most") + spread)
    found = suspects.join(others, "code").filter(
        is_far, pl.min_horizontal("count", "others") >= _LEAST_VALUES
    )
    if len(table := found.sort("code", value).collect(engine="streaming")):
        code, sentinel, count, least, most, _ = table.row(0)
        raise MotorError(
            f"{path}: {count:,} values of {code} are {sentinel:g}, and the rest lie from {least:g} to {most:g}. If it "
            f"stands for not measured, pass --missing '{code}={sentinel:g}', or --missing={sentinel:g} for every code."
        )
