from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from motor_jax.kernels.sums import rows_at, running_sums, scattered_sums, sorted_sums, sums_by


@pytest.mark.parametrize(("rows", "size"), [(0, 3), (1, 1), (128, 5), (1_000, 700)])
def test_sorted_sums_equal_a_scatters_where_runs_span_blocks_or_are_absent(rows, size):
    rng = np.random.default_rng(0)
    index = (rng.zipf(1.5, rows) % (size + 2)).astype(np.int32)  # some are past the end
    x = rng.normal(size=(rows, 3)).astype(np.float32)
    found = jax.jit(sorted_sums, static_argnums=2)(x, index, size)
    assert_allclose(found, scattered_sums(x, index, size), atol=1e-4)


def test_a_rare_index_loses_no_digits_to_a_common_one():
    x = np.append(np.full(999, 1e6), 1e-6).astype(np.float32)[:, None]
    index = np.repeat([0, 1], [999, 1])
    assert jax.jit(sorted_sums, static_argnums=2)(x, index, 3)[1:, 0].tolist() == [x[-1, 0], 0]


def test_gradients_are_those_of_indexing_and_of_a_scatter():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(70, 3)).astype(np.float32)
    index = rng.integers(12, size=70)

    @partial(jax.jit, static_argnums=(0, 1, 2))
    def gradient(take, add, run):
        return jax.grad(lambda x: (take(run(add(x, index, 10)), index.reshape(7, 10) % 10) ** 2).sum())(x)

    plain = gradient(lambda table, at: table[at], scattered_sums, partial(jax.numpy.cumsum, axis=0))
    assert_allclose(gradient(rows_at, sums_by, running_sums), plain, rtol=1e-4, atol=1e-3)


def test_running_sums_equal_numpys():
    x = np.random.default_rng(0).normal(size=(101, 2)).astype(np.float32)
    assert_allclose(jax.jit(running_sums)(x), x.cumsum(axis=0), atol=1e-5)
