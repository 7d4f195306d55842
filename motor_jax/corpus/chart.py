"""The chart: what is known of each common variable at each position, and what it will be next.

docs/method.md has the equations. Everything is computed from a subject's whole list of measurements, so it makes no
difference where a record was cut.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from scipy.special import ndtri

from motor_jax.model.tokens import SUMMARIES, VALUE_TARGETS
from motor_jax.ragged import Ragged, firsts, lasts

NO_VARIABLES = pl.DataFrame(schema={"code": pl.String, "is_target": pl.Boolean})

_LEAST_BINS = 4  # with fewer, a code is more like a category
_LEAST_SHARE = 0.01  # of the training subjects
_MOST_SCORE = 5.0
_RECENT = 4  # measurements
_COMING = 6
_AFTER_SEGMENT = -1
_SCALE = np.dtype(
    [("variable", "<i4"), ("edge", "<f8"), ("score", "<f8"), ("slope", "<f8"), ("is_tail", "?")]
)


def choose_variables(table: pl.DataFrame, subjects: int, most: int, withheld: pl.Series) -> pl.DataFrame:
    """The commonest codes of a vocabulary's `table` whose values are numbers on a scale."""
    bins = table.drop_nulls("at_least").group_by("code", "subjects", maintain_order=True).len()
    common = bins.filter(pl.col("len") >= _LEAST_BINS, pl.col("subjects") >= _LEAST_SHARE * subjects)
    return common.head(most).select("code", is_target=~pl.col("code").is_in(withheld.implode()))


@dataclass(frozen=True)
class Chart:
    scales: np.ndarray = field(default_factory=lambda: np.zeros(0, _SCALE))  # of each token
    is_target: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))  # of each variable

    @classmethod
    def of(cls, table: pl.DataFrame, variables: pl.DataFrame) -> Self:
        scales = np.zeros(len(table), _SCALE)
        scales["variable"] = -1
        bins = table.with_row_index("token").drop_nulls("at_least")
        for variable, code in enumerate(variables["code"]):
            of_code = bins.filter(code=code)
            scales[of_code["token"].to_numpy()] = _scale_of(variable, of_code["at_least"].to_numpy()[1:])
        return cls(scales, variables["is_target"].to_numpy())

    def __len__(self) -> int:
        return len(self.is_target)

    def holds(self, token: np.ndarray) -> np.ndarray:
        """Marks the tokens that are a bin of one of its variables."""
        return self.scales["variable"][token] >= 0

    def normal_scores(self, token: np.ndarray, value: np.ndarray) -> np.ndarray:
        """Linear between the edges of the bins, and like a logarithm beyond them, so that the tails stay apart."""
        scale = self.scales.take(token)
        past_edge = (value - scale["edge"]) * scale["slope"]
        tails = np.flatnonzero(scale["is_tail"])
        past_edge[tails] = np.arcsinh(past_edge[tails])
        return np.clip(scale["score"] + past_edge, -_MOST_SCORE, _MOST_SCORE)

    def series(self, measurements: Ragged, positions: Ragged, with_future: bool) -> "Series":
        """For each segment, `measurements` has all its subject's, and `positions` the times of its tokens.

        Those after a segment are left out, unless `with_future`.
        """
        if not len(self):
            measurements = Ragged(0 * measurements.offsets, measurements.items[:0])
        segments = len(measurements.lengths)
        segment = measurements.owners
        token, time, value = (measurements.items[name].copy() for name in ("token", "time", "value"))
        position = positions.places_of(Ragged(measurements.offsets, time))
        position[position == np.repeat(positions.offsets[1:], measurements.lengths)] = _AFTER_SEGMENT
        kept = np.flatnonzero((position != _AFTER_SEGMENT) | with_future)
        variable = self.scales["variable"].astype(np.int16).take(token)
        order = kept.take(np.argsort(variable.take(kept), kind="stable"))
        owner = variable.take(order).astype(np.int64) * segments + segment.take(order)
        time, value, position = time.take(order), value.take(order), position.take(order)
        score = self.normal_scores(token.take(order), value)
        if not (
            opens := firsts(owner, time)
        ).all():  # values of one moment have no order, so they count as one
            is_new = opens | firsts(value)
            moment = np.cumsum(opens[is_new]) - 1
            score = np.bincount(moment, score[is_new]) / np.bincount(moment)
            owner, time, position = owner[opens], time[opens], position[opens]
        times = Ragged.from_owners(owner, len(self) * segments, time)
        return Series(times, owner, score, position, segments, self.is_target)


