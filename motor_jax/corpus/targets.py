"""The moments that have targets, and the sparse list of occurrences that the targets follow from."""

import numpy as np

from motor_jax.corpus.tokenizer import Timelines
from motor_jax.ragged import Ragged, firsts, keyed_uniform, lasts, records_of
from motor_jax.records.clock import ALWAYS, DAY, NEVER
from motor_jax.records.shard import Events, Shard

ROW = np.dtype([("token", "<i4"), ("time", "<i8")])  # the place of the last token in the subject's timeline
OCCURRENCE = np.dtype([("row", "<i4"), ("task", "<i4"), ("minute", "<i4")])  # the row within the subject

_SHORTEST_WAIT, _LONGEST_WAIT = DAY // 24, 3_650 * DAY


def target_rows(shard: Shard, timelines: Timelines, wait_share: float) -> Ragged:
    """One row at each timestamp from entry until follow-up ends.

    With `wait_share`, there are also rows where nothing happens: at entry, and a random wait after that
    share of timestamps. The wait is drawn blind to the record, and kept only if it holds no token.
    """
    subject, time = timelines.tokens.owners, timelines.tokens.items["time"]
    moments = lasts(subject, time) & (time != ALWAYS)
    subject, time = subject[moments], time[moments]
    if wait_share:
        ids = shard.subject_ids[subject]
        wait = _SHORTEST_WAIT * (_LONGEST_WAIT / _SHORTEST_WAIT) ** keyed_uniform(ids, time, 0)
        later = time + wait.astype(np.int64)
        quiet = (keyed_uniform(ids, time, 1) < wait_share) & (
            later < np.where(lasts(subject), NEVER, np.roll(time, -1))
        )
        entered = np.flatnonzero(shard.entry != ALWAYS)
        subject = np.concatenate([subject, subject[quiet], entered])
        time = np.concatenate([time, later[quiet], shard.entry[entered]])
        order = np.lexsort((time, subject))
        subject, time = subject[order], time[order]
    kept = (time >= shard.entry[subject]) & (time < shard.follow_up_end[subject]) & firsts(subject, time)
    subject, time = subject[kept], time[kept]
    return Ragged.from_owners(
        subject, len(shard), records_of(ROW, token=timelines.last_token_at(subject, time), time=time)
    )


def occurrences(events: Events, tasks_of_code: Ragged, timelines: Timelines, rows: Ragged) -> Ragged:
    """Each task's first occurrence after each row, up to and including the next row's time."""
    events = events.where(tasks_of_code.lengths[events.code] > 0)
    is_new = firsts(events.subject, events.time)
    rows_before = rows.column("time").count_until(events.subject[is_new], events.time[is_new] - 1)
    row = rows_before[np.cumsum(is_new) - 1] - 1
    events, row = events.where(row >= 0), row[row >= 0]

    tasks = tasks_of_code.take(events.code)
    event = tasks.owners
    _, earliest = np.unique(
        (rows.offsets[events.subject] + row)[event] << 32 | tasks.items, return_index=True
    )
    event = event[earliest]
    minute = timelines.minutes(events.subject, events.time)
    items = records_of(OCCURRENCE, row=row[event], task=tasks.items[earliest], minute=minute[event])
    return Ragged.from_owners(events.subject[event], len(timelines.subjects), items)
