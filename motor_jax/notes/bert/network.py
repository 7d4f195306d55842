"""BERT (Devlin et al., 2019), with the heads that pretrain it and the one that classifies."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from motor_jax.kernels.compute import Compute
from motor_jax.kernels.sums import rows_at

_NORMAL = nnx.initializers.normal(0.02)


@dataclass(frozen=True)
class BertConfig:
    """The names and defaults are those of a model's config.json."""

    vocab_size: int = 30_522
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3_072
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    layer_norm_eps: float = 1e-12
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1

    def flops(self, tokens: Array, asked: Array, length: int) -> Array:
        """Of the layers, forward and back, with the last one's states at `asked` of the tokens."""
        width = self.hidden_size
        layers = self.num_hidden_layers
        rest = (tokens * (layers - 1) + asked) * (width + self.intermediate_size + length)
        return 12.0 * width * (tokens * layers * width + rest)


class Text(NamedTuple):
    """Rows of tokens. A row of length 0 is padding."""

    ids: Any  # [rows, tokens]
    second_from: Any  # [rows]: where the second sentence of a pair starts
    length: Any  # [rows]


def _product(spec: str, left: Array, right: Array, compute: Compute) -> Array:
    return jnp.einsum(
        spec, left.astype(compute.dtype), right.astype(compute.dtype), preferred_element_type=jnp.float32
    )


def _dropout(x: Array, rate: float, seed: Array | None) -> Array:
    """With XLA's own generator: JAX's default would treble the time to compile."""
    if seed is None or not rate:
        return x
    kept = jax.random.bernoulli(jax.random.wrap_key_data(seed, impl="rbg"), 1 - rate, x.shape)
    return jnp.where(kept, x / (1 - rate), 0)


def _seeds(key: Array | None, count: int) -> list[Array | None]:
    return [None] * count if key is None else list(jax.random.bits(key, (count, 4)))


class Dense(nnx.Module):
    """Only a head starts at random. All else is always loaded."""

    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs | None = None) -> None:
        shape = (outputs, inputs)
        self.weight = nnx.Param(jnp.zeros(shape) if rngs is None else _NORMAL(rngs.params(), shape))
        self.bias = nnx.Param(jnp.zeros(outputs))

    def __call__(self, x: Array, compute: Compute) -> Array:
        rows = _product("ri,oi->ro", x.reshape(-1, x.shape[-1]), self.weight[...], compute)
        return (rows + self.bias[...]).reshape(*x.shape[:-1], -1)


class Norm(nnx.Module):
    def __init__(self, shape: BertConfig) -> None:
        self.weight = nnx.Param(jnp.ones(shape.hidden_size))
        self.bias = nnx.Param(jnp.zeros(shape.hidden_size))
        self.epsilon = shape.layer_norm_eps

    def __call__(self, x: Array) -> Array:
        standard = jax.nn.standardize(x, variance=x.var(-1, keepdims=True), epsilon=self.epsilon)
        return standard * self.weight[...] + self.bias[...]


class Layer(nnx.Module):
    def __init__(self, shape: BertConfig) -> None:
        width = shape.hidden_size
        self.shape = shape
        self.query, self.key, self.value, self.mix = (Dense(width, width) for _ in range(4))
        self.expand = Dense(width, shape.intermediate_size)
        self.contract = Dense(shape.intermediate_size, width)
        self.attention_norm = Norm(shape)
        self.mlp_norm = Norm(shape)

    def __call__(
        self, x: Array, context: Array, is_token: Array, seeds: list[Array | None], compute: Compute
    ) -> Array:
        """The next states of `x`, which is `context` or some of its positions."""

        def in_heads(states: Array) -> Array:
            return states.reshape(*states.shape[:2], self.shape.num_attention_heads, -1)

        queries = in_heads(self.query(x, compute))
        keys = in_heads(self.key(context, compute))
        values = in_heads(self.value(context, compute))
        scores = _product("rqhd,rkhd->rhqk", queries * queries.shape[-1] ** -0.5, keys, compute)
        shares = jax.nn.softmax(jnp.where(is_token[:, None, None], scores, -1e30))
        shares = _dropout(shares, self.shape.attention_probs_dropout_prob, seeds[0])
        attended = _product("rhqk,rkhd->rqhd", shares, values, compute).reshape(x.shape)
        rate = self.shape.hidden_dropout_prob
        x = self.attention_norm(x + _dropout(self.mix(attended, compute), rate, seeds[1]))
        inner = jax.nn.gelu(self.expand(x, compute), approximate=False)
        return self.mlp_norm(x + _dropout(self.contract(inner, compute), rate, seeds[2]))


