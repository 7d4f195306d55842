"""What the records say of each row before any method reads it: whether it can be predicted, and was learnt from."""

import zlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from motor_jax.config.durations import spell_duration, spell_horizon
from motor_jax.io.disclosure import FEWEST_SUBJECTS
from motor_jax.labels.case_mix import known_by, traits
from motor_jax.labels.file import Labels, require_same_corrections
from motor_jax.labels.moments import is_after_event
from motor_jax.messages import MotorError
from motor_jax.parallel.journal import Parts
from motor_jax.predictions.curves import KEYS
from motor_jax.records.clock import DAY, NEVER
from motor_jax.records.dataset import Dataset
from motor_jax.records.guard import UNSEEN, Guard, RecordHasher, confirmed
from motor_jax.records.shard import Shard

AFTER_DEATH = "at or after the subject's death"
BEFORE_BIRTH = "before the subject's birth"
NO_BIRTH = "the subject has no birth, and the model learnt with ages"

_MOST_SHARED_RATIO = 2  # of all the tasks' rows to the smallest task's
_MOST_PAST_FOLLOW_UP = 1.5  # of a horizon to the longest follow-up
_FOLLOW_UP_OVER_LAST_PIECE = 8
_LEAST_UNKNOWN_AGE_SHARE = 0.01  # in learning, for a model to know what to make of it


class TrainingCoverage(NamedTuple):
    """What the records that a run or model learnt from were like. None where an older file does not say."""

    known_share: float | None  # of events, by its vocabulary
    unknown_age_share: float | None
    follow_up_days: float | None  # the longest, but for a few subjects

    @property
    def needs_age(self) -> bool:
        return self.unknown_age_share is not None and self.unknown_age_share < _LEAST_UNKNOWN_AGE_SHARE

    def require_followed(
        self, horizons: Sequence[float], piece_starts_days: np.ndarray, name: object
    ) -> None:
        """Refuses a horizon far past all follow-up. If an older file does not say how long that was, its pieces do."""
        days = self.follow_up_days
        if days is None and len(piece_starts_days) > 1:
            days = _FOLLOW_UP_OVER_LAST_PIECE * piece_starts_days[-1]
        if days is not None and max(horizons, default=0) > _MOST_PAST_FOLLOW_UP * days:
            seen = spell_duration(float(f"{days:.3g}") if days < 100 else round(days, -1))
            raise MotorError(
                f"{name}: learnt from follow-up of at most about {seen}, so it cannot give a risk "
                f"{spell_horizon(max(horizons))}. Ask for a shorter one with --horizons, or for one subject --horizon."
            )

    def require_known(self, share: float | None, predictor: object, data: str) -> None:
        """`share` is that of the events which are to be predicted from."""
        usual = self.known_share
        if share is not None and (share == 0 if usual is None else share < usual / 2):
            then = "" if usual is None else f", against {usual:.0%} of those that it learnt from"
            raise MotorError(
                f"{predictor}: knows the codes of {share:.0%} of these subjects' events{then}, so its risks would "
                f"mean little. Map the codes of {data} with `motor map` and pass --map, or fit a model on this data."
            )


def longest_follow_up(subject: np.ndarray, days: np.ndarray) -> float:
    """The days that a few subjects reach, to two figures, so that it is nobody's own."""
    longest = pl.DataFrame({"subject": subject, "days": days}).group_by("subject").max()["days"]
    return float(f"{longest.top_k(FEWEST_SUBJECTS).to_numpy().min():.2g}")


@dataclass(frozen=True)
class Screened:
    labels: Labels  # on the data's clock
    rows: pl.DataFrame  # for each: reason, has_birth, its traits, and the split that it was `seen` in
    subjects: pl.DataFrame  # for each, what the guard found
    events: np.ndarray  # of each code, by each subject's last prediction time
    guard: Guard  # of one who learns from these subjects, if their hashes were asked for

    @property
    def is_seen(self) -> np.ndarray:
        """Whether each subject was learnt from."""
        return (self.subjects["split"] != UNSEEN).to_numpy()

    def known_share(self, known_codes: np.ndarray) -> float | None:
        return float(self.events[known_codes].sum() / self.events.sum()) if self.events.any() else None

    def coverage(self, known_codes: np.ndarray) -> dict[str, Any]:
        labels = self.labels
        days = None if labels.is_binary else longest_follow_up(labels.subject_ids, labels.days)
        unknown_age_share = 1 - float(self.rows["has_birth"].to_numpy().mean())
        return TrainingCoverage(self.known_share(known_codes), unknown_age_share, days)._asdict()

    def reasons(self, coverage: TrainingCoverage) -> pl.Series:
        """Why each row gets no prediction, or null."""
        lacks_age = ~pl.col("has_birth") & pl.lit(coverage.needs_age)
        return self.rows.select(pl.coalesce("reason", pl.when(lacks_age).then(pl.lit(NO_BIRTH)))).to_series()

    def require_possible(self) -> None:
        for reason in (AFTER_DEATH, BEFORE_BIRTH):
            if len(rows := (self.rows["reason"] == reason).arg_true()):
                first = self.labels.keys.row(rows[0], named=True)
                raise MotorError(
                    f"{self.labels.path}: {len(rows):,} rows are {reason} (first: subject "
                    f"{first.get('source_id', first['subject_id'])} at {first['prediction_time']}). Remove them."
                )
        if self.rows["precedes_record"].all():
            raise MotorError(
                f"{self.labels.path}: every prediction time is before its subject's first event, so there is nothing "
                "to learn from. Check that the labels and the data are on one calendar."
            )


