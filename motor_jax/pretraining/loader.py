"""Each step's packs, built ahead of it in Grain's worker processes. They depend on the step's number alone."""

import os
import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path
from types import ModuleType
from typing import Any

import grain
import jax
import numpy as np
from jax.sharding import Mesh

from motor_jax.config.schema import Config
from motor_jax.corpus.catalogue import Catalogue
from motor_jax.corpus.packs import Packs
from motor_jax.corpus.store import Store
from motor_jax.messages import Interrupted, log
from motor_jax.objectives.network import needs_next_values
from motor_jax.parallel.cores import usable_cores
from motor_jax.parallel.executors import follow_parent
from motor_jax.parallel.memory import reuse_freed_memory
from motor_jax.training.mesh import local_slots, place_stacked, stacked

_SHARED_MEMORY = Path("/dev/shm")
_STEPS_HELD = 6  # in shared memory for each worker: being written, queued, and on their way to the devices


def packs_of(store: Store, catalogue: Catalogue, config: Config, seed: int) -> Packs:
    carried = catalogue.carry_forward(config.model)
    return Packs(
        store, config.train.pack_tokens, len(catalogue.tasks), seed, carried, needs_next_values(config)
    )


def workers_for(mesh: Mesh, size: int, packs: Packs) -> int:
    """Two for each accelerator, as far as the cores allow. A CPU's step is far longer than its packs take."""
    if mesh.devices.flat[0].platform == "cpu":
        return 0
    wanted = min(2 * len(mesh.local_devices), usable_cores() - 1)
    each = (
        _STEPS_HELD
        * len(local_slots(mesh, size))
        * sum(leaf.nbytes for leaf in jax.tree.leaves(packs.empty()))
    )
    if (affordable := shutil.disk_usage(_SHARED_MEMORY).free // each) < wanted:
        log.warning(
            f"{_SHARED_MEMORY} has room for only {affordable} of {wanted} loader workers, so steps may wait for their "
            f"packs. Give it {wanted * each / 1e9:.1f} GB, as with Docker's --shm-size."
        )
    return min(wanted, affordable)


class Loader:
    """Called with a step's number, it gives that step's packs, on the devices. It is quick for steps in order."""

    def __init__(self, packs: Packs, mesh: Mesh, size: int, workers: int) -> None:
        self._build = partial(_packs_of_step, packs.stream(), size, local_slots(mesh, size))
        self._place = partial(place_stacked, mesh, size)
        self._like = stacked([packs.empty()] * len(local_slots(mesh, size)))
        self._workers = workers
        self._running = ExitStack()
        self._built: Iterator[Any] = iter(())
        self._next_step: int | None = None

    def __call__(self, step: int) -> Any:
        if not self._workers:
            return self._place(self._build(step))
        try:
            if step != self._next_step:
                self._start(step)
            self._next_step = step + 1
            return self._place(_unjoined(next(self._built), self._like))
        except RuntimeError as error:
            if "terminated unexpectedly" not in str(error):
                raise
            raise Interrupted(
                "A worker of the loader was killed, most often for lack of memory. Run the command again: it resumes."
            ) from error

    def close(self) -> None:
        self._built = iter(())
        self._running.close()

    def _start(self, step: int) -> None:
        self.close()
        steps = (
            grain.MapDataset.range(step, 2**31)
            .map(self._build)
            .map(_joined)
            .to_iter_dataset(grain.ReadOptions(0, 0))
        )
        options = grain.MultiprocessingOptions(self._workers, per_worker_buffer_size=1)
        shared = steps.mp_prefetch(options, worker_init_fn=partial(_start_worker, os.getpid()))
        with _without_main_module():
            built = self._running.enter_context(closing(iter(shared)))
            self._built = chain(list(islice(built, self._workers)), built)


def _packs_of_step(stream: grain.MapDataset, size: int, slots: list[int], step: int) -> Any:
    return stacked([stream[step * size + slot] for slot in slots])


def _joined(arrays: Any) -> np.ndarray:
    """As one block of bytes, since each array would take a piece of shared memory of its own."""
    return np.concatenate([leaf.ravel().view(np.uint8) for leaf in jax.tree.leaves(arrays)])


def _unjoined(block: np.ndarray, like: Any) -> Any:
    leaves, structure = jax.tree.flatten(like)
    parts = np.split(block, np.cumsum([leaf.nbytes for leaf in leaves[:-1]]))
    return jax.tree.unflatten(
        structure,
        [part.view(leaf.dtype).reshape(leaf.shape) for part, leaf in zip(parts, leaves, strict=True)],
    )


@contextmanager
def _without_main_module() -> Iterator[None]:
    """A new process would run the user's script again, unless that has a guard against it."""
    main = sys.modules["__main__"]
    sys.modules["__main__"] = ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


def _start_worker(parent: int, *_: int) -> None:
    """Slurm signals every process of a job, and training needs a few more packs before it can save."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    follow_parent(parent)
    reuse_freed_memory()
