"""Local attention on a TPU: JAX's splash attention, which skips the blocks outside the window."""

import jax.numpy as jnp
from jax.experimental.pallas.ops.tpu import splash_attention as splash
from jaxtyping import Array, Int

from motor_jax.kernels.attention import KEPT, Heads
from motor_jax.kernels.products import padded_to


def tpu_attention(
    query: Heads,
    key: Heads,
    value: Heads,
    segment: Int[Array, " tokens"],
    window: int,
    interpret: bool = False,
) -> Heads:
    tokens, heads, width = query.shape
    block = 512 if window >= 512 else 128
    inputs = [padded_to(x, block, 1, 1).swapaxes(0, 1) for x in (query * width**-0.5, key, value)]
    size = inputs[0].shape[1]
    segment = jnp.pad(segment, (0, size - tokens), constant_values=-1)
    kernel = splash.make_splash_mha_single_device(
        splash.MultiHeadMask([splash.LocalMask((size, size), (window - 1, 0), offset=0)] * heads),
        block_sizes=splash.BlockSizes(
            block_q=block,
            block_kv=block,
            block_q_dkv=block,
            block_kv_dkv=block,
            block_q_dq=block,
            block_kv_dq=block,
        ),
        residual_checkpoint_name=KEPT,
        interpret=interpret,
    )
    return kernel(*inputs, segment_ids=splash.SegmentIds(segment, segment)).swapaxes(0, 1)[:tokens]
