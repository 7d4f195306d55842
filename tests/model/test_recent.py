import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from motor_jax.model.inputs import Rows, Tokens
from motor_jax.model.running_sums import plain_recent_sums, recent_sums


def inputs(segment, day, position, wait_days):
    tokens = Tokens(*[None] * len(Tokens._fields))._replace(segment=segment, minute=1_440 * day)
    return tokens, Rows(position, None, np.float32(wait_days), None)


def test_a_window_ends_at_the_row_and_holds_no_other_segment_and_nothing_later():
    x = np.float32([1, 10, 100, 1_000, 5, 50])[:, None]
    given = inputs(
        np.array([0] * 4 + [1] * 2), np.array([0, 5, 10, 11, 0, 1]), np.array([2, 2, 4]), [0, 6, 0]
    )
    sums = jax.jit(recent_sums, static_argnums=(3, 4))(x, *given, (6, 100), 8)
    assert sums[..., 0].tolist() == [[110, 111], [0, 111], [5, 5]]


@pytest.mark.parametrize("most", [1, 8, 500])
def test_the_running_sum_equals_its_plain_twin(most):
    rng = np.random.default_rng(most)
    segment = np.sort(rng.integers(5, size=200))
    day = np.sort(1_000 * segment + rng.integers(40, size=200)) % 1_000
    given = inputs(segment, day, rng.integers(200, size=90), rng.integers(-1, 9, size=90))
    x = rng.normal(size=(200, 3)).astype(np.float32)
    fast, plain = (
        jax.jit(own, static_argnums=(3, 4))(x, *given, (1, 7, 36_500), most)
        for own in (recent_sums, plain_recent_sums)
    )
    assert_allclose(fast, plain, atol=1e-5)
