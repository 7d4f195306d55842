"""Local attention on an A100 or H100: Pallas, through Triton.

Scores live only in registers, under a running softmax. A block visits only the blocks that it can see,
so short records cost less than a full window. Queries and keys get their gradients in separate kernels,
so that no two programs write the same output.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jax.experimental import pallas as pl
from jax.experimental.pallas import triton
from jaxtyping import Array, Int

from motor_jax.kernels.attention import KEPT, Heads, first_visible
from motor_jax.kernels.products import padded_to, times, times_transpose

_BLOCK = 64
_HIDDEN = -1e30  # finite, as a query may see nothing in its first block


def gpu_attention(
    query: Heads,
    key: Heads,
    value: Heads,
    segment: Int[Array, " tokens"],
    window: int,
    interpret: bool = False,
) -> Heads:
    tokens, _, width = query.shape
    inputs = [
        padded_to(x, _BLOCK, 1, max(16, pl.next_power_of_2(width))) for x in (query * width**-0.5, key, value)
    ]
    first = jnp.concatenate([first_visible(segment, window), jnp.arange(tokens, len(inputs[0]))])
    return _attend(*inputs, first, interpret)[:tokens, :, :width]


@partial(jax.custom_vjp, nondiff_argnums=(4,))
def _attend(query: Heads, key: Heads, value: Heads, first: Array, interpret: bool) -> Heads:
    return _forward(query, key, value, first, interpret)[0]


def _forward(
    query: Heads, key: Heads, value: Heads, first: Array, interpret: bool
) -> tuple[Heads, tuple[Array, ...]]:
    per_query = jax.ShapeDtypeStruct(query.shape[1::-1], jnp.float32)
    outputs = _launch(_forward_kernel, [query, key, value, first], [query, per_query], interpret)
    mixed, log_total = checkpoint_name(outputs, KEPT)
    return mixed, (query, key, value, first, mixed, log_total)


def _backward(interpret: bool, saved: tuple[Array, ...], by_mixed: Heads) -> tuple[Heads, Heads, Heads, None]:
    query, key, value, first, mixed, log_total = saved
    shift = jnp.sum(by_mixed.astype(jnp.float32) * mixed, axis=-1).T
    inputs = [query, key, value, first, by_mixed, log_total, shift]
    # For each block of keys, how many blocks of queries start before they have lost sight of it.
    seen_until = jnp.sum(first[::_BLOCK] // _BLOCK <= jnp.arange(len(first) // _BLOCK)[:, None], axis=1)
    (by_query,) = _launch(_query_kernel, inputs, [query], interpret)
    by_key, by_value = _launch(_key_kernel, [*inputs, seen_until], [key, value], interpret)
    return by_query, by_key, by_value, None


_attend.defvjp(_forward, _backward)


def _launch(kernel: Any, inputs: list[Array], outputs: list[Any], interpret: bool) -> list[Array]:
    """One program per block and head. Each gets its head's whole arrays, and writes its own block."""
    tokens, heads, width = inputs[0].shape
    by_rank = {
        3: pl.BlockSpec((tokens, None, width), lambda _, head: (0, head, 0)),
        2: pl.BlockSpec((None, tokens), lambda _, head: (head, 0)),
        1: pl.BlockSpec(),
    }
    return pl.pallas_call(
        kernel,
        grid=(tokens // _BLOCK, heads),
        in_specs=[by_rank[x.ndim] for x in inputs],
        out_specs=[by_rank[x.ndim] for x in outputs],
        out_shape=[jax.ShapeDtypeStruct(x.shape, x.dtype) for x in outputs],
        compiler_params=triton.CompilerParams(num_warps=4, num_stages=2),
        interpret=interpret,
        name=f"attention{kernel.__name__}",
    )(*inputs)


def _at(block: Array) -> Any:
    return pl.ds(block * _BLOCK, _BLOCK)


def _places(block: Array) -> Array:
    return block * _BLOCK + jnp.arange(_BLOCK)


def _scores(queries: Array, keys: Array, first: Array, query_block: Array, key_block: Array) -> Array:
    key_place = _places(key_block)[None, :]
    visible = (key_place >= first[:, None]) & (key_place <= _places(query_block)[:, None])
    return jnp.where(visible, times_transpose(queries, keys), _HIDDEN)


def _forward_kernel(query: Any, key: Any, value: Any, first: Any, mixed: Any, log_total: Any) -> None:
    own = pl.program_id(0)
    queries = query[_at(own), :]
    firsts = first[_at(own)]

    def visit(block: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        largest, total, summed = carry
        scores = _scores(queries, key[_at(block), :], firsts, own, block)
        now_largest = jnp.maximum(largest, scores.max(axis=1))
        weights = jnp.exp(scores - now_largest[:, None])
        fade = jnp.exp(largest - now_largest)
        summed = summed * fade[:, None] + times(weights.astype(value.dtype), value[_at(block), :])
        return now_largest, total * fade + weights.sum(axis=1), summed

    start = jnp.full(_BLOCK, _HIDDEN, jnp.float32), jnp.zeros(_BLOCK), jnp.zeros(queries.shape)
    largest, total, summed = jax.lax.fori_loop(jax.lax.div(firsts.min(), _BLOCK), own + 1, visit, start)
    mixed[_at(own), :] = (summed / total[:, None]).astype(mixed.dtype)
    log_total[_at(own)] = largest + jnp.log(total)


def _weights_and_slopes(refs: tuple[Any, ...], query_block: Array, key_block: Array) -> tuple[Array, Array]:
    """The softmax of one block of scores, and the gradient by those scores."""
    query, key, value, first, by_mixed, log_total, shift = refs[:7]
    here = _at(query_block)
    there = _at(key_block)
    scores = _scores(query[here, :], key[there, :], first[here], query_block, key_block)
    weights = jnp.exp(scores - log_total[here][:, None])
    by_scores = weights * (times_transpose(by_mixed[here, :], value[there, :]) - shift[here][:, None])
    return weights.astype(query.dtype), by_scores.astype(query.dtype)


def _query_kernel(*refs: Any) -> None:
    _, key, _, first, *_, by_query = refs
    own = pl.program_id(0)

    def visit(block: Array, total: Array) -> Array:
        return total + times(_weights_and_slopes(refs, own, block)[1], key[_at(block), :])

    earliest = jax.lax.div(first[_at(own)].min(), _BLOCK)
    total = jax.lax.fori_loop(earliest, own + 1, visit, jnp.zeros((_BLOCK, key.shape[1])))
    by_query[_at(own), :] = total.astype(by_query.dtype)


def _key_kernel(*refs: Any) -> None:
    query, _, _, _, by_mixed, _, _, seen_until, by_key, by_value = refs
    own = pl.program_id(0)

    def visit(block: Array, totals: tuple[Array, Array]) -> tuple[Array, Array]:
        weights, by_scores = _weights_and_slopes(refs, block, own)
        return totals[0] + times(by_scores.T, query[_at(block), :]), totals[1] + times(
            weights.T, by_mixed[_at(block), :]
        )

    zeros = jnp.zeros((_BLOCK, query.shape[1]))
    by_keys, by_values = jax.lax.fori_loop(own, seen_until[own], visit, (zeros, zeros))
    by_key[_at(own), :] = by_keys.astype(by_key.dtype)
    by_value[_at(own), :] = by_values.astype(by_value.dtype)
