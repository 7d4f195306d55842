"""Sums over the last days before a moment. Attention takes a mean, so it cannot tell one visit from ten."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from motor_jax.kernels.attention import first_visible
from motor_jax.kernels.targets import MINUTES_PER_DAY
from motor_jax.model.inputs import Rows, Tokens


def recent_sums(
    x: Float[Array, "tokens width"], tokens: Tokens, rows: Rows, windows_days: tuple[float, ...], most: int
) -> Float[Array, "rows windows width"]:
    """At each row, the sum of `x` over those of its segment's last `most` tokens that are within each window."""
    opening = _opening_minutes(tokens, rows, windows_days)
    stop = rows.position[:, None] + 1

    def halve(_: int, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = (low + high) // 2
        is_before = (low < high) & (tokens.minute.take(middle, mode="clip") <= opening)
        return jnp.where(is_before, middle + 1, low), jnp.where(is_before, high, middle)

    first = first_visible(tokens.segment, most)[rows.position, None]
    bounds = tuple(jnp.broadcast_to(bound, opening.shape) for bound in (first, stop))
    start, _ = jax.lax.fori_loop(0, most.bit_length(), halve, bounds)
    running = jnp.cumsum(jnp.pad(x, [(1, 0), (0, 0)]), axis=0)
    return running[stop] - running[start]


def plain_recent_sums(
    x: Array, tokens: Tokens, rows: Rows, windows_days: tuple[float, ...], most: int
) -> Array:
    """The twin that `recent_sums` is tested against."""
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
