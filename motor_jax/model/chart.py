"""The chart: what is known of each common variable at each position. docs/method.md has the equations."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from motor_jax.config.schema import ModelConfig
from motor_jax.kernels.attention import first_visible
from motor_jax.kernels.compute import Compute
from motor_jax.kernels.products import project, written_out
from motor_jax.model.embedding import EMBEDDING_SCALE, normal_weights, time_features, time_width
from motor_jax.model.inputs import Tokens
from motor_jax.model.tokens import CHART_FEATURES, TokenComposition

# The chart's first scale, by its share of the record. Among many codes it starts like one, or it would drown them.
_SCALES = {0.25: EMBEDDING_SCALE, 0.85: 0.3}


def chart_of(tokens: Tokens) -> Float[Array, "tokens variables features"]:
    """CHART_FEATURES, which are 0 until a variable is first measured.

    Each reading is carried forward here, on the device, as the whole chart is tens of times the rest of a pack.
    """
    readings = jax.tree.map(jnp.asarray, tokens.readings)
    size = len(tokens.token)
    number = jnp.arange(len(readings.position))
    variable = jnp.searchsorted(jnp.cumsum(readings.counts), number, side="right", method="compare_all")
    new = jnp.full((size, len(readings.counts)), -1).at[readings.position, variable].max(number, mode="drop")
    latest = written_out(jax.lax.cummax(new))
    position, summary, minute, second = (column.at[latest].get(mode="clip") for column in readings[1:])
    is_known = (latest >= 0) & (position >= first_visible(tokens.segment, size)[:, None])
    hours = (tokens.minute[:, None] - minute) / 60 + (tokens.second[:, None] - second) / 3_600
    features = jnp.dstack([summary, jnp.log1p(jnp.maximum(hours, 0)) / 4, hours == 0])
    return jnp.where(is_known[..., None], features, 0)


class ChartEmbedding(nnx.Module):
    """An MLP on the chart and the times. Each variable has its own weights, whichever others are measured."""

    def __init__(self, config: ModelConfig, composition: TokenComposition, rngs: nnx.Rngs) -> None:
        self.config = config
        inputs = composition.variables * len(CHART_FEATURES)
        scale = float(np.interp(composition.chart_share, list(_SCALES), list(_SCALES.values())))
        self.inward = normal_weights(rngs, (inputs, config.mlp_width), inputs**-0.5)
        self.time = normal_weights(rngs, (time_width(config), config.mlp_width), time_width(config) ** -0.5)
        self.bias = nnx.Param(jnp.zeros(config.mlp_width))
        self.outward = normal_weights(rngs, (config.mlp_width, config.width), scale / config.mlp_width**0.5)

    def __call__(
        self, tokens: Tokens, compute: Compute, dropout_key: PRNGKeyArray | None
    ) -> Float[Array, "tokens width"]:
        """In training, each segment loses some whole variables, as it would at a hospital that orders other tests."""
        chart = chart_of(tokens).astype(compute.dtype)
        if dropout_key is not None and self.config.variable_dropout:
            is_hidden = jax.random.bernoulli(dropout_key, self.config.variable_dropout, chart.shape[:2])
            chart = jnp.where(is_hidden[tokens.segment][..., None], 0, chart)
        hidden = project(chart.reshape(len(chart), -1), self.inward[...].astype(compute.dtype))
        times = time_features(tokens.age_days, tokens.gap_days, tokens.record_days, self.config)
        hidden = jax.nn.gelu(hidden + (times @ self.time[...] + self.bias[...]).astype(hidden.dtype))
        return project(hidden, self.outward[...].astype(compute.dtype))
