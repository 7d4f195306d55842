"""Settings for the whole process. A command may make them; a library call leaves them to its caller."""

import atexit
import gc
import logging
import os
import signal
import sys
import threading
from pathlib import Path
from typing import Any, TextIO

from motor_jax.messages import MotorError, log


def keep_compiled_programs() -> None:
    """Turns on JAX's compilation cache, unless the user has chosen a place for it. Call before importing JAX."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(home / "motor-jax"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.02")  # the small ones add up


def keep_to_quota() -> None:
    """BLAS, Arrow and XLA start a thread for each core of the host, whatever share of it a container has.

    Call before importing them.
    """
    import loky

    if (cores := loky.cpu_count()) < (os.cpu_count() or 1):
        os.environ.setdefault("OMP_NUM_THREADS", str(cores))
        os.environ.setdefault("PJRT_NPROC", str(cores))


def collect_seldom() -> None:
    """Imports and tracing make a million objects that all live on. Python would search them again and again."""
    gc.set_threshold(100_000, 20, 20)
    atexit.register(gc.freeze)


class _Terminated(SystemExit):
    pass


def tidy_up_on_sigterm() -> None:
    """Unwinds as Ctrl-C does, so that a cancelled job leaves no partial output."""

    def terminate(number: int, _: object) -> None:
        raise _Terminated(128 + number)

    def on_ignored_exception(ignored: Any) -> None:
        """Python ignores what is raised in a finaliser or a callback of the collector, and JAX has many."""
        if ignored.exc_type is _Terminated:
            threading.Timer(0.01, os.kill, (os.getpid(), signal.SIGTERM)).start()
        else:
            sys.__unraisablehook__(ignored)

    sys.unraisablehook = on_ignored_exception
    signal.signal(signal.SIGTERM, terminate)


class _MainThreadOnly:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        return (
            self._stream.write(text) if threading.current_thread() is threading.main_thread() else len(text)
        )


def hide_background_tracebacks() -> None:
    """On a full disk, each of a checkpoint's writers prints a traceback. The main thread reports it once."""
    sys.stderr = _MainThreadOnly(sys.stderr)
    logging.getLogger("asyncio").disabled = True


def prefer_the_cpu() -> None:
    """For work that should be able to run beside training, unless the user has chosen a device for it."""
    if not os.environ.get("JAX_PLATFORMS"):
        touch_no_device()


def take_gpu_memory_as_needed() -> None:
    """And not three quarters of it at the start, which suits only pretraining. Call before importing JAX."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def touch_no_device() -> None:
    """JAX starts an accelerator at its first array. It takes most of a GPU's memory, and aborts on a TPU in use.

    With the TPU library installed, it would also ask a cloud metadata server where it is. Call before importing JAX.
    """
    os.environ.update(JAX_PLATFORMS="cpu", TPU_SKIP_MDS_QUERY="1")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")


def join_cluster(
    distributed: bool, coordinator: str | None, processes: int | None, process_id: int | None
) -> None:
    given = [value is not None for value in (coordinator, processes, process_id)]
    if any(given) != all(given):
        raise MotorError("--coordinator, --processes and --process-id go together: give all three.")
    if not distributed and not any(given):
        return
    # Until the first step there is nothing to save, and Python's handlers do not run while it waits for a host.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    import jax

    jax.config.update("jax_enable_preemption_service", False)  # it would take SIGTERM for itself
    # Only the first process writes the cache. Where the others cannot see it, they would compile without that one,
    # and on GPUs wait in vain for its share of the autotuning.
    jax.config.update("jax_enable_compilation_cache", False)
    try:
        detection = "deactivate" if any(given) else None
        jax.distributed.initialize(coordinator, processes, process_id, cluster_detection_method=detection)
    except (ValueError, RuntimeError) as error:
        raise MotorError(
            f"Could not join the cluster ({str(error).splitlines()[0]}). Outside Slurm and TPU slices, give "
            "--coordinator HOST:PORT, --processes and --process-id."
        ) from error
    if jax.process_index():
        log.setLevel(logging.WARNING)
