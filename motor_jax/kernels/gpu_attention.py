"""Local attention on an A100 or H100: Pallas, through Triton.

Scores live only in registers, under a running softmax. A block visits only the blocks that it can see,
so short records cost less than a full window, and it masks only those that it sees in part. Queries and keys
get their gradients in separate kernels, so that no two programs write the same output.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jax.experimental import pallas as pl
from jax.experimental.pallas import triton
from jaxtyping import Array, Int

from motor_jax.kernels.attention import KEPT, Heads, first_visible
from motor_jax.kernels.products import padded_to, times, times_transpose

_HIDDEN = -1e30  # finite, as a query may see nothing in its first block


class _Launch(NamedTuple):
    block: int  # the tokens that one program writes
    step: int  # the tokens that it visits at a time. It divides `block`
    interpret: bool


def gpu_attention(
    query: Heads,
    key: Heads,
    value: Heads,
    segment: Int[Array, " tokens"],
    window: int,
    blocks: tuple[int, int] = (64, 64),
    interpret: bool = False,
) -> Heads:
    tokens, _, width = query.shape
    launch = _Launch(*blocks, interpret)
    padded_width = max(16, pl.next_power_of_2(width))
    inputs = [padded_to(x, launch.block, 1, padded_width) for x in (query * width**-0.5, key, value)]
    first = jnp.concatenate([first_visible(segment, window), jnp.arange(tokens, len(inputs[0]))])
    return _attend(*inputs, first, launch)[:tokens, :, :width]


@partial(jax.custom_vjp, nondiff_argnums=(4,))
def _attend(query: Heads, key: Heads, value: Heads, first: Array, launch: _Launch) -> Heads:
    return _forward(query, key, value, first, launch)[0]


def _forward(
    query: Heads, key: Heads, value: Heads, first: Array, launch: _Launch
) -> tuple[Heads, tuple[Array, ...]]:
    per_query = jax.ShapeDtypeStruct(query.shape[1::-1], jnp.float32)
    inputs = [query, key, value, first, *_key_blocks_seen(first, launch)]
    mixed, log_total = checkpoint_name(_run(_forward_kernel, inputs, [query, per_query], launch), KEPT)
    return mixed, (query, key, value, first, mixed, log_total)


def _backward(launch: _Launch, saved: tuple[Array, ...], by_mixed: Heads) -> tuple[Heads, Heads, Heads, None]:
    query, key, value, first, mixed, log_total = saved
    shift = jnp.sum(by_mixed.astype(jnp.float32) * mixed, axis=-1).T
    inputs = [query, key, value, first, by_mixed, log_total, shift]
    (by_query,) = _run(_query_kernel, [*inputs, *_key_blocks_seen(first, launch)], [query], launch)
    by_key, by_value = _run(
        _key_kernel, [*inputs, *_query_blocks_seeing(first, launch)], [key, value], launch
    )
    return by_query, by_key, by_value, None


_attend.defvjp(_forward, _backward)


def _key_blocks_seen(first: Array, launch: _Launch) -> list[Array]:
    """For each program, where its blocks of keys start, where those seen whole start and stop, and where all end."""
    firsts = first.reshape(-1, launch.block)
    diagonal = jnp.arange(len(firsts)) * (launch.block // launch.step)
    whole_from = jnp.minimum(-(-firsts[:, -1] // launch.step), diagonal)
    return [firsts[:, 0] // launch.step, whole_from, diagonal, diagonal + launch.block // launch.step]


def _query_blocks_seeing(first: Array, launch: _Launch) -> list[Array]:
    """The same for each program's keys, of the blocks of queries that see them."""
    firsts = first.reshape(-1, launch.step)
    start = jnp.arange(0, len(first), launch.block)
    after = (start + launch.block) // launch.step
    whole_until = jnp.sum(firsts[:, -1] <= start[:, None], axis=1)
    seen_until = jnp.sum(firsts[:, 0] < (start + launch.block)[:, None], axis=1)
    return [start // launch.step, after, jnp.maximum(whole_until, after), seen_until]


def _run(kernel: Any, inputs: list[Array], outputs: list[Any], launch: _Launch) -> list[Array]:
    """One program per block and head. Each gets its head's whole arrays, and writes its own block."""
    tokens, heads, width = inputs[0].shape
    by_rank = {
        3: pl.BlockSpec((tokens, None, width), lambda _, head: (0, head, 0)),
        2: pl.BlockSpec((None, tokens), lambda _, head: (head, 0)),
        1: pl.BlockSpec(),
    }
    return pl.pallas_call(
        partial(kernel, launch),
        grid=(tokens // launch.block, heads),
        in_specs=[by_rank[x.ndim] for x in inputs],
        out_specs=[by_rank[x.ndim] for x in outputs],
        out_shape=[jax.ShapeDtypeStruct(x.shape, x.dtype) for x in outputs],
        compiler_params=triton.CompilerParams(num_warps=launch.block // 16, num_stages=2),
        interpret=launch.interpret,
        name=f"attention{kernel.__name__}",
    )(*inputs)


def _over_blocks(bounds: tuple[Any, ...], launch: _Launch, visit: Callable[..., Any], carry: Any) -> Any:
    """Visits the blocks that are seen in part, those seen whole, and again those seen in part."""
    program = pl.program_id(0)
    edges = [bound[program] for bound in bounds]
    for start, stop, masks in zip(edges, edges[1:], (True, False, True), strict=False):
        carry = jax.lax.fori_loop(
            start, stop, lambda block, carry, masks=masks: visit(_at(block, launch.step), masks, carry), carry
        )
    return carry


def _at(block: Array, size: int) -> Any:
    return pl.ds(block * size, size)


def _scores(queries: Array, key: Any, first: Any, here: Any, there: Any, masks: bool) -> Array:
    scores = times_transpose(queries, key[there, :])
    if not masks:
        return scores
    query_index = here.start + jnp.arange(here.size)
    key_index = there.start + jnp.arange(there.size)
    visible = (key_index[None, :] >= first[here][:, None]) & (key_index[None, :] <= query_index[:, None])
    return jnp.where(visible, scores, _HIDDEN)


def _forward_kernel(launch: _Launch, *refs: Any) -> None:
    query, key, value, first, *bounds, mixed, log_total = refs
    here = _at(pl.program_id(0), launch.block)
    queries = query[here, :]

    def visit(there: Any, masks: bool, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        largest, total, summed = carry
        scores = _scores(queries, key, first, here, there, masks)
        now_largest = jnp.maximum(largest, scores.max(axis=1))
        weights = jnp.exp(scores - now_largest[:, None])
        fade = jnp.exp(largest - now_largest)
        summed = summed * fade[:, None] + times(weights.astype(value.dtype), value[there, :])
        return now_largest, total * fade + weights.sum(axis=1), summed

    zeros = jnp.zeros(launch.block)
    start = zeros + _HIDDEN, zeros, jnp.zeros((launch.block, query.shape[1]))
    largest, total, summed = _over_blocks(tuple(bounds), launch, visit, start)
    mixed[here, :] = (summed / total[:, None]).astype(mixed.dtype)
    log_total[here] = largest + jnp.log(total)


def _weights_and_slopes(refs: tuple[Any, ...], here: Any, there: Any, masks: bool) -> tuple[Array, Array]:
    """The softmax of one block of scores, and the gradient by those scores."""
    query, key, value, first, by_mixed, log_total, shift = refs[:7]
    weights = jnp.exp(_scores(query[here, :], key, first, here, there, masks) - log_total[here][:, None])
    by_scores = weights * (times_transpose(by_mixed[here, :], value[there, :]) - shift[here][:, None])
    return weights.astype(query.dtype), by_scores.astype(query.dtype)


def _query_kernel(launch: _Launch, *refs: Any) -> None:
    _, key, *_, by_query = refs
    here = _at(pl.program_id(0), launch.block)

    def visit(there: Any, masks: bool, total: Array) -> Array:
        return total + times(_weights_and_slopes(refs, here, there, masks)[1], key[there, :])

    total = _over_blocks(refs[7:11], launch, visit, jnp.zeros((launch.block, key.shape[1])))
    by_query[here, :] = total.astype(by_query.dtype)


def _key_kernel(launch: _Launch, *refs: Any) -> None:
    query, _, _, _, by_mixed, *_, by_key, by_value = refs
    there = _at(pl.program_id(0), launch.block)

    def visit(here: Any, masks: bool, totals: tuple[Array, Array]) -> tuple[Array, Array]:
        weights, by_scores = _weights_and_slopes(refs, here, there, masks)
        by_keys, by_values = totals
        return by_keys + times(by_scores.T, query[here, :]), by_values + times(weights.T, by_mixed[here, :])

    zeros = jnp.zeros((launch.block, query.shape[1]))
    by_keys, by_values = _over_blocks(refs[7:11], launch, visit, (zeros, zeros))
    by_key[there, :] = by_keys.astype(by_key.dtype)
    by_value[there, :] = by_values.astype(by_value.dtype)
