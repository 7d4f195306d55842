"""Time as the network sees it: rotary angles, and features of age and of intervals."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from motor_jax.config.schema import ModelConfig
from motor_jax.kernels.products import written_out
from motor_jax.kernels.targets import MINUTES_PER_DAY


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
