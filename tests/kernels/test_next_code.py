from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from motor_jax.kernels.next_code import next_code_shares, plain_next_code, shared_among_waits, tiled_next_code
from motor_jax.kernels.targets import NO_OCCURRENCE, Targets


def targets_of(rows, row, task, minute):
    unused = np.zeros(rows, np.int32)
    return Targets(
        unused, unused, unused.astype(bool), *(np.array(own, np.int32) for own in (row, task, minute))
    )


def test_the_tasks_of_the_next_moment_share_a_row():
    targets = targets_of(3, [0, 0, 0, 2, 3], [1, 2, 3, 1, 0], [5, 5, 9, 20, NO_OCCURRENCE])
    assert_allclose(next_code_shares(targets), [0.5, 0.5, 0, 1, 0])


@pytest.mark.parametrize("tile_rows", [8, 64])
def test_tiles_give_the_plain_loss_and_gradients(tile_rows):
    rng = np.random.default_rng(0)
    targets = targets_of(
        29, np.sort(rng.integers(29, size=60)), rng.integers(11, size=60), rng.integers(3, size=60)
    )
    inputs = [rng.normal(size=shape).astype(np.float32) for shape in [(29, 6), (11, 6), (11,)]]
    plain, tiled = (
        jax.jit(jax.value_and_grad(loss, (0, 1, 2)))(*inputs, targets)
        for loss in (plain_next_code, partial(tiled_next_code, tile_rows=tile_rows))
    )
    jax.tree.map(partial(assert_allclose, rtol=1e-4, atol=1e-5), tiled, plain)


def test_all_the_logits_are_never_held_at_once():
    rows = 8_192
    tasks = 4_096
    shapes = [jax.ShapeDtypeStruct(shape, np.float32) for shape in [(rows, 16), (tasks, 16), (tasks,)]]
    gradient = jax.jit(jax.grad(partial(tiled_next_code, tile_rows=128), (0, 1, 2)))
    compiled = gradient.lower(*shapes, targets_of(rows, [0], [0], [1])).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < rows * tasks * 4 / 8


def test_a_quiet_moment_does_not_take_the_target_from_the_token_before_it():
    """Rows 1 and 2 are waits after the token of row 0. Row 4 opens another segment, and row 5 is padding."""
    targets = Targets(
        minute=jnp.array([0, 1, 2, 9, 0, 0]),
        follow_up_minutes=jnp.array([20, 19, 18, 11, 20, 0]),
        ends_segment=jnp.array([False, False, False, True, True, True]),
        occurrence_row=jnp.array([2, 2, 4, 6]),
        occurrence_task=jnp.array([0, 1, 2, 0]),
        occurrence_minute=jnp.array([9, 9, 5, NO_OCCURRENCE]),
    )
    shared = shared_among_waits(targets, jnp.array([1, 1, 1, 2, 4, 0]))
    shares = jnp.zeros((6, 3)).at[shared.occurrence_row, shared.occurrence_task].add(next_code_shares(shared))
    assert shares.tolist() == [[0.5, 0.5, 0]] * 3 + [[0, 0, 0], [0, 0, 1], [0, 0, 0]]
