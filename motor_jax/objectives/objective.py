"""What every objective has."""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from motor_jax.config.schema import ModelConfig
from motor_jax.kernels.check import Part
from motor_jax.kernels.compute import Compute
from motor_jax.model.inputs import Pack
from motor_jax.model.tokens import TokenComposition


class CorpusSummary(NamedTuple):
    """What the network's shapes and first weights take from a corpus."""

    composition: TokenComposition
    log_rates: np.ndarray  # [pieces, tasks]: the log of each task's events a day


class HeadSizes(NamedTuple):
    pieces: int
    tasks: int
    variables: int


class Objective(nnx.Module):
    """A head over the encoder's states, with its targets, its loss and its null model.

    Its weights are stored under their attributes' names.
    """

    gives_curves: ClassVar[bool] = False  # if so, it has `hazards_per_day` and `task_vectors`
    needs_next_values: ClassVar[bool] = False  # in its packs
    kernels: ClassVar[tuple[Part, ...]] = ()  # those that are to be checked on the device

    def __init__(self, config: ModelConfig, corpus: CorpusSummary, rngs: nnx.Rngs) -> None:
        raise NotImplementedError

    @staticmethod
    def has_targets(corpus: CorpusSummary) -> bool:
        """If not, a run leaves it out of train.more_objectives."""
        return True

    def loss(
        self,
        states: Float[Array, "rows width"],
        pack: Pack,
        piece_starts_minutes: Int[Array, " pieces"],
        compute: Compute,
    ) -> tuple[Array, Array]:
        """The sum of the loss over a pack, and the number of its terms. Only `pack.has_row` may count.

        It finds its targets in the pack, whose tokens go on past each row, up to the end of the row's segment.
        """
        raise NotImplementedError

    def null_model(self) -> dict[str, Array]:
        """Weights in place of some of its first ones, under which it ignores the record. Training must beat that."""
        raise NotImplementedError

    @staticmethod
    def flops_per_row(config: ModelConfig, sizes: HeadSizes) -> float:
        """Forward and backward."""
        raise NotImplementedError

    def probe_maps(self, width: int, pieces: int) -> Float[Array, "width pieces rank"]:
        """What a probe multiplies the state by in each piece. By default it reads the state itself."""
        return jnp.eye(width)[:, None].repeat(pieces, axis=1)

    @property
    def task_vectors(self) -> Float[Array, "tasks rank"]:
        """What each task multiplies the output of `probe_maps` by."""
        raise NotImplementedError

    def hazards_per_day(self, states: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        """[rows, tasks, pieces], on the host."""
        raise NotImplementedError
