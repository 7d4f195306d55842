"""Each measurement's usual value, and the range around it that is no reason for anything."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from motor_jax.corpus.vocabulary import Vocabulary
from motor_jax.records.ontology import Ontology

_SHARES_BELOW = np.array([0.2, 0.5, 0.8])
_LEAST_EDGES = 3
_SCHEMA = pl.Schema({"name": pl.String, "low": pl.Float32, "usual": pl.Float32, "high": pl.Float32})


def usual_values(vocabulary: Vocabulary, profile: Mapping[str, Any], ontology: Ontology) -> pl.DataFrame:
    """For each `code` of the ontology with values: their median, `usual`, and their 20th and 80th percentiles.

    A model's profile has those of the site that it was last made right for. Other codes' come from their bins.
    """
    rows = [
        (code, *_of_distribution(**stored))
        for code, stored in profile.get("values", {}).items()
        if len(stored["edges"]) > 1
        or not stored["median"]  # else it is a flag, which is set against its absence
    ]
    edges = vocabulary.table.filter(pl.col("at_least").is_finite()).group_by("code").agg("at_least")
    for code, of_code in edges.filter(pl.col("at_least").list.len() >= _LEAST_EDGES).rows():
        below = np.arange(1, len(of_code) + 1) / (len(of_code) + 1)
        rows.append((code, *np.interp(_SHARES_BELOW, below, sorted(of_code)).tolist()))
    table = pl.DataFrame(rows, _SCHEMA, orient="row").unique("name", keep="first")
    code = pl.Series("code", ontology.index(table["name"]), pl.Int32)
    return table.with_columns(code).filter(pl.col("code") >= 0).drop("name")


def _of_distribution(edges: list[float], shares: list[float], median: float, size: int) -> tuple[float, ...]:
    """Its edges are deciles, some of which may be one value."""
    last_below = np.searchsorted(np.cumsum(shares)[:-1], _SHARES_BELOW + 0.04) - 1
    low, _, high = np.take(edges, np.maximum(last_below, 0)).tolist()
    return min(low, median), median, max(high, median)
