"""The running sums behind the shortcuts, each beside the plain twin that it is tested against."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from motor_jax.kernels.attention import first_visible
from motor_jax.kernels.sums import rows_at, running_sums, sums_by
from motor_jax.kernels.targets import MINUTES_PER_DAY
from motor_jax.model.inputs import Rows, Tokens


def latest_sums(
    x: Float[Array, "tokens width"], code: Int[Array, " tokens"], segment: Int[Array, " tokens"], window: int
) -> Float[Array, "tokens width"]:
    """At each token, the sum of `x` over the latest token of each code in its segment and window.

    A token joins a running sum at its position, and leaves at its code's next token or the end of the window.
    """
    position = jnp.arange(len(code))
    order = jnp.argsort(code, stable=True)
    has_next = jnp.append(code[order][1:] == code[order][:-1], False)
    following = jnp.zeros_like(position).at[order].set(jnp.where(has_next, jnp.roll(order, -1), len(code)))
    segment_stop = jax.lax.cummin(
        jnp.where(segment != jnp.roll(segment, -1), position + 1, len(code)), reverse=True
    )
    leaves = jnp.minimum(jnp.minimum(following, position + window), segment_stop)
    return running_sums(x - sums_by(x, leaves, len(x)))


def latest_sums_after(
    x: Float[Array, "both width"],
    code: Int[Array, " both"],
    earlier_segment: Int[Array, " earlier"],
    segment: Int[Array, " tokens"],
) -> Float[Array, "tokens width"]:
    """The same with no window. `x` and `code` begin with earlier tokens, each of which goes before its segment."""
    both = jnp.concatenate([earlier_segment, segment])
    order = jnp.argsort(both, stable=True)
    sums = latest_sums(rows_at(x, order), code[order], both[order], len(both))
    place = jnp.zeros_like(order).at[order].set(jnp.arange(len(order)))
    return rows_at(sums, place[len(earlier_segment) :])


def plain_latest_sums(x: Array, code: Array, segment: Array, window: int) -> Array:
    back = jnp.arange(len(code))[:, None] - jnp.arange(len(code))
    seen = (back >= 0) & (back < window) & (segment[:, None] == segment)
    replaced = seen.astype(x.dtype) @ ((back > 0) & (code[:, None] == code)).astype(x.dtype) > 0
    return (seen & ~replaced).astype(x.dtype) @ x


def recent_sums(
    x: Float[Array, "tokens width"], tokens: Tokens, rows: Rows, windows_days: tuple[float, ...], most: int
) -> Float[Array, "rows windows width"]:
    """At each row, the sum of `x` over those of its segment's last `most` tokens that are within each window."""
    opening = _opening_minutes(tokens, rows, windows_days)
    stop = rows.position[:, None] + 1

    def halve(_: Array, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = (low + high) // 2
        is_before = (low < high) & (tokens.minute.take(middle, mode="clip") <= opening)
        return jnp.where(is_before, middle + 1, low), jnp.where(is_before, high, middle)

    first = first_visible(tokens.segment, most)[rows.position, None]
    bounds = tuple(jnp.broadcast_to(bound, opening.shape) for bound in (first, stop))
    start, _ = jax.lax.fori_loop(0, most.bit_length(), halve, bounds)
    running = jnp.pad(running_sums(x), [(1, 0), (0, 0)])
    ends = rows_at(running, jnp.column_stack([stop, start]))
    return ends[:, :1] - ends[:, 1:]


def plain_recent_sums(
    x: Array, tokens: Tokens, rows: Rows, windows_days: tuple[float, ...], most: int
) -> Array:
    back = rows.position[:, None] - jnp.arange(len(x))
    seen = (back >= 0) & (back < most) & (tokens.segment[rows.position, None] == tokens.segment)
    within = tokens.minute > _opening_minutes(tokens, rows, windows_days)[..., None]
    return (seen[:, None] & within).astype(x.dtype) @ x


def _opening_minutes(
    tokens: Tokens, rows: Rows, windows_days: tuple[float, ...]
) -> Int[Array, "rows windows"]:
    """Each window holds what came after this."""
    wait = jnp.round(jnp.maximum(rows.wait_days, 0) * MINUTES_PER_DAY).astype(jnp.int32)
    lengths = np.round(np.multiply(windows_days, MINUTES_PER_DAY)).astype(np.int32)
    return (tokens.minute[rows.position] + wait)[:, None] - lengths
