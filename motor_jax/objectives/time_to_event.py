"""MOTOR's objective: the piecewise exponential likelihood of the time to each task's next occurrence.

    loss = Σ λU − δ log λ,    log λ = M_p · β_k + b_kp

The sum is over rows, pieces p and tasks k. λ is the hazard in events a day, U the days at risk in the piece, and δ is 1
if the occurrence fell in it. M_p is a linear map of the state, β_k the task's vector, and b_kp its bias.

To change the loss, edit `likelihood_term` and set train.likelihood=plain.
"""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from motor_jax.config.schema import ModelConfig
from motor_jax.kernels.check import Part
from motor_jax.kernels.compute import Compute, Plain
from motor_jax.kernels.likelihood import Head
from motor_jax.kernels.products import project
from motor_jax.kernels.targets import Targets, dense_targets
from motor_jax.kernels.tile import MAX_LOG_HAZARD, computes_term
from motor_jax.messages import MotorError
from motor_jax.model.blocks import FLOPS_PER_PRODUCT
from motor_jax.model.embedding import normal_weights
from motor_jax.model.encoder import state_width
from motor_jax.model.inputs import Pack
from motor_jax.objectives.objective import CorpusSummary, HeadSizes, Objective


def likelihood_term(
    log_hazard: Float[Array, "*shape"], event: Array, exposure_days: Float[Array, "*shape"]
) -> Float[Array, "*shape"]:
    """λU − δ log λ. Above a cap, λ grows linearly with `log_hazard`, so that it cannot overflow."""
    capped = jnp.where(log_hazard < MAX_LOG_HAZARD, log_hazard, MAX_LOG_HAZARD)
    hazard = jnp.exp(capped) * (1 + (log_hazard - capped))
    return hazard * exposure_days - event * log_hazard


def plain_likelihood(head: Head, targets: Targets, piece_starts_minutes: Int[Array, " pieces"]) -> Array:
    """The formula as it is written, for autodiff. It holds every term at once, which the fused kernels never do."""
    event, exposure_days = dense_targets(targets, piece_starts_minutes, len(head.weights))
    log_hazard = jnp.einsum("rpd,kd->rpk", head.states.astype(jnp.float32), head.weights) + head.biases
    return likelihood_term(log_hazard, event, exposure_days).sum()


PLAIN = Plain(plain_likelihood=plain_likelihood)  # what the kernels are checked against


def likelihood_flops_per_row(config: ModelConfig, pieces: int, tasks: int) -> float:
    return FLOPS_PER_PRODUCT * pieces * tasks * config.piece_width


class TimeToEvent(Objective):
    gives_curves = True
    kernels: ClassVar[tuple[Part, ...]] = ("likelihood",)

    def __init__(self, config: ModelConfig, corpus: CorpusSummary, rngs: nnx.Rngs) -> None:
        pieces, tasks = corpus.log_rates.shape
        width = state_width(config)
        rank = config.piece_width
        self.drift = config.piece_drift
        self.shared = normal_weights(rngs, (width, rank), width**-0.5)
        self.pieces = nnx.Param(jnp.zeros((width, pieces, rank)))
        self.tasks = normal_weights(rngs, (tasks, rank), 0.1 * rank**-0.5)
        self.biases = nnx.Param(jnp.asarray(corpus.log_rates, jnp.float32))

    @property
    def maps(self) -> Float[Array, "width pieces rank"]:
        """From the state to M_p. Most risk factors hold at every horizon, so the pieces drift from one shared map."""
        return self.shared[...][:, None] + self.drift * self.pieces[...]

    def factors(self, states: Float[Array, "rows width"], dtype: DTypeLike) -> Head:
        """M_p, β and b."""
        maps = self.maps.astype(dtype)
        by_piece = project(states.astype(dtype), maps.reshape(len(maps), -1))
        return Head(by_piece.reshape(-1, *maps.shape[1:]), self.tasks[...], self.biases[...])

    def loss(
        self,
        states: Float[Array, "rows width"],
        pack: Pack,
        piece_starts_minutes: Int[Array, " pieces"],
        compute: Compute,
    ) -> tuple[Array, Array]:
        if compute.fuses_likelihood and not computes_term(likelihood_term):
            raise MotorError(
                "The fused kernels do not compute the edited likelihood. Set train.likelihood=plain."
            )
        likelihood = compute.likelihood if compute.fuses_likelihood else plain_likelihood
        head = self.factors(states, compute.dtype)
        rows = pack.has_row.sum(dtype=jnp.float32)
        return likelihood(head, pack.targets, piece_starts_minutes), rows * len(head.weights)

    def null_model(self) -> dict[str, Array]:
        """Each bias starts at its task's rate."""
        return {"tasks": 0 * self.tasks[...]}

    @staticmethod
    def flops_per_row(config: ModelConfig, sizes: HeadSizes) -> float:
        pieces, tasks, _ = sizes
        to_pieces = FLOPS_PER_PRODUCT * state_width(config) * pieces * config.piece_width
        return to_pieces + likelihood_flops_per_row(config, pieces, tasks)

    def probe_maps(self, width: int, pieces: int) -> Float[Array, "width pieces rank"]:
        return self.maps

    @property
    def task_vectors(self) -> Float[Array, "tasks rank"]:
        return self.tasks[...]

    def hazards_per_day(self, states: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        vectors = np.asarray(self.tasks.get_value())[tasks].astype(float)
        # No BLAS product of the states, whose rounding depends on a row's place and would break ties.
        maps = np.asarray(self.maps, float)
        if len(tasks) > maps.shape[2]:
            effects = np.einsum("rpd,kd->rkp", np.einsum("rw,wpd->rpd", states.astype(float), maps), vectors)
        else:
            effects = np.einsum("rw,wkp->rkp", states.astype(float), np.einsum("wpd,kd->wkp", maps, vectors))
        log_hazard = effects + np.asarray(self.biases.get_value()).T[tasks]
        return np.exp(np.minimum(log_hazard, MAX_LOG_HAZARD))
