import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from motor_jax.model.running_sums import latest_sums, plain_latest_sums


def test_each_codes_latest_token_is_carried_forward_within_its_segment_and_window():
    x = np.float32([1, 10, 100, 1_000, 10_000, 5])
    code = np.array([1, 2, 1, 3, 3, 3])
    segment = np.array([0] * 5 + [1])
    sums = jax.jit(latest_sums, static_argnums=3)(x[:, None], code, segment, 3)
    assert sums[:, 0].tolist() == [1, 11, 110, 1_110, 10_100, 5]


@pytest.mark.parametrize("window", [1, 7, 500])
def test_the_running_sum_equals_its_plain_twin(window):
    rng = np.random.default_rng(window)
    inputs = (
        rng.normal(size=(200, 3)).astype(np.float32),
        rng.integers(9, size=200),
        np.sort(rng.integers(5, size=200)),
    )
    fast, plain = (
        jax.jit(own, static_argnums=3)(*inputs, window) for own in (latest_sums, plain_latest_sums)
    )
    assert_allclose(fast, plain, atol=1e-5)
