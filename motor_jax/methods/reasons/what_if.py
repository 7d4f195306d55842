"""A model's risk for copies of a record in which some values are changed, or some events left out."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from motor_jax.predictions.curves import Predicted
from motor_jax.predictions.risks import risk_by
from motor_jax.ragged import offsets_of, spans
from motor_jax.records.shard import NO_TEXT, Shard

# From a shard, and the subject and time of some rows in that order, to their predictions or risks.
Predict = Callable[[Shard, np.ndarray, np.ndarray], Predicted]
RiskFunction = Callable[[Shard, np.ndarray, np.ndarray], np.ndarray]

_EVENTS_AT_ONCE = 2**21
_OF_SUBJECTS = (
    *("subjects", "subject_ids", "birth", "death", "entry"),
    *("follow_up_start", "follow_up_end", "presence"),
)


def risks_by(
    predict: Predict, days: float, shard: Shard, subject: np.ndarray, time: np.ndarray
) -> np.ndarray:
    return np.array(risk_by(predict(shard, subject, time), days), float)


def effects(
    risk_of: RiskFunction,
    shard: Shard,
    time: np.ndarray,
    risk: np.ndarray,
    edits: pl.DataFrame,
    keys: Sequence[str],
) -> pl.DataFrame:
    """The `effect` of each group of edits with the same `keys`: the risk, minus the risk after those edits.

    An edit has a `subject`, which is one of the keys, the index of an `event` of the history, and the value to put
    `instead`, or null to leave the event out. `time` and `risk` are each subject's.
    """
    edits = edits.sort(keys).with_columns(copy=pl.struct(keys).rle_id())
    groups = edits.unique("copy", maintain_order=True).select(keys)
    subject = groups["subject"].to_numpy()
    times = shard.history.times(len(shard))
    starts, stops = times.offsets[subject], times.index_after(subject, time[subject])
    edited = np.empty(len(groups))
    batch = np.cumsum(stops - starts) // _EVENTS_AT_ONCE
    for number in np.unique(batch):
        copies = np.flatnonzero(batch == number)
        theirs = edits.filter(pl.col("copy").is_between(copies[0], copies[-1]))
        records = _copies(shard, subject[copies], starts[copies], stops[copies], theirs)
        edited[copies] = risk_of(records, np.arange(len(copies)), time[subject[copies]])
    return groups.with_columns(effect=risk[subject] - edited)


def _copies(
    shard: Shard, subject: np.ndarray, starts: np.ndarray, stops: np.ndarray, edits: pl.DataFrame
) -> Shard:
    """A subject for each range of the history."""
    copy = edits["copy"].to_numpy() - edits["copy"][0]
    edited = offsets_of(stops - starts)[copy] + edits["event"].to_numpy() - starts[copy]
    owner = np.repeat(np.arange(len(subject), dtype=np.int32), stops - starts)
    history = shard.history.where(spans(starts, stops))._replace(subject=owner)
    history.number[edited] = edits["instead"].to_numpy()
    history.text[edited] = NO_TEXT
    is_kept = np.ones(len(owner), bool)
    is_kept[edited] = edits["instead"].is_not_null().to_numpy()

    at_birth = np.flatnonzero(history.time == shard.birth[subject][owner])
    rank = np.arange(len(at_birth)) - np.searchsorted(owner[at_birth], owner[at_birth])
    precedes = (rank < shard.before_birth[subject][owner[at_birth]]) & is_kept[at_birth]
    of_subjects: dict[str, Any] = {name: getattr(shard, name)[subject] for name in _OF_SUBJECTS}
    return replace(
        shard,
        history=history.where(is_kept),
        before_birth=np.bincount(owner[at_birth[precedes]], minlength=len(subject)),
        redated=shard.redated.where(np.zeros(0, int)),
        outcome_times=shard.outcome_times[:0],
        counts=Counter(),
        **of_subjects,
    )
