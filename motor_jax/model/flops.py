"""Useful FLOPs, forward and backward. Padding, masked-out attention and recomputation do not count."""

from typing import TypeVar

import jax.numpy as jnp
from jaxtyping import Array, Int

from motor_jax.config import Config, ModelConfig
from motor_jax.kernels.attention import first_visible
from motor_jax.model.demographics import state_width
from motor_jax.model.inputs import Pack, Tokens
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


def encoder_work(pack: Tokens, config: ModelConfig) -> dict[str, Array]:
    tokens = jnp.count_nonzero(pack.token != PADDING_TOKEN).astype(jnp.float32)
    pairs = visible_pairs(pack.token, pack.segment, config.window)
    projections = tokens * (_PER_PRODUCT * config.width * (4 * config.width + 2 * config.mlp_width))
    flops = config.layers * (projections + attention_flops(pairs, config))
    return {"tokens": tokens, "token_room": jnp.float32(len(pack.token)), "flops": flops}


def pack_work(pack: Pack, config: Config, pieces: int, tasks: int) -> dict[str, Array]:
    model, rows = config.model, jnp.count_nonzero(pack.targets.follow_up_minutes).astype(jnp.float32)
    if config.train.objective == "next_code":
        head = rows * (_PER_PRODUCT * state_width(model) * tasks)
    else:
        head = rows * (_PER_PRODUCT * state_width(model) * pieces * model.piece_width) + likelihood_flops(
            rows, model, pieces, tasks
        )
    work = encoder_work(pack.tokens, model)
    return work | {"flops": work["flops"] + head}
