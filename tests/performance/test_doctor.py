"""That the doctor notices faults. `.ci/run` runs the whole command, on a fresh install."""

import json
import sys

import pytest

from motor_jax.cli.main import app
from motor_jax.kernels.check import Verdict
from motor_jax.performance import device_trial

FALLING = {"first_loss": 2.0, "last_loss": 1.0}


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


def test_a_library_that_cannot_be_imported_is_named_beside_the_versions(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "flax.nnx", None)
    status, report = doctor(monkeypatch, capsys)
    assert status == 1
    assert report["problems"][0].startswith("flax cannot be imported")
    assert {"motor-jax", "python", "jax", "flax"} <= set(report["versions"])
