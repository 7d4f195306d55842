"""Whatever stops a run, running it again ends with the very same weights."""

import os
import resource
import shutil
import signal
import socket
import subprocess
import time
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import motor_jax
from motor_jax import MotorError
from motor_jax.corpus.folder import Corpus
from motor_jax.messages import Stopped
from motor_jax.pretraining import settings
from motor_jax.training import devices
from motor_jax.training.checkpoints import saved_steps
from tests.builders import command, logged

PACKS = "train.packs_per_step"
SETTINGS = {
    "train.steps": 40,
    "train.checkpoint_every": 10,
    "train.tune_every": 10,
    "train.packs_per_step": 2,
    "model.dropout": 0.1,
}
FLAGS = [f"--set={name}={value}" for name, value in SETTINGS.items()]


def pretrain(corpus, run, **options):
    motor_jax.pretrain(corpus, run, overrides=SETTINGS | {"train.shard_parameters": False}, **options)


def start(corpus, run, *flags, devices=8):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)}
    return subprocess.Popen(
        command("pretrain", corpus, run, *FLAGS, *flags), env=environment, stderr=subprocess.PIPE, text=True
    )


def free_port():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return free.getsockname()[1]


def wait_for(condition, process, seconds_between=0.001):
    while not condition():
        assert process.poll() is None, process.stderr.read()
        time.sleep(seconds_between)


def assert_same(run, whole):
    for name in ("step", "loss", "tuning_loss"):
        assert logged(run, name) == logged(whole, name)
    np.testing.assert_equal(
        *({n: np.asarray(p) for n, p in motor_jax.load_run(r).parameters.items()} for r in (run, whole))
    )
    assert sorted(path.name for path in (run / "checkpoints/latest").iterdir()) == ["30", "40"]


@pytest.fixture(scope="module")
def whole(corpus, tmp_path_factory):
    run = tmp_path_factory.mktemp("whole") / "run"
    pretrain(corpus, run)
    return run


@pytest.fixture(scope="module")
def stopped(corpus, tmp_path_factory):
    """A run that got SIGTERM after its 23rd step."""
    run = tmp_path_factory.mktemp("stopped") / "run"
    with pytest.raises(Stopped, match="saved at step 24"):
        pretrain(
            corpus, run, on_step=lambda record: record["step"] == 23 and signal.raise_signal(signal.SIGTERM)
        )
    return run


def resumed_from(corpus, run):
    steps = []
    motor_jax.pretrain(corpus, run, on_step=lambda record: steps.append(record["step"]))
    return steps[0] - 1


def test_sigterm_loses_no_step(corpus, whole, stopped, tmp_path):
    run = shutil.copytree(stopped, tmp_path / "run")
    assert resumed_from(corpus, run) == 24
    assert_same(run, whole)


def test_a_damaged_latest_checkpoint_costs_the_steps_since_the_one_before(
    corpus, whole, stopped, tmp_path, caplog
):
    run = shutil.copytree(stopped, tmp_path / "run")
    max((run / "checkpoints/latest/24").glob("**/d/*"), key=lambda path: path.stat().st_size).write_bytes(b"")
    assert resumed_from(corpus, run) == 20
    assert "damaged, so going back to step 20" in caplog.text
    assert_same(run, whole)


def test_with_every_checkpoint_damaged_nothing_is_touched(corpus, stopped, tmp_path):
    run = shutil.copytree(stopped, tmp_path / "run")
    for path in run.glob("checkpoints/latest/*/manifest.ocdbt"):
        path.unlink()
    before = sorted(run.rglob("*")), logged(run, "step")
    with pytest.raises(MotorError, match=r"latest/24: cannot be read .* damaged"):
        motor_jax.pretrain(corpus, run)
    assert (sorted(run.rglob("*")), logged(run, "step")) == before


@pytest.mark.parametrize(("saving", "last_whole"), [("best/10.saving*", 0), ("latest/30.saving*", 20)])
def test_a_kill_in_the_middle_of_a_save(corpus, whole, tmp_path, saving, last_whole):
    run = tmp_path / "run"
    with start(corpus, run) as process:
        wait_for(lambda: any(run.glob(f"checkpoints/{saving}")), process)
        process.kill()
    assert resumed_from(corpus, run) in (last_whole, last_whole + 10)
    assert_same(run, whole)


def test_a_full_disk_gives_one_message_and_keeps_the_last_checkpoint(corpus, whole, stopped, tmp_path):
    """A limit on the size of a file makes the same writes fail, and needs no privileges."""
    run = shutil.copytree(stopped, tmp_path / "run")
    with start(corpus, run) as process:
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (20_000, 20_000))
        errors = process.stderr.read()
    assert process.returncode == 1, errors
    assert "a checkpoint could not be written (File too large)" in errors.splitlines()[-1], errors
    assert "Traceback" not in errors
    assert resumed_from(corpus, run) == 24
    assert_same(run, whole)


def test_two_jobs_cannot_train_one_run(corpus, tmp_path):
    def second_job(_):
        pretrain(corpus, tmp_path / "run", overwrite=True)

    with pytest.raises(MotorError, match="another job is training it"):
        pretrain(corpus, tmp_path / "run", on_step=second_job)


def test_sigterm_ends_a_process_that_waits_for_the_rest_of_its_cluster(corpus, tmp_path):
    port = free_port()
    cluster = [f"--coordinator=127.0.0.1:{port}", "--processes=2", "--process-id=0"]
    with start(corpus, tmp_path / "run", *cluster, devices=1) as process:
        try:
            listening = psutil.Process(process.pid).net_connections
            wait_for(lambda: any(own.laddr.port == port for own in listening()), process, 0.05)
            process.terminate()
            assert process.wait(20) == -signal.SIGTERM
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("config", "overrides", "packs"), [(None, {}, 16), ("paper", {}, 16), (None, {PACKS: 8}, 8)]
)
def test_a_presets_step_grows_to_fit_a_cluster_and_the_users_own_does_not(
    corpus, monkeypatch, config, overrides, packs
):
    monkeypatch.setattr(devices, "jax", SimpleNamespace(device_count=lambda: 16, process_count=lambda: 16))
    chosen, _ = settings.run_settings(
        Corpus.open(corpus), corpus, None, None, config, overrides, devices.devices_to_fill()
    )
    assert chosen.train.packs_per_step == packs


def test_two_processes_give_the_same_losses_stop_together_and_resume_as_one(
    corpus, whole, tmp_path, monkeypatch
):
    run = tmp_path / "run"
    cluster = [f"--coordinator=127.0.0.1:{free_port()}", "--processes=2", "--set=train.shard_parameters=true"]
    with monkeypatch.context() as patch:
        patch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path / "cache"))
        first, second = (
            start(corpus, run, *cluster, f"--process-id={number}", devices=1) for number in (0, 1)
        )
    with first, second:
        try:
            wait_for(lambda: saved_steps(run, "best"), second, 0.01)
            second.terminate()
            assert [first.wait(120), second.wait(120)] == [os.EX_TEMPFAIL] * 2, first.stderr.read()
        finally:
            first.kill()
            second.kill()
    assert not list(tmp_path.glob("cache/*-cache")), "a cache that only one host had would hang a resume"
    (step,) = set(saved_steps(run, "latest")[:1]) & set(logged(run, "step")[-1:])
    assert 10 < step < 40
    pretrain(corpus, run)  # with the weights no longer sharded
    for name in ("loss", "tuning_loss"):
        np.testing.assert_allclose(logged(run, name), logged(whole, name), rtol=1e-5)
