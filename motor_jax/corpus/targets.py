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
    """One row at each timestamp within follow-up.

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
    kept = (shard.observed_until(subject, time) != ALWAYS) & firsts(subject, time)
    subject, time = subject[kept], time[kept]
    return Ragged.from_owners(
        subject, len(shard), records_of(ROW, token=timelines.last_token_at(subject, time), time=time)
    )


def occurrences(
    events: Events, tasks_of_code: Ragged, timelines: Timelines, rows: Ragged, gaps: Ragged
) -> Ragged:
    """Each task's first occurrence after each row, up to and including the next row's time.

    `gaps` has the times at which each subject's gaps start. No occurrence counts for a row before a gap.
    """
    starts = np.flatnonzero(firsts(events.subject, events.time))  # of moments
    subject, time = events.subject[starts], events.time[starts]
    row = rows.column("time").count_until(subject, time - 1) - 1
    if len(gaps.items) and len(rows.items):
        row_time = rows.items["time"].take(rows.offsets[subject] + row, mode="clip")
        row[gaps.count_until(subject, row_time) != gaps.count_until(subject, time - 1)] = -1

    # One sort, on a key of the row's first moment, the task, and how many moments later this one is.
    first = np.maximum.accumulate(np.arange(len(starts)) * firsts(subject, row))
    later = np.arange(len(starts)) - first
    later_bits, task_bits = (int(part.max(initial=0)).bit_length() for part in (later, tasks_of_code.items))
    tasks = tasks_of_code.take(events.code)
    key = np.repeat(
        first << (task_bits + later_bits) | later, np.diff(tasks.offsets[starts], append=len(tasks.items))
    )
    key |= tasks.items.astype(np.int64) << later_bits
    key.sort()
    key = key[firsts(key >> later_bits)]
    moment = (key >> (task_bits + later_bits)) + (key & (2**later_bits - 1))
    follows_a_row = (row >= 0)[moment]
    key, moment = key[follows_a_row], moment[follows_a_row]
    task, minute = key >> later_bits & (2**task_bits - 1), timelines.minutes(subject, time)
    items = records_of(OCCURRENCE, row=row[moment], task=task, minute=minute[moment])
    owners = subject[moment]
    return Ragged(np.searchsorted(owners, np.arange(len(timelines.subjects) + 1, dtype=owners.dtype)), items)
