"""What the likelihood is computed against: a pack's sparse occurrences, and δ and U from them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

MINUTES_PER_DAY = 1_440
NO_OCCURRENCE = np.iinfo(np.int32).max


class Targets(NamedTuple):
    """Rows are moments that have targets: segment by segment, in time order, and then padding.

    An occurrence is listed at the last row strictly before it, and counts for the earlier rows of that
    segment too. So order was settled on the host, in microseconds, and minutes only measure delays.
    """

    minute: Int[Array, " rows"]
    follow_up_minutes: Int[Array, " rows"]  # at least 1, or 0 for padding
    ends_segment: Bool[Array, " rows"]
    occurrence_row: Int[Array, " occurrences"]  # rising; padding has the number of rows
    occurrence_task: Int[Array, " occurrences"]
    occurrence_minute: Int[Array, " occurrences"]


def next_occurrence(
    listed: Int[Array, "rows tasks"], ends_segment: Bool[Array, " rows"], after: Int[Array, " tasks"]
) -> Int[Array, "rows tasks"]:
    """The running minimum from the last row up, which starts at `after` and anew in each segment."""
    return jax.lax.platform_dependent(listed, ends_segment, after, cpu=row_by_row, default=by_halves)


def row_by_row(listed: Array, ends_segment: Array, after: Array) -> Array:
    def visit(later: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        minute = jnp.where(row[1], row[0], jnp.minimum(row[0], later))
        return minute, minute

    return jax.lax.scan(visit, after, (listed, ends_segment), reverse=True)[1]


def by_halves(listed: Array, ends_segment: Array, after: Array) -> Array:
    """In log(rows) wide steps, for devices on which each step has a fixed cost."""

    def combine(later: tuple[Array, Array], earlier: tuple[Array, Array]) -> tuple[Array, Array]:
        later_minute, later_ends = later
        minute, ends = earlier
        return jnp.where(ends, minute, jnp.minimum(minute, later_minute)), ends | later_ends

    minute, ended = jax.lax.associative_scan(combine, (listed, ends_segment[:, None]), reverse=True)
    return jnp.where(ended, minute, jnp.minimum(minute, after))


def signed_delay(
    next_minute: Int[Array, "rows tasks"], minute: Int[Array, " rows"], follow_up_minutes: Int[Array, " rows"]
) -> Int[Array, "rows tasks"]:
    """Minutes to the next occurrence, or where there is none, minus the minutes of follow-up.

    It is 0, which adds nothing to the loss, for a first occurrence that has already happened.
    """
    delay = next_minute - minute[:, None]
    delay = jnp.where(delay < 0, 0, jnp.maximum(delay, 1))
    return jnp.where(next_minute != NO_OCCURRENCE, delay, -follow_up_minutes[:, None])


def piece_ends(piece_starts_minutes: Int[Array, " pieces"]) -> Int[Array, " pieces"]:
    return jnp.append(piece_starts_minutes[1:], NO_OCCURRENCE)


def event_and_exposure(
    delay: Int[Array, "*shape"], start: Int[Array, "*#shape"], end: Int[Array, "*#shape"]
) -> tuple[Bool[Array, "*shape"], Float[Array, "*shape"]]:
    """δ, and U in days, of a signed delay in the piece start ≤ t < end."""
    event = (jnp.maximum(start, 1) <= delay) & (delay < end)
    exposure_minutes = jnp.maximum(jnp.minimum(jnp.abs(delay), end) - start, 0)
    return event, exposure_minutes.astype(jnp.float32) * (1 / MINUTES_PER_DAY)


def dense_targets(
    targets: Targets, piece_starts_minutes: Int[Array, " pieces"], tasks: int
) -> tuple[Bool[Array, "rows pieces tasks"], Float[Array, "rows pieces tasks"]]:
    """δ and U whole, which only the plain likelihood and tests can afford."""
    listed = jnp.full((len(targets.minute), tasks), NO_OCCURRENCE)
    listed = listed.at[targets.occurrence_row, targets.occurrence_task].min(
        targets.occurrence_minute, mode="drop"
    )
    next_minute = next_occurrence(listed, jnp.asarray(targets.ends_segment), jnp.full(tasks, NO_OCCURRENCE))
    delay = signed_delay(next_minute, targets.minute, targets.follow_up_minutes)
    return event_and_exposure(
        delay[:, None], piece_starts_minutes[:, None], piece_ends(piece_starts_minutes)[:, None]
    )