def _scale_of(variable: int, edges: np.ndarray) -> np.ndarray:
    """For each bin. The bins are taken to hold equal shares of the values."""
    edges = edges.astype(float)
    scores = ndtri(np.arange(1, len(edges) + 1) / (len(edges) + 1))
    outer = max(len(edges) // 4, 1)  # the tails go on as the outer quarters of the bins do
    low, high = ((scores[a] - scores[b]) / (edges[a] - edges[b]) for a, b in [(0, outer), (-1, -1 - outer)])
    scale = np.zeros(len(edges) + 1, _SCALE)
    scale["variable"] = variable
    scale["edge"] = [edges[0], *edges]
    scale["score"] = [scores[0], *scores]
    scale["slope"] = [low, *np.diff(scores) / np.diff(edges), high]
    scale["is_tail"][[0, -1]] = True
    return scale


class Series(NamedTuple):
    """A pack's measurements, with a list for each variable and, within that, each segment."""

    times: Ragged
    owner: np.ndarray  # of each: its list
    score: np.ndarray
    position: np.ndarray  # the first that knows of it
    segments: int
    is_target: np.ndarray  # of each variable

    def summaries(self) -> np.ndarray:
        """[measurements, SUMMARIES], each of its list up to and including it."""
        score = self.score
        owner = self.owner
        index = np.arange(len(score))
        count = index + 1 - self.times.offsets.take(owner)
        recent = np.minimum(count, _RECENT)
        sums = np.append(0, np.cumsum(score))
        apart = 4 * _MOST_SCORE * owner  # so that no extreme outlasts its list
        columns = {
            "last": score,
            "change": np.where(count == 1, 0, score - np.roll(score, 1)),
            "recent mean": (sums[1:] - sums.take(index + 1 - recent)) / recent,
            "mean": (sums[1:] - sums.take(index + 1 - count)) / count,
            "lowest": apart - np.maximum.accumulate(apart - score),
            "highest": np.maximum.accumulate(apart + score) - apart,
            "count": np.log1p(count.astype(np.float32)) / 2,
        }
        return np.stack([columns[name] for name in SUMMARIES], axis=1, dtype=np.float32)

    def latest(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The measurements that are a variable's latest at some position, with their variables and positions."""
        seen = np.flatnonzero(lasts(self.owner, self.position) & (self.position != _AFTER_SEGMENT))
        return seen, self.owner.take(seen) // max(self.segments, 1), self.position.take(seen)

    def targets(self, segment: np.ndarray, now: np.ndarray, end: np.ndarray, rows: int) -> Any:
        """[rows, variables, VALUE_TARGETS], for rows whose follow-up lasts until `end`. NaN where there is none."""
        variables = len(self.is_target)
        targets = np.full((rows, variables, len(VALUE_TARGETS)), np.nan, np.float32)
        owner = segment[:, None] + self.segments * np.arange(variables)
        start = self.times.index_after(owner, now[:, None])
        sums = np.append(0, np.cumsum(self.score))
        time = np.append(0, self.times.items)
        for name, most in {"next": 1, "coming mean": _COMING}.items():
            stop = np.minimum(start + most, self.times.offsets[owner + 1])
            is_seen = (stop > start) & (time[stop] <= end[:, None]) & self.is_target
            found = targets[: len(segment), :, VALUE_TARGETS.index(name)]
            np.divide(sums[stop] - sums[start], stop - start, out=found, where=is_seen, casting="same_kind")
        return targets