class Bert(nnx.Module):
    def __init__(self, shape: BertConfig, rngs: nnx.Rngs) -> None:
        self.shape = shape
        self.words, self.positions, self.sentences = (
            nnx.Param(jnp.zeros((rows, shape.hidden_size)))
            for rows in (shape.vocab_size, shape.max_position_embeddings, shape.type_vocab_size)
        )
        self.norm = Norm(shape)
        self.layers = nnx.List([Layer(shape) for _ in range(shape.num_hidden_layers)])
        self.pooler = Dense(shape.hidden_size, shape.hidden_size, rngs)

    def __call__(
        self, text: Text, compute: Compute, key: Array | None = None, at: Array | None = None
    ) -> Array:
        """The last layer's states, computed only at the positions `at` if they are given. `key` turns dropout on."""
        position = jnp.arange(text.ids.shape[1])
        is_second = (position >= text.second_from[:, None])[..., None]
        x = rows_at(self.words[...], text.ids) + self.positions[: len(position)]
        x += jnp.where(is_second, self.sentences[1], self.sentences[0])
        seeds = _seeds(key, 3 * len(self.layers) + 1)
        x = _dropout(self.norm(x), self.shape.hidden_dropout_prob, seeds.pop())
        apply = jax.checkpoint(Layer.__call__, static_argnums=5) if compute.rematerialise else Layer.__call__
        is_token = position < text.length[:, None]
        for number, layer in enumerate(self.layers, 1):
            asked = x
            if at is not None and number == len(self.layers):
                asked = rows_at(x.reshape(-1, x.shape[-1]), at + len(position) * jnp.arange(len(x))[:, None])
            x = apply(layer, asked, x, is_token, seeds[3 * number - 3 : 3 * number], compute)
        return x

    def pooled(self, states: Array, compute: Compute) -> Array:
        return jnp.tanh(self.pooler(states[:, 0], compute))


class Pretrainer(nnx.Module):
    def __init__(self, shape: BertConfig, rngs: nnx.Rngs) -> None:
        self.bert = Bert(shape, rngs)
        self.transform = Dense(shape.hidden_size, shape.hidden_size, rngs)
        self.transform_norm = Norm(shape)
        self.word_bias = nnx.Param(jnp.zeros(shape.vocab_size))
        self.next_sentence = Dense(shape.hidden_size, 2, rngs)

    def __call__(
        self, text: Text, positions: Array, compute: Compute, key: Array | None = None
    ) -> tuple[Array, Array]:
        """The logits of the words at `positions` alone, and of whether the second sentence follows (0) or not (1)."""
        states = self.bert(text, compute, key, jnp.pad(positions, ((0, 0), (1, 0))))  # [CLS] comes first
        asked = states[:, 1:].reshape(positions.size, -1)
        asked = self.transform_norm(jax.nn.gelu(self.transform(asked, compute), approximate=False))
        words = _product("ri,oi->ro", asked, self.bert.words[...], compute) + self.word_bias[...]
        follows = self.next_sentence(self.bert.pooled(states, compute), compute)
        return words.reshape(*positions.shape, -1), follows


class Classifier(nnx.Module):
    def __init__(self, shape: BertConfig, labels: int, rngs: nnx.Rngs) -> None:
        self.bert = Bert(shape, rngs)
        self.classifier = Dense(shape.hidden_size, labels, rngs)

    def __call__(self, text: Text, compute: Compute, key: Array | None = None) -> Array:
        """A logit for each row and label."""
        states = self.bert(text, compute, key, jnp.zeros((len(text.ids), 1), int))
        pooled = self.bert.pooled(states, compute)
        (seed,) = _seeds(None if key is None else jax.random.fold_in(key, 1), 1)
        pooled = _dropout(pooled, self.bert.shape.hidden_dropout_prob, seed)
        return self.classifier(pooled, compute)
