"""The whole network: the encoder under a low-rank piecewise exponential head, or a next-code one."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from motor_jax.config import Config, ModelConfig
from motor_jax.kernels.compute import Compute
from motor_jax.kernels.likelihood import Head
from motor_jax.kernels.next_code import next_code_shares, shared_among_waits
from motor_jax.kernels.tile import MAX_LOG_HAZARD
from motor_jax.model.demographics import state_width
from motor_jax.model.encoder import Encoder, normal_weights
from motor_jax.model.inputs import Pack
from motor_jax.model.tokens import Blends


class HazardHead(nnx.Module):
    """log λ = M_p · β_k + b_kp, in events a day, where M_p is a linear map of the state."""

    def __init__(self, config: ModelConfig, log_rates: np.ndarray, rngs: nnx.Rngs) -> None:
        pieces, tasks = log_rates.shape
        width = state_width(config)
        rank = config.piece_width
        self.drift = config.piece_drift
        self.shared = normal_weights(rngs, (width, rank), width**-0.5)
        self.pieces = nnx.Param(jnp.zeros((width, pieces, rank)))
        self.tasks = normal_weights(rngs, (tasks, rank), 0.1 * rank**-0.5)
        self.biases = nnx.Param(jnp.asarray(log_rates, jnp.float32))

    @property
    def maps(self) -> Float[Array, "width pieces rank"]:
        """Most risk factors hold at every horizon, so the pieces share one map and drift from it slowly."""
        return self.shared[...][:, None] + self.drift * self.pieces[...]

    def __call__(self, state: Float[Array, "rows width"], dtype: DTypeLike) -> Head:
        states = jnp.einsum("rw,wpd->rpd", state.astype(dtype), self.maps.astype(dtype))
        return Head(states, self.tasks[...], self.biases[...])

    def hazards_per_day(self, states: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        """[rows, tasks, pieces], on the host."""
        weights = np.einsum(
            "wpd,kd->wkp", np.asarray(self.maps, float), np.asarray(self.tasks[...])[tasks], optimize=True
        )
        # Not a BLAS product, whose rounding depends on a row's place and would break ties.
        linear = (
            np.einsum("rw,wkp->rkp", states.astype(float), weights) + np.asarray(self.biases[...]).T[tasks]
        )
        return np.exp(np.minimum(linear, MAX_LOG_HAZARD))


class NextCodeHead(nnx.Module):
    """logit_k = state · E_k + b_k"""

    def __init__(self, width: int, log_rates: np.ndarray, rngs: nnx.Rngs) -> None:
        self.piece_count, tasks = log_rates.shape
        self.tasks = normal_weights(rngs, (tasks, width), 0.1 * width**-0.5)
        self.biases = nnx.Param(jnp.asarray(log_rates.mean(axis=0), jnp.float32))

    @property
    def maps(self) -> Float[Array, "width pieces width"]:
        """A probe reads the final state itself, in every piece."""
        return jnp.eye(self.tasks.shape[1])[:, None].repeat(self.piece_count, axis=1)


class Motor(nnx.Module):
    """`log_rates`, [pieces, tasks], starts the biases."""

    def __init__(self, config: Config, blends: Blends, log_rates: np.ndarray, rngs: nnx.Rngs) -> None:
        self.encoder = Encoder(config.model, blends, config.corpus.wait_share > 0, rngs)
        self.head: Any = (
            NextCodeHead(state_width(config.model), log_rates, rngs)
            if config.train.objective == "next_code"
            else HazardHead(config.model, log_rates, rngs)
        )


def time_to_event_loss(
    model: Motor,
    pack: Pack,
    dropout_key: PRNGKeyArray | None,
    *,
    piece_starts_minutes: np.ndarray,
    compute: Compute,
) -> dict[str, tuple[Array, Array]]:
    """The negative log likelihood summed over a pack's rows and tasks, and how many of those there are."""
    head = model.head(model.encoder(pack.tokens, pack.rows, compute, dropout_key), compute.dtype)
    rows = jnp.count_nonzero(pack.targets.follow_up_minutes).astype(jnp.float32)
    return {
        "loss": (
            compute.likelihood(head, pack.targets, jnp.asarray(piece_starts_minutes)),
            rows * len(head.weights),
        )
    }


def next_code_loss(
    model: Motor, pack: Pack, dropout_key: PRNGKeyArray | None, *, compute: Compute
) -> dict[str, tuple[Array, Array]]:
    """The cross-entropy summed over the rows that a task follows, and how many of those there are."""
    states = model.encoder(pack.tokens, pack.rows, compute, dropout_key).astype(compute.dtype)
    targets = shared_among_waits(pack.targets, pack.rows.position)
    total = compute.next_code(states, model.head.tasks[...], model.head.biases[...], targets)
    return {"loss": (total, next_code_shares(targets).sum())}
