"""What pretraining minimises."""

from functools import partial

import jax.numpy as jnp
import numpy as np

from motor_jax.config import Config
from motor_jax.kernels.compute import Compute
from motor_jax.model.flops import pack_work
from motor_jax.model.motor import time_to_event_loss
from motor_jax.training.step import Objective


def time_to_event(
    config: Config, piece_starts_minutes: np.ndarray, tasks: int, compute: Compute
) -> Objective:
    return Objective(
        loss=partial(time_to_event_loss, piece_starts_minutes=piece_starts_minutes, compute=compute),
        work=partial(pack_work, config=config.model, pieces=len(piece_starts_minutes), tasks=tasks),
        scales_loss=compute.dtype == jnp.float16,
    )
