"""The Transformer: from tokens to the state of a subject at a moment."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float, Int, PRNGKeyArray

from motor_jax.config.schema import ModelConfig
from motor_jax.kernels.attention import KEPT
from motor_jax.kernels.compute import Compute
from motor_jax.kernels.products import project, written_out
from motor_jax.model.demographics import demographics
from motor_jax.model.inputs import Rows, Tokens
from motor_jax.model.latest import latest_sums, latest_sums_after
from motor_jax.model.recent import recent_sums
from motor_jax.model.time import rotary_angles, rotate, time_features, time_width
from motor_jax.model.tokens import TokenComposition

# Initialisation decides whether a small model learns at all: embeddings are small, attention starts
# as a plain average, and each block starts close to doing nothing.
_EMBEDDING_SCALE = 0.02
_QUERY_KEY_SCALE = 0.3
_BLOCK_OUTPUT_SCALE = 0.02
_COUNT_DAMPING = 10.0


def normal_weights(rngs: nnx.Rngs, shape: tuple[int, ...], scale: float | np.ndarray) -> nnx.Param:
    return nnx.Param(jax.random.normal(rngs.params(), shape, jnp.float32) * jnp.asarray(scale, jnp.float32))


class Fixed(nnx.Variable):
    """An array that is neither trained nor stored."""


class Embedding(nnx.Module):
    """A token, with the subject's static facts, age and the gap since the last event."""

    def __init__(self, config: ModelConfig, composition: TokenComposition, rngs: nnx.Rngs) -> None:
        self.config = config
        self.table = normal_weights(rngs, (len(composition.rows), config.width), _EMBEDDING_SCALE)
        self.time = normal_weights(rngs, (time_width(config), config.width), _EMBEDDING_SCALE / 3)
        self.part_rows = Fixed(jnp.asarray(composition.rows, jnp.int32))
        self.part_weights = Fixed(jnp.asarray(composition.weights, jnp.float32))
        self.codes = Fixed(jnp.asarray(composition.codes, jnp.int32))

    def __call__(self, tokens: Tokens) -> Float[Array, "tokens width"]:
        static = jnp.where(tokens.is_earlier[:, None], 0, self.look_up(tokens.static_token))
        facts = jax.ops.segment_sum(static, tokens.static_segment, len(tokens.token))
        time = (
            time_features(tokens.age_days, tokens.gap_days, tokens.record_days, self.config) @ self.time[...]
        )
        return self.look_up(tokens.token) + facts[tokens.segment] + time

    def latest(self, tokens: Tokens, reach: int) -> Float[Array, "tokens width"]:
        """What puts each code's latest token, within reach or ever, in the place of a position's own token."""
        token = tokens.token
        if self.config.whole_history:
            token = jnp.concatenate([tokens.static_token, token])
        embedded = self.look_up(token)
        counted = jnp.column_stack([embedded, jnp.ones(len(token))])
        code = self.codes[...][token]
        if self.config.whole_history:
            earlier_segment = jnp.where(tokens.is_earlier, tokens.static_segment, len(token))
            sums = latest_sums_after(counted, code, earlier_segment, tokens.segment)
        else:
            sums = latest_sums(counted, code, tokens.segment, reach + 1)
        codes = sums[:, -1:] + self.config.latest_damping  # so the sum grows with the first few codes
        return self.config.latest_scale * sums[:, :-1] * jax.lax.rsqrt(codes) - embedded[-len(tokens.token) :]

    def look_up(self, token: Int[Array, " n"]) -> Float[Array, "n width"]:
        rows = self.part_rows[...]
        weights = self.part_weights[...]
        if len(rows) < len(token):  # then it is less work to compose every token of the vocabulary
            return written_out((weights[..., None] * self.table[...][rows]).sum(axis=1))[token]
        return (weights[token][..., None] * self.table[...][rows[token]]).sum(axis=1)


class Block(nnx.Module):
    """Attention and an MLP side by side, with one input and one output projection."""

    def __init__(self, config: ModelConfig, rngs: nnx.Rngs) -> None:
        width = config.width
        hidden = config.width + config.mlp_width
        self.config = config
        self.norm = nnx.RMSNorm(width, rngs=rngs)
        scales = np.repeat([_QUERY_KEY_SCALE, 1], [2 * width, hidden]) / width**0.5
        self.inward = normal_weights(rngs, (width, 2 * width + hidden), scales)
        self.outward = normal_weights(
            rngs, (hidden, width), _BLOCK_OUTPUT_SCALE / (hidden * config.layers) ** 0.5
        )

    def __call__(
        self,
        x: Float[Array, "tokens width"],
        segment: Int[Array, " tokens"],
        angles: Float[Array, "tokens pairs"],
        compute: Compute,
    ) -> Float[Array, "tokens width"]:
        """What the block adds to `x`."""
        width = self.config.width
        inward = self.inward[...].astype(compute.dtype)
        outward = self.outward[...].astype(compute.dtype)
        normalised = self.norm(x).astype(compute.dtype)
        # The weights are split, and not the far larger arrays that they give.
        *heads, hidden = (
            checkpoint_name(project(normalised, part), KEPT)
            for part in jnp.split(inward, [width, 2 * width, 3 * width], axis=1)
        )
        query, key, value = (part.reshape(len(x), self.config.heads, -1) for part in heads)
        mixed = compute.attend(rotate(query, angles), rotate(key, angles), value, segment, self.config.window)
        return project(mixed.reshape(x.shape), outward[:width]) + project(
            jax.nn.gelu(hidden), outward[width:]
        )


