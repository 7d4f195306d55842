"""Carrying each code's latest token forward, as a bedside chart does."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int


def latest_sums(
    x: Float[Array, "tokens width"], code: Int[Array, " tokens"], segment: Int[Array, " tokens"], window: int
) -> Float[Array, "tokens width"]:
    """At each token, the sum of `x` over the latest token of each code in its segment and window.

    A token joins a running sum at its place, and leaves at its code's next token or the end of the window.
    """
    place = jnp.arange(len(code))
    order = jnp.argsort(code, stable=True)
    has_next = jnp.append(code[order][1:] == code[order][:-1], False)
    following = jnp.zeros_like(place).at[order].set(jnp.where(has_next, jnp.roll(order, -1), len(code)))
    leaves = jnp.minimum(
        jnp.minimum(following, place + window), jnp.searchsorted(segment, segment, side="right")
    )
    return jnp.cumsum(x.at[leaves].add(-x, mode="drop"), axis=0)


def latest_sums_after(
    x: Float[Array, "both width"],
    code: Int[Array, " both"],
    earlier_segment: Int[Array, " earlier"],
    segment: Int[Array, " tokens"],
) -> Float[Array, "tokens width"]:
    """The same with no window. `x` and `code` begin with earlier tokens, each of which goes before its segment."""
    both = jnp.concatenate([earlier_segment, segment])
    order = jnp.argsort(both, stable=True)
    sums = latest_sums(x[order], code[order], both[order], len(both))
    return sums[jnp.argsort(order)[len(earlier_segment) :]]


def plain_latest_sums(x: Array, code: Array, segment: Array, window: int) -> Array:
    """The twin that `latest_sums` is tested against."""
    back = jnp.arange(len(code))[:, None] - jnp.arange(len(code))
    seen = (back >= 0) & (back < window) & (segment[:, None] == segment)
    replaced = seen.astype(x.dtype) @ ((back > 0) & (code[:, None] == code)).astype(x.dtype) > 0
    return (seen & ~replaced).astype(x.dtype) @ x
