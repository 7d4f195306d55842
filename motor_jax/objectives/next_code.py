"""The objective that the paper compares with (Appendix K): which task occurs next.

    loss = −Σ_rows Σ_k share_k log softmax(state · E_k + b_k)

E_k is task k's vector and b_k its bias. Events at one time have no order, so the tasks of the next moment share a row's
target equally.
"""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from motor_jax.config.schema import ModelConfig
from motor_jax.kernels.compute import Compute
from motor_jax.kernels.next_code import next_code_shares, shared_among_waits
from motor_jax.kernels.targets import NO_OCCURRENCE
from motor_jax.model.blocks import FLOPS_PER_PRODUCT
from motor_jax.model.embedding import normal_weights
from motor_jax.model.encoder import state_width
from motor_jax.model.inputs import Pack
from motor_jax.objectives.objective import CorpusSummary, HeadSizes, Objective


class NextCode(Objective):
    def __init__(self, config: ModelConfig, corpus: CorpusSummary, rngs: nnx.Rngs) -> None:
        width = state_width(config)
        self.tasks = normal_weights(rngs, (corpus.log_rates.shape[1], width), 0.1 * width**-0.5)
        self.biases = nnx.Param(jnp.asarray(corpus.log_rates.mean(axis=0), jnp.float32))

    def loss(
        self,
        states: Float[Array, "rows width"],
        pack: Pack,
        piece_starts_minutes: Int[Array, " pieces"],
        compute: Compute,
    ) -> tuple[Array, Array]:
        targets = pack.targets
        row_minute = targets.minute.at[targets.occurrence_row].get(mode="clip")
        is_past = targets.occurrence_minute < row_minute  # a first occurrence that has already been
        targets = targets._replace(
            occurrence_minute=jnp.where(is_past, NO_OCCURRENCE, targets.occurrence_minute)
        )
        targets = shared_among_waits(targets, pack.rows.position)
        total = compute.next_code(states.astype(compute.dtype), self.tasks[...], self.biases[...], targets)
        return total, next_code_shares(targets).sum()

    def null_model(self) -> dict[str, Array]:
        """Each bias starts at its task's rate."""
        return {"tasks": 0 * self.tasks[...]}

    @staticmethod
    def flops_per_row(config: ModelConfig, sizes: HeadSizes) -> float:
        return FLOPS_PER_PRODUCT * state_width(config) * sizes.tasks
