"""Locks that hold across the hosts of a cluster, and die with their process."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from motor_jax.messages import MotorError


@contextmanager
def sole_writer(lock_file: Path, refusal: str) -> Iterator[bool]:
    """Holds the lock, or raises `refusal` if another has it. Yields whether the file system has locks.

    It must be a file: NFS keeps a lock on a folder to the host that took it.
    """
    # A marker file in place of a lock would outlive a killed job, and block its resume.
    lock = FileLock(lock_file, blocking=False, fallback_to_soft=False)
    try:
        lock.acquire()
    except Timeout as error:
        raise MotorError(refusal) from error
    except OSError:  # some cluster file systems have none
        pass
    try:
        yield lock.is_locked
    finally:
        lock.release()
