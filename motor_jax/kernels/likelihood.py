"""The piecewise exponential likelihood, summed over rows, pieces and tasks.

    loss = Σ λU − δ log λ,    log λ[row, piece, task] = states[row, piece] · weights[task] + biases[piece, task]

The fused form visits one tile of rows at a time, from the last to the first. One matmul gives log λ, one
pass gives the loss and G = λU − δ, and two more matmuls give both gradients. (Computing an all-censored
term and subtracting sparse corrections would be simpler, but for a frequent code the two nearly cancel.)
"""

from functools import partial
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from motor_jax.kernels.targets import (
    MAX_LOG_HAZARD,
    NO_OCCURRENCE,
    Targets,
    delay_and_outcome,
    dense_targets,
    event_and_exposure,
    next_occurrence,
    piece_ends,
)

_TILE_ROWS = 128
_OCCURRENCES_PER_SCATTER = 512


class Head(NamedTuple):
    """The likelihood's differentiable inputs, or their gradients."""

    states: Float[Array, "rows pieces rank"]
    weights: Float[Array, "tasks rank"]
    biases: Float[Array, "pieces tasks"]


def plain_likelihood(head: Head, targets: Targets, piece_starts_minutes: Int[Array, " pieces"]) -> Array:
    """The formula as it is written, for autodiff: the twin that the fused forms are tested against."""
    event, exposure_days = dense_targets(targets, piece_starts_minutes, len(head.weights))
    log_hazard = jnp.einsum("rpd,kd->rpk", head.states, head.weights) + head.biases
    capped = jnp.minimum(log_hazard, MAX_LOG_HAZARD)
    return jnp.sum(jnp.exp(capped) * (1 + log_hazard - capped) * exposure_days - event * log_hazard)


def loss_and_slope(
    log_hazard: Float[Array, "*shape"], event: Bool[Array, "*shape"], exposure_days: Float[Array, "*shape"]
) -> tuple[Float[Array, "*shape"], Float[Array, "*shape"]]:
    """Each term of the loss, and G: its derivative by log λ."""
    capped = jnp.minimum(log_hazard, MAX_LOG_HAZARD)
    expected = jnp.exp(capped) * exposure_days
    return expected * (1 + (log_hazard - capped)) - jnp.where(event, log_hazard, 0), expected - event


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def fused_likelihood(
    head: Head, targets: Targets, piece_starts_minutes: Int[Array, " pieces"], tile_rows: int = _TILE_ROWS
) -> Array:
    """Equals `plain_likelihood`, holding one tile of rows at a time and skipping tiles of padding."""
    return _forward(head, targets, piece_starts_minutes, tile_rows)[0]  # XLA drops the unused gradients


def _forward(head: Head, targets: Targets, starts: Array, tile_rows: int) -> tuple[Array, Head]:
    rows, pieces, rank = head.states.shape
    tasks = len(head.weights)
    chex.assert_shape([head.weights, head.biases, starts], [(tasks, rank), (pieces, tasks), (pieces,)])
    chex.assert_shape([targets.minute, targets.follow_up_minutes, targets.ends_segment], (rows,))
    tile_rows = min(tile_rows, rows)
    padding = -rows % tile_rows
    states = jnp.pad(head.states, ((0, padding), (0, 0), (0, 0)))
    minute, follow_up, ends_segment = (jnp.pad(column, (0, padding)) for column in targets[:3])
    tiles = -(-jnp.count_nonzero(follow_up) // tile_rows)
    edges = jnp.minimum(jnp.arange(0, rows + padding + 1, tile_rows), rows)
    first_occurrence = jnp.searchsorted(targets.occurrence_row, edges)

    def visit(done: Array, carry: tuple[Array, Array, Head]) -> tuple[Array, Array, Head]:
        after, loss, grads = carry
        tile = tiles - 1 - done
        first = tile * tile_rows
        of_tile = partial(jax.lax.dynamic_slice_in_dim, start_index=first, slice_size=tile_rows)
        listed = _list_tile(
            targets, first, (tile_rows, tasks), first_occurrence[tile], first_occurrence[tile + 1]
        )
        next_minute = next_occurrence(listed, of_tile(ends_segment), after)
        delay, observed = delay_and_outcome(next_minute, of_tile(minute), of_tile(follow_up))
        event, exposure = event_and_exposure(
            delay[:, None], observed[:, None], starts[:, None], piece_ends(starts)[:, None]
        )
        flat = of_tile(states).reshape(-1, rank)
        log_hazard = (flat @ head.weights.T).reshape(tile_rows, pieces, tasks) + head.biases
        terms, slope = loss_and_slope(log_hazard, event, exposure)
        flat_slope = slope.reshape(-1, tasks)
        by_states = (flat_slope @ head.weights).reshape(tile_rows, pieces, rank)
        grads = Head(
            states=jax.lax.dynamic_update_slice_in_dim(grads.states, by_states, first, axis=0),
            weights=grads.weights + flat_slope.T @ flat,
            biases=grads.biases + slope.sum(axis=0),
        )
        return next_minute[0], loss + terms.sum(), grads

    zeros = jax.tree.map(jnp.zeros_like, head._replace(states=states))
    _, loss, grads = jax.lax.fori_loop(
        0, tiles, visit, (jnp.full(tasks, NO_OCCURRENCE), jnp.zeros(()), zeros)
    )
    return loss, grads._replace(states=grads.states[:rows])


def _backward(tile_rows: int, grads: Head, cotangent: Array) -> tuple[Head, None, None]:
    return jax.tree.map(lambda grad: grad * cotangent, grads), None, None


fused_likelihood.defvjp(_forward, _backward)


def _list_tile(
    targets: Targets, first_row: Array, shape: tuple[int, int], start: Array, stop: Array
) -> Int[Array, "tile_rows tasks"]:
    """The minute of the occurrence listed at each row and task, from occurrences `start` to `stop`."""
    size = min(_OCCURRENCES_PER_SCATTER, len(targets.occurrence_row))

    def scatter(chunk: Array, listed: Array) -> Array:
        # A chunk may reach into other tiles' occurrences, whose rows fall outside and are dropped.
        row, task, minute = (jax.lax.dynamic_slice_in_dim(c, start + chunk * size, size) for c in targets[3:])
        return listed.at[row - first_row, task].min(minute, mode="drop", wrap_negative_indices=False)

    return jax.lax.fori_loop(0, -(-(stop - start) // size), scatter, jnp.full(shape, NO_OCCURRENCE))
