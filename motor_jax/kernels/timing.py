"""Timing compiled programs side by side, and the bare matmuls that they are measured against."""

import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

_LEAST_ROUNDS = 3
_MOST_ROUNDS = 25


class Timed(NamedTuple):
    call: Callable[[], Any]
    flops: float  # useful ones, in one call


def median_seconds(contenders: Mapping[str, Timed], enough_seconds: float = 20) -> dict[str, float]:
    """Contenders take turns, so that a machine's slow minute slows them all."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for contender in contenders.values():
        jax.block_until_ready(contender.call())
    for done in range(_MOST_ROUNDS):
        if done >= _LEAST_ROUNDS and sum(map(sum, seconds.values())) > enough_seconds:
            break
        for name, contender in contenders.items():
            started = time.perf_counter()
            jax.block_until_ready(contender.call())
            seconds[name].append(time.perf_counter() - started)
    return {name: float(np.median(rounds)) for name, rounds in seconds.items()}


def bare_matmuls(rows: int, inner: int, columns: int, dtype: Any, flops: float) -> Timed:
    """The three matmuls of a [rows, inner] × [inner, columns] layer, repeated to about that many FLOPs.

    Every operand is already laid out as a matmul likes it best, which no real layer's are.
    """
    shapes = [(rows, inner, columns), (rows, columns, inner), (inner, rows, columns)]
    pairs = [(random_array((m, k), dtype), random_array((k, n), dtype)) for m, k, n in shapes]
    multiply = jax.jit(lambda pairs: [a @ b for a, b in pairs])
    once = 6.0 * rows * inner * columns
    repeats = max(1, round(flops / once))

    def call() -> Any:
        products = multiply(pairs)
        for _ in range(repeats - 1):  # one call is always queued, so that a device never waits for Python
            previous = products
            products = multiply(pairs)
            jax.block_until_ready(previous)
        return products

    return Timed(call, repeats * once)


def random_array(shape: tuple[int, ...], dtype: Any, scale: float = 1.0) -> jax.Array:
    return jnp.asarray(np.random.default_rng(shape).standard_normal(shape, np.float32) * scale, dtype)


def compiled(function: Callable[..., Any], *arguments: Any) -> Any:
    return jax.jit(function).lower(*arguments).compile()


def temporary_bytes(program: Any) -> int:
    return int(program.memory_analysis().temp_size_in_bytes)


def relative_error(actual: Any, expected: Any) -> float:
    """The largest error in any array, as a share of that array's largest value."""
    pairs = zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True)
    errors = [np.abs(np.float32(a) - np.float32(e)).max() / np.abs(np.float32(e)).max() for a, e in pairs]
    return float(np.max(errors))  # which, unlike `max`, never passes over a NaN
