"""Random inputs for the kernels, and comparisons that scale with what is compared."""

import jax
import jax.numpy as jnp
import numpy as np

from motor_jax.kernels.likelihood import Head
from motor_jax.kernels.targets import NO_OCCURRENCE, Targets


def likelihood_case(rows, pieces, tasks, rank, seed=0, used=None):
    """Segments of about 20 rows, and a task 0 that recurs at every row."""
    rng, used = np.random.default_rng(seed), rows - 3 if used is None else used
    real = np.arange(rows) < used
    minute = np.cumsum(rng.integers(1, 2_000, rows))
    row = np.sort(np.concatenate([np.arange(used), rng.integers(max(used, 1), size=3 * used)]))
    task = np.where(np.diff(row, prepend=-1) > 0, 0, rng.integers(tasks, size=len(row)))
    targets = Targets(
        minute=np.int32(minute * real),
        follow_up_minutes=np.int32((minute[-1] + 2_000 - minute) * real),
        ends_segment=(rng.random(rows) < 0.05) | (np.arange(rows) >= used - 1),
        occurrence_row=np.int32([*row, rows, rows]),
        occurrence_task=np.int32([*task, 0, 0]),
        occurrence_minute=np.int32([*(minute[row] + rng.integers(0, 1_000, len(row))), *[NO_OCCURRENCE] * 2]),
    )
    head = Head(
        states=rng.normal(size=(rows, pieces, rank)),
        weights=rng.normal(size=(tasks, rank)) * 0.5 / rank**0.5,
        biases=rng.normal(size=(pieces, tasks)) - 4,
    )
    starts = np.int32([0, *np.sort(rng.choice(np.arange(1, 20_000), pieces - 1, replace=False))])
    return jax.tree.map(jnp.float32, head), jax.tree.map(jnp.asarray, targets), jnp.asarray(starts)


def attention_case(tokens, heads, width, seed=0):
    rng = np.random.default_rng(seed)
    query, key, value, cotangent = jnp.float32(rng.normal(size=(4, tokens, heads, width)))
    return (query, key, value), jnp.int32(np.cumsum(rng.random(tokens) < 4 / tokens)), cotangent


def with_gradients(attention, inputs, segment, cotangent, window):
    @jax.jit
    def both(*inputs):
        mixed, backward = jax.vjp(lambda *inputs: attention(*inputs, segment, window), *inputs)
        return mixed, backward(cotangent.astype(mixed.dtype))

    return both(*inputs)


def assert_close(actual, expected, tolerance):
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(
            np.float32(ours), theirs, rtol=0, atol=tolerance * max(np.abs(theirs).max(), 1)
        )
