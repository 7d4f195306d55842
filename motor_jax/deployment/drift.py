"""Whether the records that a model is given are still like those that it was fitted to.

A check fires if its shift is both large and beyond chance. There are up to 125, and each lets chance through once in
10,000 times, so a model's own records raise a false alarm on about one night in a hundred at most.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy import special

from motor_jax.config.durations import spell_horizon
from motor_jax.labels.case_mix import known_by, latest_numbers
from motor_jax.methods.profile import LEAST_SUBJECTS, Distribution, Feeds, Profile, risks_by, size_of
from motor_jax.parallel.journal import Parts
from motor_jax.parallel.tally import Tally
from motor_jax.predictions.curves import Predicted, weighted_quantile
from motor_jax.ragged import lasts
from motor_jax.records.clock import DAY
from motor_jax.records.dataset import Dataset
from motor_jax.records.guard import UNSEEN, Guard, confirmed
from motor_jax.records.shard import Shard

MOST_INSTABILITY = 0.25  # the usual mark of a large shift
MOST_NEWLY_UNKNOWN = 0.05  # of events
_MOST_FALL_OF_A_FEED = 0.5
_MOST_MISSING = 0.05  # of the subjects, or of the events
_LEAST_RISK_RATIO = 1.25  # by which some tenth of the risks must have moved
_CHANCE = 1e-4
_DEVIATIONS = -special.ndtri(_CHANCE)
_LEAST_EXPECTED = 30  # subjects with a feed
_RECENT_DAYS = 30


class Check(NamedTuple):
    check: str
    usual: float
    now: float | None
    shift: float
    limit: float
    codes: str | None = None


class DriftCounter:
    """Counts what is watched, in one shard."""

    def __init__(self, profile: Profile, dataset: Dataset, guard: Guard) -> None:
        self._profile = profile
        self._guard = guard
        self._hasher = dataset.hasher
        codes = dataset.ontology.codes
        self.is_watched = codes.is_in(list(profile.get("values", []))).to_numpy()
        self._feeds = Feeds(codes)

    def recognises(self, shard: Shard) -> bool:
        """Whether this is a later export of the data that the model was fitted to."""
        if not self._profile.get("size"):
            return False
        matches = confirmed(self._guard.matches(self._hasher.every(shard), len(shard)))
        return bool((matches["split"] != UNSEEN).any())

    def __call__(self, shard: Shard, subject: np.ndarray, time: np.ndarray, predicted: Predicted) -> Parts:
        """The rows are in order. Of a subject's, the last counts."""
        codes = len(self.is_watched)
        events, now = known_by(shard, subject, time)
        recent = events.where(events.time > now - _RECENT_DAYS * DAY)
        watched = events.where(self.is_watched[events.code])
        pairs = np.unique(watched.subject.astype(np.int64) * codes + watched.code)
        risks = np.zeros(0)
        if "risks" in self._profile:
            risks = risks_by(predicted, self._profile["risk_day"])[lasts(subject)]
        return {
            "subjects": np.array(
                [len(np.unique(owners)) for owners in (subject, events.subject, recent.subject)]
            ),
            "events": np.array([np.bincount(part.code, minlength=codes) for part in (events, recent)]),
            "subjects_with": np.bincount(pairs % codes, minlength=codes),
            "numbers": latest_numbers(watched),
            "fed": self._feeds.count(shard, subject, time),
            "risks": pl.DataFrame({"number": risks, "count": np.ones(len(risks), np.int64)}),
        }


