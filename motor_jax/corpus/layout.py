"""Laying segments out as the fixed-shape arrays that the network reads."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from motor_jax.corpus.chart import Chart, Series
from motor_jax.corpus.tokenizer import Timelines, values_of, whole_minutes
from motor_jax.model.inputs import UNKNOWN_DAYS, Readings, Rows, Tokens
from motor_jax.model.tokens import PADDING_TOKEN
from motor_jax.ragged import Ragged, in_ranges, offsets_of
from motor_jax.records.clock import ALWAYS, DAY, MINUTE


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

    def series(
        self, timelines: Timelines, subject: np.ndarray, ranges: np.ndarray, with_future: bool = False
    ) -> Series:
        """The measurements behind the chart of those segments."""
        times = gather(timelines.tokens, subject, ranges)[0]["time"].copy()
        positions = Ragged(offsets_of(np.diff(ranges)[:, 0]), times)
        return self.chart.series(timelines.measurements.take(subject), positions, with_future)

    def readings_needed(self, timelines: Timelines, subject: np.ndarray, ranges: np.ndarray) -> np.ndarray:
        """At most how many readings each of those segments has."""
        needed = np.minimum(timelines.measurements.lengths[subject], len(self.chart) * np.diff(ranges)[:, 0])
        order = np.argsort(subject)
        by_subject = Ragged.from_owners(subject[order], len(timelines.subjects), order)
        for cut in np.unique(subject[(ranges[:, 0] > 0) & (needed > 0)]):
            segments = by_subject[cut]
            ends = timelines.tokens[cut]["time"][ranges[segments] - [0, 1]]
            within = np.diff(np.searchsorted(timelines.measurements[cut]["time"], ends, "right"))[:, 0]
            needed[segments] = np.minimum(needed[segments], within + len(self.chart))
        return needed

    def capacity_needed(self, timelines: Timelines, subject: np.ndarray, start: np.ndarray) -> np.ndarray:
        """At most how many facts and earlier tokens each of those segments has."""
        facts = timelines.facts.lengths[subject]
        if self.codes is None:
            return facts
        distinct = np.zeros(len(timelines.subjects), np.int64)
        for cut in np.unique(subject[start > 0]):
            distinct[cut] = np.count_nonzero(np.bincount(self.codes[timelines.tokens[cut]["token"]]))
        return facts + np.minimum(distinct[subject], start)


class Capacity(NamedTuple):
    """The lengths of a pack's arrays."""

    tokens: int
    facts: int
    readings: int
    members: int


