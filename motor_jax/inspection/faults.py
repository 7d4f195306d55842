"""Signs of a faulty export: impossible values, duplicate rows, and codes that copy each other."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from motor_jax.parallel.journal import Parts
from motor_jax.parallel.tally import Tally
from motor_jax.records.clock import ALWAYS
from motor_jax.records.numbers import odd_texts, spelt_odd
from motor_jax.records.shard import Shard
from motor_jax.records.values import count_numbers

_LEAST_VALUES = 100  # for a code's usual range, or a copy, to be known
_FAR = 10  # widths of the usual range
_COPIED_SHARE = 0.99
_MOST_ALIKE = 8  # codes that share a time and a value: more is a form whose boxes were all ticked
_SHOWN = 5


def count_faults(shard: Shard) -> Parts:
    """One shard's share of Faults."""
    assert shard.stored is not None
    events = shard.stored
    rows = pl.DataFrame(events._asdict(), nan_to_null=True).with_columns(
        words=shard.text_values(events), text=pl.col("text").clip(upper_bound=0)
    )
    distinct = rows.unique()
    measured = distinct.drop_nulls("number").filter(pl.col("time") != ALWAYS)
    keys = ["subject", "time", "number"]
    alike = measured.filter(pl.len().over(keys).is_between(2, _MOST_ALIKE)).select(*keys, "code")
    pairs = alike.join(alike, keys).filter(pl.col("code") < pl.col("code_right"))
    count = pl.len().cast(pl.Int64)
    return {
        "duplicates": len(rows) - len(distinct),
        "numbers": count_numbers(events.where(~np.isnan(events.number))),
        "measured": measured.group_by("code").agg(count=count),
        "pairs": pairs.group_by("code", "code_right").agg(shared=count),
        "odd": odd_texts(events, shard.texts),
    }


class Faults:
    def __init__(self, codes: pl.Series) -> None:
        self._codes = codes
        self._duplicates = 0
        self._tallies = {
            "numbers": Tally(["code", "number"], pl.col("count").sum()),
            "measured": Tally(["code"], pl.col("count").sum()),
            "pairs": Tally(["code", "code_right"], pl.col("shared").sum()),
            "odd": Tally(["code"], pl.col("odd").sum(), pl.col("example").min()),
        }

    def add(self, parts: Parts) -> None:
        self._duplicates += parts["duplicates"]
        for name, tally in self._tallies.items():
            tally.add(parts[name])

    def warnings(self) -> Iterator[str]:
        numbers, measured, pairs, odd = (tally.total() for tally in self._tallies.values())
        if self._duplicates:
            yield (
                f"{self._duplicates:,} rows are duplicates of another in subject, time, code and value. The baselines "
                "count each. If the export repeated them, remove them."
            )
        if len(far := _impossible(numbers)):
            shown = "; ".join(
                f"{count:,} of {self._codes[code]}, usually {low:.3g} to {high:.3g}"
                for code, count, low, high in far.head(_SHOWN).rows()
            )
            yield (
                f"{far['count'].sum():,} values of {len(far):,} codes look impossible, as they are far outside the "
                f"code's usual range ({shown}). Check for slips, another unit, or a number that stands for missing."
            )
        varied = numbers.group_by("code").len().filter(pl.col("len") > 2)
        counts = measured.join(varied, "code", "semi").filter(pl.col("count") >= _LEAST_VALUES)
        copies = pairs.join(counts, "code").join(counts, left_on="code_right", right_on="code")
        copies = copies.filter(pl.col("shared") >= _COPIED_SHARE * pl.max_horizontal("count", "count_right"))
        if len(copies):
            named = copies.sort("code", "code_right").head(_SHOWN).select("code", "code_right").rows()
            yield (
                f"{len(copies):,} pairs of codes copy each other, with the same values at the same times: "
                f"{'; '.join(f'{self._codes[one]} and {self._codes[other]}' for one, other in named)}. "
                "One of each may have been exported from the wrong column."
            )
        if len(odd := odd.join(numbers, "code", "semi")):
            yield f"{spelt_odd(odd.with_columns(code=self._codes.gather(odd['code'])))}. They are kept as text."


def _impossible(numbers: pl.DataFrame) -> pl.DataFrame:
    """Values far from the middle 98%, and those of 0 or less where that middle is well above 0."""
    number = pl.col("number")
    count = pl.col("count")
    share = count.cum_sum() / count.sum()
    low = pl.col("low")
    high = pl.col("high")
    is_far = (number > high + _FAR * (high - low)) | (number < low - _FAR * (high - low))
    return (
        numbers.sort("code", "number")
        .filter(count.sum().over("code") >= _LEAST_VALUES)
        .with_columns(
            low=number.filter(share >= 0.01).first().over("code"),
            high=number.filter(share >= 0.99).first().over("code"),
        )
        .filter(high > low, is_far | ((number <= 0) & (low > high / _FAR)))
        .group_by("code")
        .agg(count.sum(), low.first(), high.first())
        .sort("count", "code", descending=[True, False])
    )
