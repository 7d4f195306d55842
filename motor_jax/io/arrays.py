"""Reading NumPy's files from any thread.

NumPy parses a file's header with `ast`. In early releases of Python 3.11, Debian 12's among them, two threads that
parse at once can raise a SystemError (python/cpython#106905). So the threads take turns.
"""

import threading
from pathlib import Path

import numpy as np

_turn = threading.Lock()


def read_array(path: Path) -> np.ndarray:
    with _turn:
        return np.load(path)


def map_array(path: Path) -> np.ndarray:
    """Read-only, and read from disk as it is used."""
    with _turn:
        return np.asarray(np.load(path, mmap_mode="r"))  # np.memmap slices slowly


def read_archive(path: Path) -> dict[str, np.ndarray]:
    """Every array of an `.npz` file."""
    with _turn, np.load(path) as archive:
        return dict(archive)
