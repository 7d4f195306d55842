"""Laying segments out as the fixed-shape arrays that the network reads."""

from typing import Any

import numpy as np

from motor_jax.corpus.carrying import Carrier
from motor_jax.corpus.tokenizer import Timelines
from motor_jax.model.inputs import UNKNOWN_DAYS, Rows, Tokens
from motor_jax.model.tokens import PADDING_TOKEN
from motor_jax.ragged import Ragged, firsts, spans
from motor_jax.records.clock import ALWAYS, DAY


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


def lay_out_tokens(
    timelines: Timelines, subject: np.ndarray, ranges: np.ndarray, tokens: int, facts: int, carrier: Carrier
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
    earlier = carrier.earlier_tokens(timelines, subject, ranges[:, 0])
    is_earlier = np.repeat([False, True], [len(static.items), len(earlier.items)])
    return Tokens(
        token=padded(items["token"], tokens, PADDING_TOKEN),
        segment=padded(segment, tokens, len(subject)),
        minute=padded(timelines.minutes(subject[segment], time), tokens, 0),
        age_days=padded(_age_days(timelines, subject[segment], time), tokens, UNKNOWN_DAYS, np.float32),
        gap_days=padded(_days_since(before, time), tokens, UNKNOWN_DAYS, np.float32),
        record_days=padded(_record_days(timelines, subject[segment], items["time"]), tokens, 0, np.float32),
        static_token=padded(np.concatenate([static.items, earlier.items]), facts, PADDING_TOKEN),
        static_segment=padded(np.concatenate([static.owners, earlier.owners]), facts, tokens),
        is_earlier=padded(is_earlier, facts, False, np.bool_),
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
