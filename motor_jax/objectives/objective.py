"""What every objective has."""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from motor_jax.config.schema import ModelConfig
from motor_jax.kernels.check import Part
from motor_jax.kernels.compute import Compute
from motor_jax.model.inputs import Pack


class Objective(nnx.Module):
    """The head over the encoder's states, and its loss.

    Its weights are stored under their attributes' names. One named `tasks` must be all that lets the record affect
    the loss: pretraining sets it to 0 to find the loss of the event rates alone.
    """

    gives_curves: ClassVar[bool] = False  # if so, it has `hazards_per_day`
    kernels: ClassVar[tuple[Part, ...]] = ()  # those that are to be checked on the device, beside attention

    def __init__(self, config: ModelConfig, log_rates: np.ndarray, rngs: nnx.Rngs) -> None:
        """`log_rates`, [pieces, tasks], has the log of each task's events a day."""
        raise NotImplementedError

    def loss(
        self,
        states: Float[Array, "rows width"],
        pack: Pack,
        piece_starts_minutes: Int[Array, " pieces"],
        compute: Compute,
    ) -> tuple[Array, Array]:
        """The sum of the loss over a pack, and the number of its terms. Rows of padding count for nothing."""
        raise NotImplementedError

    @staticmethod
    def flops_per_row(config: ModelConfig, pieces: int, tasks: int) -> float:
        """Forward and backward."""
        raise NotImplementedError

    def probe_maps(self, width: int, pieces: int) -> Float[Array, "width pieces rank"]:
        """What a probe multiplies the state by in each piece. By default it reads the state itself."""
        return jnp.eye(width)[:, None].repeat(pieces, axis=1)

    def hazards_per_day(self, states: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        """[rows, tasks, pieces], on the host."""
        raise NotImplementedError
