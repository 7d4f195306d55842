"""Comparisons that scale with what is compared."""

import jax
import numpy as np

from motor_jax.kernels import cases

with_gradients = jax.jit(cases.with_gradients, static_argnums=(0, 4))


def assert_close(actual, expected, tolerance):
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(
            np.float32(ours), theirs, rtol=0, atol=tolerance * max(np.abs(theirs).max(), 1)
        )
