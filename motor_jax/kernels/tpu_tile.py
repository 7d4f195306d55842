"""One tile of the likelihood on a TPU: Pallas, through Mosaic.

A TPU runs its grid in order, so one kernel can do all three matmuls and accumulate as it goes. Not
even G leaves the core's own memory.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu

from motor_jax.kernels.products import times, times_transpose
from motor_jax.kernels.targets import event_and_exposure
from motor_jax.kernels.tile import Tile, TileSums, cropped, loss_of, narrowed, padded, slope_of

_LANES = 128
_MOST_TASKS = 512  # in a block
_MEMORY_BYTES = 48 * 2**20  # a v5p has 64 MiB, and a v5e or v6e 128


def tpu_tile(tile: Tile, interpret: bool = False) -> TileSums:
    block = min(_MOST_TASKS, -(-len(tile.weights) // _LANES) * _LANES)
    whole = padded(tile, _LANES, block, _LANES)
    pieces, rows, rank = whole.states.shape
    tasks = len(whole.weights)
    every_state = pl.BlockSpec((pieces, rows, rank), lambda k, p: (0, 0, 0))
    block_biases = pl.BlockSpec((None, 1, block), lambda k, p: (p, 0, k))
    edges = pl.BlockSpec(memory_space=tpu.SMEM)
    shapes = [(pieces, 1, tasks), (pieces, rows, rank), (rank, tasks), (pieces, 1, tasks)]
    loss, by_states, by_weights, by_biases = pl.pallas_call(
        _kernel,
        grid=(tasks // block, pieces),
        in_specs=[
            every_state,
            pl.BlockSpec((block, rank), lambda k, p: (k, 0)),
            block_biases,
            pl.BlockSpec((rows, block), lambda k, p: (0, k)),
            edges,
            edges,
        ],
        out_specs=[block_biases, every_state, pl.BlockSpec((rank, block), lambda k, p: (0, k)), block_biases],
        out_shape=[jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes],
        compiler_params=tpu.CompilerParams(
            dimension_semantics=("arbitrary", "arbitrary"), vmem_limit_bytes=_MEMORY_BYTES
        ),
        interpret=tpu.InterpretParams() if interpret else False,
        name="likelihood",
    )(*whole._replace(biases=whole.biases[:, None]))
    return cropped(tile, loss, by_states, by_weights, by_biases[:, 0])


def _kernel(*refs: Any) -> None:
    states, weights, biases, delay, starts, ends, loss, by_states, by_weights, by_biases = refs
    block = pl.program_id(0)
    piece = pl.program_id(1)

    @pl.when(block == 0)
    def _() -> None:
        by_states[piece] = jnp.zeros(by_states.shape[1:], jnp.float32)

    @pl.when(piece == 0)
    def _() -> None:
        by_weights[...] = jnp.zeros(by_weights.shape, jnp.float32)

    log_hazard = times_transpose(states[piece], weights[...]) + biases[...]
    event, exposure = event_and_exposure(delay[...], starts[piece], ends[piece])
    slope = slope_of(log_hazard, event, exposure)
    loss[...] = loss_of(log_hazard, event, slope).sum(axis=0, keepdims=True)
    by_biases[...] = slope.sum(axis=0, keepdims=True)
    slope = narrowed(slope, states.dtype)
    by_states[piece] += times(slope, weights[...])
    by_weights[...] += times(states[piece].T, slope)
