"""Random inputs for the kernels."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from motor_jax.kernels.likelihood import Head
from motor_jax.kernels.targets import NO_OCCURRENCE, Targets


def likelihood_case(
    rows: int, pieces: int, tasks: int, rank: int, seed: int = 0, used: int | None = None
) -> tuple[Head, Targets, Array]:
    """Segments of about 20 rows, and a task 0 that recurs at every row. The rows after `used` are padding."""
    rng = np.random.default_rng(seed)
    used = rows - 3 if used is None else used
    real = np.arange(rows) < used
    minute = np.cumsum(rng.integers(1, 2_000, rows))
    row = np.sort(np.concatenate([np.arange(used), rng.integers(max(used, 1), size=3 * used)]))
    task = np.where(np.diff(row, prepend=-1) > 0, 0, rng.integers(tasks, size=len(row)))
    targets = Targets(
        minute=_integers(minute * real),
        follow_up_minutes=_integers((minute[-1] + 2_000 - minute) * real),
        ends_segment=jax.device_put((rng.random(rows) < 0.05) | (np.arange(rows) >= used - 1)),
        occurrence_row=_integers([*row, rows, rows]),
        occurrence_task=_integers([*task, 0, 0]),
        occurrence_minute=_integers(
            [*(minute[row] + rng.integers(0, 1_000, len(row))), *[NO_OCCURRENCE] * 2]
        ),
    )
    head = Head(
        states=_floats(rng.normal(size=(rows, pieces, rank))),
        weights=_floats(rng.normal(size=(tasks, rank)) * 0.5 / rank**0.5),
        biases=_floats(rng.normal(size=(pieces, tasks)) - 4),
    )
    starts = [0, *np.sort(rng.choice(np.arange(1, 20_000), pieces - 1, replace=False))]
    return head, targets, _integers(starts)


def attention_case(tokens: int, heads: int, width: int, seed: int = 0) -> tuple[list[Array], Array, Array]:
    """Queries, keys and values; about four segments; and a gradient by the result."""
    rng = np.random.default_rng(seed)
    *inputs, cotangent = map(_floats, rng.normal(size=(4, tokens, heads, width)))
    return inputs, _integers(np.cumsum(rng.random(tokens) < 4 / tokens)), cotangent


def with_gradients(
    attention: Callable[..., Array], inputs: list[Array], segment: Array, cotangent: Array, window: int
) -> tuple[Array, tuple[Array, ...]]:
    mixed, backward = jax.vjp(lambda *inputs: attention(*inputs, segment, window), *inputs)
    return mixed, backward(cotangent.astype(mixed.dtype))


def _integers(values: Any) -> Array:
    return jax.device_put(np.asarray(values, np.int32))


def _floats(values: np.ndarray) -> Array:
    return jax.device_put(values.astype(np.float32))
