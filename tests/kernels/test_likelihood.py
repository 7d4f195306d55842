from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from motor_jax.kernels.cases import likelihood_case
from motor_jax.kernels.likelihood import fused_likelihood
from motor_jax.kernels.targets import by_halves, row_by_row
from motor_jax.objectives.time_to_event import plain_likelihood
from tests.kernels.cases import assert_close


def loss_and_grads(likelihood, case):
    return jax.jit(jax.value_and_grad(lambda *case: 0.5 * likelihood(*case)))(*case)


@pytest.mark.parametrize(
    ("shape", "tile_rows", "fixed_loops"),
    [
        ((64, 4, 16, 8), 16, False),
        ((101, 3, 37, 5), 8, False),
        ((7, 1, 1, 1), 128, False),
        ((300, 8, 50, 16), 128, False),
        ((101, 3, 37, 5, 0, 60), 16, True),
    ],
)
def test_fused_loss_and_gradients_equal_the_plain_twins(shape, tile_rows, fixed_loops):
    case = likelihood_case(*shape)
    fused = partial(fused_likelihood, tile_rows=tile_rows, fixed_loops=fixed_loops)
    expected = loss_and_grads(plain_likelihood, case)
    assert_close(loss_and_grads(fused, case), expected, 1e-5)
    assert_close(0.5 * jax.jit(fused)(*case), expected[0], 1e-5)


@pytest.mark.parametrize(("dtype", "tolerance"), [(jnp.bfloat16, 1e-2), (jnp.float16, 2e-3)])
def test_16_bit_matmuls_stay_close_even_for_a_task_that_keeps_recurring(dtype, tolerance):
    head, *rest = likelihood_case(200, 4, 20, 16)
    head = head._replace(biases=head.biases.at[:, 0].set(1.0))
    narrow = head._replace(states=head.states.astype(dtype))
    assert_close(
        loss_and_grads(fused_likelihood, (narrow, *rest)),
        loss_and_grads(plain_likelihood, (head, *rest)),
        tolerance,
    )


def test_a_pack_with_no_target_has_no_loss_and_no_gradient():
    assert not any(
        map(np.any, jax.tree.leaves(loss_and_grads(fused_likelihood, likelihood_case(32, 2, 4, 4, used=0))))
    )


def test_a_huge_logit_does_not_overflow_and_is_pulled_back():
    head, *rest = likelihood_case(32, 2, 4, 4)
    case = (head._replace(biases=head.biases + 500), *rest)
    loss, grads = loss_and_grads(fused_likelihood, case)
    assert np.isfinite(loss)
    assert (grads.biases[0] > 0).all()
    assert_close((loss, grads), loss_and_grads(plain_likelihood, case), 1e-5)


def test_the_accelerators_running_minimum_equals_the_cpus():
    rng = np.random.default_rng(0)
    case = rng.integers(1_000, size=(77, 9)), rng.random(77) < 0.1, rng.integers(300, size=9)
    np.testing.assert_array_equal(jax.jit(by_halves)(*case), jax.jit(row_by_row)(*case))
