"""The encoder: from tokens to the state of a subject at a moment."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from motor_jax.config.schema import ModelConfig
from motor_jax.kernels.compute import Compute
from motor_jax.kernels.sums import rows_at
from motor_jax.model.blocks import FLOPS_PER_PRODUCT, block_named
from motor_jax.model.chart import ChartEmbedding
from motor_jax.model.embedding import Embedding, Vectors
from motor_jax.model.femr import SetEmbedding
from motor_jax.model.inputs import Rows, Tokens
from motor_jax.model.shortcuts import DEMOGRAPHIC_CHANNELS, Counts, Readout, Wait, demographics, latest_values
from motor_jax.model.tokens import CHART_FEATURES, TokenComposition


class Encoder(nnx.Module):
    """If it `waits`, a state also depends on the time since the last token."""

    def __init__(
        self, config: ModelConfig, composition: TokenComposition, waits: bool, rngs: nnx.Rngs
    ) -> None:
        self.config = config
        block = block_named(config.block)
        self.embedding: Any = (SetEmbedding if composition.has_sets else Embedding)(config, composition, rngs)
        self.blocks = nnx.List([block(config, rngs) for _ in range(config.layers)])
        self.wait = Wait(config, rngs) if waits else None
        self.norm = nnx.RMSNorm(config.width, epsilon=block.epsilon, rngs=rngs)
        self.readout = Readout(config, rngs) if config.readout else None
        self.counts = Counts(config, rngs) if config.count_windows_days else None
        self.chart = ChartEmbedding(config, composition, rngs) if composition.variables else None

    def __call__(
        self,
        tokens: Tokens,
        rows: Rows,
        compute: Compute = Compute(),
        dropout_key: PRNGKeyArray | None = None,
    ) -> Float[Array, "rows state"]:
        """The final normalised state at each row, and after it the demographics."""
        config = self.config
        earlier = self.receptive_field
        # The shortcuts see as far as the blocks.
        window = len(tokens.token) if earlier is None else earlier + 1
        vectors = self.embedding.vectors(tokens)
        x = self._layers(tokens, vectors, compute, dropout_key)[-1]
        if config.latest_values:
            x = x + latest_values(self.embedding, tokens, vectors, window)
        x = rows_at(x, rows.position)
        if self.wait is not None:
            x = x + self.wait(rows)
        if self.counts is not None:
            x = x + self.counts(vectors.tokens, tokens, rows, window)
        if self.readout is not None:
            x = x + self._dropped(self.readout(x, compute), dropout_key, config.layers)
        state = self.norm(x)
        return jnp.column_stack([state, demographics(tokens, rows)]) if config.demographics else state

    def layers(
        self, tokens: Tokens, compute: Compute = Compute(), dropout_key: PRNGKeyArray | None = None
    ) -> list[Float[Array, "tokens width"]]:
        """Each token's embedding, and then the same after each block."""
        return self._layers(tokens, self.embedding.vectors(tokens), compute, dropout_key)

    def _layers(
        self, tokens: Tokens, vectors: Vectors, compute: Compute, dropout_key: PRNGKeyArray | None
    ) -> list[Array]:
        apply = compute.checkpointed(lambda block, x, tokens: block(x, tokens, compute))
        layers = [self.embedding(tokens, vectors)]
        if self.chart is not None:
            key = None if dropout_key is None else jax.random.fold_in(dropout_key, self.config.layers + 1)
            layers[0] += self.chart(tokens, compute, key)
        for number, block in enumerate(self.blocks):
            change = apply(block, layers[-1], tokens)
            layers.append(layers[-1] + self._dropped(change, dropout_key, number))
        return layers

    @property
    def receptive_field(self) -> int | None:
        """How many earlier tokens can affect a token's state through the blocks, or None if all can."""
        of_one = block_named(self.config.block).receptive_field(self.config)
        return None if of_one is None else self.config.layers * of_one

    def _dropped(self, change: Array, key: PRNGKeyArray | None, layer: int) -> Array:
        rate = self.config.dropout
        if key is None or not rate:
            return change
        dropped = jax.random.bernoulli(jax.random.fold_in(key, layer), rate, change.shape)
        return jnp.where(dropped, 0, change / (1 - rate))


def state_width(config: ModelConfig) -> int:
    return config.width + (DEMOGRAPHIC_CHANNELS if config.demographics else 0)


def encoder_work(tokens: Tokens, config: ModelConfig) -> dict[str, Array]:
    """A pack's tokens, its capacity for them, and the useful FLOPs of its chart and blocks."""
    flops = config.layers * block_named(config.block).flops(config, tokens)
    if inputs := len(tokens.readings.counts) * len(CHART_FEATURES):  # which need no gradient
        flops += tokens.size * (FLOPS_PER_PRODUCT * config.mlp_width * (2 / 3 * inputs + config.width))
    return {"tokens": tokens.size, "capacity": jnp.float32(len(tokens.token)), "flops": flops}


def shortcut_flops_per_row(config: ModelConfig) -> float:
    return FLOPS_PER_PRODUCT * config.width**2 * (2 * config.readout + len(config.count_windows_days))
