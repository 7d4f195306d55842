"""Two-dimensional matmuls that sum in float32: the only kind that every Pallas back end lowers."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def times(a: Float[Array, "m k"], b: Float[Array, "k n"]) -> Float[Array, "m n"]:
    return jax.lax.dot_general(a, b, (((1,), (0,)), ((), ())), preferred_element_type=jnp.float32)


def times_transpose(a: Float[Array, "m k"], b: Float[Array, "n k"]) -> Float[Array, "m n"]:
    return jax.lax.dot_general(a, b, (((1,), (1,)), ((), ())), preferred_element_type=jnp.float32)


def padded_to(x: Array, *multiples: int) -> Array:
    """With zeros after each axis, up to a multiple of its number."""
    return jnp.pad(x, [(0, -size % multiple) for size, multiple in zip(x.shape, multiples, strict=True)])


def exactly(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """With float32 matmuls at full precision, for what users read.

    By default a GPU rounds their inputs to three digits, and a TPU to two.
    """

    @wraps(function)
    def exact(*arguments: Arguments.args, **named: Arguments.kwargs) -> Result:
        with jax.default_matmul_precision("highest"):
            return function(*arguments, **named)

    return exact
