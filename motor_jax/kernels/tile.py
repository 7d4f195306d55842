"""The likelihood and its gradients on one tile of rows, in XLA. The Pallas kernels do the same job."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from motor_jax.kernels.products import padded_to, times, times_transpose, written_out
from motor_jax.kernels.targets import event_and_exposure

# About 15 events a minute. Above this the hazard grows linearly with its logit, so it cannot overflow,
# and its gradient still pulls it back.
MAX_LOG_HAZARD = 10.0


class Tile(NamedTuple):
    states: Float[Array, "pieces rows rank"]
    weights: Float[Array, "tasks rank"]
    biases: Float[Array, "pieces tasks"]
    delay: Int[Array, "rows tasks"]  # signed
    starts: Int[Array, " pieces"]  # minutes
    ends: Int[Array, " pieces"]


class TileSums(NamedTuple):
    loss: Float[Array, "*parts"]  # in any number of parts, which are added up after the last tile
    by_states: Float[Array, "pieces rows rank"]
    by_weights_and_biases: Float[Array, "rank_and_pieces tasks"]


def slope_of(
    log_hazard: Float[Array, "*s"], event: Bool[Array, "*s"], exposure_days: Float[Array, "*s"]
) -> Array:
    """G = λU − δ: the derivative of each term of the loss by log λ."""
    return jnp.exp(jnp.minimum(log_hazard, MAX_LOG_HAZARD)) * exposure_days - event.astype(jnp.float32)


def loss_of(log_hazard: Float[Array, "*s"], event: Bool[Array, "*s"], slope: Float[Array, "*s"]) -> Array:
    """λU − δ log λ, from G, which saves a second exponential."""
    excess = jnp.maximum(log_hazard - MAX_LOG_HAZARD, 0)
    return (slope + event.astype(jnp.float32)) * (1 + excess) - jnp.where(event, log_hazard, 0)


@cache
def computes_term(term: Callable[[Array, Array, Array], Array]) -> bool:
    """Whether `loss_of` and `slope_of` are the value and the derivative of this term of a likelihood."""
    grid = np.meshgrid([-12, -3, 0.5, MAX_LOG_HAZARD + 1], [False, True], [0, 0.01, 30])

    @jax.jit
    def agrees(log_hazard: Array, event: Array, exposure_days: Array) -> Array:
        theirs = jax.vmap(jax.value_and_grad(term))(log_hazard, event, exposure_days)
        slope = slope_of(log_hazard, event, exposure_days)
        return jnp.allclose(
            jnp.stack(theirs), jnp.stack([loss_of(log_hazard, event, slope), slope]), 1e-4, 1e-6
        )

    with ThreadPoolExecutor(1) as outside_any_trace:
        return bool(outside_any_trace.submit(agrees, *map(np.ravel, grid)).result())


def narrowed(slope: Array, dtype: DTypeLike) -> Array:
    """G as a matmul's input. No loss scale reaches it, so in float16 it saturates and does not overflow."""
    return (jnp.minimum(slope, jnp.finfo(dtype).max) if dtype == jnp.float16 else slope).astype(dtype)


def xla_tile(tile: Tile) -> TileSums:
    states, weights, biases, delay, starts, ends = tile
    pieces, rows, rank = states.shape
    product = times_transpose(states.reshape(-1, rank), weights)
    targets = event_and_exposure(delay, starts[:, None, None], ends[:, None, None])
    slope = slope_of(product.reshape(pieces, rows, -1) + biases[:, None], *targets)
    slope = written_out(slope).reshape(product.shape)
    # Adding the pieces one by one keeps this in a single pass. A sum over that axis does not fuse on a CPU.
    products = jnp.split(product, pieces)
    slopes = jnp.split(slope, pieces)
    terms = []
    for piece in range(pieces):
        log_hazard = products[piece] + biases[piece]
        event, _ = event_and_exposure(delay, starts[piece], ends[piece])
        terms.append(loss_of(log_hazard, event, slopes[piece]))
    return _through_matmul(sum(terms[1:], terms[0]), narrowed(slope, states.dtype), tile)


def _through_matmul(loss: Array, slope: Float[Array, "pieces_by_rows tasks"], tile: Tile) -> TileSums:
    """All three gradients from G in two matmuls: a bias is the weight of a state that marks its piece."""
    pieces, rows, _ = tile.states.shape
    one_hot = jnp.broadcast_to(jnp.eye(pieces, dtype=slope.dtype)[:, None], (pieces, rows, pieces))
    extended = jnp.concatenate([tile.states, one_hot], axis=-1).reshape(pieces * rows, -1)
    by_states = times(slope, tile.weights).reshape(tile.states.shape)
    return TileSums(loss, by_states, times(written_out(extended.T), slope))


def padded(tile: Tile, rows: int, tasks: int, rank: int) -> Tile:
    """The tile at multiples of these sizes. A delay of 0 has no event and no exposure, so adds nothing."""
    return tile._replace(
        states=padded_to(tile.states, 1, rows, rank),
        weights=padded_to(tile.weights, tasks, rank),
        biases=padded_to(tile.biases, 1, tasks),
        delay=padded_to(tile.delay, rows, tasks),
    )


def cropped(tile: Tile, loss: Array, by_states: Array, by_weights: Array, by_biases: Array) -> TileSums:
    """The sums of `tile`, from those of its padded form."""
    _, rows, rank = tile.states.shape
    tasks = len(tile.weights)
    by_tasks = jnp.concatenate([by_weights[:rank], by_biases])[:, :tasks]
    return TileSums(loss, by_states[:, :rows, :rank], by_tasks)
