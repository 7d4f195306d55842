"""Where per-shard work runs: in processes on this machine, or on a Dask cluster."""

import os
import secrets
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Future
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import Any, Protocol

import loky

from motor_jax.messages import Interrupted, MotorError
from motor_jax.parallel.cores import in_threads

_ONE_THREAD = dict.fromkeys(
    ["POLARS_MAX_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "PJRT_NPROC"], "1"
)
# Else glibc hands each large array back to the kernel, and the next one's pages fault in anew.
_KEEP_MEMORY = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**31),
    "LOKY_MAX_MEMORY_LEAK_SIZE": "2e9",
}
_CONNECT_SECONDS = 10
_WORTH_PROCESSES = 7  # starting them takes about as long as three shards


class Executor(Protocol):
    def map(self, job: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        """`job(item)` for each item, in order. Jobs change nothing that they hold, and may be run twice."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Local:
    """One process for each core that this process may use. A few items get threads."""

    has_processes: bool = True  # not for jobs that would each start an accelerator

    def map(self, job: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        if not self.has_processes:
            yield from map(job, items)
            return
        cores = loky.cpu_count()
        if cores == 1 or len(items) < _WORTH_PROCESSES:
            yield from in_threads(job, items, len(items))
            return
        pool = loky.get_reusable_executor(
            cores,
            timeout=60,
            initializer=follow_parent,
            initargs=(os.getpid(),),
            env=_ONE_THREAD | _KEEP_MEMORY,
        )
        try:
            yield from _in_order(pool.submit, cores, job, items)
        except BrokenExecutor as error:
            raise Interrupted(
                "A worker process was killed, most often for lack of memory. Allow fewer cores, as in "
                "`taskset -c 0-3 motor ...`, and run the command again: it resumes."
            ) from error
        except BaseException:
            pool.shutdown(kill_workers=True)  # else they would go on writing
            raise

    def close(self) -> None:
        """Idle processes end by themselves, and until then serve the next call."""


def follow_parent(parent: int) -> None:
    """Leaves Ctrl-C to the parent, and ends this worker if the parent is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


class Dask:
    """A cluster whose workers have motor-jax, and see the same files under the same paths."""

    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ImportError as error:
            raise MotorError("--scheduler needs Dask: pip install distributed") from error
        self._address = address
        self._lost = (distributed.KilledWorker, distributed.comm.CommClosedError, CancelledError)
        try:
            self._client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise Interrupted(
                f"--scheduler {address}: no Dask scheduler answers there. Give its address, as in tcp://HOST:8786."
            ) from error

    def map(self, job: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        threads = max(sum(self._client.nthreads().values()), 1)
        try:
            with closing(_in_order(self._submit, threads, job, items)) as results:
                yield from results
        except self._lost as error:
            raise Interrupted(
                f"--scheduler {self._address}: the cluster was lost, or a shard killed several workers. "
                "Give each thread 2 GB, and run the command again: it resumes."
            ) from error

    def _submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._client.submit(function, *arguments, pure=False)

    def close(self) -> None:
        self._client.close()


def _in_order(submit: Callable[..., Future], width: int, job: Callable, items: Sequence[Any]) -> Any:
    """Keeps a few items in flight. A job can hold a large ontology, so each worker is sent it about once."""
    name = secrets.token_hex(8)
    sent = (
        (item, submit(_call, name, job if number < width else None, item))
        for number, item in enumerate(items)
    )
    flying = deque(islice(sent, 2 * width + 2))
    while flying:
        item, future = flying.popleft()
        flying.extend(islice(sent, 1))
        result = future.result()
        yield submit(_call, name, job, item).result() if result is None else result


_jobs: dict[str, Callable] = {}  # in a worker: the last few that it was sent


def _call(name: str, job: Callable | None, item: Any) -> Any:
    """None if this worker has not been sent the job."""
    if job is not None:
        for old in list(_jobs)[:-1]:
            _jobs.pop(old, None)
        _jobs[name] = job
    job = job or _jobs.get(name)
    return None if job is None else job(item)
