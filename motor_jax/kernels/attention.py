"""Causal attention within a segment, over each token and the `window - 1` before it."""

from typing import Literal

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Bool, Float, Int

from motor_jax.kernels.products import padded_to, written_out

Heads = Float[Array, "tokens heads width"]

KEPT = "kept"  # names what is too costly to compute again for the gradient
_BLOCK_STEP = 64  # blocks are multiples of this, as a matmul's own tiles are
_LIBRARY_BLOCK_STEP = 128


def plain_attention(
    query: Heads, key: Heads, value: Heads, segment: Int[Array, " tokens"], window: int
) -> Heads:
    """Builds the whole square: the twin that the fast forms are tested against."""
    distance = jnp.arange(len(query))[:, None] - jnp.arange(len(query))
    visible = (distance >= 0) & (distance < window) & (segment[:, None] == segment)
    scores = jnp.einsum("qhd,khd->hqk", query, key) / query.shape[-1] ** 0.5
    return jnp.einsum("hqk,khd->qhd", jax.nn.softmax(jnp.where(visible, scores, -jnp.inf)), value)


def first_visible(segment: Int[Array, " tokens"], window: int) -> Int[Array, " tokens"]:
    """Token i sees the tokens from this one up to i."""
    position = jnp.arange(len(segment))
    segment_start = jax.lax.cummax(jnp.where(segment != jnp.roll(segment, 1), position, 0))
    return jnp.maximum(segment_start, position - window + 1)


