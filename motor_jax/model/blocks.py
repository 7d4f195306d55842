"""The blocks that mix each token with earlier ones. Each kind is one class, and one line of BLOCKS."""

from pkgutil import resolve_name
from typing import ClassVar, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float, Int

from motor_jax.config.schema import ModelConfig
from motor_jax.kernels.attention import KEPT, first_visible
from motor_jax.kernels.check import Part
from motor_jax.kernels.compute import Compute
from motor_jax.kernels.products import project, written_out
from motor_jax.kernels.targets import MINUTES_PER_DAY
from motor_jax.messages import MotorError
from motor_jax.model.embedding import normal_weights
from motor_jax.model.inputs import Tokens
from motor_jax.model.tokens import PADDING_TOKEN

BLOCKS = {
    "transformer": "blocks:TransformerBlock",
    "femr": "femr:FemrBlock",
}

FLOPS_PER_PRODUCT = 6.0  # a multiply and an add, in one matmul forward and two backward
OUTPUT_SCALE = 0.02  # so that each block starts close to doing nothing
_QUERY_KEY_SCALE = 0.3  # so that attention starts as a plain average

Count = TypeVar("Count", float, Array)


class Block(nnx.Module):
    """What every block has. A token's output may depend only on it, and on earlier tokens of its segment."""

    kernels: ClassVar[tuple[Part, ...]] = ()  # those that are to be checked on the device
    epsilon: ClassVar[float] = 1e-6  # of its norms, and of the encoder's last

    def __init__(self, config: ModelConfig, rngs: nnx.Rngs) -> None:
        raise NotImplementedError

    def __call__(
        self, x: Float[Array, "tokens width"], tokens: Tokens, compute: Compute
    ) -> Float[Array, "tokens width"]:
        """What the block adds to `x`."""
        raise NotImplementedError

    @staticmethod
    def receptive_field(config: ModelConfig) -> int | None:
        """How many earlier tokens can affect a token's output. With None, all can, and no record is cut for it."""
        return None

    @staticmethod
    def flops(config: ModelConfig, tokens: Tokens) -> Array:
        """Useful FLOPs, forward and backward. Padding, masked-out attention and recomputation do not count."""
        raise NotImplementedError


def block_named(name: str) -> type[Block]:
    if name not in BLOCKS:
        raise MotorError(f"model.block cannot be {name!r}. The blocks are {', '.join(BLOCKS)}.")
    return resolve_name(f"{__package__}.{BLOCKS[name]}")


class TransformerBlock(Block):
    """Local attention and an MLP side by side, with one input and one output projection."""

    kernels: ClassVar[tuple[Part, ...]] = ("attention",)

    def __init__(self, config: ModelConfig, rngs: nnx.Rngs) -> None:
        width = config.width
        hidden = config.width + config.mlp_width
        self.config = config
        self.norm = nnx.RMSNorm(width, epsilon=self.epsilon, rngs=rngs)
        scales = np.repeat([_QUERY_KEY_SCALE, 1], [2 * width, hidden]) / width**0.5
        self.inward = normal_weights(rngs, (width, 2 * width + hidden), scales)
        self.outward = normal_weights(rngs, (hidden, width), OUTPUT_SCALE / (hidden * config.layers) ** 0.5)

    def __call__(
        self, x: Float[Array, "tokens width"], tokens: Tokens, compute: Compute
    ) -> Float[Array, "tokens width"]:
        return self.mixed(self.projections(x, compute), tokens, compute)

    def projections(self, x: Float[Array, "tokens width"], compute: Compute) -> list[Array]:
        """The query, the key, the value and the MLP's input."""
        width = self.config.width
        inward = self.inward[...].astype(compute.dtype)
        normalised = self.norm(x).astype(compute.dtype)
        # The weights are split, and not the far larger arrays that they give.
        return [
            checkpoint_name(project(normalised, part), KEPT)
            for part in jnp.split(inward, [width, 2 * width, 3 * width], axis=1)
        ]

    def mixed(
        self, projections: list[Array], tokens: Tokens, compute: Compute
    ) -> Float[Array, "tokens width"]:
        config = self.config
        width = config.width
        outward = self.outward[...].astype(compute.dtype)
        *heads, hidden = projections
        query, key, value = (part.reshape(len(part), config.heads, -1) for part in heads)
        pairs = width // config.heads // 2
        angles = rotary_angles(
            tokens.minute, pairs, config.fastest_radians_per_day, config.slowest_radians_per_day
        )
        mixed = compute.attend(
            rotate(query, angles), rotate(key, angles), value, tokens.segment, config.window
        )
        from_attention = project(mixed.reshape(-1, width), outward[:width])
        return from_attention + project(jax.nn.gelu(hidden), outward[width:])

    @staticmethod
    def receptive_field(config: ModelConfig) -> int:
        return config.window - 1

    @staticmethod
    def flops(config: ModelConfig, tokens: Tokens) -> Array:
        products = config.width * (4 * config.width + 2 * config.mlp_width)
        pairs = visible_pairs(tokens.token, tokens.segment, config.window)
        return tokens.size * (FLOPS_PER_PRODUCT * products) + attention_flops(pairs, config)


def attention_flops(pairs: Count, config: ModelConfig) -> Count:
    """In one layer, for so many pairs of a query and a key that it sees."""
    return pairs * (FLOPS_PER_PRODUCT * 2 * config.width)


def visible_pairs(
    token: Int[Array | np.ndarray, " tokens"], segment: Int[Array | np.ndarray, " tokens"], window: int
) -> Array:
    seen = jnp.arange(len(segment)) - first_visible(jnp.asarray(segment), window) + 1
    return jnp.where(token != PADDING_TOKEN, seen, 0).sum(dtype=jnp.float32)


def rotary_angles(
    minute: Int[Array, " tokens"], pairs: int, fastest: float, slowest: float
) -> Float[Array, "tokens pairs"]:
    """Days times each frequency (radians a day), without whole turns.

    Float32 cannot tell minutes apart at 80 years. So each frequency is split into a whole number of
    2^-32 turns a minute, whose product wraps exactly in uint32, and a remainder too small to lose digits.
    """
    turns = np.geomspace(fastest, slowest, pairs) / (2 * np.pi * MINUTES_PER_DAY)
    whole, remainder = np.divmod(turns % 1 * 2**32, 1)
    wrapped = minute.astype(jnp.uint32)[:, None] * whole.astype(np.uint32)
    steps = wrapped.astype(jnp.float32) + minute.astype(jnp.float32)[:, None] * remainder.astype(np.float32)
    return steps * (2 * np.pi / 2**32)


def rotate(
    x: Float[Array, "tokens heads width"], angles: Float[Array, "tokens pairs"]
) -> Float[Array, "tokens heads width"]:
    """A head's first half holds the real parts, and its second the imaginary ones."""
    cos, sin = written_out(jnp.stack([jnp.cos(angles), jnp.sin(angles)]))[:, :, None, None]
    halves = x.reshape(*x.shape[:2], 2, -1)
    turned = halves * cos + halves[:, :, ::-1] * (sin * np.array([[-1], [1]], np.float32))
    return turned.astype(x.dtype).reshape(x.shape)
