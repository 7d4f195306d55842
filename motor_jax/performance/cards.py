"""The accelerators that `plan` knows."""

from typing import NamedTuple

from motor_jax.kernels.compute import Device


class Card(NamedTuple):
    device: Device
    memory_bytes: int
    # What XLA needs in order to compile for a GPU:
    multiprocessors: int = 0
    float_units: int = 0  # per multiprocessor
    shared_kib: int = 0  # per multiprocessor
    block_shared_kib: int = 0  # the most that one block can ask for
    l2_mib: int = 0
    gigahertz: float = 0
    bytes_per_second: int = 0


CARDS = {
    "v100": Card(
        Device("Tesla V100-SXM2-16GB", "gpu", 7.0), 16 * 2**30, 80, 64, 96, 96, 6, 1.53, 898 * 10**9
    ),
    "a100": Card(
        Device("NVIDIA A100-SXM4-80GB", "gpu", 8.0), 80 * 2**30, 108, 64, 164, 163, 40, 1.41, 2_039 * 10**9
    ),
    "h100": Card(
        Device("NVIDIA H100 80GB HBM3", "gpu", 9.0), 80 * 2**30, 132, 128, 228, 227, 50, 1.98, 3_352 * 10**9
    ),
    "tpu-v5e": Card(Device("TPU v5 lite", "tpu"), 16 * 2**30),
}


def xla_description(card: Card) -> str:
    """The GPU as a GpuTargetConfigProto, in protobuf's text format."""
    major = int(card.device.compute_capability)
    numbers = {
        "core_count": card.multiprocessors,
        "fpus_per_core": card.float_units,
        "shared_memory_per_core": card.shared_kib * 2**10,
        "shared_memory_per_block_optin": card.block_shared_kib * 2**10,
        "l2_cache_size": card.l2_mib * 2**20,
        "clock_rate_ghz": card.gigahertz,
        "memory_bandwidth": card.bytes_per_second,
        "device_memory_size": card.memory_bytes,
        # The same on all three cards.
        "shared_memory_per_block": 48 * 2**10,
        "threads_per_warp": 32,
        "threads_per_block_limit": 1_024,
        "threads_per_core_limit": 2_048,
        "registers_per_block_limit": 2**16,
        "registers_per_core_limit": 2**16,
        "block_dim_limit_x": 2**31 - 1,
        "block_dim_limit_y": 2**16 - 1,
        "block_dim_limit_z": 2**16 - 1,
    }
    fields = " ".join(f"{name}: {value}" for name, value in numbers.items())
    extension = "ACCELERATED_FEATURES" if major >= 9 else "NONE"
    return (
        f"gpu_device_info {{ {fields} cuda_compute_capability {{ major: {major} feature_extension: {extension} }} }} "
        f'platform_name: "CUDA" device_description_str: "{card.device.name}" dnn_version_info {{ major: 9 minor: 10 }}'
    )
