"""The moments that have targets, and the sparse list of occurrences that the targets follow from."""

import numpy as np

from motor_jax.corpus.tokenizer import Timelines
from motor_jax.ragged import Ragged, firsts, keyed_uniform, lasts, records_of
from motor_jax.records.clock import ALWAYS, DAY, NEVER
from motor_jax.records.shard import Events, Shard

ROW = np.dtype([("token", "<i4"), ("time", "<i8")])  # the place of the last token in the subject's timeline
OCCURRENCE = np.dtype([("row", "<i4"), ("task", "<i4"), ("minute", "<i4")])  # the row within the subject

_NO_ROW = -1
_SHORTEST_WAIT = DAY // 24
_LONGEST_WAIT = 3_650 * DAY


def target_rows(
    shard: Shard, timelines: Timelines, wait_share: float, thin_dense_days: bool = False
) -> Ragged:
    """One row at each timestamp within follow-up.

    With `wait_share`, there are also rows where nothing happens: at entry, and a random wait after that
    share of timestamps. The wait is drawn blind to the record, and kept only if it holds no token.

    With `thin_dense_days`, a day's nth timestamp has a row with probability 1/n, lest a stay outweigh years.
    """
    subject = timelines.tokens.owners
    time = timelines.tokens.items["time"]
    moments = lasts(subject, time) & (time != ALWAYS)
    subject = subject[moments]
    time = time[moments]
    ids = shard.subject_ids[subject]
    has_row = np.ones(len(time), bool)
    if thin_dense_days:
        place = np.arange(len(time))
        day_start = np.maximum.accumulate(np.where(firsts(subject, time // DAY), place, 0))
        has_row = keyed_uniform(ids, time, 2) * (1 + place - day_start) < 1
    if wait_share:
        wait = _SHORTEST_WAIT * (_LONGEST_WAIT / _SHORTEST_WAIT) ** keyed_uniform(ids, time, 0)
        later = time + wait.astype(np.int64)
        next_time = np.where(lasts(subject), NEVER, np.roll(time, -1))
        quiet = (keyed_uniform(ids, time, 1) < wait_share) & (later < next_time)
        entered = np.flatnonzero(shard.entry != ALWAYS)
        subject = np.concatenate([subject[has_row], subject[quiet], entered])
        time = np.concatenate([time[has_row], later[quiet], shard.entry[entered]])
        order = np.lexsort((time, subject))
        subject = subject[order]
        time = time[order]
    else:
        subject = subject[has_row]
        time = time[has_row]
    kept = (shard.observed_until(subject, time) != ALWAYS) & firsts(subject, time)
    kept &= (
        time >= timelines.subjects["start"][subject]
    )  # a birth may be a token, and nobody was followed from it
    subject = subject[kept]
    time = time[kept]
    return Ragged.from_owners(
        subject, len(shard), records_of(ROW, token=timelines.last_token_at(subject, time), time=time)
    )


def occurrences(
    events: Events, tasks_of_code: Ragged, timelines: Timelines, rows: Ragged, gaps: Ragged
) -> Ragged:
    """Each task's first occurrence after each row, up to and including the next row's time.

    `gaps` has the times at which each subject's gaps start. No occurrence counts for a row before a gap.
    """
    moment_starts = np.flatnonzero(firsts(events.subject, events.time))
    subject = events.subject[moment_starts]
    time = events.time[moment_starts]
    row = _rows_before(subject, time, rows, gaps)
    tasks = tasks_of_code.take(events.code)
    tasks_of_moment = Ragged(np.append(tasks.offsets[moment_starts], len(tasks.items)), tasks.items)
    moment, task = _first_in_each_stretch(tasks_of_moment, firsts(subject, row))
    follows_a_row = row[moment] != _NO_ROW
    moment = moment[follows_a_row]
    minute = timelines.minutes(subject, time)[moment]
    items = records_of(OCCURRENCE, row=row[moment], task=task[follows_a_row], minute=minute)
    return Ragged.from_owners(subject[moment], len(timelines.subjects), items)


def _rows_before(subject: np.ndarray, time: np.ndarray, rows: Ragged, gaps: Ragged) -> np.ndarray:
    """The subject's last row strictly before each moment, or _NO_ROW if there is none since the last gap."""
    row = rows.column("time").count_until(subject, time - 1) - 1
    if len(gaps.items) and len(rows.items):
        row_time = rows.items["time"].take(rows.offsets[subject] + row, mode="clip")
        crosses_a_gap = gaps.count_until(subject, row_time) != gaps.count_until(subject, time - 1)
        row[crosses_a_gap] = _NO_ROW
    return row


def _first_in_each_stretch(tasks: Ragged, opens_stretch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The moment and task of each task's first occurrence in each stretch of moments, by stretch and then task.

    It sorts by stretch, task and moment. The three are packed into one integer, as that is many times as fast.
    """
    moment = np.arange(len(opens_stretch))
    stretch_start = np.maximum.accumulate(np.where(opens_stretch, moment, 0))
    offset = moment - stretch_start
    offset_bits = int(offset.max(initial=0)).bit_length()
    task_bits = int(tasks.items.max(initial=0)).bit_length()

    key = np.repeat(stretch_start << (task_bits + offset_bits) | offset, tasks.lengths)
    key |= tasks.items.astype(np.int64) << offset_bits
    key.sort()
    stretch_and_task = key >> offset_bits
    is_first = firsts(stretch_and_task)

    stretch_and_task = stretch_and_task[is_first]
    first_offset = key[is_first] & (2**offset_bits - 1)
    return (stretch_and_task >> task_bits) + first_offset, stretch_and_task & (2**task_bits - 1)
