"""Whether the records that a model is given are still like those that it was fitted to.

Distributions are compared by the population stability index, Σ (p − q) log(p / q) over the fitting data's tenths, less
what chance alone adds to it.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from motor_jax.labels.case_mix import case_mix, known_by, latest_numbers
from motor_jax.labels.file import Labels
from motor_jax.labels.screening import Screened
from motor_jax.messages import spell_days
from motor_jax.parallel.tally import Tally
from motor_jax.predictions.curves import Predicted, weighted_quantile
from motor_jax.predictions.risks import risk_by
from motor_jax.records.clock import DAY
from motor_jax.records.shard import Shard
from motor_jax.records.values import rounded_down

MOST_INSTABILITY = 0.25  # the usual mark of a large shift
MOST_NEWLY_UNKNOWN = 0.05  # of events
_RECENT_DAYS = 30
_LEAST_ROWS = 100  # on each side, for a check
_MOST_CODES = 50

Profile = dict[str, Any]


class Distribution(NamedTuple):
    edges: list[float]  # a value at an edge is in the bin above it
    shares: list[float]
    median: float
    size: int

    @staticmethod
    def of(values: np.ndarray, weights: np.ndarray, size: int) -> "Distribution":
        tenths = weighted_quantile(values, weights, np.arange(1, 10) / 10)
        edges = np.unique(tenths)
        shares = np.bincount(np.searchsorted(edges, values, "right"), weights, len(edges) + 1) / weights.sum()
        return Distribution(edges.tolist(), shares.tolist(), float(tenths[4]), size)

    def instability(self, values: np.ndarray, counts: np.ndarray) -> float:
        bins = len(self.shares)
        here = np.bincount(np.searchsorted(self.edges, values, "right"), counts, bins) + 0.5
        then = np.multiply(self.shares, self.size) + 0.5
        p, q = here / here.sum(), then / then.sum()
        return max(float((p - q) @ np.log(p / q)) - (bins - 1) * (1 / counts.sum() + 1 / self.size), 0)


def profile_of(
    screened: Screened, known_codes: np.ndarray, codes: pl.Series, labels: Labels, predicted: Predicted
) -> Profile:
    """What a model keeps of its subjects. `predicted` is for `labels`, which it was not trained on."""
    assert screened.numbers is not None
    numbers = screened.numbers.filter(known_codes[screened.numbers["code"].to_numpy()])
    common = numbers.group_by("code").agg(pl.col("count").sum()).filter(pl.col("count") >= _LEAST_ROWS)
    values = {}
    for code, subjects in common.sort(-pl.col("count"), "code").head(_MOST_CODES).rows():
        own = numbers.filter(code=code)
        values[codes[code]] = Distribution.of(
            own["number"].to_numpy(), own["count"].to_numpy(), subjects
        )._asdict()
    day = 0.0 if labels.is_binary else float(np.median(labels.days[labels.observed]))
    risks = Distribution.of(_risks(predicted, day), labels.weight, round(labels.effective_rows))
    return {
        "case_mix": case_mix(screened.rows),
        "known_share": screened.known_share(known_codes),
        "values": values,
        "risks": risks._asdict(),
        "risk_day": day,
    }


def _risks(predicted: Predicted, day: float) -> np.ndarray:
    return rounded_down(np.array(risk_by(predicted, day), np.float32))


class DriftWatch:
    """Takes in each shard's scored rows. What it holds does not grow with them."""

    def __init__(self, profile: Profile, known_codes: np.ndarray, codes: pl.Series) -> None:
        self._profile = profile
        self._known_codes = known_codes
        self._codes = codes
        self._is_watched = codes.is_in(list(profile.get("values", []))).to_numpy()
        self._events = np.zeros((2, len(codes)), np.int64)  # all, and the recent ones
        self._numbers = Tally(["code", "number"], pl.col("count").sum())
        self._risks = Tally(["number"], pl.col("count").sum())

    def add(self, shard: Shard, subject: np.ndarray, time: np.ndarray, predicted: Predicted) -> None:
        events, now = known_by(shard, subject, time)
        for counts, own in zip(
            self._events, (events.code, events.code[events.time > now - _RECENT_DAYS * DAY]), strict=True
        ):
            counts += np.bincount(own, minlength=len(counts))
        self._numbers.add(latest_numbers(events.where(self._is_watched[events.code])))
        if "risks" in self._profile:
            risks = _risks(predicted, self._profile["risk_day"])
            self._risks.add(pl.DataFrame({"number": risks, "count": np.ones(len(risks), np.int64)}))

    @property
    def known_share(self) -> float | None:
        events = self._events[0]
        return float(events[self._known_codes].sum() / events.sum()) if events.any() else None

    def checks(self) -> pl.DataFrame:
        """A row for each thing that there is enough of to judge."""
        rows = []
        if (usual := self._profile.get("known_share")) is not None:
            for when, events in zip(("", f" in the last {_RECENT_DAYS} days"), self._events, strict=True):
                if events.sum() >= _LEAST_ROWS:
                    unknown = np.where(self._known_codes, 0, events)
                    share = unknown.sum() / events.sum()
                    commonest = ", ".join(
                        self._codes.gather(np.argsort(-unknown)[: min(3, np.count_nonzero(unknown))])
                    )
                    name = f"share of events{when} with unknown codes"
                    rows.append(
                        (name, 1 - usual, share, share - (1 - usual), MOST_NEWLY_UNKNOWN, commonest or None)
                    )
        if "risks" in self._profile and self._events.any():
            for (code,), own in self._numbers.total().sort("code").partition_by("code", as_dict=True).items():
                rows += _compared(
                    f"median of {self._codes[code]}", self._profile["values"][self._codes[code]], own
                )
            day = self._profile["risk_day"]
            name = "median risk" + (f" by day {spell_days(day)}" if day else "")
            rows += _compared(name, self._profile["risks"], self._risks.total())
        schema = {
            "check": pl.String,
            **dict.fromkeys(["usual", "now", "shift", "limit"], pl.Float64),
            "codes": pl.String,
        }
        return pl.DataFrame(rows, schema, orient="row").with_columns(
            has_drifted=pl.col("shift") > pl.col("limit")
        )


def _compared(name: str, stored: Mapping[str, Any], now: pl.DataFrame) -> list[tuple]:
    then = Distribution(**stored)
    values, counts = now["number"].to_numpy(), now["count"].to_numpy()
    if min(counts.sum(), then.size) < _LEAST_ROWS:
        return []
    median = float(weighted_quantile(values, counts, 0.5))
    return [(name, then.median, median, then.instability(values, counts), MOST_INSTABILITY, None)]
