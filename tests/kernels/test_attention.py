from functools import partial

import jax
import jax.numpy as jnp
import pytest

from motor_jax.kernels.attention import blocked_attention, library_attention, plain_attention
from motor_jax.kernels.cases import attention_case
from tests.kernels.cases import assert_close, with_gradients


@pytest.mark.parametrize(
    ("tokens", "window", "scores_at_once"),
    [(256, 64, 2**19), (333, 100, 2**14), (50, 7, 1), (20, 128, 2**19), (9, 1, 4)],
)
def test_blocked_attention_and_its_gradients_equal_the_plain_twins(tokens, window, scores_at_once):
    case = attention_case(tokens, 3, 8)
    blocked = partial(blocked_attention, scores_at_once=scores_at_once)
    assert_close(with_gradients(blocked, *case, window), with_gradients(plain_attention, *case, window), 1e-5)


@pytest.mark.parametrize(("tokens", "window"), [(333, 128), (50, 7), (300, 130)])
def test_the_blocks_that_cudnn_is_given_equal_the_plain_twin(tokens, window):
    case = attention_case(tokens, 2, 8)
    library = partial(library_attention, implementation="xla")
    assert_close(with_gradients(library, *case, window), with_gradients(plain_attention, *case, window), 1e-5)


def test_memory_grows_with_tokens_and_not_with_their_square():
    def temporary_bytes(tokens):
        x = jax.ShapeDtypeStruct((tokens, 2, 16), jnp.float32)
        segment = jax.ShapeDtypeStruct((tokens,), jnp.int32)
        gradient = jax.grad(lambda *inputs: blocked_attention(*inputs, 128).sum(), (0, 1, 2))
        return jax.jit(gradient).lower(x, x, x, segment).compile().memory_analysis().temp_size_in_bytes

    assert temporary_bytes(16_384) <= 4.4 * temporary_bytes(4_096)
