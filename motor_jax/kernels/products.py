"""Two-dimensional matmuls that sum in float32: the only kind that every Pallas back end lowers."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def times(a: Float[Array, "m k"], b: Float[Array, "k n"]) -> Float[Array, "m n"]:
    return jax.lax.dot_general(a, b, (((1,), (0,)), ((), ())), preferred_element_type=jnp.float32)


def times_transpose(a: Float[Array, "m k"], b: Float[Array, "n k"]) -> Float[Array, "m n"]:
    return jax.lax.dot_general(a, b, (((1,), (1,)), ((), ())), preferred_element_type=jnp.float32)


def padded_to(x: Array, *multiples: int) -> Array:
    """With zeros after each axis, up to a multiple of its number."""
    return jnp.pad(x, [(0, -size % multiple) for size, multiple in zip(x.shape, multiples, strict=True)])
