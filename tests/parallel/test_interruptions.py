import os
import signal
import subprocess
import sys
import threading
import time
from functools import partial

import pytest

from motor_jax.parallel import sql

_HOLDS_PATIENT_DATA = """
import time
from motor_jax.parallel.journal import temporary
with temporary(None) as work:
    (work.scratch() / "features").write_text("patient data")
    print(flush=True)
    time.sleep(60)
"""


@pytest.mark.parametrize("whole_group", [False, True])
def test_a_killed_command_leaves_no_patient_data_in_the_temporary_folder(tmp_path, whole_group):
    options = {"env": os.environ | {"TMPDIR": str(tmp_path)}, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(
        [sys.executable, "-c", _HOLDS_PATIENT_DATA], stdout=subprocess.PIPE, start_new_session=True, **options
    ) as job:
        job.stdout.readline()
        assert list(tmp_path.rglob("features"))
        (os.killpg if whole_group else os.kill)(job.pid, signal.SIGKILL)
    if whole_group:  # its watcher died too, so it falls to the next command
        subprocess.run(
            [sys.executable, "-c", "from motor_jax.parallel.journal import Work; Work()"], **options
        )
    for _ in range(300):
        if not any("features" in files for _, _, files in os.walk(tmp_path)):
            return
        time.sleep(0.1)
    pytest.fail("it is still there")


def test_ctrl_c_during_a_query_is_an_ordinary_interruption(tmp_path, request):
    # A job that a shell put in the background ignores the signal.
    request.addfinalizer(
        partial(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
    )
    timer = threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT])
    with pytest.raises(KeyboardInterrupt), sql.connect(tmp_path, threads=4) as database:  # noqa: PT012
        timer.start()
        database.execute("SELECT max(hash(range)) FROM range(10_000_000_000_000)")
