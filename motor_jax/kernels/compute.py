"""Which precision and which kernels a device uses."""

from dataclasses import dataclass
from typing import Any, Literal

import jax.numpy as jnp
from jaxtyping import Array

from motor_jax.config import Config
from motor_jax.kernels.attention import blocked_attention
from motor_jax.kernels.likelihood import Head, fused_likelihood
from motor_jax.kernels.targets import Targets


@dataclass(frozen=True)
class Device:
    name: str
    platform: Literal["cpu", "gpu", "tpu"]
    compute_capability: float = 0
    peak_flops: float | None = None  # of dense 16-bit matmuls, from the maker's data sheet


def device_of(device: Any) -> Device:
    return Device(device.device_kind, device.platform, float(getattr(device, "compute_capability", 0)))


@dataclass(frozen=True)
class Compute:
    """How the network is computed. No choice here changes what it computes, beyond rounding."""

    dtype: Any = jnp.float32  # of matmul inputs. Weights, sums, times, angles and the loss stay float32
    rematerialise: bool = False

    def __str__(self) -> str:
        return f"{jnp.dtype(self.dtype).name}"

    def attend(self, query: Array, key: Array, value: Array, segment: Array, window: int) -> Array:
        return blocked_attention(query, key, value, segment, window)

    def likelihood(self, head: Head, targets: Targets, piece_starts_minutes: Array) -> Array:
        return fused_likelihood(head, targets, piece_starts_minutes)


def choose_compute(config: Config, device: Device) -> Compute:
    return Compute()
