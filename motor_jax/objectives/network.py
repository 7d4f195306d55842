"""The whole network: the encoder under a weighted list of heads, and what the training step needs of it."""

from functools import partial

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, PRNGKeyArray

from motor_jax.config.schema import Config
from motor_jax.kernels.check import Part
from motor_jax.kernels.compute import Compute
from motor_jax.model.blocks import block_named
from motor_jax.model.encoder import Encoder, encoder_work, shortcut_flops_per_row
from motor_jax.model.inputs import Pack
from motor_jax.objectives import objective_named
from motor_jax.objectives.objective import CorpusSummary, HeadSizes, Objective
from motor_jax.training.step import LossFunction, Parameters, Totals


class Motor(nnx.Module):
    """`head` is that of train.objective, which probes and forecasts read. `more_heads` only help to train."""

    def __init__(self, config: Config, corpus: CorpusSummary, rngs: nnx.Rngs) -> None:
        self.encoder = Encoder(config.model, corpus.composition, config.corpus.wait_share > 0, rngs)
        self.objective, *others = config.train.head_weights
        self.head = objective_named(self.objective)(config.model, corpus, rngs)
        kinds = {name: objective_named(name) for name in others}
        self.more_heads = nnx.Dict(
            {
                name: kind(config.model, corpus, rngs)
                for name, kind in kinds.items()
                if kind.has_targets(corpus)
            }
        )

    @property
    def heads(self) -> dict[str, Objective]:
        return {self.objective: self.head, **self.more_heads}

    def null_model(self) -> Parameters:
        """Weights in place of some of its first ones, under which no head heeds the record."""
        paths = {"head": self.head} | {f"more_heads.{name}": head for name, head in self.more_heads.items()}
        return {
            f"{path}.{name}": value
            for path, head in paths.items()
            for name, value in head.null_model().items()
        }


def pretraining_loss(
    config: Config, piece_starts_minutes: np.ndarray, tasks: int, compute: Compute
) -> LossFunction:
    def loss(model: Motor, pack: Pack, dropout_key: PRNGKeyArray | None) -> Totals:
        states = model.encoder(pack.tokens, pack.rows, compute, dropout_key)
        return head_losses(model.heads, config, states, pack, piece_starts_minutes, compute)

    work = partial(pack_work, config=config, pieces=len(piece_starts_minutes), tasks=tasks)
    return LossFunction(loss, work, scales_loss=compute.dtype == jnp.float16)


def head_losses(
    heads: dict[str, Objective],
    config: Config,
    states: Array,
    pack: Pack,
    piece_starts_minutes: np.ndarray,
    compute: Compute,
) -> Totals:
    totals = {}
    for name, head in heads.items():
        total, terms = head.loss(states, pack, jnp.asarray(piece_starts_minutes), compute)
        totals[f"{name}_loss" if len(heads) > 1 else "loss"] = config.train.head_weights[name] * total, terms
    return totals


def pack_work(pack: Pack, config: Config, pieces: int, tasks: int) -> dict[str, Array]:
    """A pack's tokens, its capacity for them, and its useful FLOPs."""
    heads = map(objective_named, config.train.head_weights)
    sizes = HeadSizes(pieces, tasks, variables=pack.next_values.shape[1])
    per_row = shortcut_flops_per_row(config.model) + sum(
        head.flops_per_row(config.model, sizes) for head in heads
    )
    rows = pack.has_row.sum(dtype=jnp.float32)
    work = encoder_work(pack.tokens, config.model)
    return work | {"flops": work["flops"] + rows * per_row}


def needs_next_values(config: Config) -> bool:
    return any(objective_named(name).needs_next_values for name in config.train.head_weights)


def kernels_of(config: Config) -> list[Part]:
    """Those that pretraining uses."""
    of_heads = [part for name in config.train.head_weights for part in objective_named(name).kernels]
    return list(dict.fromkeys([*of_heads, *block_named(config.model.block).kernels]))