class Wait(nnx.Module):
    """What to add to the last token's state, given age now and the time since that token."""

    def __init__(self, config: ModelConfig, rngs: nnx.Rngs) -> None:
        self.config = config
        width = config.width
        self.inward = nnx.Linear(time_width(config), width, rngs=rngs)
        self.outward = normal_weights(rngs, (width, width), _BLOCK_OUTPUT_SCALE / width**0.5)

    def __call__(self, rows: Rows) -> Float[Array, "rows width"]:
        features = time_features(rows.age_days, rows.wait_days, rows.record_days, self.config)
        return jax.nn.gelu(self.inward(features)) @ self.outward[...]


class Counts(nnx.Module):
    """What to add to the state, given how often each token came within each window."""

    def __init__(self, config: ModelConfig, rngs: nnx.Rngs) -> None:
        self.windows_days = config.count_windows_days
        inputs = len(self.windows_days) * config.width
        self.tokens = normal_weights(rngs, (inputs, config.width), 0.6 * inputs**-0.5)
        self.totals = normal_weights(rngs, (len(self.windows_days), config.width), _EMBEDDING_SCALE / 2)

    def __call__(
        self, embedded: Float[Array, "tokens width"], tokens: Tokens, rows: Rows, reach: int
    ) -> Float[Array, "rows width"]:
        counted = jnp.column_stack([embedded, jnp.ones(len(embedded))])
        sums = recent_sums(counted, tokens, rows, self.windows_days, reach + 1)
        totals = sums[..., -1]
        damped = sums[..., :-1] * (totals[..., None] + _COUNT_DAMPING) ** -0.75  # between a sum and a mean
        return damped.reshape(len(sums), -1) @ self.tokens[...] + jnp.log1p(totals) @ self.totals[...]


class Readout(nnx.Module):
    """A last MLP, in which what went around the blocks can interact with the rest."""

    def __init__(self, config: ModelConfig, rngs: nnx.Rngs) -> None:
        width = config.width
        hidden = config.readout * width
        self.norm = nnx.RMSNorm(width, rngs=rngs)
        self.inward = normal_weights(rngs, (width, hidden), width**-0.5)
        self.outward = normal_weights(rngs, (hidden, width), _BLOCK_OUTPUT_SCALE / hidden**0.5)

    def __call__(self, x: Float[Array, "rows width"], compute: Compute) -> Float[Array, "rows width"]:
        hidden = project(self.norm(x).astype(compute.dtype), self.inward[...].astype(compute.dtype))
        return project(jax.nn.gelu(hidden), self.outward[...].astype(compute.dtype))


class Encoder(nnx.Module):
    def __init__(
        self, config: ModelConfig, composition: TokenComposition, waits: bool, rngs: nnx.Rngs
    ) -> None:
        self.config = config
        self.embedding = Embedding(config, composition, rngs)
        self.blocks = nnx.List([Block(config, rngs) for _ in range(config.layers)])
        self.wait = Wait(config, rngs) if waits else None
        self.norm = nnx.RMSNorm(config.width, rngs=rngs)
        self.readout = Readout(config, rngs) if config.readout else None
        self.counts = Counts(config, rngs) if config.count_windows_days else None

    @property
    def reach(self) -> int:
        """How many earlier tokens can affect a token's state."""
        return self.config.layers * (self.config.window - 1)

    def __call__(
        self,
        tokens: Tokens,
        rows: Rows,
        compute: Compute = Compute(),
        dropout_key: PRNGKeyArray | None = None,
    ) -> Float[Array, "rows state"]:
        """The final normalised state at each row, and after it the demographics."""
        config = self.config
        x = self.layers(tokens, compute, dropout_key)[-1]
        if config.latest_values:
            x = x + self.embedding.latest(tokens, self.reach)
        x = x[rows.position]
        if self.wait is not None:
            x = x + self.wait(rows)
        if self.counts is not None:
            x = x + self.counts(self.embedding.look_up(tokens.token), tokens, rows, self.reach)
        if self.readout is not None:
            x = x + self._dropped(self.readout(x, compute), dropout_key, config.layers)
        state = self.norm(x)
        return jnp.column_stack([state, demographics(tokens, rows)]) if config.demographics else state

    def layers(
        self, tokens: Tokens, compute: Compute = Compute(), dropout_key: PRNGKeyArray | None = None
    ) -> list[Float[Array, "tokens width"]]:
        """Each token's embedding, and then the same after each block."""
        config = self.config
        pairs = config.width // config.heads // 2
        angles = rotary_angles(
            tokens.minute, pairs, config.fastest_radians_per_day, config.slowest_radians_per_day
        )
        # Cheap steps are always computed again for the gradient, and matmuls too on request.
        policy = None if compute.rematerialise else jax.checkpoint_policies.save_only_these_names(KEPT)
        apply = jax.checkpoint(partial(Block.__call__, compute=compute), policy=policy)
        layers = [self.embedding(tokens)]
        for number, block in enumerate(self.blocks):
            change = apply(block, layers[-1], tokens.segment, angles)
            layers.append(layers[-1] + self._dropped(change, dropout_key, number))
        return layers

    def _dropped(self, change: Array, key: PRNGKeyArray | None, layer: int) -> Array:
        rate = self.config.dropout
        if key is None or not rate:
            return change
        dropped = jax.random.bernoulli(jax.random.fold_in(key, layer), rate, change.shape)
        return jnp.where(dropped, 0, change / (1 - rate))