def screen(dataset: Dataset, labels: Labels, guard: Guard | None = None, hashing: bool = False) -> Screened:
    """One pass over the rows' subjects. `hashing` also finds the record hashes that a new model keeps."""
    require_same_corrections(labels, dataset.config)
    labels = labels.on_clock_of(dataset)
    subjects = dataset.find(labels.subject_ids, labels.path)
    guard = replace(guard or Guard(), stages=())
    hasher = dataset.hasher if hashing or len(guard.hashes) else None
    job = partial(_screen, len(dataset.ontology), guard, hasher, dataset.split if hashing else None)
    indices, shards = zip(*dataset.map_rows("Checking rows", job, subjects, labels.times), strict=True)
    rows = pl.concat(parts["rows"] for parts in shards)[np.argsort(np.concatenate(indices))]
    _require_settled_dates(labels, rows["has_events_that_day"].to_numpy(), dataset)
    matches = confirmed(pl.concat(parts["matches"] for parts in shards).sort("subject"))
    seen = matches["split"].gather(np.searchsorted(matches["subject"].to_numpy(), subjects))
    events = np.sum([parts["events"] for parts in shards], axis=0)
    new_guard = Guard.of(parts["hashes"] for parts in shards) if hashing else Guard()
    return Screened(labels, rows.with_columns(seen=seen), matches, events, new_guard)


class Screener:
    """`screen` for many tasks with nearly the same rows. One pass over each split serves them all.

    A task's record hashes and its counts of codes are then those of all the tasks' subjects.
    """

    def __init__(self, dataset: Dataset, tasks: Sequence[Labels] = ()) -> None:
        self._dataset = dataset
        self._found: dict[Hashable, Screened] = {}
        self.shared: Labels | None = None  # the rows of all the tasks, on the data's clock
        keys = pl.DataFrame()
        for task in tasks:
            keys = pl.concat([keys, _local_keys(task.on_clock_of(dataset))]).unique()
        if tasks and len(keys) <= _MOST_SHARED_RATIO * min(map(len, tasks)):
            self.shared = Labels(tasks[0].path, keys.sort(KEYS), {})

    def __call__(self, labels: Labels, guard: Guard | None = None, hashing: bool = False) -> Screened:
        dataset = self._dataset
        if self.shared is None:
            return screen(dataset, labels, guard, hashing)
        require_same_corrections(labels, dataset.config)
        labels = labels.on_clock_of(dataset)
        subjects = dataset.find(labels.subject_ids, labels.path)
        splits = np.unique(dataset.split[subjects])
        key = (splits.tobytes(), guard and zlib.crc32(guard.hashes.tobytes()), hashing)
        if key not in self._found:
            in_splits = np.isin(dataset.split[dataset.find(self.shared.subject_ids, labels.path)], splits)
            self._found[key] = screen(dataset, self.shared[in_splits], guard, hashing)
        every = self._found[key]
        rows = _local_keys(labels).join(every.labels.keys.hstack(every.rows), KEYS, maintain_order="left")
        _require_settled_dates(labels, rows["has_events_that_day"].to_numpy(), dataset)
        matches = every.subjects.filter(pl.col("subject").is_in(pl.Series(subjects).implode()))
        return replace(every, labels=labels, rows=rows.drop(KEYS), subjects=matches)


def _local_keys(labels: Labels) -> pl.DataFrame:
    return pl.DataFrame(
        {"subject_id": labels.subject_ids, "prediction_time": labels.times.astype("datetime64[us]")}
    )


def _screen(
    codes: int,
    guard: Guard,
    hasher: RecordHasher | None,
    split: np.ndarray | None,
    shard: Shard,
    subject: np.ndarray,
    time: np.ndarray,
) -> Parts:
    birth = shard.birth[subject]
    began = shard.record_start(shard.history)[subject]
    death = shard.death[subject]
    reason = (
        pl.when(pl.Series(death <= time))
        .then(pl.lit(AFTER_DEATH))
        .when(pl.Series((birth != NEVER) & (time < birth)))
        .then(pl.lit(BEFORE_BIRTH))
    )
    rows = pl.select(
        reason=reason,
        has_birth=birth != NEVER,
        is_at_death=(death <= time) & (time - DAY <= death),  # as a discharge that records it is
        precedes_record=(time < began) & (began != NEVER),
        is_after_event=is_after_event(shard, subject, time),
        has_events_that_day=shard.history.times(len(shard)).any_between(subject, time // DAY * DAY, time),
    )
    known, _ = known_by(shard, subject, time)
    hashes = hasher.every(shard) if hasher is not None and len(guard.hashes) else None
    parts = {
        "rows": rows.hstack(traits(shard, subject, time)).with_columns(subject=shard.subjects[subject]),
        "events": np.bincount(known.code, minlength=codes),
        "matches": guard.matches(hashes, len(shard)).with_columns(subject=shard.subjects),
    }
    if hasher is None or split is None:
        return parts
    return parts | {"hashes": hasher.sample(shard, split, None)}


def _require_settled_dates(labels: Labels, has_events_that_day: np.ndarray, dataset: Dataset) -> None:
    """The end of the day would show an outcome that falls on that day, and its start would hide the day's events."""
    if dataset.config.date_alone != "auto" or not labels.has_outcomes:
        return
    may_be_that_day = np.ones(len(labels), bool) if labels.is_binary else labels.observed & (labels.days < 1)
    if count := np.count_nonzero(labels.is_date_alone & has_events_that_day & may_be_that_day):
        raise MotorError(
            f"{labels.path}: {count:,} rows have a date alone as their prediction time, on a day with events, and "
            "their outcome may fall on that day. Add --set records.date_alone=start_of_day to hide that day's events, "
            "or records.date_alone=end_of_day if outcomes only come later."
        )
