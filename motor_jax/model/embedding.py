"""From tokens and times to vectors."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int, PRNGKeyArray

from motor_jax.config.schema import ModelConfig
from motor_jax.kernels.compute import Compute
from motor_jax.kernels.products import project, written_out
from motor_jax.model.inputs import Tokens
from motor_jax.model.tokens import CHART_FEATURES, TokenComposition

EMBEDDING_SCALE = 0.02  # initialisation decides whether a small model learns at all
# The chart's first scale, by its share of the record. Among many codes it starts like one, or it would drown them.
_CHART_SCALES = {0.25: EMBEDDING_SCALE, 0.85: 0.3}


def normal_weights(rngs: nnx.Rngs, shape: tuple[int, ...], scale: float | np.ndarray) -> nnx.Param:
    return nnx.Param(jax.random.normal(rngs.params(), shape, jnp.float32) * jnp.asarray(scale, jnp.float32))


class Fixed(nnx.Variable):
    """An array that is neither trained nor stored."""


class Embedding(nnx.Module):
    """A token, with the subject's static facts, age and the gap since the last event."""

    def __init__(self, config: ModelConfig, composition: TokenComposition, rngs: nnx.Rngs) -> None:
        self.config = config
        self.table = normal_weights(rngs, (len(composition.rows), config.width), EMBEDDING_SCALE)
        self.time = normal_weights(rngs, (time_width(config), config.width), EMBEDDING_SCALE / 3)
        self.part_rows = Fixed(jnp.asarray(composition.rows, jnp.int32))
        self.part_weights = Fixed(jnp.asarray(composition.weights, jnp.float32))
        self.codes = Fixed(jnp.asarray(composition.codes, jnp.int32))

    def __call__(self, tokens: Tokens) -> Float[Array, "tokens width"]:
        static = jnp.where(tokens.is_earlier[:, None], 0, self.look_up(tokens.static_token))
        static_sums = jax.ops.segment_sum(static, tokens.static_segment, len(tokens.token))
        features = time_features(tokens.age_days, tokens.gap_days, tokens.record_days, self.config)
        return self.look_up(tokens.token) + static_sums[tokens.segment] + features @ self.time[...]

    def look_up(self, token: Int[Array, " n"]) -> Float[Array, "n width"]:
        rows = self.part_rows[...]
        weights = self.part_weights[...]
        if len(rows) < len(token):  # then it is less work to compose every token of the vocabulary
            return written_out((weights[..., None] * self.table[...][rows]).sum(axis=1))[token]
        return (weights[token][..., None] * self.table[...][rows[token]]).sum(axis=1)


class ChartEmbedding(nnx.Module):
    """An MLP on the chart and the times. Each variable has its own weights, whichever others are measured."""

    def __init__(self, config: ModelConfig, composition: TokenComposition, rngs: nnx.Rngs) -> None:
        self.config = config
        inputs = composition.variables * len(CHART_FEATURES)
        scale = float(np.interp(composition.chart_share, list(_CHART_SCALES), list(_CHART_SCALES.values())))
        self.inward = normal_weights(rngs, (inputs, config.mlp_width), inputs**-0.5)
        self.time = normal_weights(rngs, (time_width(config), config.mlp_width), time_width(config) ** -0.5)
        self.bias = nnx.Param(jnp.zeros(config.mlp_width))
        self.outward = normal_weights(rngs, (config.mlp_width, config.width), scale / config.mlp_width**0.5)

    def __call__(
        self, tokens: Tokens, compute: Compute, dropout_key: PRNGKeyArray | None
    ) -> Float[Array, "tokens width"]:
        """In training, each segment loses some whole variables, as it would at a hospital that orders other tests."""
        chart = tokens.chart.astype(compute.dtype)
        if dropout_key is not None and self.config.variable_dropout:
            is_hidden = jax.random.bernoulli(dropout_key, self.config.variable_dropout, chart.shape[:2])
            chart = jnp.where(is_hidden[tokens.segment][..., None], 0, chart)
        hidden = project(chart.reshape(len(chart), -1), self.inward[...].astype(compute.dtype))
        times = time_features(tokens.age_days, tokens.gap_days, tokens.record_days, self.config)
        hidden = jax.nn.gelu(hidden + (times @ self.time[...] + self.bias[...]).astype(hidden.dtype))
        return project(hidden, self.outward[...].astype(compute.dtype))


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
