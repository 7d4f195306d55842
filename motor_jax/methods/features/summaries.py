"""Summaries of each code's values by the prediction time, and how lately each code was seen."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from scipy import sparse

from motor_jax.corpus.vocabulary import Vocabulary
from motor_jax.ragged import Ragged, firsts
from motor_jax.records.clock import ALWAYS, DAY
from motor_jax.records.ontology import Ontology
from motor_jax.records.shard import Events, Shard

_NEAR_ZERO = 1e-30  # a sparse matrix's 0 says that there is no value
_DEVIATIONS_BETWEEN_OUTER_EDGES = 2.5  # of a normal distribution's first and last deciles


class _Series(NamedTuple):
    """A series is one subject's events of one code. Each row is paired with each series of its subject."""

    events: Events  # by subject, code, time and value
    times: Ragged  # of each series
    row: np.ndarray
    series: np.ndarray

    @classmethod
    def of(cls, events: Events, subjects: int, subject: np.ndarray) -> Self:
        """`events` are in the order of subject and time."""
        order = np.argsort(events.subject.astype(np.int64) << 32 | events.code, kind="stable")
        opens = firsts(*(column.take(order) for column in (events.subject, events.code, events.time)))
        tied = np.flatnonzero(~(opens & np.roll(opens, -1)))
        order[tied] = order[tied][np.lexsort((events.number[order[tied]], np.cumsum(opens)[tied]))]
        events = events.where(order)
        starts = np.flatnonzero(firsts(events.subject, events.code))
        paired = Ragged.from_owners(events.subject[starts], subjects, np.arange(len(starts))).take(subject)
        times = Ragged(np.append(starts, len(events.time)), events.time)
        return cls(events, times, paired.owners, paired.items)

    def index_after(self, time: np.ndarray) -> np.ndarray:
        """For each pair, the index just past its last event at or before its row's time."""
        return self.times.offsets[self.series] + self.times.count_until(self.series, time[self.row])


class Summariser:
    """Gives [rows, codes with bins × summaries]."""

    def __init__(
        self, vocabulary: Vocabulary, summaries: Sequence[str], standardised: bool, ontology: Ontology
    ) -> None:
        edge = pl.col("at_least").filter(pl.col("at_least").is_finite())
        spread = (edge.max() - edge.min()) / _DEVIATIONS_BETWEEN_OUTER_EDGES
        scale = pl.when(spread > 0).then(spread).otherwise(edge.abs().max().clip(1))
        bins = vocabulary.table.drop_nulls("at_least")
        codes = bins.group_by("code", maintain_order=True).agg(centre=edge.median(), scale=scale)
        number = ontology.index(codes["code"])
        self._code_index = np.full(len(ontology), -1)
        self._code_index[number[number >= 0]] = np.flatnonzero(number >= 0)
        self._centre = codes["centre"].to_numpy()
        self._scale = codes["scale"].to_numpy()
        self._summaries = summaries
        self._standardised = standardised

    def __call__(
        self, shard: Shard, subject: np.ndarray, time: np.ndarray, windows_days: Sequence[float]
    ) -> list[sparse.csr_array]:
        """Over all history, and then within each window."""
        events = shard.history.where(
            (self._code_index[shard.history.code] >= 0) & ~np.isnan(shard.history.number)
        )
        series = _Series.of(events._replace(code=self._code_index[events.code]), len(shard), subject)
        code = series.events.code
        value = series.events.number.astype(float)
        if self._standardised:  # arcsinh keeps the order, and keeps an impossible value from ruling a mean
            value = np.arcsinh((value - self._centre[code]) / self._scale[code])
        stop = series.index_after(time)
        starts = [series.index_after(time - round(days * DAY)) for days in windows_days]
        width = len(self._summaries)
        blocks = []
        for start in (series.times.offsets[series.series], *starts):
            some = stop > start
            found = _summaries_of(value, start[some], stop[some])
            values = np.column_stack([found[name] for name in self._summaries]).ravel()
            columns = code[start[some], None] * width + np.arange(width)
            cells = np.repeat(series.row[some], width), columns.ravel()
            shape = len(time), len(self._centre) * width
            blocks.append(sparse.csr_array((np.where(values == 0, _NEAR_ZERO, values), cells), shape))
        return blocks


def _summaries_of(value: np.ndarray, start: np.ndarray, stop: np.ndarray) -> dict[str, np.ndarray]:
    """Of each range of the values."""
    order = np.argsort(start, kind="stable")  # `reduceat` also passes over what lies between two ranges
    bounds = np.column_stack([start[order], stop[order]]).ravel()
    padded = np.append(value, 0)

    def over_ranges(operation: np.ufunc, values: np.ndarray) -> np.ndarray:
        result = np.empty(len(start))
        result[order] = operation.reduceat(values, bounds)[::2]
        return result

    mean = over_ranges(np.add, padded) / (stop - start)
    variance = over_ranges(np.add, padded**2) / (stop - start) - mean**2
    return {
        "first": value[start],
        "last": value[stop - 1],
        "min": over_ranges(np.minimum, padded),
        "max": over_ranges(np.maximum, padded),
        "mean": mean,
        "deviation": np.sqrt(np.maximum(variance, 0)),
    }


def recency(
    shard: Shard, column: np.ndarray, columns: int, subject: np.ndarray, time: np.ndarray, half_days: float
) -> sparse.csr_array:
    """1 for a code seen just now, ½ after `half_days`, and 0 if never. `column` is each event's, or -1."""
    events = shard.history._replace(code=column).where((column >= 0) & (shard.history.time != ALWAYS))
    series = _Series.of(events, len(shard), subject)
    stop = series.index_after(time)
    seen = stop > series.times.offsets[series.series]
    latest = series.events.where(stop[seen] - 1)
    days = (time[series.row[seen]] - latest.time) / DAY
    how_lately = 1 / (1 + days / half_days)
    return sparse.csr_array((how_lately, (series.row[seen], latest.code)), (len(time), columns))
