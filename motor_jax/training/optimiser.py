"""The update: AdamW with clipping, warm-up and decay, optionally with Muon's direction for matrices."""

import math
from collections.abc import Callable
from typing import NamedTuple

import optax
from jax import Array

from motor_jax.config.schema import TrainConfig

Parameters = dict[str, Array]

# The gradient of a mean over thousands of tasks is tiny, and the usual epsilon of 1e-8 would swamp it.
ADAM = optax.scale_by_adam(b1=0.9, b2=0.95, eps=1e-12)
_ORTHOGONALISE = optax.contrib.scale_by_muon(beta=0, nesterov=False, eps=1e-20)  # Adam keeps the momentum
_MUON_STEP = 0.3  # the size of an entry's step, as a share of the learning rate: about what Adam takes
_SMALLEST_MUON_SIDE = 32


def learning_rate(config: TrainConfig, step: int) -> float:
    """Rises in a line, then follows a cosine to a twentieth of its peak just after the last step."""
    warmup = int(config.warmup_share * config.steps)
    if step + 1 < warmup:
        return config.learning_rate * (step + 1) / warmup
    progress = (step + 1 - warmup) / (config.steps + 1 - warmup)
    return config.learning_rate * (0.05 + 0.95 * (1 + math.cos(math.pi * progress)) / 2)


class Recipe(NamedTuple):
    """What differs between kinds of model, and is no setting. The defaults are MOTOR's."""

    scaling: optax.GradientTransformation = ADAM
    schedule: Callable[[TrainConfig, int], float] = learning_rate
    rate_setting: str = "train.learning_rate"  # for messages


def update(
    config: TrainConfig,
    parameters: Parameters,
    adam: optax.ScaleByAdamState,
    grads: Parameters,
    rate: Array,
    scaling: optax.GradientTransformation = ADAM,
) -> tuple[Parameters, optax.ScaleByAdamState]:
    """One step from clipped gradients. Only weights, not biases or scales, decay or take Muon's direction."""
    directions, adam = scaling.update(grads, adam)
    updated = {}
    for name, p in parameters.items():
        direction = directions[name]
        is_weight = p.ndim > 1 and "bias" not in name
        if config.optimiser == "muon" and is_weight and p.ndim == 2 and min(p.shape) >= _SMALLEST_MUON_SIDE:
            orthogonal, _ = _ORTHOGONALISE.update(adam.mu[name], _ORTHOGONALISE.init(p))
            direction = _MUON_STEP * max(p.shape) ** 0.5 * orthogonal
        updated[name] = p - rate * (direction + is_weight * config.weight_decay * p)
    return updated, adam
