"""That the doctor notices faults. `.ci/run` runs the whole command, on a fresh install."""

import json
import sys
from types import SimpleNamespace

import jax
import pytest

import motor_jax
from motor_jax.cli.main import app
from motor_jax.kernels.check import Verdict
from motor_jax.performance import device_trial
from motor_jax.training import devices

FALLING = {"first_loss": 2.0, "last_loss": 1.0, "share_waiting_for_packs": 0.01}


def doctor(monkeypatch, capsys, failing=lambda part, compute: False, training=FALLING):
    def check(part, compute, twin, shape=None):
        return Verdict("is wrong" if failing(part, compute) else None, 1e-7)

    monkeypatch.setattr(device_trial, "check", check)
    monkeypatch.setattr(device_trial, "training", lambda: training)
    status = app(["doctor", "--json"], standalone_mode=False)
    return status, json.loads(capsys.readouterr().out)


def test_a_pallas_kernel_that_fails_is_listed_and_an_xla_one_is_a_problem(monkeypatch, capsys):
    status, report = doctor(monkeypatch, capsys, lambda part, compute: compute.pallas_attention)
    assert (status, report["problems"]) == (None, [])
    assert [(row["part"], row["kernel"]) for row in report["kernels"] if row["problem"]] == [
        ("attention", "pallas")
    ]
    status, report = doctor(monkeypatch, capsys, lambda part, compute: part == "next_code")
    assert (status, report["problems"]) == (1, ["the XLA next_code is wrong"])


@pytest.mark.parametrize("last_loss", [2.0, float("nan")])
def test_a_loss_that_does_not_fall_is_a_problem(monkeypatch, capsys, last_loss):
    status, report = doctor(monkeypatch, capsys, training=FALLING | {"last_loss": last_loss})
    assert (status, report["problems"]) == (1, ["the loss did not fall in training"])


def test_waiting_for_packs_is_a_problem(monkeypatch, capsys):
    status, report = doctor(monkeypatch, capsys, training=FALLING | {"share_waiting_for_packs": 0.6})
    assert status == 1
    assert report["problems"][0].startswith("steps spend 60% of their time waiting for packs")


@pytest.fixture
def _broken_cuda_plugin(monkeypatch):
    def initialize():
        raise RuntimeError("Unable to load cuDNN")

    plugin = SimpleNamespace(name="xla_cuda12", load=lambda: SimpleNamespace(initialize=initialize))
    monkeypatch.setattr(devices, "entry_points", lambda group: [plugin])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    before = jax.config.jax_platforms
    jax.devices()
    jax.config.update("jax_platforms", None)
    yield
    jax.config.update("jax_platforms", before)


@pytest.mark.usefixtures("_broken_cuda_plugin")
def test_a_plugin_that_did_not_load_stops_the_doctor_and_training_unless_the_cpu_was_chosen(
    monkeypatch, capsys, tmp_path
):
    status, report = doctor(monkeypatch, capsys)
    assert status == 1
    assert "did not load (Unable to load cuDNN)" in report["problems"][0]
    with pytest.raises(motor_jax.MotorError, match=r"Unable to load cuDNN.*JAX_PLATFORMS=cpu"):
        motor_jax.pretrain(tmp_path / "corpus", tmp_path / "run")
    jax.config.update("jax_platforms", "cpu")
    assert doctor(monkeypatch, capsys)[1]["problems"] == []


def test_a_library_that_cannot_be_imported_is_named_beside_the_versions(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "flax.nnx", None)
    status, report = doctor(monkeypatch, capsys)
    assert status == 1
    assert report["problems"][0].startswith("flax cannot be imported")
    assert {"motor-jax", "python", "jax", "flax"} <= set(report["versions"])
