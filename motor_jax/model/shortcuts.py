"""What goes around the blocks and straight to the state. docs/method.md has the equations."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from motor_jax.config.schema import ModelConfig
from motor_jax.kernels.compute import Compute
from motor_jax.kernels.products import project
from motor_jax.kernels.sums import sums_by
from motor_jax.model.blocks import OUTPUT_SCALE
from motor_jax.model.embedding import (
    EMBEDDING_SCALE,
    Embedding,
    Vectors,
    normal_weights,
    time_features,
    time_width,
)
from motor_jax.model.inputs import Rows, Tokens
from motor_jax.model.running_sums import latest_sums, latest_sums_after, recent_sums

DEMOGRAPHIC_CHANNELS = 16  # age, then the static facts


def latest_values(
    embedding: Embedding, tokens: Tokens, vectors: Vectors, window: int
) -> Float[Array, "tokens width"]:
    """What puts each code's latest token, within the window or ever, in the place of a position's own token.

    That is the last observation carried forward, as on a bedside chart.
    """
    config = embedding.config
    token = jnp.concatenate([tokens.static_token, tokens.token]) if config.whole_history else tokens.token
    embedded = jnp.concatenate(vectors) if config.whole_history else vectors.tokens
    counted = jnp.column_stack([embedded, jnp.ones(len(token))])
    code = embedding.codes[...][token]
    if config.whole_history:
        earlier_segment = jnp.where(tokens.is_earlier, tokens.static_segment, len(token))
        sums = latest_sums_after(counted, code, earlier_segment, tokens.segment)
    else:
        sums = latest_sums(counted, code, tokens.segment, window)
    codes = sums[:, -1:] + config.latest_damping  # so the sum grows with the first few codes
    return config.latest_scale * sums[:, :-1] * jax.lax.rsqrt(codes) - vectors.tokens


class Wait(nnx.Module):
    """What to add to the last token's state, given age now and the time since that token."""

    def __init__(self, config: ModelConfig, rngs: nnx.Rngs) -> None:
        self.config = config
        width = config.width
        self.inward = nnx.Linear(time_width(config), width, rngs=rngs)
        self.outward = normal_weights(rngs, (width, width), OUTPUT_SCALE / width**0.5)

    def __call__(self, rows: Rows) -> Float[Array, "rows width"]:
        features = time_features(rows.age_days, rows.wait_days, rows.record_days, self.config)
        return jax.nn.gelu(self.inward(features)) @ self.outward[...]


class Counts(nnx.Module):
    """What to add to the state, given how often each token came within each window.

    Attention takes a mean, so it cannot tell one visit from ten.
    """

    def __init__(self, config: ModelConfig, rngs: nnx.Rngs) -> None:
        self.config = config
        windows = len(config.count_windows_days)
        inputs = windows * config.width
        self.tokens = normal_weights(rngs, (inputs, config.width), 0.6 * inputs**-0.5)
        self.totals = normal_weights(rngs, (windows, config.width), EMBEDDING_SCALE / 2)

    def __call__(
        self, embedded: Float[Array, "tokens width"], tokens: Tokens, rows: Rows, most: int
    ) -> Float[Array, "rows width"]:
        config = self.config
        counted = jnp.column_stack([embedded, jnp.ones(len(embedded))])
        sums = recent_sums(counted, tokens, rows, config.count_windows_days, most)
        totals = sums[..., -1]
        damped = sums[..., :-1] * (totals[..., None] + config.count_damping) ** -config.count_power
        return damped.reshape(len(sums), -1) @ self.tokens[...] + jnp.log1p(totals) @ self.totals[...]


class Readout(nnx.Module):
    """A last MLP, in which what went around the blocks can interact with the rest."""

    def __init__(self, config: ModelConfig, rngs: nnx.Rngs) -> None:
        width = config.width
        hidden = config.readout * width
        self.norm = nnx.RMSNorm(width, rngs=rngs)
        self.inward = normal_weights(rngs, (width, hidden), width**-0.5)
        self.outward = normal_weights(rngs, (hidden, width), OUTPUT_SCALE / hidden**0.5)

    def __call__(self, x: Float[Array, "rows width"], compute: Compute) -> Float[Array, "rows width"]:
        hidden = project(self.norm(x).astype(compute.dtype), self.inward[...].astype(compute.dtype))
        return project(jax.nn.gelu(hidden), self.outward[...].astype(compute.dtype))


def demographics(tokens: Tokens, rows: Rows) -> Float[Array, "rows channels"]:
    """Age and static facts. Pretraining keeps only what its tasks need, and a new outcome may depend on others.

    Nothing here is learnt. Each fact adds a fixed unit vector, so a linear head can tell about 15 apart exactly.
    """
    age = jnp.where(rows.age_days >= 0, (rows.age_days / 365.25 - 50) / 20, 0)
    static = jnp.where(tokens.is_earlier[:, None], 0, _directions(tokens.static_token))
    facts = sums_by(static, tokens.static_segment, len(tokens.token))
    return jnp.column_stack([age, facts[tokens.segment[rows.position]]])


def _directions(token: Int[Array, " facts"]) -> Float[Array, "facts bits"]:
    """From the bits of MurmurHash3's finaliser, which no version of JAX can change as it could a random draw."""
    mixed = token.astype(jnp.uint32)
    for shift, factor in [(16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)]:
        mixed = (mixed ^ (mixed >> shift)) * jnp.uint32(factor)
    bits = (mixed[:, None] >> jnp.arange(DEMOGRAPHIC_CHANNELS - 1, dtype=jnp.uint32)) & 1
    return (2.0 * bits - 1) / (DEMOGRAPHIC_CHANNELS - 1) ** 0.5