class DriftWatch:
    """Takes in what its `counter` found in each shard. What it holds does not grow with them."""

    def __init__(self, profile: Profile, dataset: Dataset, known_codes: np.ndarray, guard: Guard) -> None:
        self.counter = DriftCounter(profile, dataset, guard)
        self._profile = profile
        self._dataset = dataset
        self._known_codes = known_codes
        self._codes = codes = dataset.ontology.codes
        self._is_same_source = False
        self._subjects = np.zeros(3, np.int64)  # all, those with events, and those with recent ones
        self._events = np.zeros((2, len(codes)), np.int64)  # all, and the recent ones
        self._subjects_with = np.zeros(len(codes), np.int64)  # each watched code
        self._numbers = Tally(["code", "number"], pl.col("count").sum())
        self._risks = Tally(["number"], pl.col("count").sum())
        self._fed = Tally(["feed", "days"], pl.col("subjects").sum())

    def add(self, parts: Parts) -> None:
        self._is_same_source |= parts["is_recognised"]
        if "subjects" in parts:
            self._subjects += parts["subjects"]
            self._events += parts["events"]
            self._subjects_with += parts["subjects_with"]
            self._numbers.add(parts["numbers"])
            self._fed.add(parts["fed"])
            self._risks.add(parts["risks"])

    @property
    def known_share(self) -> float | None:
        events = self._events[0]
        return float(events[self._known_codes].sum() / events.sum()) if events.any() else None

    @property
    def has_enough(self) -> bool:
        return bool(self._subjects[0] >= LEAST_SUBJECTS)

    def checks(self) -> pl.DataFrame:
        """A row for each thing that there is enough of to judge."""
        rows = [*self._of_size()]
        if self._profile and self.has_enough:
            rows += [*self._of_codes(), *self._of_feeds(), *self._of_values(), *self._of_risks()]
        numbers = dict.fromkeys(["usual", "now", "shift", "limit"], pl.Float64)
        table = pl.DataFrame(rows, {"check": pl.String, **numbers, "codes": pl.String}, orient="row")
        return table.with_columns(has_drifted=pl.col("shift") > pl.col("limit"))

    def _of_size(self) -> Iterator[Check]:
        """Files that are missing change no share among the subjects that are left."""
        then = self._profile.get("size") or {}
        now = size_of(self._dataset)
        if now["absent_share"] is not None:
            usual = then.get("absent_share") or 0.0
            name = "share of the splits file's subjects with no events"
            yield Check(name, usual, now["absent_share"], now["absent_share"] - usual, _MOST_MISSING)
        if self._is_same_source and now["last_day"] >= (then["last_day"] or ""):
            for name in ("subjects", "events"):
                missing = 1 - now[name] / then[name]
                yield Check(f"{name} in the data", then[name], now[name], missing, _MOST_MISSING)

    def _of_codes(self) -> Iterator[Check]:
        if (known := self._profile["known_share"]) is None:
            return
        spans = ("", f" in the last {_RECENT_DAYS} days")
        for span, events, subjects in zip(spans, self._events, self._subjects[1:], strict=True):
            if subjects >= LEAST_SUBJECTS:
                unknown = np.where(self._known_codes, 0, events)
                share = unknown.sum() / events.sum()
                commonest = self._codes.gather(np.argsort(-unknown)[: min(3, np.count_nonzero(unknown))])
                # A subject's events are alike, so chance is that of as many draws as there are subjects.
                limit = max(MOST_NEWLY_UNKNOWN, _DEVIATIONS * (share * (1 - share) / subjects) ** 0.5)
                name = f"share of events{span} with unknown codes"
                yield Check(name, 1 - known, share, share - (1 - known), limit, ", ".join(commonest) or None)

    def _of_feeds(self) -> Iterator[Check]:
        """In the shortest window in which enough subjects usually have it."""
        if not (then := self._profile["feeds"]):
            return
        subjects = int(self._subjects[0])
        totals = self._fed.total()["feed", "days", "subjects"]
        fed = {(feed, days): count for feed, days, count in totals.rows()}
        for feed, counts in then["counts"].items():
            for days, count in counts.items():
                usual = count / then["subjects"]
                if usual * subjects >= _LEAST_EXPECTED:
                    now = fed.get((feed, int(days)), 0) / subjects
                    error = ((1 - usual) / usual * (1 / subjects + 1 / then["subjects"])) ** 0.5
                    name = f"share of subjects with {feed} in the last {days} days"
                    yield Check(name, usual, now, 1 - now / usual, _MOST_FALL_OF_A_FEED + 1.5 * error)
                    break

    def _of_values(self) -> Iterator[Check]:
        numbers = self._numbers.total()
        for code in np.flatnonzero(self.counter.is_watched).tolist():
            name = f"median of {self._codes[code]}"
            then = self._profile["values"][self._codes[code]]
            now = numbers.filter(code=code)
            if now.is_empty() and self._subjects_with[code] >= LEAST_SUBJECTS:  # its values are all blank
                yield Check(name, then["median"], None, 1.0, MOST_INSTABILITY)
            elif now["count"].sum() >= LEAST_SUBJECTS:
                yield _compared(name, Distribution(**then), now)

    def _of_risks(self) -> Iterator[Check]:
        """Against all the rows that the model was tuned on, or the period of them that is most alike."""
        day = self._profile["risk_day"]
        name = "median risk" + (f" {spell_horizon(day)}" if day else "")
        references: Sequence[Mapping[str, Any]] = self._profile["risks"]
        now = self._risks.total()
        checks = []
        for then in (Distribution(**stored) for stored in references if stored["size"] >= LEAST_SUBJECTS):
            check = _compared(name, then, now)
            levels = np.cumsum(then.shares)[:-1]
            edges = weighted_quantile(now["number"].to_numpy(), now["count"].to_numpy(), levels)
            has_moved = np.maximum(edges, then.edges) > _LEAST_RISK_RATIO * np.minimum(edges, then.edges)
            checks.append(check if has_moved.any() else check._replace(shift=0.0))
        if checks:
            yield min(checks, key=lambda check: check.shift / check.limit)


def _compared(name: str, then: Distribution, now: pl.DataFrame) -> Check:
    values = now["number"].to_numpy()
    counts = now["count"].to_numpy()
    freedom = len(then.shares) - 1
    by_chance = (special.chdtri(freedom, _CHANCE) - freedom) * (1 / counts.sum() + 1 / then.size)
    median = float(weighted_quantile(values, counts, 0.5))
    limit = max(MOST_INSTABILITY, by_chance)
    return Check(name, then.median, median, then.instability(values, counts), limit)
