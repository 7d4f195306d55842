"""The whole network: the encoder under an objective's head, and what the training step needs of it."""

from functools import partial

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, PRNGKeyArray

from motor_jax.config.schema import Config
from motor_jax.kernels.compute import Compute
from motor_jax.model.encoder import Encoder
from motor_jax.model.flops import encoder_work, readout_flops_per_row
from motor_jax.model.inputs import Pack
from motor_jax.model.tokens import TokenComposition
from motor_jax.objectives import objective_named
from motor_jax.training.step import LossFunction, Totals


class Motor(nnx.Module):
    """`log_rates`, [pieces, tasks], starts the biases."""

    def __init__(
        self, config: Config, composition: TokenComposition, log_rates: np.ndarray, rngs: nnx.Rngs
    ) -> None:
        self.encoder = Encoder(config.model, composition, config.corpus.wait_share > 0, rngs)
        self.head = objective_named(config.train.objective)(config.model, log_rates, rngs)


def pretraining_criterion(
    config: Config, piece_starts_minutes: np.ndarray, tasks: int, compute: Compute
) -> LossFunction:
    def loss(model: Motor, pack: Pack, dropout_key: PRNGKeyArray | None) -> Totals:
        states = model.encoder(pack.tokens, pack.rows, compute, dropout_key)
        return {"loss": model.head.loss(states, pack, jnp.asarray(piece_starts_minutes), compute)}

    work = partial(pack_work, config=config, pieces=len(piece_starts_minutes), tasks=tasks)
    return LossFunction(loss, work, scales_loss=compute.dtype == jnp.float16)


def pack_work(pack: Pack, config: Config, pieces: int, tasks: int) -> dict[str, Array]:
    """A pack's tokens, its room for them, and its useful FLOPs."""
    rows = jnp.count_nonzero(pack.targets.follow_up_minutes).astype(jnp.float32)
    head = rows * objective_named(config.train.objective).flops_per_row(config.model, pieces, tasks)
    work = encoder_work(pack.tokens, config.model)
    return work | {"flops": work["flops"] + head + rows * readout_flops_per_row(config.model)}
