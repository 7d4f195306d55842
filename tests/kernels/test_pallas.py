"""The Pallas kernels in interpret mode. `make compile-checks` compiles them for their devices."""

from functools import partial

import jax
import jax.numpy as jnp
import pytest

from motor_jax import MotorError
from motor_jax.config.schema import TrainConfig
from motor_jax.kernels.attention import plain_attention
from motor_jax.kernels.cases import attention_case, likelihood_case
from motor_jax.kernels.compute import GPU_ATTENTION_BLOCKS, Device, candidate_compute
from motor_jax.kernels.gpu_attention import gpu_attention
from motor_jax.kernels.gpu_tile import gpu_tile
from motor_jax.kernels.likelihood import fused_likelihood
from motor_jax.kernels.tpu_attention import tpu_attention
from motor_jax.kernels.tpu_tile import tpu_tile
from motor_jax.objectives.time_to_event import plain_likelihood
from tests.kernels.cases import assert_close, with_gradients


@pytest.mark.parametrize("kernel", [gpu_tile, tpu_tile])
@pytest.mark.parametrize(
    ("shape", "dtype", "tolerance"),
    [
        ((256, 2, 128, 128), jnp.float32, 1e-5),
        ((301, 3, 530, 70), jnp.float32, 1e-5),
        ((9, 2, 3, 5), jnp.bfloat16, 1e-2),
    ],
)
def test_a_likelihood_kernel_equals_the_plain_twin(kernel, shape, dtype, tolerance):
    head, *rest = likelihood_case(*shape)
    fused = partial(fused_likelihood, tile_rows=256, kernel=partial(kernel, interpret=True))
    actual = jax.jit(jax.value_and_grad(fused))(head._replace(states=head.states.astype(dtype)), *rest)
    assert_close(actual, jax.jit(jax.value_and_grad(plain_likelihood))(head, *rest), tolerance)


@pytest.mark.parametrize("kernel", [gpu_attention, tpu_attention])
@pytest.mark.parametrize(
    ("tokens", "width", "window", "dtype", "tolerance"),
    [(512, 64, 128, jnp.float32, 1e-5), (333, 12, 100, jnp.float32, 1e-5), (70, 16, 3, jnp.bfloat16, 3e-2)],
)
def test_an_attention_kernel_equals_the_plain_twin(kernel, tokens, width, window, dtype, tolerance):
    inputs, *rest = attention_case(tokens, 2, width)
    actual = with_gradients(partial(kernel, interpret=True), [x.astype(dtype) for x in inputs], *rest, window)
    assert_close(actual, with_gradients(plain_attention, inputs, *rest, window), tolerance)


@pytest.mark.parametrize("blocks", GPU_ATTENTION_BLOCKS.values())
def test_each_form_of_gpu_attention_with_blocks_that_are_seen_whole(blocks):
    inputs, _, cotangent = attention_case(700, 1, 16)
    case = inputs, jnp.searchsorted(jnp.array([30, 560]), jnp.arange(700)), cotangent
    kernel = partial(gpu_attention, blocks=blocks, interpret=True)
    assert_close(with_gradients(kernel, *case, 300), with_gradients(plain_attention, *case, 300), 1e-5)


V100 = Device("Tesla V100-SXM2-16GB", "gpu", 7.0)
TPU = Device("TPU v5 lite", "tpu")
WITH_XLA = "likelihood in tiled XLA, attention in blocked XLA"
WITH_PALLAS = "likelihood in Pallas, attention in Pallas"


@pytest.mark.parametrize(
    ("device", "choice"),
    [
        (Device(), f"float32, {WITH_XLA}"),
        (V100, f"float16, {WITH_XLA}"),
        (Device("NVIDIA A100-SXM4-80GB", "gpu", 8.0), f"bfloat16, {WITH_PALLAS} 64x64"),
        (Device("NVIDIA H100 80GB HBM3", "gpu", 9.0), f"bfloat16, {WITH_PALLAS} 64x64"),
        (TPU, f"bfloat16, {WITH_PALLAS}"),
        (Device("TPU v4", "tpu"), f"bfloat16, {WITH_XLA}"),
    ],
)
def test_auto_chooses_by_device(device, choice):
    assert str(candidate_compute(TrainConfig(), device)) == choice


@pytest.mark.parametrize(
    ("device", "setting"),
    [(V100, {"likelihood": "pallas"}), (V100, {"precision": "bfloat16"}), (TPU, {"precision": "float16"})],
)
def test_what_a_device_cannot_do_is_refused_before_it_is_tried(device, setting):
    with pytest.raises(MotorError, match=f"Set train.{next(iter(setting))}=auto"):
        candidate_compute(TrainConfig(**setting), device)