class Clocks(NamedTuple):
    """What each of some times is counted from: see SUBJECT."""

    origin: np.ndarray
    start: np.ndarray
    has_birth: np.ndarray

    @classmethod
    def of(cls, timelines: Timelines, subject: np.ndarray) -> "Clocks":
        subjects = timelines.subjects.take(subject)
        return cls(*(subjects[name].copy() for name in cls._fields))

    def at(self, index: np.ndarray) -> "Clocks":
        return Clocks(*(column.take(index) for column in self))

    def minute_and_second(self, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        minute = whole_minutes(time - self.origin)
        return minute, (time - self.origin - minute * np.int64(MINUTE)) * (60 / MINUTE)

    def age_days(self, time: np.ndarray) -> np.ndarray:
        return np.where(self.has_birth, np.maximum(time - self.origin, 0) / DAY, UNKNOWN_DAYS)

    def record_days(self, time: np.ndarray) -> np.ndarray:
        return (np.maximum(time, self.start) - self.start) / DAY


def padded(values: np.ndarray, size: int, fill: float, dtype: type = np.int32) -> Any:
    """A NumPy array, which takes the place of a JAX one until it is sent to a device."""
    array: np.ndarray = np.empty((size, *values.shape[1:]), dtype)
    array[: len(values)] = values
    array[len(values) :] = fill
    return array


def most_in_a_pack(sizes: np.ndarray, plan: Ragged) -> int:
    """Of the sum of its segments' sizes. `plan` lists each pack's segments."""
    return int(np.bincount(plan.owners, sizes[plan.items]).max())


def gather(lists: Ragged, subject: np.ndarray, ranges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The items in each segment's range of its subject's list, end to end, and the segment of each."""
    starts, stops = (lists.offsets[subject, None] + ranges).T
    return in_ranges(lists.items, starts, stops), np.repeat(np.arange(len(subject)), stops - starts)


def set_capacity(timelines: Timelines, subject: np.ndarray, ranges: np.ndarray, plan: Ragged) -> int:
    """Room for the members of any pack's tokens, where those are sets."""
    if timelines.sets is None:
        return 0
    before = offsets_of(timelines.sets.lengths.astype(np.int32)[timelines.tokens.items["token"]])
    starts, stops = before[timelines.tokens.offsets[subject, None] + ranges].T
    return 2 ** most_in_a_pack(stops - starts, plan).bit_length()


def lay_out_tokens(
    timelines: Timelines,
    subject: np.ndarray,
    ranges: np.ndarray,
    capacity: Capacity,
    carried: CarryForward,
    series: Series,
) -> Tokens:
    """Each subject's range of tokens, [segments, 2], as one segment."""
    tokens, facts, _, members = capacity
    items, segment = gather(timelines.tokens, subject, ranges)
    clocks = Clocks.of(timelines, subject).at(segment)
    positions = Ragged(offsets_of(np.diff(ranges)[:, 0]), items["time"].copy())
    before = np.roll(positions.items, 1)
    before_cut = timelines.tokens.offsets[subject] + np.maximum(ranges[:, 0] - 1, 0)
    before[positions.offsets[:-1]] = timelines.tokens.items.take(before_cut)["time"]
    time = np.where(positions.items == ALWAYS, clocks.origin, positions.items)
    minute, second = clocks.minute_and_second(time)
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
        minute=padded(minute, tokens, 0),
        second=padded(second, tokens, 0, np.float32),
        age_days=padded(clocks.age_days(time), tokens, UNKNOWN_DAYS, np.float32),
        gap_days=padded(_days_since(before, time), tokens, UNKNOWN_DAYS, np.float32),
        record_days=padded(clocks.record_days(positions.items), tokens, 0, np.float32),
        static_token=padded(
            np.concatenate([static.items["token"], earlier.items["token"]]), facts, PADDING_TOKEN
        ),
        static_segment=padded(np.concatenate([static.owners, earlier.owners]), facts, tokens),
        is_earlier=padded(is_earlier, facts, False, np.bool_),
        value=padded(values_of(items), tokens, np.nan, np.float32),
        static_value=padded(
            np.append(static.items["value"], values_of(earlier.items)), facts, np.nan, np.float32
        ),
        readings=_lay_out_readings(series, clocks, capacity),
        set_row=padded(sets.items, members, PADDING_TOKEN),
        set_position=padded(sets.owners, members, tokens),
    )


def _lay_out_readings(series: Series, clocks: Clocks, capacity: Capacity) -> Readings:
    """`clocks` are of each position."""
    size = capacity.readings
    variables = len(series.is_target)
    seen, variable, position = series.latest()
    minute, second = clocks.at(position).minute_and_second(series.times.items.take(seen))
    return Readings(
        counts=padded(np.bincount(variable, minlength=variables), variables, 0),
        position=padded(position, size, capacity.tokens),
        summary=padded(series.summaries().take(seen, axis=0), size, 0, np.float32),
        minute=padded(minute, size, 0),
        second=padded(second, size, 0, np.float32),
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
    token_time = timelines.tokens.items.take(timelines.tokens.offsets.take(subject) + token)["time"]
    clocks = Clocks.of(timelines, subject)
    return Rows(
        position=padded(position, rows, 0),
        age_days=padded(clocks.age_days(time), rows, UNKNOWN_DAYS, np.float32),
        wait_days=padded(_days_since(token_time, time), rows, UNKNOWN_DAYS, np.float32),
        record_days=padded(clocks.record_days(time), rows, 0, np.float32),
    )


def _days_since(earlier: np.ndarray, time: np.ndarray) -> np.ndarray:
    return np.where(earlier == ALWAYS, UNKNOWN_DAYS, (time - earlier) / DAY)
