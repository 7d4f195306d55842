"""The cross-entropy of the next code (Appendix K), one tile of rows at a time.

    loss = Σ_rows log Σ_k exp(logit_k) − mean of logit_k over the tasks that occur next

Events at one time have no order, so all the tasks of the next moment share the row's target equally.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from motor_jax.kernels.targets import NO_OCCURRENCE, Targets


def shared_among_waits(targets: Targets, position: Int[Array, " rows"]) -> Targets:
    """Lists each occurrence at every row of its token, as a quiet moment after a token has the same next code.

    A token has at most three rows: its own, one after a wait, and one at entry.
    """
    row, task, minute = targets[3:]
    follows = (position == jnp.roll(position, 1)) & ~jnp.roll(targets.ends_segment, 1)
    follows = jnp.append(follows.at[0].set(False), False)  # the last is for padding's row
    rows = [row]
    minutes = [minute]
    for _ in range(2):
        minutes.append(jnp.where(follows[rows[-1]], minute, NO_OCCURRENCE))
        rows.append(jnp.where(follows[rows[-1]], rows[-1] - 1, len(position)))
    return targets._replace(
        occurrence_row=jnp.concatenate(rows),
        occurrence_task=jnp.tile(task, 3),
        occurrence_minute=jnp.concatenate(minutes),
    )


def next_code_shares(targets: Targets) -> Float[Array, " occurrences"]:
    """Each occurrence's share of its row's target: 0 unless it is among the row's earliest."""
    is_next = _is_next(targets)
    row = targets.occurrence_row
    return is_next / jnp.maximum(jax.ops.segment_sum(is_next, row, len(targets.minute) + 1), 1)[row]


def _is_next(targets: Targets) -> Int[Array, " occurrences"]:
    """In whole numbers, which a GPU scatters with one instruction."""
    row = targets.occurrence_row
    minute = targets.occurrence_minute
    earliest = jax.ops.segment_min(minute, row, len(targets.minute) + 1)
    return ((minute == earliest[row]) & (minute != NO_OCCURRENCE)).astype(jnp.int32)


def plain_next_code(
    states: Float[Array, "rows width"],
    weights: Float[Array, "tasks width"],
    biases: Float[Array, " tasks"],
    targets: Targets,
) -> Array:
    """The twin that the tiled form is tested against."""
    log_probability = jax.nn.log_softmax(states @ weights.T + biases)
    chosen = log_probability.at[targets.occurrence_row, targets.occurrence_task].get(
        mode="fill", fill_value=0
    )
    return -(next_code_shares(targets) * chosen).sum()


def tiled_next_code(
    states: Float[Array, "rows width"],
    weights: Float[Array, "tasks width"],
    biases: Float[Array, " tasks"],
    targets: Targets,
    tile_rows: int,
) -> Array:
    """Each tile's logits are computed again for the gradient, so no more than a tile's are ever held."""
    is_next = _is_next(targets)
    weights = weights.astype(states.dtype)
    tiles = jnp.pad(states, ((0, -len(states) % tile_rows), (0, 0))).reshape(-1, tile_rows, states.shape[1])

    @jax.checkpoint
    def loss_of(tile: tuple[Array, Array]) -> Array:
        first, tile_states = tile
        logits = jnp.matmul(tile_states, weights.T, preferred_element_type=jnp.float32) + biases
        cells = jnp.zeros(logits.shape, jnp.int32).at[targets.occurrence_row - first, targets.occurrence_task]
        counts = cells.add(is_next, mode="drop", wrap_negative_indices=False)
        wanted = counts / jnp.maximum(counts.sum(axis=1, keepdims=True), 1)
        return -(wanted * jax.nn.log_softmax(logits)).sum()

    return jax.lax.map(loss_of, (jnp.arange(len(tiles)) * tile_rows, tiles)).sum()
