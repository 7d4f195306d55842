"""Causal attention within a segment, over each token and the `window - 1` before it."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

Heads = Float[Array, "tokens heads width"]


def plain_attention(
    query: Heads, key: Heads, value: Heads, segment: Int[Array, " tokens"], window: int
) -> Heads:
    """Builds the whole square: the twin that the fast forms are tested against."""
    distance = jnp.arange(len(query))[:, None] - jnp.arange(len(query))
    visible = (distance >= 0) & (distance < window) & (segment[:, None] == segment)
    scores = jnp.einsum("qhd,khd->hqk", query, key) / query.shape[-1] ** 0.5
    return jnp.einsum("hqk,khd->qhd", jax.nn.softmax(jnp.where(visible, scores, -jnp.inf)), value)


def blocked_attention(
    query: Heads, key: Heads, value: Heads, segment: Int[Array, " tokens"], window: int
) -> Heads:
    """Each block of `window` tokens sees itself and the block before, so cost grows as tokens × window."""
    tokens, heads, width = query.shape

    def blocks(x: Array) -> Array:
        padded = jnp.pad(x, [(0, -tokens % window)] + [(0, 0)] * (x.ndim - 1))
        return padded.reshape(-1, window, *x.shape[1:])

    def with_previous(x: Array, before_first: int = 0) -> Array:
        previous = jnp.concatenate([jnp.full_like(x[:1], before_first), x[:-1]])
        return jnp.concatenate([previous, x], axis=1)

    segment = blocks(segment)
    distance = window + jnp.arange(window)[:, None] - jnp.arange(2 * window)
    visible = (
        (distance >= 0) & (distance < window) & (segment[:, :, None] == with_previous(segment, -1)[:, None])
    )
    scores = jnp.einsum("bqhd,bkhd->bhqk", blocks(query) / width**0.5, with_previous(blocks(key)))
    weights = jax.nn.softmax(jnp.where(visible[:, None], scores, -jnp.inf))
    mixed = jnp.einsum("bhqk,bkhd->bqhd", weights, with_previous(blocks(value)))
    return mixed.reshape(-1, heads, width)[:tokens]
