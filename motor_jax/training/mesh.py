"""The devices that share a step, and where parameters and examples live on them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from enum import IntEnum
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from motor_jax.io.locks import sole_writer
from motor_jax.messages import MotorError, log

AXIS = "data"


def data_mesh(examples_per_step: int, devices: Sequence[Any] | None = None) -> Mesh:
    """A mesh over as many of the devices as can take equal shares of a step."""
    devices = jax.devices() if devices is None else devices
    count = max(n for n in range(1, len(devices) + 1) if examples_per_step % n == 0)
    if count < len(devices):
        cause = (
            f"train.packs_per_step is {examples_per_step}, which {len(devices)} devices cannot share equally"
        )
        if jax.process_count() > 1:
            raise MotorError(f"{cause}. Make it a multiple of {len(devices)}.")
        if devices[0].platform != "cpu":
            log.warning(f"Using {count} of the devices: {cause}.")
    return Mesh(np.array(devices[:count]), (AXIS,))


def parameter_spec(shape: tuple[int, ...], mesh: Mesh, sharded: bool) -> PartitionSpec:
    """If `sharded`, splits a matrix along its first axis that divides evenly. All else is replicated."""
    axes = [axis for axis, size in enumerate(shape) if size % mesh.size == 0]
    return PartitionSpec(*[None] * axes[0], AXIS) if sharded and len(shape) > 1 and axes else PartitionSpec()


def place_batch(mesh: Mesh, size: int, example: Callable[[int], Any]) -> Any:
    """Examples 0 to `size`, stacked and split over the mesh. A process builds only its own devices'."""
    return place_stacked(mesh, size, stacked([example(slot) for slot in local_slots(mesh, size)]))


def local_slots(mesh: Mesh, size: int) -> list[int]:
    """Which of a batch's examples go to this process's devices."""
    is_local = [device.process_index == jax.process_index() for device in mesh.devices.flat]
    return np.flatnonzero(np.repeat(is_local, size // mesh.size)).tolist()


def stacked(examples: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *examples)


def place_stacked(mesh: Mesh, size: int, local: Any) -> Any:
    """From the examples of the `local_slots`."""
    sharding = NamedSharding(mesh, PartitionSpec(AXIS))
    if jax.process_count() == 1:
        return jax.device_put(jax.tree.map(np.asarray, local), sharding)
    return jax.tree.map(
        lambda leaf: jax.make_array_from_process_local_data(
            sharding, np.asarray(leaf), (size, *leaf.shape[1:])
        ),
        local,
    )


def in_batches(mesh: Mesh, indices: Sequence[int], example: Callable[[int | None], Any]) -> Iterator[Any]:
    """One example for each device at a time. `example(None)` fills the last batch, and must add nothing."""
    for first in range(0, len(indices), mesh.size):
        padded = [*indices[first : first + mesh.size], *[None] * mesh.size]
        yield place_batch(mesh, mesh.size, lambda slot, padded=padded: example(padded[slot]))  # type: ignore[misc]


class Request(IntEnum):
    """What a process asks of all. It travels with a step, so that they act on it after the same one."""

    GO_ON = 0
    SAVE = 1
    STOP = 2  # after saving


def place_request(mesh: Mesh, request: Request = Request.GO_ON) -> jax.Array:
    """One for each device, as its own process has it."""
    return place_batch(mesh, mesh.size, lambda _: np.int32(request))


def true_on_all_processes(here: bool) -> bool:
    return here if jax.process_count() == 1 else bool(multihost_utils.process_allgather(np.int32(here)).all())


def as_on_first_process(here: int) -> int:
    return here if jax.process_count() == 1 else int(multihost_utils.broadcast_one_to_all(np.int32(here)))


def sole_trainer(manifest: Path) -> AbstractContextManager:
    """Keeps other jobs from the folder of this manifest. The first process holds the lock for all."""
    if jax.process_index() or not manifest.exists():
        return nullcontext()
    run = manifest.parent
    return sole_writer(run / ".lock", f"{run}: another job is training it. Wait for that one, or stop it.")


def on_first_process(action: Callable[[], object]) -> None:
    """Runs `action` once for the whole cluster, between two barriers. If it fails, every process does."""
    if jax.process_count() == 1:
        action()
        return
    multihost_utils.sync_global_devices("on_first_process")
    done = False
    try:
        if jax.process_index() == 0:
            action()
        done = True
    finally:
        all_done = as_on_first_process(done)
    if not all_done:
        raise MotorError("The first process could not write the run. Its log gives the cause.")


def local_copy(arrays: Any, mesh: Mesh) -> Any:
    """Whole, on this process's first device. Every process must ask."""
    whole = jax.device_put(arrays, NamedSharding(mesh, PartitionSpec()))
    return jax.tree.map(lambda array: array.addressable_data(0), whole)
