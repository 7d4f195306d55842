"""Useful FLOPs, forward and backward. Padding, masked-out attention and recomputation do not count."""

from typing import TypeVar

import jax.numpy as jnp
from jaxtyping import Array, Int

from motor_jax.config import ModelConfig
from motor_jax.kernels.attention import first_visible
from motor_jax.model.inputs import Pack
from motor_jax.model.tokens import PADDING_TOKEN

Count = TypeVar("Count", float, Array)

_PER_PRODUCT = 6.0  # a multiply and an add, in one matmul forward and two backward


def likelihood_flops(rows: Count, config: ModelConfig, pieces: int, tasks: int) -> Count:
    return rows * (_PER_PRODUCT * pieces * tasks * config.piece_width)


def attention_flops(pairs: Count, config: ModelConfig) -> Count:
    """In one layer, for so many pairs of a query and a key that it sees."""
    return pairs * (_PER_PRODUCT * 2 * config.width)


def visible_pairs(token: Int[Array, " tokens"], segment: Int[Array, " tokens"], window: int) -> Array:
    seen = jnp.arange(len(segment)) - first_visible(segment, window) + 1
    return jnp.where(token != PADDING_TOKEN, seen, 0).sum(dtype=jnp.float32)


def pack_work(pack: Pack, config: ModelConfig, pieces: int, tasks: int) -> dict[str, Array]:
    tokens = jnp.count_nonzero(pack.tokens.token != PADDING_TOKEN).astype(jnp.float32)
    rows = jnp.count_nonzero(pack.targets.follow_up_minutes).astype(jnp.float32)
    pairs = visible_pairs(pack.tokens.token, pack.tokens.segment, config.window)
    projections = tokens * (_PER_PRODUCT * config.width * (4 * config.width + 2 * config.mlp_width))
    head = rows * (_PER_PRODUCT * config.width * pieces * config.piece_width)
    flops = config.layers * (projections + attention_flops(pairs, config)) + head
    return {
        "tokens": tokens,
        "token_room": jnp.float32(len(pack.tokens.token)),
        "flops": flops + likelihood_flops(rows, config, pieces, tasks),
    }
