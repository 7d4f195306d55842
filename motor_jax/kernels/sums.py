"""Taking rows by index, and summing rows by index. Each is the other's gradient.

A CPU does the sum as a scatter. On a GPU, the threads of a scatter queue wherever indices repeat, as a common token's
do, and add in no fixed order. So an accelerator sorts the rows, and sums each run of equal indices with matmuls.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from motor_jax.kernels.products import padded_to

_BLOCK = 128  # rows
_RUN = 32


def rows_at(table: Float[Array, "size width"], index: Int[Array, "*shape"]) -> Float[Array, "*shape width"]:
    """`table[index]`, for indices within the table."""
    return _rows_at(table, jnp.ravel(index), len(table)).reshape(*index.shape, table.shape[1])


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _rows_at(table: Array, index: Array, size: int) -> Array:
    return table.at[index].get(mode="clip")


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def sums_by(
    x: Float[Array, "rows width"], index: Int[Array, " rows"], size: int
) -> Float[Array, "size width"]:
    """For each index below `size`, the sum of the rows that have it. Rows with a higher one are dropped."""
    return jax.lax.platform_dependent(
        x, index, cpu=partial(scattered_sums, size=size), default=partial(sorted_sums, size=size)
    )


def _sums_back(size: int, index: Array, by_sums: Array) -> tuple[Array, None]:
    return jnp.where((index < size)[:, None], _rows_at(by_sums, index, size), 0), None


_rows_at.defvjp(
    lambda table, index, size: (_rows_at(table, index, size), index),
    lambda size, index, by_rows: (sums_by(by_rows, index, size), None),
)
sums_by.defvjp(lambda x, index, size: (sums_by(x, index, size), index), _sums_back)


def scattered_sums(x: Array, index: Array, size: int) -> Array:
    """The plain twin of `sorted_sums`."""
    return jax.ops.segment_sum(x, index, size)


def sorted_sums(x: Array, index: Array, size: int) -> Array:
    """A run is summed within each block, and then over the blocks that it spans.

    No sum takes in another index's rows, so a rare index loses no digits to a common one.
    """
    padded = jnp.pad(index, (0, _BLOCK - len(index) % _BLOCK), constant_values=size)
    keys, order = jax.lax.sort_key_val(padded, jnp.arange(len(padded)))
    blocks = keys.reshape(-1, _BLOCK)
    rows = jnp.pad(x, [(0, len(padded) - len(x)), (0, 0)])[order].reshape(*blocks.shape, -1)
    within = _sums_where(jnp.tril(blocks[:, :, None] == blocks[:, None]), rows)
    from_earlier_blocks = _sums_where(jnp.tril(blocks[:, :1] == blocks[:, -1], -1), within[:, -1])

    wanted = jnp.arange(size)
    last = jnp.maximum(jnp.searchsorted(keys, wanted, side="right", method="scan_unrolled") - 1, 0)
    block, place = jnp.divmod(last, _BLOCK)
    opens_block = (blocks[block, 0] == wanted)[:, None]
    total = within[block, place] + jnp.where(opens_block, from_earlier_blocks[block], 0)
    return jnp.where((keys[last] == wanted)[:, None], total, 0)


def running_sums(x: Float[Array, "rows width"]) -> Float[Array, "rows width"]:
    """`jnp.cumsum` down the rows, several times as fast."""
    blocks = padded_to(x, _RUN, 1).reshape(-1, _RUN, x.shape[1])
    within = _sums_where(jnp.broadcast_to(jnp.tri(_RUN), (len(blocks), _RUN, _RUN)), blocks)
    before = jnp.pad(jnp.cumsum(within[:-1, -1], axis=0), [(1, 0), (0, 0)])
    return (within + before[:, None]).reshape(-1, x.shape[1])[: len(x)]


def _sums_where(is_summed: Array, rows: Array) -> Array:
    return jnp.matmul(is_summed.astype(rows.dtype), rows, precision="highest")
