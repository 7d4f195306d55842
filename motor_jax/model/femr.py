"""The network of FEMR 0.1, for the checkpoints that `motor import femr` reads. docs/femr.md has the equations."""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from motor_jax.config.schema import ModelConfig
from motor_jax.kernels.compute import Compute
from motor_jax.kernels.sums import rows_at, sums_by
from motor_jax.kernels.targets import MINUTES_PER_DAY
from motor_jax.model.blocks import TransformerBlock
from motor_jax.model.embedding import EMBEDDING_SCALE, Vectors, normal_weights
from motor_jax.model.inputs import Tokens
from motor_jax.model.tokens import START_TOKEN, TokenComposition

EPSILON = 1e-5
# A checkpoint has a mean and a deviation of its own. They are folded into its weights as it is imported.
AGE_MEAN_DAYS = 40 * 365.25
AGE_DEVIATION_DAYS = 20 * 365.25


class SetEmbedding(nnx.Module):
    """A token is a set of rows of the table, and this is their normalised sum."""

    def __init__(self, config: ModelConfig, composition: TokenComposition, rngs: nnx.Rngs) -> None:
        self.table = normal_weights(rngs, (len(composition.rows), config.width), EMBEDDING_SCALE)
        self.norm = nnx.RMSNorm(config.width, epsilon=EPSILON, rngs=rngs)

    def __call__(self, tokens: Tokens, vectors: Vectors) -> Float[Array, "tokens width"]:
        return self.norm(vectors.tokens)

    def vectors(self, tokens: Tokens) -> Vectors:
        rows = rows_at(self.table[...], jnp.asarray(tokens.set_row))
        return Vectors(rows[:0], sums_by(rows, tokens.set_position, len(tokens.token)))


class FemrBlock(TransformerBlock):
    """Ours, with biases, and with age and its square as two more inputs."""

    epsilon: ClassVar[float] = EPSILON

    def __init__(self, config: ModelConfig, rngs: nnx.Rngs) -> None:
        super().__init__(config, rngs)
        self.age = nnx.Param(jnp.zeros((2, self.inward.shape[1])))
        self.inward_bias = nnx.Param(jnp.zeros(self.inward.shape[1]))
        self.outward_bias = nnx.Param(jnp.zeros(config.width))

    def __call__(
        self, x: Float[Array, "tokens width"], tokens: Tokens, compute: Compute
    ) -> Float[Array, "tokens width"]:
        age = (tokens.minute[:, None] / MINUTES_PER_DAY - AGE_MEAN_DAYS) / AGE_DEVIATION_DAYS
        offsets = jnp.split(
            jnp.vstack([self.inward_bias[...], self.age[...]]), self.config.width * np.arange(1, 4), axis=1
        )
        projections = [
            part + (constant + age * (linear + age * square)).astype(part.dtype)
            for part, (constant, linear, square) in zip(self.projections(x, compute), offsets, strict=True)
        ]
        # FEMR has no token that opens a record, so ours is a segment by itself, which no other sees.
        starts_before = jnp.cumsum(tokens.token == START_TOKEN) - (tokens.token == START_TOKEN)
        apart = tokens._replace(segment=tokens.segment + starts_before)
        return self.mixed(projections, apart, compute) + self.outward_bias[...]