def blocked_attention(
    query: Heads,
    key: Heads,
    value: Heads,
    segment: Int[Array, " tokens"],
    window: int,
    scores_at_once: int = 2**17,
) -> Heads:
    """Each block of queries meets only the keys that it could see, so cost grows as tokens × window.

    Heads are laid end to end, as further segments. Blocks are visited a few at a time, so that their scores stay in
    the cache, and those are computed again for the gradient, not kept.
    """
    tokens, heads, width = query.shape
    size = min(_BLOCK_STEP * -(-window // (4 * _BLOCK_STEP)), window)
    earlier = -(-(window - 1) // size)  # blocks
    needed = -(-heads * tokens // size)
    chunks = -(-needed // max(1, scores_at_once // (size * size * (earlier + 1))))
    blocks = chunks * -(-needed // chunks)

    def in_blocks(x: Array, before: int) -> Array:
        end_to_end = x.swapaxes(0, 1).reshape(-1, width)
        padded = jnp.pad(end_to_end, [(before * size, blocks * size - heads * tokens), (0, 0)])
        return written_out(padded.reshape(-1, size, width))

    first = first_visible(segment, window) + tokens * jnp.arange(heads)[:, None]
    first = jnp.append(first, jnp.arange(heads * tokens, blocks * size)).reshape(-1, size)
    first -= size * (jnp.arange(blocks)[:, None] - earlier)  # as an index into the block's own keys
    queries = in_blocks(query * width**-0.5, 0).reshape(chunks, -1, size, width)
    mixed = _attend(
        queries, in_blocks(key, earlier), in_blocks(value, earlier), first.reshape(chunks, -1, size)
    )
    return mixed.reshape(-1, width)[: heads * tokens].reshape(heads, tokens, width).swapaxes(0, 1)


@jax.custom_vjp
def _attend(
    query: Float[Array, "chunks blocks size width"],
    key: Float[Array, "earlier_and_all_blocks size width"],
    value: Float[Array, "earlier_and_all_blocks size width"],
    first: Int[Array, "chunks blocks size"],
) -> Float[Array, "chunks blocks size width"]:
    return _forward(query, key, value, first)[0]


def _forward(query: Array, key: Array, value: Array, first: Array) -> tuple[Array, tuple[Array, ...]]:
    own, key_place = _places(key, first)

    def visit(_: None, chunk: tuple[Array, ...]) -> tuple[None, tuple[Array, Array]]:
        queries, first, seen = chunk
        scores = _product("bqd,bkd->bqk", queries, _gather(key, seen))
        scores = jnp.where(_visible(first[..., None], own[:, None], key_place), scores, -jnp.inf)
        largest = scores.max(axis=-1, keepdims=True)
        weights = jnp.exp(scores - largest)
        total = weights.sum(axis=-1, keepdims=True)
        mixed = _product("bqk,bkd->bqd", weights.astype(value.dtype), _gather(value, seen)) / total
        return None, (mixed.astype(value.dtype), (largest + jnp.log(total))[..., 0])

    mixed, log_total = checkpoint_name(jax.lax.scan(visit, None, (query, first, _seen(key, first)))[1], KEPT)
    return mixed, (query, key, value, first, mixed, log_total)


def _backward(saved: tuple[Array, ...], by_mixed: Array) -> tuple[Array, Array, Array, None]:
    query, key, value, first, mixed, log_total = saved
    shift = written_out(written_out(by_mixed.astype(jnp.float32) * mixed).sum(axis=-1))
    own, key_place = _places(key, first)

    def visit(sums: tuple[Array, Array], chunk: tuple[Array, ...]) -> tuple[tuple[Array, Array], Array]:
        # Keys come first in these scores, so that no gradient needs them transposed.
        queries, first, seen, by_mixed, log_total, shift = chunk
        keys = _gather(key, seen)
        scores = _product("bkd,bqd->bkq", keys, queries) - log_total[:, None]
        is_visible = _visible(first[:, None], own, key_place[:, None])
        weights = written_out(jnp.where(is_visible, jnp.exp(jnp.minimum(scores, 0)), 0))
        by_weights = _product("bkd,bqd->bkq", _gather(value, seen), by_mixed)
        by_scores = (weights * (by_weights - shift[:, None])).astype(query.dtype)
        by_keys = _product("bkq,bqd->bkd", by_scores, queries)
        by_values = _product("bkq,bqd->bkd", weights.astype(query.dtype), by_mixed)
        by_queries = _product("bdk,bkq->bdq", written_out(keys.mT), by_scores).astype(query.dtype)
        return (_add_back(sums[0], by_keys, seen), _add_back(sums[1], by_values, seen)), by_queries.mT

    zeros = jnp.zeros(key.shape, jnp.float32)
    chunks = (query, first, _seen(key, first), by_mixed, log_total, shift)
    (by_key, by_value), by_query = jax.lax.scan(visit, (zeros, zeros), chunks)
    return by_query, by_key.astype(key.dtype), by_value.astype(value.dtype), None


_attend.defvjp(_forward, _backward)


def _product(spec: str, left: Array, right: Array) -> Array:
    return written_out(jnp.einsum(spec, left, right, preferred_element_type=jnp.float32))


def _seen(key: Array, first: Array) -> Int[Array, "chunks blocks key_blocks"]:
    """The blocks of keys that each block of queries meets."""
    chunks, blocks, _ = first.shape
    return jnp.arange(chunks * blocks).reshape(chunks, blocks, 1) + jnp.arange(len(key) - chunks * blocks + 1)


def _gather(x: Array, seen: Int[Array, "blocks key_blocks"]) -> Float[Array, "blocks keys width"]:
    return x.at[seen].get(mode="promise_in_bounds").reshape(len(seen), -1, x.shape[-1])


def _add_back(total: Array, part: Array, seen: Int[Array, "blocks key_blocks"]) -> Array:
    """The transpose of `_gather`. It is a sum of shifted copies, as a GPU's scatter adds in no fixed order."""
    blocks, key_blocks = seen.shape
    parts = part.reshape(blocks, key_blocks, *total.shape[1:])
    if blocks > key_blocks:  # the sum is the same either way, and has fewer terms this way
        parts = parts.swapaxes(0, 1)
    shifted = sum(
        jnp.pad(copy, [(shift, len(parts) - 1 - shift), (0, 0), (0, 0)]) for shift, copy in enumerate(parts)
    )
    so_far = jax.lax.dynamic_slice_in_dim(total, seen[0, 0], blocks + key_blocks - 1)
    return jax.lax.dynamic_update_slice_in_dim(total, so_far + shifted, seen[0, 0], axis=0)


def _places(key: Array, first: Array) -> tuple[Int[Array, " size"], Int[Array, " keys"]]:
    """Of a block's queries and of the keys that it meets, among those keys."""
    chunks, blocks, size = first.shape
    keys = jnp.arange(size * (len(key) - chunks * blocks + 1))
    return keys[-size:], keys


def _visible(first: Array, own: Array, key_place: Array) -> Bool[Array, "blocks rows columns"]:
    return (key_place >= first) & (key_place <= own)


def library_attention(
    query: Heads,
    key: Heads,
    value: Heads,
    segment: Int[Array, " tokens"],
    window: int,
    implementation: Literal["cudnn", "xla"],
) -> Heads:
    """Through JAX's own function, which on a GPU can call cuDNN.

    That knows no segments, and a mask for a whole pack would grow as the square of its tokens.
    So each block of queries is one example of a batch, with its own keys and those of the block before.
    """
    tokens, heads, width = query.shape
    size = _LIBRARY_BLOCK_STEP * -(-window // _LIBRARY_BLOCK_STEP)
    queries, keys, values = (
        padded_to(x, size, 1, 1).reshape(-1, size, heads, width) for x in (query, key, value)
    )
    keys, values = (jnp.concatenate([jnp.roll(x, 1, axis=0), x], axis=1) for x in (keys, values))
    position = jnp.arange(len(queries) * size).reshape(-1, size, 1)
    first = jnp.append(first_visible(segment, window), jnp.arange(tokens, position.size)).reshape(
        position.shape
    )
    key_position = position[:, :1] + jnp.arange(-size, size)
    visible = (key_position >= first) & (key_position <= position)
    mixed = jax.nn.dot_product_attention(
        queries, keys, values, mask=visible[:, None], implementation=implementation
    )
    return checkpoint_name(mixed.reshape(-1, heads, width)[:tokens], KEPT)
