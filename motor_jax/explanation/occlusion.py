"""Predictions for copies of one record, each without some of its events."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from motor_jax.messages import show_progress
from motor_jax.records.shard import Shard

_EVENTS_AT_ONCE = 2**21


def occluded(
    record: Shard, time: int, group: np.ndarray, read: Callable[[Shard, np.ndarray, np.ndarray], Any]
) -> list[Any]:
    """What `read(shard, subject, time)` gives, in parts, for the record without each of its groups of events.

    `group` numbers each event's group from 0. An event of group -1 is never left out.
    """
    groups = int(group.max(initial=-1)) + 1
    parts = []
    step = max(_EVENTS_AT_ONCE // max(len(group), 1), 1)
    for first in range(0, groups, step):
        left_out = np.arange(first, min(first + step, groups))
        copy, event = np.nonzero(group != left_out[:, None])
        dates: dict[str, Any] = {
            name: np.repeat(getattr(record, name), len(left_out))
            for name in ("subjects", "subject_ids", "birth", "death", "entry", "follow_up_end")
        }
        history = record.history.where(event)._replace(subject=copy)
        copies = replace(record, history=history, counts=Counter(), **dates)
        parts.append(read(copies, np.arange(len(left_out)), np.full(len(left_out), time)))
        show_progress("Leaving events out", first + len(left_out), groups)
    return parts


def latest_groups(key: np.ndarray, always: np.ndarray, most: int) -> np.ndarray:
    """Numbers the events by `key`, for the groups marked `always` and the `most` that occur last."""
    _, from_end, inverse = np.unique(key[::-1], return_index=True, return_inverse=True)
    group = inverse[::-1]
    chosen = np.zeros(len(from_end), bool)
    chosen[np.argsort(from_end)[:most]] = chosen[group[always]] = True
    return np.where(chosen, np.cumsum(chosen) - 1, -1)[group]
