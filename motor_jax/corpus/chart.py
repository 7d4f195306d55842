"""The chart: what is known of each common variable at each position, and what it will be next.

docs/method.md has the equations. Everything is computed from a subject's whole list of measurements, so it makes no
difference where a record was cut.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from scipy.special import ndtri

from motor_jax.model.tokens import CHART_FEATURES, VALUE_TARGETS
from motor_jax.ragged import Ragged, firsts, offsets_of
from motor_jax.records.clock import DAY

NO_VARIABLES = pl.DataFrame(schema={"code": pl.String, "is_target": pl.Boolean})

_LEAST_BINS = 4  # with fewer, a code is more like a category
_LEAST_SHARE = 0.01  # of the training subjects
_MOST_SCORE = 5.0
_RECENT = 4  # measurements
_COMING = 6
_HOUR = DAY // 24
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
        score = scale["score"] + np.where(scale["is_tail"], np.arcsinh(past_edge), past_edge)
        return np.clip(score, -_MOST_SCORE, _MOST_SCORE)

    def series(self, measurements: Ragged, times: Ragged) -> "Series":
        """For each segment, `measurements` has all its subject's, and `times` those of its positions."""
        if not len(self):
            measurements = Ragged(0 * measurements.offsets, measurements.items[:0])
        items = measurements.items
        segment = measurements.owners
        variable = self.scales["variable"][items["token"]]
        order = np.argsort(segment * len(self) + variable, kind="stable")
        order = order[
            firsts(segment, variable[order], items["time"][order], items["value"][order])
        ]  # no copies
        items, segment, variable = items.take(order), segment[order], variable[order]
        # Values of one moment have no order, so they count as one, their mean.
        opens = firsts(segment, variable, items["time"])
        moment = np.cumsum(opens) - 1
        score = np.bincount(moment, self.normal_scores(items["token"], items["value"])) / np.bincount(moment)
        segment, variable, time = segment[opens], variable[opens], items["time"][opens]
        counts = np.bincount(segment * len(self) + variable, minlength=len(times.lengths) * len(self))
        offsets = offsets_of(counts)
        first, stop = (
            ends.reshape(len(times.lengths), len(self))[times.owners] for ends in (offsets[:-1], offsets[1:])
        )

        known_from = times.index_after(segment, time - 1)
        is_known = np.flatnonzero(known_from < times.offsets[segment + 1])
        following = first.copy()
        np.maximum.at(
            following.reshape(-1), known_from[is_known] * len(self) + variable[is_known], is_known + 1
        )
        np.maximum.accumulate(following, out=following)
        return Series(score, time, firsts(segment, variable), times.items, first, following, stop)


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
    """A pack's measurements by segment, variable and time, and where each position stands among them."""

    score: np.ndarray
    time: np.ndarray
    opens: np.ndarray  # marks the first of each segment's variable
    now: np.ndarray  # the time of each position
    # [positions, variables], as indices of measurements: those from `first` up to `following` are in the past.
    first: np.ndarray
    following: np.ndarray
    stop: np.ndarray

    def features(self, positions: int) -> Any:
        """[positions, variables, CHART_FEATURES]. They are 0 for padding, and until a variable is first measured."""
        score = self.score
        index = np.arange(len(score))
        count = index + 1 - np.maximum.accumulate(np.where(self.opens, index, 0))
        recent = np.minimum(count, _RECENT)
        sums = np.append(0, np.cumsum(score))
        apart = 4 * _MOST_SCORE * np.cumsum(self.opens)  # so that no extreme outlasts its series
        so_far = np.zeros((len(score) + 1, len(CHART_FEATURES)), np.float32)
        columns = {
            "last": score,
            "change": np.where(self.opens, 0, score - np.roll(score, 1)),
            "recent mean": (sums[1:] - sums[index + 1 - recent]) / recent,
            "mean": (sums[1:] - sums[index + 1 - count]) / count,
            "lowest": apart - np.maximum.accumulate(apart - score),
            "highest": np.maximum.accumulate(apart + score) - apart,
            "count": np.log1p(count) / 2,
        }
        for name, column in columns.items():
            so_far[1:, CHART_FEATURES.index(name)] = column

        latest = np.where(self.following > self.first, self.following, 0)
        features = np.zeros((positions, latest.shape[1], len(CHART_FEATURES)), np.float32)
        filled = so_far.take(latest, axis=0, out=features[: len(latest)], mode="clip")
        since = (self.now[:, None] - np.append(0, self.time)[latest]) * (latest > 0)
        filled[..., CHART_FEATURES.index("since")] = np.log1p(since.astype(np.float32) / _HOUR) / 4
        filled[..., CHART_FEATURES.index("now")] = (since == 0) & (latest > 0)
        return features

    def targets(self, position: np.ndarray, end: np.ndarray, is_target: np.ndarray, rows: int) -> Any:
        """[rows, variables, VALUE_TARGETS], for rows whose follow-up lasts until `end`. NaN where there is none."""
        targets = np.full((rows, len(is_target), len(VALUE_TARGETS)), np.nan, np.float32)
        start = self.following[position]
        sums = np.append(0, np.cumsum(self.score))
        time = np.append(0, self.time)
        for name, most in {"next": 1, "coming mean": _COMING}.items():
            stop = np.minimum(start + most, self.stop[position])
            is_seen = (stop > start) & (time[stop] <= end[:, None]) & is_target
            found = targets[: len(position), :, VALUE_TARGETS.index(name)]
            np.divide(sums[stop] - sums[start], stop - start, out=found, where=is_seen, casting="same_kind")
        return targets
