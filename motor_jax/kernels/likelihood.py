"""The likelihood of objectives/time_to_event.py, fused with its gradients. That file has its plain twin.

It visits one tile of rows at a time, from the last to the first. One matmul gives log λ, one
pass gives the loss and G = λU − δ, and two more matmuls give both gradients. (Computing an all-censored
term and subtracting sparse corrections would be simpler, but for a frequent code the two nearly cancel.)
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from motor_jax.kernels.targets import NO_OCCURRENCE, Targets, next_occurrence, piece_ends, signed_delay
from motor_jax.kernels.tile import Tile, TileSums, xla_tile

_OCCURRENCES_PER_SCATTER = 4  # times the rows of a tile


class Head(NamedTuple):
    """The likelihood's differentiable inputs, or their gradients."""

    states: Float[Array, "rows pieces rank"]
    weights: Float[Array, "tasks rank"]
    biases: Float[Array, "pieces tasks"]


class _Tiling(NamedTuple):
    rows: int
    kernel: Callable[[Tile], TileSums]
    fixed_loops: bool
    dtype: DTypeLike


def fused_likelihood(
    head: Head,
    targets: Targets,
    piece_starts_minutes: Int[Array, " pieces"],
    tile_rows: int = 128,
    kernel: Callable[[Tile], TileSums] = xla_tile,
    fixed_loops: bool = False,
) -> Array:
    """Equals the plain likelihood, holding one tile of rows at a time.

    Matmuls take their inputs in the type of `head.states`, and sum in float32. Tiles of padding are skipped, unless
    with `fixed_loops`: a GPU has to report to the host at each turn of a loop whose count depends on the data.
    """
    as_float32 = head._replace(states=head.states.astype(jnp.float32))  # gradients are unscaled until the end
    tiling = _Tiling(tile_rows, kernel, fixed_loops, head.states.dtype)
    return _fused(as_float32, targets, piece_starts_minutes, tiling)


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def _fused(head: Head, targets: Targets, starts: Array, tiling: _Tiling) -> Array:
    return _forward(head, targets, starts, tiling)[0]  # XLA drops the unused gradients


def _forward(head: Head, targets: Targets, starts: Array, tiling: _Tiling) -> tuple[Array, Head]:
    tile_rows, kernel, fixed_loops, dtype = tiling
    rows, pieces, rank = head.states.shape
    tasks = len(head.weights)
    chex.assert_shape([head.weights, head.biases, starts], [(tasks, rank), (pieces, tasks), (pieces,)])
    chex.assert_shape([targets.minute, targets.follow_up_minutes, targets.ends_segment], (rows,))
    tile_rows = min(tile_rows, rows)
    padding = -rows % tile_rows
    states = jnp.pad(head.states.astype(dtype), ((0, padding), (0, 0), (0, 0)))
    weights = head.weights.astype(dtype)
    minute, follow_up, ends_segment = (jnp.pad(column, (0, padding)) for column in targets[:3])
    tiles = -(-(rows if fixed_loops else jnp.count_nonzero(follow_up)) // tile_rows)
    edges = jnp.minimum(jnp.arange(0, rows + padding + 1, tile_rows), rows)
    listed_from = jnp.searchsorted(targets.occurrence_row, edges)

    def sums_of(tile: Array, after: Array) -> tuple[Array, TileSums]:
        first = tile * tile_rows
        of_tile = partial(jax.lax.dynamic_slice_in_dim, start_index=first, slice_size=tile_rows)
        among = None if fixed_loops else (listed_from[tile], listed_from[tile + 1])
        listed = _list_tile(targets, first, (tile_rows, tasks), among)
        next_minute = next_occurrence(listed, of_tile(ends_segment), after)
        delay = signed_delay(next_minute, of_tile(minute), of_tile(follow_up))
        inputs = Tile(of_tile(states).swapaxes(0, 1), weights, head.biases, delay, starts, piece_ends(starts))
        return next_minute[0], kernel(inputs)

    def visit(done: Array, carry: tuple[Array, TileSums]) -> tuple[Array, TileSums]:
        tile = tiles - 1 - done
        after, sums = carry
        after, added = sums_of(tile, after)
        by_states = jax.lax.dynamic_update_slice_in_dim(
            sums.by_states, added.by_states.swapaxes(0, 1), tile * tile_rows, axis=0
        )
        return after, TileSums(sums.loss + added.loss, by_states, sums[2] + added[2])

    never = jnp.full(tasks, NO_OCCURRENCE)
    loss, _, by_tasks = (jnp.zeros(part.shape) for part in jax.eval_shape(sums_of, tiles, never)[1])
    _, (loss, by_states, by_tasks) = jax.lax.fori_loop(
        0, tiles, visit, (never, TileSums(loss, jnp.zeros(states.shape), by_tasks))
    )
    return loss.sum(), Head(by_states[:rows], by_tasks[:rank].T, by_tasks[rank:])


def _backward(_: _Tiling, grads: Head, cotangent: Array) -> tuple[Head, None, None]:
    return jax.tree.map(lambda grad: grad * cotangent, grads), None, None


_fused.defvjp(_forward, _backward)


def _list_tile(
    targets: Targets, first_row: Array, shape: tuple[int, int], among: tuple[Array, Array] | None
) -> Int[Array, "tile_rows tasks"]:
    """The minute of the occurrence listed at each row and task, from a range of the occurrences or from all."""

    def scatter(listed: Array, row: Array, task: Array, minute: Array) -> Array:
        # Other tiles' occurrences have rows that fall outside, and are dropped.
        return listed.at[row - first_row, task].min(minute, mode="drop", wrap_negative_indices=False)

    none = jnp.full(shape, NO_OCCURRENCE)
    if among is None:
        return scatter(none, *targets[3:])
    start, stop = among
    size = min(_OCCURRENCES_PER_SCATTER * shape[0], len(targets.occurrence_row))

    def visit(chunk: Array, listed: Array) -> Array:
        columns = (jax.lax.dynamic_slice_in_dim(column, start + chunk * size, size) for column in targets[3:])
        return scatter(listed, *columns)

    return jax.lax.fori_loop(0, -(-(stop - start) // size), visit, none)
