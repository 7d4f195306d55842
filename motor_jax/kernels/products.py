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


def written_out(x: Array) -> Array:
    """The same array, which a CPU now has to store.

    Left to itself, XLA would fold a transpose into the matmul that reads it and so take a slower routine, or compute
    the array again for each element that a gather reads. Accelerators gain from such fusions.
    """
    return jax.lax.platform_dependent(x, cpu=jax.lax.optimization_barrier, default=lambda same: same)


@jax.custom_vjp
def project(x: Float[Array, "rows inputs"], weights: Float[Array, "inputs outputs"]) -> Array:
    """`x @ weights`, whose gradient takes the fast routine on a CPU too."""
    return x @ weights


def _project_back(saved: tuple[Array, Array], by_result: Array) -> tuple[Array, Array]:
    x, weights = saved
    if x.shape[1] <= by_result.shape[1]:  # the narrower is transposed
        return by_result @ weights.T, written_out(x.T) @ by_result
    return by_result @ weights.T, written_out(written_out(by_result.T) @ x).T


project.defvjp(lambda x, weights: (x @ weights, (x, weights)), _project_back)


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
