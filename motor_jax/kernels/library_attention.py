"""Local attention through JAX's own function, which on a GPU can call cuDNN."""

from typing import Literal

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Int

from motor_jax.kernels.attention import KEPT, Heads, first_visible
from motor_jax.kernels.products import padded_to

_BLOCK_STEP = 128


def library_attention(
    query: Heads,
    key: Heads,
    value: Heads,
    segment: Int[Array, " tokens"],
    window: int,
    implementation: Literal["cudnn", "xla"],
) -> Heads:
    """That function knows no segments, and a mask for a whole pack would grow as the square of its tokens.

    So each block of queries is one example of a batch, with its own keys and those of the block before.
    """
    tokens, heads, width = query.shape
    size = _BLOCK_STEP * -(-window // _BLOCK_STEP)
    queries, keys, values = (
        padded_to(x, size, 1, 1).reshape(-1, size, heads, width) for x in (query, key, value)
    )
    keys, values = (jnp.concatenate([jnp.roll(x, 1, axis=0), x], axis=1) for x in (keys, values))
    place = jnp.arange(len(queries) * size).reshape(-1, size, 1)
    first = jnp.append(first_visible(segment, window), jnp.arange(tokens, place.size)).reshape(place.shape)
    key_place = place[:, :1] + jnp.arange(-size, size)
    visible = (key_place >= first) & (key_place <= place)
    mixed = jax.nn.dot_product_attention(
        queries, keys, values, mask=visible[:, None], implementation=implementation
    )
    return checkpoint_name(mixed.reshape(-1, heads, width)[:tokens], KEPT)
