"""The kind of moment that a model was fitted at. Its risks are right only at moments of that kind.

People come for care when they are ill. So a model that learnt at visits overstates the risk on any other day, and no
held-out report can show it: those labels were drawn in the same way.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from motor_jax.labels.file import Labels
from motor_jax.labels.times import visit_ends
from motor_jax.parallel.journal import Parts
from motor_jax.ragged import Ragged, spans
from motor_jax.records.clock import DAY, HOUR, NEVER, end_of_day
from motor_jax.records.dataset import Dataset
from motor_jax.records.shard import Shard
from motor_jax.records.stays import StayCodes, stay_at

ANY_DAY = "any day"
VISITS = "visits"
EVENTS = "events"
INDEX = "index"  # the user's own
UNKNOWN = "unknown"  # of labels from elsewhere
REFIT = "For a risk on any day, label with labels.at=regular, the default, and fit again."

_KINDS = {
    **dict.fromkeys(["regular", "date"], ANY_DAY),
    **dict.fromkeys(["random_visit", "first_visit", "every_visit"], VISITS),
    **dict.fromkeys(["code", "every_code", "discharge"], EVENTS),
}
_NEARLY_ALL = 0.95
_LEAST_FOR_A_CODE = 30  # rows, to show that it marks their moments


def kind_of(at: str) -> str:
    """From `labels.at`."""
    return _KINDS[at]


def stated_kind(labels: Labels) -> str:
    if not labels.definition:
        return UNKNOWN
    return INDEX if labels.facts.get("own_index") else kind_of(labels.definition["labels"]["at"])


class Moments(NamedTuple):
    kind: str = ANY_DAY
    after_events: bool | None = False  # whether nearly all came within a day after an event, if that is known
    gap_days: float = 0.0  # after each, in which subjects had to stay free of the outcome
    codes: Sequence[str] = ()  # that every one had in the day before, as the code of an operation

    @classmethod
    def of(cls, labels: Labels, is_after_event: np.ndarray) -> Self:
        """`labels` are in the order of subject and time. Those from elsewhere are judged by their times."""
        after_events = bool(is_after_event.mean() >= _NEARLY_ALL)
        kind = stated_kind(labels)
        if kind == UNKNOWN and _are_regular(labels, after_events):
            kind = ANY_DAY
        return cls(kind, after_events, labels.gap_days)

    def with_codes(self, dataset: Dataset, labels: Labels) -> Self:
        """Where no setting names the moments, the records may."""
        if self.kind not in (INDEX, UNKNOWN) or not self.after_events or len(labels) < _LEAST_FOR_A_CODE:
            return self
        rows = _recent_codes(dataset, labels)["code"].value_counts().filter(count=len(labels))
        return self._replace(codes=dataset.ontology.codes.gather(rows["code"]).sort().to_list())

    def follow_codes(self, dataset: Dataset, labels: Labels) -> np.ndarray:
        """Marks the rows that have all of `codes` in the day before."""
        mask = dataset.ontology.codes.is_in(list(self.codes)).to_numpy()
        rows = _recent_codes(dataset, labels, mask)["row"].to_numpy()
        return np.bincount(rows, minlength=len(labels)) == len(self.codes)


def _recent_codes(dataset: Dataset, labels: Labels, mask: np.ndarray | None = None) -> pl.DataFrame:
    """Each `row`, with each `code` of the 24 hours up to its time."""
    subjects = dataset.find(labels.subject_ids, labels.path)
    found = dataset.map_rows("Reading the moments", partial(_codes_before, mask), subjects, labels.times)
    return pl.concat(
        parts["codes"].with_columns(row=rows[parts["codes"]["row"].to_numpy()]) for rows, parts in found
    )


def _codes_before(mask: np.ndarray | None, shard: Shard, subject: np.ndarray, time: np.ndarray) -> Parts:
    events = shard.history if mask is None else shard.history.where(mask[shard.history.code])
    times = events.times(len(shard))
    starts = times.index_after(subject, time - DAY)
    stops = times.index_after(subject, time)
    row = np.repeat(np.arange(len(time)), stops - starts)
    return {"codes": pl.DataFrame({"row": row, "code": events.code[spans(starts, stops)]}).unique()}


def _are_regular(labels: Labels, after_events: bool) -> bool:
    """Whether they have one spacing, or are all at one time that is no visit."""
    steps = np.diff(labels.times)[np.diff(labels.subject_ids) == 0]
    if len(steps) < len(labels) / 10:
        return not after_events and len(np.unique(labels.times)) == 1
    step = np.median(steps).astype(np.int64)
    if after_events and step > DAY:  # as at yearly check-ups
        return False
    return bool(np.mean(steps == step) > 0.5 and np.mean(steps % step == 0) >= _NEARLY_ALL)


def is_after_event(shard: Shard, subject: np.ndarray, time: np.ndarray) -> np.ndarray:
    """Whether there is an event in the 24 hours up to each time."""
    return shard.history.times(len(shard)).any_between(subject, time - DAY, time)


def is_at_visit(
    shard: Shard, stay_codes: StayCodes | None, subject: np.ndarray, time: np.ndarray
) -> np.ndarray:
    """Whether each time is the end of a visit, or after an event on a day out of hospital."""
    came = shard.history.times(len(shard)).any_between(subject, time // DAY * DAY - 1, time)
    if stay_codes is not None and stay_codes.have_ends:
        end = stay_at(shard.stays, subject, time)["end"]
        came &= (end == NEVER) | (end == time)
    return came | is_at(shard, *visit_ends(shard, stay_codes), subject, time)


def is_at(
    shard: Shard, event_subject: np.ndarray, event_time: np.ndarray, subject: np.ndarray, time: np.ndarray
) -> np.ndarray:
    """Whether each time is within an hour after one of these ordered events, or is the end of its day."""
    times = Ragged.from_owners(event_subject, len(shard), event_time)
    since = np.where(time == end_of_day(time), time // DAY * DAY, time - HOUR)
    return times.any_between(subject, since - 1, time)
