"""Sharing the machine.

The threads of OpenMP and of BLAS spin while they wait for one another. If one of them has lost its core to another
job, a fit takes tens of times as long. So we give those libraries one thread, and run whole jobs side by side.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TypeVar

import loky
import psutil
from threadpoolctl import threadpool_limits

_SAMPLE_SECONDS = 0.2
_MEMORY_LIMIT = Path("/sys/fs/cgroup/memory.max")

Item = TypeVar("Item")
Result = TypeVar("Result")


def usable_cores() -> int:
    """For threads: within this process's affinity, its container's quota, and OMP_NUM_THREADS."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return min(loky.cpu_count(), max(int(asked), 1)) if asked.isdecimal() else loky.cpu_count()


def idle_cores() -> int:
    """How many of the usable cores nothing else is running on just now."""
    busy_percent = psutil.cpu_percent(_SAMPLE_SECONDS, percpu=True)
    if hasattr(os, "sched_getaffinity"):
        busy_percent = [busy for core, busy in enumerate(busy_percent) if core in os.sched_getaffinity(0)]
    return min(usable_cores(), sum(busy < 50 for busy in busy_percent))


def free_memory() -> int:
    """In bytes, within a container's limit."""
    free = psutil.virtual_memory().available
    limit = _MEMORY_LIMIT.read_text().strip() if _MEMORY_LIMIT.exists() else ""
    return min(free, int(limit) - psutil.Process().memory_info().rss) if limit.isdecimal() else free


@contextmanager
def one_thread_each() -> Iterator[None]:
    """For the BLAS and OpenMP libraries that are loaded by now."""
    with threadpool_limits(1):
        yield


def in_threads(
    job: Callable[[Item], Result], items: Iterable[Item], most: int | None = None
) -> Iterator[Result]:
    """`map`, with a thread for each usable core, up to `most`. The job should spend its time outside Python."""
    if (cores := min(usable_cores(), most or usable_cores())) == 1:
        yield from map(job, items)
        return
    pool = ThreadPoolExecutor(cores)
    try:
        sent = (pool.submit(job, item) for item in items)
        flying = deque(islice(sent, 2 * cores))  # so that results do not pile up
        while flying:
            flying.extend(islice(sent, 1))
            yield flying.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
