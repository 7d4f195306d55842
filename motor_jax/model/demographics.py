"""Age and static facts, carried past the Transformer.

Pretraining keeps only what its own tasks need, and a new outcome may depend on sex where none of those does.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from motor_jax.config.schema import ModelConfig
from motor_jax.model.inputs import Rows, Tokens

CHANNELS = 16  # age, then the facts


def state_width(config: ModelConfig) -> int:
    return config.width + CHANNELS * config.demographics


def demographics(tokens: Tokens, rows: Rows) -> Float[Array, "rows channels"]:
    """Nothing here is learnt. Each fact adds a fixed unit vector, so a linear head can tell about 15 apart exactly."""
    age = jnp.where(rows.age_days >= 0, (rows.age_days / 365.25 - 50) / 20, 0)
    static = jnp.where(tokens.is_earlier[:, None], 0, _directions(tokens.static_token))
    facts = jax.ops.segment_sum(static, tokens.static_segment, len(tokens.token))
    return jnp.column_stack([age, facts[tokens.segment[rows.position]]])


def _directions(token: Int[Array, " facts"]) -> Float[Array, "facts channels"]:
    """From the bits of MurmurHash3's finaliser, which no version of JAX can change as it could a random draw."""
    mixed = token.astype(jnp.uint32)
    for shift, factor in [(16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)]:
        mixed = (mixed ^ (mixed >> shift)) * jnp.uint32(factor)
    bits = (mixed[:, None] >> jnp.arange(CHANNELS - 1, dtype=jnp.uint32)) & 1
    return (2.0 * bits - 1) / (CHANNELS - 1) ** 0.5
