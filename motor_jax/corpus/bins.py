"""Cutting each code's numbers into bins."""

import numpy as np
import polars as pl


def quantile_bins(numbers: pl.DataFrame, bins: int) -> pl.DataFrame:
    """Each code's edges but the lowest. Equal values share the bin of their middle rank, so 0/1 always gives two."""
    count = pl.col("count")
    middle_rank = (2 * count.cum_sum() - count).over("code")
    return (
        numbers.sort("code", "number")
        .with_columns(previous=pl.col("number").shift().over("code"))
        .group_by("code", bin=middle_rank * bins // (2 * count.sum().over("code")), maintain_order=True)
        .agg(edge=pl.col("number").first(), previous=pl.col("previous").first())
        .drop_nulls("previous")
        .drop("bin")
    )


def shared_by_many(edges: pl.DataFrame, sampled: pl.DataFrame, least: int) -> pl.DataFrame:
    """Merges bins until `least` subjects are in each, and moves an edge off a value that fewer have.

    `sampled` counts one value of each subject for each code.
    """
    samples = sampled.sort("number").partition_by("code", as_dict=True)
    kept = []
    for (code,), of_code in edges.partition_by("code", as_dict=True).items():
        values = samples[code,]["number"].to_numpy()
        counts = samples[code,]["count"].to_numpy()
        below = np.append(0, counts.cumsum())
        merged = 0
        for edge, previous in of_code.select("edge", "previous").rows():
            under, through = (
                below[np.searchsorted(values, np.float32(edge), side)] for side in ("left", "right")
            )
            if under - merged >= least and below[-1] - under >= least:
                kept.append((code, edge if through - under >= least else _between(previous, edge)))
                merged = under
    return pl.DataFrame(kept, edges.drop("previous").schema, orient="row")


def _between(previous: float, edge: float) -> float:
    """A short decimal, clear of both values."""
    room = (edge - previous) / 4
    for digits in range(4):
        middle = float(f"{(previous + edge) / 2:.{digits}e}")
        if previous + max(room, abs(previous) * 2**-11) < middle < edge - room:
            return middle
    return edge  # the values are so dense that it tells nothing


def ranges_of(edges: pl.DataFrame) -> pl.DataFrame:
    """Each bin's code, at_least and below."""
    lowest = edges.select(pl.col("code").unique(), edge=pl.lit(-np.inf, pl.Float32))
    return (
        pl.concat([lowest, edges.select("code", "edge")])
        .sort("code", "edge")
        .select("code", at_least="edge", below=pl.col("edge").shift(-1, fill_value=np.inf).over("code"))
    )
