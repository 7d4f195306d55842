"""From tokens and times to vectors."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from motor_jax.config.schema import ModelConfig
from motor_jax.kernels.products import written_out
from motor_jax.kernels.sums import rows_at, sums_by
from motor_jax.model.inputs import Tokens
from motor_jax.model.tokens import TokenComposition

EMBEDDING_SCALE = 0.02  # initialisation decides whether a small model learns at all


def normal_weights(rngs: nnx.Rngs, shape: tuple[int, ...], scale: float | np.ndarray) -> nnx.Param:
    return nnx.Param(jax.random.normal(rngs.params(), shape, jnp.float32) * jnp.asarray(scale, jnp.float32))


class Fixed(nnx.Variable):
    """An array that is neither trained nor stored."""


class Vectors(NamedTuple):
    """A pack's embeddings, which are looked up once for all that read them."""

    facts: Float[Array, "facts width"]
    tokens: Float[Array, "tokens width"]


class Embedding(nnx.Module):
    """A token, with the subject's static facts, age and the gap since the last event."""

    def __init__(self, config: ModelConfig, composition: TokenComposition, rngs: nnx.Rngs) -> None:
        self.config = config
        self.table = normal_weights(rngs, (len(composition.rows), config.width), EMBEDDING_SCALE)
        self.time = normal_weights(rngs, (time_width(config), config.width), EMBEDDING_SCALE / 3)
        self.part_rows = Fixed(jnp.asarray(composition.rows, jnp.int32))
        self.part_weights = Fixed(jnp.asarray(composition.weights, jnp.float32))
        self.codes = Fixed(jnp.asarray(composition.codes, jnp.int32))

    def __call__(self, tokens: Tokens, vectors: Vectors) -> Float[Array, "tokens width"]:
        static = jnp.where(tokens.is_earlier[:, None], 0, vectors.facts)
        static_sums = sums_by(static, tokens.static_segment, len(tokens.token))
        features = time_features(tokens.age_days, tokens.gap_days, tokens.record_days, self.config)
        return vectors.tokens + rows_at(static_sums, tokens.segment) + features @ self.time[...]

    def vectors(self, tokens: Tokens) -> Vectors:
        both = self.look_up(jnp.concatenate([tokens.static_token, tokens.token]))
        return Vectors(*jnp.split(written_out(both), [len(tokens.static_token)]))

    def look_up(self, token: Int[Array, " n"]) -> Float[Array, "n width"]:
        rows = self.part_rows[...]
        weights = self.part_weights[...]
        if len(rows) < len(token):  # then it is less work to compose every token of the vocabulary
            composed = (weights[..., None] * rows_at(self.table[...], rows)).sum(axis=1)
            return rows_at(written_out(composed), token)
        return (weights[token][..., None] * rows_at(self.table[...], rows[token])).sum(axis=1)


def time_width(config: ModelConfig) -> int:
    return len(config.age_knots_years) + len(config.interval_knots_days) + len(config.record_knots_days)


def time_features(
    age_days: Float[Array, " n"],
    interval_days: Float[Array, " n"],
    record_days: Float[Array, " n"],
    config: ModelConfig,
) -> Float[Array, "n features"]:
    """Ramps from knot to knot, so that a linear layer gives any piecewise linear function of each."""
    age = _ramps(age_days, 365.25 * np.array(config.age_knots_years))
    interval = _ramps(interval_days, np.array(config.interval_knots_days))
    if not config.record_knots_days:
        return jnp.concatenate([age, interval], -1)
    return jnp.concatenate([age, interval, _ramps(record_days, np.array(config.record_knots_days))], -1)


def _ramps(days: Float[Array, " n"], knots: np.ndarray) -> Float[Array, "n knots"]:
    knots = knots.astype(np.float32)
    known = days[:, None] >= 0
    # Ramps below the middle knot run from -1 to 0, so that a typical value has small features.
    ramps = jnp.clip((days[:, None] - knots[:-1]) / np.diff(knots), 0, 1) - (knots[1:] <= np.median(knots))
    return jnp.concatenate([jnp.where(known, ramps, 0), ~known], axis=-1)
