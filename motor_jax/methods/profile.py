"""What a model keeps of its subjects' records and risks, to set new ones beside. Each subject counts once in drift."""

from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy import special

from motor_jax.evaluation.measures import main_score
from motor_jax.evaluation.scoring import LEAST_EVENTS
from motor_jax.labels.case_mix import case_mix, known_by, latest_numbers
from motor_jax.labels.file import Labels
from motor_jax.labels.screening import Screened
from motor_jax.methods.features.reader import Features
from motor_jax.parallel.journal import Parts
from motor_jax.predictions.curves import Predicted, weighted_quantile
from motor_jax.predictions.risks import risk_by
from motor_jax.ragged import firsts, keyed_uniform
from motor_jax.records.clock import ALWAYS, DAY
from motor_jax.records.dataset import Dataset, sample_of
from motor_jax.records.shard import Shard
from motor_jax.records.splits import SPLITS
from motor_jax.records.values import rounded_down

LEAST_SUBJECTS = 100  # on each side, for a check
WINDOWS_DAYS = (30, 180, 365)
_MOST_CODES = 50
_MOST_KINDS = 20
_LEAST_FOR_A_FEED = 30  # subjects
_SUBJECTS = 8_192
_PERIODS = 4
_LOW_SEASON = 0.6  # of the yearly mean
_DAYS = [0, *np.geomspace(1 / 24, 36_500, 40).tolist()]  # by which the mean risk on tuning is kept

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
        """The population stability index, Σ (p − q) log(p / q), less what chance alone adds to it."""
        bins = len(self.shares)
        here = np.bincount(np.searchsorted(self.edges, values, "right"), counts, bins) + 0.5
        then = np.multiply(self.shares, self.size) + 0.5
        p, q = here / here.sum(), then / then.sum()
        return max(float((p - q) @ np.log(p / q)) - (bins - 1) * (1 / counts.sum() + 1 / self.size), 0)


class Feeds:
    """A feed is a kind of code, named by what comes before its first slash, or the values of one code."""

    def __init__(self, codes: pl.Series) -> None:
        kinds = codes.str.extract("^([^/]*/?)")
        names = pl.concat(["an event of " + kinds.unique().sort(), "a value of " + codes])
        self._names = names.str.replace("/$", "/*")
        self._kind = kinds.rank("dense").to_numpy() - 1
        self._kinds = kinds.n_unique()

    def count(self, shard: Shard, subject: np.ndarray, time: np.ndarray) -> pl.DataFrame:
        """The `subjects` with each `feed` within each window of `days`, by the `month` of the moment."""
        events, now = known_by(shard, subject, time)
        table = pl.DataFrame({"subject": events.subject, "month": _month(now), "ago": now - events.time})
        is_dated = events.time != ALWAYS
        has_value = is_dated & ~np.isnan(events.number)
        of_kinds = table.with_columns(feed=self._kind[events.code].astype(np.int64)).filter(is_dated)
        of_values = table.with_columns(feed=events.code.astype(np.int64) + self._kinds).filter(has_value)
        latest = pl.concat([of_kinds, of_values]).group_by("subject", "feed").min()
        counts = pl.concat(
            latest.filter(pl.col("ago") < days * DAY)
            .group_by("feed", "month")
            .agg(subjects=pl.len().cast(pl.Int64))
            .with_columns(days=days)
            for days in WINDOWS_DAYS
        )
        return counts.select("days", "month", "subjects", feed=self._names.gather(counts["feed"]))


def _month(time: np.ndarray) -> np.ndarray:
    return time.astype("datetime64[us]").astype("datetime64[M]").astype(np.int64) % 12


def _in_all_seasons(feeds: pl.DataFrame, times: np.ndarray) -> pl.DataFrame:
    """Totals over the months, but for the windows in which a feed is seasonal, as influenza vaccines are."""

    def by_season(by_month: np.ndarray) -> np.ndarray:
        return by_month + np.roll(by_month, 1, -1) + np.roll(by_month, -1, -1)

    months = (
        pl.col("subjects").filter(pl.col("month") == month).sum().alias(str(month)) for month in range(12)
    )
    table = feeds.group_by("feed", "days").agg(pl.col("subjects").sum(), *months)
    found = by_season(table.drop("feed", "days", "subjects").to_numpy())
    expected = np.outer(table["subjects"], by_season(np.bincount(_month(times), minlength=12)) / len(times))
    is_low = (found < _LOW_SEASON * expected) & (special.pdtr(found, expected) < 1e-3)
    return table.filter(~is_low.any(axis=1)).select("feed", "days", "subjects")


