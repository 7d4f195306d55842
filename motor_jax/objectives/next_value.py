"""What each variable of the chart will be, given that it is measured again (as in ORA, arXiv 2602.00541).

    loss = Σ_rows Σ_variables ½ (state · w + b − z)²

There are two terms for each variable: z is its next normal score, and the mean of its next few. The sum is divided by
the rows times the tasks, as the time-to-event loss is, so values count for more where they are more of the record.
"""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from motor_jax.config.schema import ModelConfig
from motor_jax.kernels.compute import Compute
from motor_jax.kernels.products import project
from motor_jax.messages import MotorError
from motor_jax.model.blocks import FLOPS_PER_PRODUCT
from motor_jax.model.embedding import normal_weights
from motor_jax.model.encoder import state_width
from motor_jax.model.inputs import Pack
from motor_jax.model.tokens import VALUE_TARGETS
from motor_jax.objectives.objective import CorpusSummary, HeadSizes, Objective


class NextValue(Objective):
    needs_next_values = True

    def __init__(self, config: ModelConfig, corpus: CorpusSummary, rngs: nnx.Rngs) -> None:
        if not self.has_targets(corpus):
            raise MotorError("The objective next_value needs a corpus with variables. See corpus.variables.")
        width = state_width(config)
        outputs = corpus.composition.variables * len(VALUE_TARGETS)
        self.tasks = corpus.log_rates.shape[1]
        self.weights = normal_weights(rngs, (width, outputs), 0.1 * width**-0.5)
        self.biases = nnx.Param(jnp.zeros(outputs))

    @staticmethod
    def has_targets(corpus: CorpusSummary) -> bool:
        return corpus.composition.variables > 0

    def loss(
        self,
        states: Float[Array, "rows width"],
        pack: Pack,
        piece_starts_minutes: Int[Array, " pieces"],
        compute: Compute,
    ) -> tuple[Array, Array]:
        wanted = pack.next_values.reshape(len(states), -1)
        predicted = project(states.astype(compute.dtype), self.weights[...].astype(compute.dtype))
        error = predicted.astype(jnp.float32) + self.biases[...] - jnp.nan_to_num(wanted)
        rows = pack.has_row.sum(dtype=jnp.float32)
        return jnp.where(jnp.isnan(wanted), 0, error**2 / 2).sum(), rows * self.tasks

    def null_model(self) -> dict[str, Array]:
        """A normal score of 0 is the median."""
        return {"weights": 0 * self.weights[...]}

    @staticmethod
    def flops_per_row(config: ModelConfig, sizes: HeadSizes) -> float:
        return FLOPS_PER_PRODUCT * state_width(config) * sizes.variables * len(VALUE_TARGETS)
