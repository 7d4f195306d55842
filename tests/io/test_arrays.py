import gc
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from motor_jax.io.arrays import map_array, read_archive, read_array

ROWS = np.array([(1, 0.5), (2, 1.5)], dtype=[("task", "i4"), ("days", "f4")])


@pytest.fixture
def threads_switch_inside_c_code():
    """A garbage collection that runs Python code, as JAX's does, lets another thread in."""

    def give_way(phase, info):
        time.sleep(1e-5)

    thresholds = gc.get_threshold()
    gc.callbacks.append(give_way)
    gc.set_threshold(5, 10**6, 10**6)
    yield
    gc.set_threshold(*thresholds)
    gc.callbacks.remove(give_way)


@pytest.mark.usefixtures("threads_switch_inside_c_code")
@pytest.mark.parametrize(
    "read",
    [
        lambda folder: read_array(folder / "rows.npy"),
        lambda folder: map_array(folder / "rows.npy"),
        lambda folder: read_archive(folder / "rows.npz")["rows"],
    ],
    ids=["read", "mapped", "archive"],
)
def test_many_threads_can_read_at_once(tmp_path, read):
    np.save(tmp_path / "rows.npy", ROWS)
    np.savez(tmp_path / "rows.npz", rows=ROWS)

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(read, [tmp_path] * 40))

    assert [rows.tolist() for rows in found] == [ROWS.tolist()] * 40