def profile_of(
    features: Features, screened: Screened, known_codes: np.ndarray, labels: Labels, predicted: Predicted
) -> Profile:
    """`predicted` is for `labels`, which the model was not trained on."""
    dataset = features.dataset
    codes = dataset.ontology.codes
    subjects, numbers, feeds = _records_of(features, screened.labels)
    numbers = numbers.filter(known_codes[numbers["code"].to_numpy()])
    common = numbers.group_by("code").agg(pl.col("count").sum()).filter(pl.col("count") >= LEAST_SUBJECTS)
    values = {}
    for code, count in common.sort(-pl.col("count"), "code").head(_MOST_CODES).rows():
        of_code = numbers.filter(code=code)
        distribution = Distribution.of(of_code["number"].to_numpy(), of_code["count"].to_numpy(), count)
        values[codes[code]] = distribution._asdict()
    day = 0.0 if labels.is_binary else float(np.median(labels.days[labels.observed]))
    return {
        "case_mix": case_mix(screened.rows),
        "known_share": screened.known_share(known_codes),
        "values": values,
        "feeds": {"subjects": subjects, "counts": _common_feeds(feeds, list(values))},
        "size": size_of(dataset),
        "risks": _risks_by_period(labels, risks_by(predicted, day)),
        "risk_day": day,
    }


def size_of(dataset: Dataset) -> dict[str, Any]:
    return {
        "subjects": len(dataset.subject_ids),
        "events": int(dataset.event_counts.sum()),
        "absent_share": dataset.absent_share,
        "last_day": dataset.last_day.isoformat() if dataset.has_dated_events else None,
    }


def risks_by(predicted: Predicted, day: float) -> np.ndarray:
    return rounded_down(np.array(risk_by(predicted, day), np.float32))


def _risks_by_period(labels: Labels, risks: np.ndarray) -> list[dict[str, Any]]:
    """Of all the rows, and of each part of them by date. Records grow, so risks move even where nothing changes."""
    edges = np.quantile(labels.times, np.linspace(0, 1, _PERIODS + 1)) if np.ptp(labels.times) else []
    periods = [np.ones(len(labels), bool)]
    periods += [(labels.times >= low) & (labels.times <= high) for low, high in pairwise(edges)]
    return [
        Distribution.of(risks[rows], labels.weight[rows], round(labels[rows].effective_rows))._asdict()
        for rows in periods
        if rows.any()
    ]


def _common_feeds(feeds: pl.DataFrame, measured: list[str]) -> dict[str, dict[str, int]]:
    """For each, its subjects by the days of the window."""
    feeds = feeds.filter(pl.col("subjects") >= _LEAST_FOR_A_FEED).sort(-pl.col("subjects"), "feed")
    kinds = feeds["feed"].filter(feeds["feed"].str.starts_with("an event")).unique(maintain_order=True)
    wanted = [*kinds.head(_MOST_KINDS), *(f"a value of {code}" for code in measured)]
    found = {name: feeds.filter(feed=name).sort("days") for name in wanted}
    return {
        name: {str(days): count for days, count in rows["days", "subjects"].rows()}
        for name, rows in found.items()
        if len(rows)
    }


def one_moment_each(labels: Labels, subjects: int) -> Labels:
    """A row at random for each subject of a sample, the same every time."""
    order = np.lexsort((keyed_uniform(labels.subject_ids, labels.times), labels.subject_ids))
    return labels[sample_of(order[firsts(labels.subject_ids[order])], subjects)]


def _records_of(features: Features, labels: Labels) -> tuple[int, pl.DataFrame, pl.DataFrame]:
    """At one moment of each of some subjects: their number, the counts of their latest values, and of their feeds."""
    dataset = features.dataset

    def count(rows: Labels) -> tuple[int, pl.DataFrame, pl.DataFrame]:
        rows = one_moment_each(rows, _SUBJECTS)
        job = partial(_count, Feeds(dataset.ontology.codes))
        subjects = dataset.find(rows.subject_ids, rows.path)
        parts = [part for _, part in dataset.map_rows("Describing the subjects", job, subjects, rows.times)]
        feeds = _in_all_seasons(pl.concat(part["feeds"] for part in parts), rows.times)
        return len(rows), pl.concat(part["numbers"] for part in parts), feeds

    if (shared := features.screen.shared) is None:
        key = ("profile", labels.subject_ids.tobytes(), labels.times.tobytes())
        return features.once(key, partial(count, labels))
    if "profile" not in features.across_tasks:
        split = dataset.split[dataset.find(shared.subject_ids, shared.path)]
        features.across_tasks["profile"] = count(shared[split != SPLITS.index("held_out")])
    return features.across_tasks["profile"]


def _count(feeds: Feeds, shard: Shard, subject: np.ndarray, time: np.ndarray) -> Parts:
    return {
        "numbers": latest_numbers(known_by(shard, subject, time)[0]),
        "feeds": feeds.count(shard, subject, time),
    }


def on_tuning(tuning: Labels, predicted: Predicted) -> dict[str, Any]:
    """Its time-dependent C or AUROC, if there are enough events, and its mean risk by each of some days."""
    score = main_score(tuning, predicted) if tuning.cases >= LEAST_EVENTS else np.nan
    some = np.arange(0, len(tuning), max(len(tuning) // 1_000, 1))
    days = _DAYS[:1] if tuning.is_binary else _DAYS
    risks = [np.average(np.array(risk_by(predicted[some], day)), weights=tuning.weight[some]) for day in days]
    return {
        "score": None if np.isnan(score) else float(score),
        "days": days,
        "mean_risk": list(map(float, risks)),
    }
