"""One tile of the likelihood on an A100 or H100: Pallas, through Triton.

The kernel is a matmul whose epilogue turns each block of log λ into G and partial sums, so λ, δ and U
live only in registers. The two gradient matmuls are left to cuBLAS. Programs run at once, so each
writes only outputs of its own.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import triton

from motor_jax.kernels.products import times_transpose
from motor_jax.kernels.targets import event_and_exposure
from motor_jax.kernels.tile import Tile, TileSums, cropped, loss_of, narrowed, padded, slope_of

_BLOCK = 128  # rows and tasks
_RANK_BYTES = 128  # of one row of a block, per turn of the loop: three turns then fit in shared memory


def gpu_tile(tile: Tile, interpret: bool = False) -> TileSums:
    dtype = tile.states.dtype
    rank_step = _RANK_BYTES // dtype.itemsize
    whole = padded(tile, _BLOCK, _BLOCK, rank_step)
    pieces, rows, rank = whole.states.shape
    tasks = len(whole.weights)
    partial_sums = jax.ShapeDtypeStruct((pieces, rows // _BLOCK, tasks), jnp.float32)
    block_sums = pl.BlockSpec((None, None, _BLOCK), lambda p, r, k: (p, r, k))
    piece_edge = pl.BlockSpec((None,), lambda p, r, k: (p,))
    slope, loss, by_biases = pl.pallas_call(
        partial(_kernel, rank_step=rank_step),
        # Pieces run side by side, and share their delays in L2.
        grid=(pieces, rows // _BLOCK, tasks // _BLOCK),
        in_specs=[
            pl.BlockSpec((None, _BLOCK, rank), lambda p, r, k: (p, r, 0)),
            pl.BlockSpec((_BLOCK, rank), lambda p, r, k: (k, 0)),
            pl.BlockSpec((None, _BLOCK), lambda p, r, k: (p, k)),
            pl.BlockSpec((_BLOCK, _BLOCK), lambda p, r, k: (r, k)),
            piece_edge,
            piece_edge,
        ],
        out_specs=[pl.BlockSpec((None, _BLOCK, _BLOCK), lambda p, r, k: (p, r, k)), block_sums, block_sums],
        out_shape=[jax.ShapeDtypeStruct((pieces, rows, tasks), dtype), partial_sums, partial_sums],
        compiler_params=triton.CompilerParams(num_warps=8, num_stages=3),
        interpret=interpret,
        name="likelihood",
    )(*whole)
    by_states = jnp.einsum("prk,kd->prd", slope, whole.weights, preferred_element_type=jnp.float32)
    by_weights = jnp.einsum("prd,prk->dk", whole.states, slope, preferred_element_type=jnp.float32)
    return cropped(tile, loss, by_states, by_weights, by_biases.sum(axis=1))


def _kernel(*refs: Any, rank_step: int) -> None:
    states, weights, biases, delay, start, end, slope_out, loss_out, by_biases_out = refs

    def multiply(turn: jax.Array, total: jax.Array) -> jax.Array:
        part = pl.ds(turn * rank_step, rank_step)
        return total + times_transpose(states[:, part], weights[:, part])

    turns = states.shape[1] // rank_step
    product = jax.lax.fori_loop(0, turns, multiply, jnp.zeros(delay.shape, jnp.float32))
    log_hazard = product + biases[...][None, :]
    event, exposure = event_and_exposure(delay[...], start[...], end[...])
    slope = slope_of(log_hazard, event, exposure)
    slope_out[...] = narrowed(slope, slope_out.dtype)
    loss_out[...] = loss_of(log_hazard, event, slope).sum(axis=0)
    by_biases_out[...] = slope.sum(axis=0)
