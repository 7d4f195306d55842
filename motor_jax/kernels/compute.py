"""Which precision and which kernels a device could use. check.py then tries the Pallas ones.

Kernels are first ruled out by what the device is, as one for another card can abort the whole process.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from motor_jax.config.schema import TrainConfig
from motor_jax.kernels.attention import KEPT, blocked_attention, library_attention, plain_attention
from motor_jax.kernels.likelihood import Head, fused_likelihood
from motor_jax.kernels.next_code import plain_next_code, tiled_next_code
from motor_jax.kernels.targets import Targets
from motor_jax.kernels.tile import xla_tile
from motor_jax.messages import MotorError

# Dense 16-bit TFLOP/s, from the makers' data sheets. The first name found in a device's own counts.
_PEAKS = {
    "V100": 125,
    "A100": 312,
    "H100 PCIe": 756,
    "H100 NVL": 835,
    "H100": 989,
    "H200 NVL": 835,
    "H200": 989,
    "TPU v4": 275,
    "TPU v5 lite": 197,
    "TPU v5": 459,
    "TPU v6 lite": 918,
}
_TILE_ROWS = {"cpu": 128, "gpu": 2_048, "tpu": 256}
_SCORES_AT_ONCE = {"cpu": 2**17, "gpu": 2**25, "tpu": 2**25}

CUDNN = "cuDNN"
# What a GPU's attention is chosen among: our kernel, by the block that a program owns and those that it visits.
GPU_ATTENTION_BLOCKS = {"Pallas 64x64": (64, 64), "Pallas 128x32": (128, 32), "Pallas 128x64": (128, 64)}
GPU_ATTENTIONS = (*GPU_ATTENTION_BLOCKS, CUDNN)


@dataclass(frozen=True)
class Device:
    name: str = "cpu"
    platform: str = "cpu"  # or gpu, or tpu
    compute_capability: float = 0  # of an NVIDIA card

    @property
    def peak_flops(self) -> float | None:
        return next((1e12 * peak for name, peak in _PEAKS.items() if name in self.name), None)

    @property
    def has_bfloat16(self) -> bool:
        return self.platform == "tpu" or self.compute_capability >= 8

    @property
    def has_pallas(self) -> bool:
        """Triton needs an A100 or later, and the TPU kernel more memory than a core had before v5."""
        return self.has_bfloat16 and not self.name.startswith(("TPU v2", "TPU v3", "TPU v4"))


def device_of(device: Any) -> Device:
    capability = str(getattr(device, "compute_capability", ""))  # such as 9.0; AMD's are names
    return Device(device.device_kind, device.platform, float(capability) if capability[:1].isdigit() else 0)


@dataclass(frozen=True)
class Compute:
    """How the network is computed. No choice here changes what it computes, beyond rounding."""

    platform: str = "cpu"
    dtype: Any = jnp.float32  # of matmul inputs. Weights, sums, times, angles and the loss stay float32
    pallas_likelihood: bool = False
    pallas_attention: bool = False
    rematerialise: bool = False
    fuses_likelihood: bool = True  # if not, the objective takes its formula through autodiff
    gpu_attention: str = GPU_ATTENTIONS[0]  # which kernel `pallas_attention` takes on a GPU

    def __str__(self) -> str:
        pallas = "Pallas (interpreted, so slow)" if self.platform == "cpu" else "Pallas"
        likelihood = pallas if self.pallas_likelihood else "tiled XLA"
        if not self.fuses_likelihood:
            likelihood = "plain autodiff"
        attention = self.gpu_attention if self.platform == "gpu" else pallas
        if not self.pallas_attention:
            attention = "blocked XLA"
        return f"{jnp.dtype(self.dtype).name}, likelihood in {likelihood}, attention in {attention}"

    def checkpointed(self, block: Callable[..., Array]) -> Callable[..., Array]:
        """Its cheap steps are always computed again for the gradient, and its matmuls too on request."""
        policy = None if self.rematerialise else jax.checkpoint_policies.save_only_these_names(KEPT)
        return jax.checkpoint(block, policy=policy)

    # Pallas is imported only where it is used, as it takes a second and its back ends come and go.

    def attend(self, query: Array, key: Array, value: Array, segment: Array, window: int) -> Array:
        if not self.pallas_attention:
            return blocked_attention(query, key, value, segment, window, _SCORES_AT_ONCE[self.platform])
        if self.platform == "tpu":
            from motor_jax.kernels.tpu_attention import tpu_attention

            return tpu_attention(query, key, value, segment, window)
        if self.gpu_attention == CUDNN:
            return library_attention(query, key, value, segment, window, "cudnn")
        from motor_jax.kernels.gpu_attention import gpu_attention

        blocks = GPU_ATTENTION_BLOCKS[self.gpu_attention]
        return gpu_attention(
            query, key, value, segment, window, blocks=blocks, interpret=self.platform == "cpu"
        )

    def likelihood(self, head: Head, targets: Targets, piece_starts_minutes: Array) -> Array:
        rows = _TILE_ROWS[self.platform]
        fixed_loops = self.platform == "gpu"
        return fused_likelihood(head, targets, piece_starts_minutes, rows, self._tile_kernel(), fixed_loops)

    def next_code(self, states: Array, weights: Array, biases: Array, targets: Targets) -> Array:
        return tiled_next_code(states, weights, biases, targets, _TILE_ROWS[self.platform])

    def _tile_kernel(self) -> Any:
        if not self.pallas_likelihood:
            return xla_tile
        if self.platform == "tpu":
            from motor_jax.kernels.tpu_tile import tpu_tile

            return tpu_tile
        from motor_jax.kernels.gpu_tile import gpu_tile

        return partial(gpu_tile, interpret=self.platform == "cpu")


@dataclass(frozen=True)
class Plain(Compute):
    """The plain twins, which build every array whole."""

    plain_likelihood: Callable[[Head, Targets, Array], Array] = field(kw_only=True)

    def attend(self, query: Array, key: Array, value: Array, segment: Array, window: int) -> Array:
        return plain_attention(query, key, value, segment, window)

    def likelihood(self, head: Head, targets: Targets, piece_starts_minutes: Array) -> Array:
        return self.plain_likelihood(head, targets, piece_starts_minutes)

    def next_code(self, states: Array, weights: Array, biases: Array, targets: Targets) -> Array:
        return plain_next_code(states.astype(jnp.float32), weights, biases, targets)


def xla_compute(config: TrainConfig, device: Device) -> Compute:
    """The precision that was asked for, or else the device's own, with no Pallas kernel."""
    natural = "float16" if device.compute_capability >= 7 else "float32"
    if device.has_bfloat16:
        natural = "bfloat16"
    precision = natural if config.precision == "auto" else config.precision
    lacks = {"gpu": None if device.has_bfloat16 else "bfloat16", "tpu": "float16"}.get(device.platform)
    if precision == lacks:
        raise MotorError(f"{device.name} has no {precision}. Set train.precision=auto.")
    return Compute(
        device.platform,
        jnp.dtype(precision),
        rematerialise=config.rematerialise,
        fuses_likelihood=config.likelihood != "plain",
    )


def candidate_compute(config: TrainConfig, device: Device) -> Compute:
    """With each Pallas kernel that neither the device nor the settings rule out. None has been tried yet."""

    def uses_pallas(part: str) -> bool:
        choice = getattr(config, part)
        if choice == "pallas" and device.platform != "cpu" and not device.has_pallas:
            raise MotorError(f"The Pallas kernels do not run on {device.name}. Set train.{part}=auto.")
        return choice == "pallas" or (choice == "auto" and device.has_pallas)

    return replace(
        xla_compute(config, device),
        pallas_likelihood=uses_pallas("likelihood"),
        pallas_attention=uses_pallas("attention"),
    )
