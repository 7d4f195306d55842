"""Laying segments out as the fixed-shape arrays that the network reads."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from motor_jax.corpus.chart import Chart, Series
from motor_jax.corpus.tokenizer import Timelines, values_of
from motor_jax.model.inputs import UNKNOWN_DAYS, Rows, Tokens
from motor_jax.model.tokens import PADDING_TOKEN
from motor_jax.ragged import Ragged, firsts, offsets_of, spans
from motor_jax.records.clock import ALWAYS, DAY


@dataclass(frozen=True)
class CarryForward:
    """The summary of a record before a segment is each code's last observation, carried forward."""

    codes: np.ndarray | None = None  # of each token of the vocabulary. Without them there is no summary
    chart: Chart = field(default_factory=Chart)  # which always covers the whole history

    def earlier_tokens(self, timelines: Timelines, subject: np.ndarray, start: np.ndarray) -> Ragged:
        """For the segments that begin at these places of their subjects' timelines."""
        lengths = np.zeros(len(subject), np.int64)
        found = [timelines.tokens.items[:0]]
        if self.codes is not None:
            for segment in np.flatnonzero(start):
                before = timelines.tokens[subject[segment]][: start[segment]]
                latest = np.full(self.codes.max() + 1, -1)
                np.maximum.at(latest, self.codes[before["token"]], np.arange(len(before)))
                found.append(before[latest[latest >= 0]])
                lengths[segment] = len(found[-1])
        return Ragged.from_owners(
            np.repeat(np.arange(len(subject)), lengths), len(subject), np.concatenate(found)
        )

    def series(self, timelines: Timelines, subject: np.ndarray, ranges: np.ndarray) -> Series:
        """The measurements behind the chart of those segments."""
        items, segment = gather(timelines.tokens, subject, ranges)
        times = Ragged.from_owners(segment, len(subject), items["time"].copy())
        return self.chart.series(timelines.measurements.take(subject), times)

    def capacity_needed(self, timelines: Timelines, subject: np.ndarray, start: np.ndarray) -> np.ndarray:
        """At most how many facts and earlier tokens each of those segments has."""
        facts = timelines.facts.lengths[subject]
        if self.codes is None:
            return facts
        distinct = np.zeros(len(timelines.subjects), np.int64)
        for cut in np.unique(subject[start > 0]):
            distinct[cut] = np.count_nonzero(np.bincount(self.codes[timelines.tokens[cut]["token"]]))
        return facts + np.minimum(distinct[subject], start)


def padded(values: np.ndarray, size: int, fill: float, dtype: type = np.int32) -> Any:
    """A NumPy array, which takes the place of a JAX one until it is sent to a device."""
    array: np.ndarray = np.full(size, fill, dtype)
    array[: len(values)] = values
    return array


def gather(lists: Ragged, subject: np.ndarray, ranges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The items in each segment's range of its subject's list, end to end, and the segment of each."""
    starts, stops = (lists.offsets[subject, None] + ranges).T
    # `take` copies whole records, where indexing would go field by field.
    return lists.items.take(spans(starts, stops)), np.repeat(np.arange(len(subject)), stops - starts)


def set_capacity(timelines: Timelines, subject: np.ndarray, ranges: np.ndarray, plan: Ragged) -> int:
    """Room for the members of any pack's tokens, where those are sets. `plan` lists each pack's segments."""
    if timelines.sets is None:
        return 0
    before = offsets_of(timelines.sets.lengths.astype(np.int32)[timelines.tokens.items["token"]])
    starts, stops = before[timelines.tokens.offsets[subject, None] + ranges].T
    most = np.bincount(plan.owners, (stops - starts)[plan.items]).max()
    return 2 ** int(most).bit_length()


def lay_out_tokens(
    timelines: Timelines,
    subject: np.ndarray,
    ranges: np.ndarray,
    tokens: int,
    facts: int,
    members: int,
    carried: CarryForward,
    series: Series,
) -> Tokens:
    """Each subject's range of tokens, [segments, 2], as one segment."""
    items, segment = gather(timelines.tokens, subject, ranges)
    time = items["time"].copy()
    before = np.roll(time, 1)
    opens = firsts(segment)
    before_cut = timelines.tokens.offsets[subject] + np.maximum(ranges[:, 0] - 1, 0)
    before[opens] = timelines.tokens.items.take(before_cut)["time"]
    time = np.where(time == ALWAYS, timelines.subjects["origin"][subject][segment], time)
    static = timelines.facts.take(subject)
    earlier = carried.earlier_tokens(timelines, subject, ranges[:, 0])
    is_earlier = np.repeat([False, True], [len(static.items), len(earlier.items)])
    sets = (
        Ragged(np.zeros(1, int), np.zeros(0))
        if timelines.sets is None
        else timelines.sets.take(items["token"])
    )
    return Tokens(
        token=padded(items["token"], tokens, PADDING_TOKEN),
        segment=padded(segment, tokens, len(subject)),
        minute=padded(timelines.minutes(subject[segment], time), tokens, 0),
        age_days=padded(_age_days(timelines, subject[segment], time), tokens, UNKNOWN_DAYS, np.float32),
        gap_days=padded(_days_since(before, time), tokens, UNKNOWN_DAYS, np.float32),
        record_days=padded(_record_days(timelines, subject[segment], items["time"]), tokens, 0, np.float32),
        static_token=padded(
            np.concatenate([static.items["token"], earlier.items["token"]]), facts, PADDING_TOKEN
        ),
        static_segment=padded(np.concatenate([static.owners, earlier.owners]), facts, tokens),
        is_earlier=padded(is_earlier, facts, False, np.bool_),
        value=padded(values_of(items), tokens, np.nan, np.float32),
        static_value=padded(
            np.append(static.items["value"], values_of(earlier.items)), facts, np.nan, np.float32
        ),
        chart=series.features(tokens),
        set_row=padded(sets.items, members, PADDING_TOKEN),
        set_position=padded(sets.owners, members, tokens),
    )


def lay_out_rows(
    timelines: Timelines,
    subject: np.ndarray,
    token: np.ndarray,
    time: np.ndarray,
    position: np.ndarray,
    rows: int,
) -> Rows:
    """Moments, each after that `token` of its subject's timeline, which is at `position` in the pack."""
    token_time = timelines.tokens.items.take(timelines.tokens.offsets[subject] + token)["time"]
    return Rows(
        position=padded(position, rows, 0),
        age_days=padded(_age_days(timelines, subject, time), rows, UNKNOWN_DAYS, np.float32),
        wait_days=padded(_days_since(token_time, time), rows, UNKNOWN_DAYS, np.float32),
        record_days=padded(_record_days(timelines, subject, time), rows, 0, np.float32),
    )


def _age_days(timelines: Timelines, subject: np.ndarray, time: np.ndarray) -> np.ndarray:
    age = np.maximum(time - timelines.subjects.take(subject)["origin"], 0) / DAY
    return np.where(timelines.subjects["has_birth"][subject], age, UNKNOWN_DAYS)


def _record_days(timelines: Timelines, subject: np.ndarray, time: np.ndarray) -> np.ndarray:
    start = timelines.subjects["start"][subject]
    return (np.maximum(time, start) - start) / DAY


def _days_since(earlier: np.ndarray, time: np.ndarray) -> np.ndarray:
    return np.where(earlier == ALWAYS, UNKNOWN_DAYS, (time - earlier) / DAY)
