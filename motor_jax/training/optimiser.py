"""How weights are updated: any Optax transformation, on any of the weights. MOTOR's is AdamW, or that with Muon."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import optax
from jax import Array

from motor_jax.config.schema import TrainConfig

Parameters = dict[str, Array]

_MOMENTUM = 0.9
_MUON_STEP = 0.3  # the size of an entry's step, as a share of the learning rate: about what Adam takes
_SMALLEST_MUON_SIDE = 32
_FINAL_RATE_SHARE = 0.05


class Optimiser(NamedTuple):
    """The transformation's updates are multiplied by `schedule(step)`, and added to the weights.

    The schedule stays outside the compiled step, so that one program serves every rate and length.
    """

    transformation: optax.GradientTransformation
    schedule: optax.Schedule = optax.constant_schedule(1.0)
    trainable: Callable[[str], bool] = lambda name: True  # the others get no gradient, and no state
    rate_setting: str = "train.learning_rate"  # for messages


def optimiser_for(config: TrainConfig) -> Optimiser:
    # The gradient of a mean over thousands of tasks is tiny, and the usual epsilon of 1e-8 would swamp it.
    direction = optax.scale_by_adam(b1=_MOMENTUM, b2=0.95, eps=1e-12)
    if config.optimiser == "muon":
        direction = optax.partition({"adam": direction, "muon": _scale_by_muon()}, _muon_or_adam)
    return Optimiser(clipped_and_decayed(direction, config), _warmup_then_cosine(config))


def clipped_and_decayed(
    direction: optax.GradientTransformation, config: TrainConfig
) -> optax.GradientTransformation:
    """Only weights decay, and not biases or scales."""
    return optax.chain(
        optax.clip_by_global_norm(config.clip_norm),
        direction,
        optax.add_decayed_weights(config.weight_decay, _are_weights),
        optax.scale(-1),
    )


def _warmup_then_cosine(config: TrainConfig) -> optax.Schedule:
    """It is 0 just before the first step, and reaches its floor just after the last."""
    peak = config.learning_rate
    warmup_steps = int(config.warmup_share * config.steps)
    schedule = optax.warmup_cosine_decay_schedule(
        0, peak, warmup_steps, config.steps + 1, _FINAL_RATE_SHARE * peak
    )
    return lambda step: schedule(step + 1)


def _scale_by_muon() -> optax.GradientTransformation:
    def like_adams(update: Array, _: Array | None) -> Array:
        return _MUON_STEP * max(update.shape) ** 0.5 * update

    def axes(matrices: Parameters) -> dict[str, optax.contrib.MuonDimensionNumbers]:
        return jax.tree.map(lambda _: optax.contrib.MuonDimensionNumbers(), matrices)

    orthogonalise = optax.contrib.scale_by_muon(
        beta=_MOMENTUM, nesterov=False, eps=1e-20, weight_dimension_numbers=axes
    )
    return optax.chain(orthogonalise, optax.stateless_with_tree_map(like_adams))


def _are_weights(parameters: Parameters) -> dict[str, bool]:
    return {name: array.ndim > 1 and "bias" not in name for name, array in parameters.items()}


def _muon_or_adam(parameters: Parameters) -> dict[str, str]:
    def label(array: Array, is_weight: bool) -> str:
        return "muon" if is_weight and array.ndim == 2 and min(array.shape) >= _SMALLEST_MUON_SIDE else "adam"

    return jax.tree.map(label, parameters, _are_weights(parameters))
