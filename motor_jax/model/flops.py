"""Useful FLOPs, forward and backward. Padding, masked-out attention and recomputation do not count."""

from typing import TypeVar

import jax.numpy as jnp
from jaxtyping import Array, Int

from motor_jax.config.schema import ModelConfig
from motor_jax.kernels.attention import first_visible
from motor_jax.model.inputs import Tokens
from motor_jax.model.tokens import PADDING_TOKEN

Count = TypeVar("Count", float, Array)

FLOPS_PER_PRODUCT = 6.0  # a multiply and an add, in one matmul forward and two backward


def attention_flops(pairs: Count, config: ModelConfig) -> Count:
    """In one layer, for so many pairs of a query and a key that it sees."""
    return pairs * (FLOPS_PER_PRODUCT * 2 * config.width)


def visible_pairs(token: Int[Array, " tokens"], segment: Int[Array, " tokens"], window: int) -> Array:
    seen = jnp.arange(len(segment)) - first_visible(segment, window) + 1
    return jnp.where(token != PADDING_TOKEN, seen, 0).sum(dtype=jnp.float32)


def readout_flops_per_row(config: ModelConfig) -> float:
    return FLOPS_PER_PRODUCT * config.width**2 * (2 * config.readout + len(config.count_windows_days))


def encoder_work(pack: Tokens, config: ModelConfig) -> dict[str, Array]:
    tokens = jnp.count_nonzero(pack.token != PADDING_TOKEN).astype(jnp.float32)
    pairs = visible_pairs(pack.token, pack.segment, config.window)
    projections = tokens * (FLOPS_PER_PRODUCT * config.width * (4 * config.width + 2 * config.mlp_width))
    flops = config.layers * (projections + attention_flops(pairs, config))
    return {"tokens": tokens, "token_room": jnp.float32(len(pack.token)), "flops": flops}
