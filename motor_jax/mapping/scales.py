"""Whether a code's values are on the scale of the code that it would become."""

import numpy as np
import polars as pl

from motor_jax.corpus.vocabulary import Vocabulary
from motor_jax.predictions.curves import weighted_quantile

_LEAST_VALUES = 10


class Scales:
    """`numbers` counts the values of each code of the data, and `units` has each one's usual unit."""

    def __init__(
        self, vocabulary: Vocabulary, most_bins: int, numbers: pl.DataFrame, units: pl.DataFrame
    ) -> None:
        edges = vocabulary.table.filter(pl.col("at_least").is_finite()).group_by("code").agg("at_least")
        self._edges = dict(edges.rows())
        self._most_bins = most_bins
        self._numbers = numbers.partition_by("code", as_dict=True)
        self._units = dict(units.rows())
        self._known_units = dict(vocabulary.units.rows())

    def objection(self, code: str, to_code: str) -> str | None:
        if (code,) not in self._numbers or to_code not in self._edges:
            return None
        unit, known_unit = self._units.get(code), self._known_units.get(to_code)
        if unit and known_unit:
            return None if unit == known_unit else f"its values are in {unit}, and the run's in {known_unit}"
        edges = self._edges[to_code]
        values, counts = (self._numbers[code,][name].to_numpy() for name in ("number", "count"))
        shares = np.bincount(np.searchsorted(edges, values, "right"), counts, len(edges) + 1) / counts.sum()
        # Bins were cut to hold equal shares. For each that ties took away, one of the others may hold a share more.
        fullest = (self._most_bins - len(edges)) / self._most_bins
        is_at_an_end = max(shares[0], shares[-1]) > (1 + fullest) / 2
        if is_at_an_end or (counts.sum() >= _LEAST_VALUES and shares.max() > (9 + fullest) / 10):
            median = weighted_quantile(values, counts, 0.5)
            return (
                f"its values are on another scale: their median is {median:.4g}, and the run's bins are cut from "
                f"{edges[0]:.4g} to {edges[-1]:.4g}"
            )
        return None
