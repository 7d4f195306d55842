"""What pretraining minimises."""

from functools import partial

import jax.numpy as jnp
import numpy as np

from motor_jax.config import Config
from motor_jax.kernels.compute import Compute
from motor_jax.model.flops import pack_work
from motor_jax.model.motor import next_code_loss, time_to_event_loss
from motor_jax.training.step import Objective


def pretraining_objective(
    config: Config, piece_starts_minutes: np.ndarray, tasks: int, compute: Compute
) -> Objective:
    loss = partial(time_to_event_loss, piece_starts_minutes=piece_starts_minutes, compute=compute)
    return Objective(
        loss=partial(next_code_loss, compute=compute) if config.train.objective == "next_code" else loss,
        work=partial(pack_work, config=config, pieces=len(piece_starts_minutes), tasks=tasks),
        scales_loss=compute.dtype == jnp.float16,
    )
