"""How much a fit suffers from other work on its machine: the default threads against one, idle and with all cores busy.

python -m eval.busy_cores DATA LABELS RUN [METHOD ...]
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager

import loky

ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"], "1")


@contextmanager
def other_work(processes: int) -> Iterator[None]:
    running = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(processes)]
    try:
        yield
    finally:
        for process in running:
            process.kill()
            process.wait()


def seconds_to_fit(method: str, data: str, labels: str, run: str, threads: dict[str, str]) -> float:
    environment = {name: value for name, value in os.environ.items() if name not in ONE_THREAD} | threads
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "motor_jax", "fit", method, data, labels, folder, "--run", run]
        start = time.perf_counter()
        subprocess.run(command, env=environment, check=True, capture_output=True)
        return time.perf_counter() - start


def main(data: str, labels: str, run: str, *methods: str) -> None:
    for method in methods or ("trees", "auto"):
        for state, processes in [("idle", 0), ("busy", loky.cpu_count())]:
            with other_work(processes):
                default, single = (
                    seconds_to_fit(method, data, labels, run, environment) for environment in ({}, ONE_THREAD)
                )
            print(
                f"{method:>8}, {state}: {default:6.1f} s by default, {single:6.1f} s on one thread, "
                f"ratio {default / single:.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
