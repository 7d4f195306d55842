"""A CPU stands in for a device that has Pallas, and stand-ins take the kernels' place."""

import json
import sys
from types import SimpleNamespace

import jax.numpy as jnp
import pytest

from motor_jax import MotorError
from motor_jax.config.schema import TrainConfig
from motor_jax.kernels import check, compute, gpu_attention, gpu_tile
from motor_jax.kernels.attention import blocked_attention
from motor_jax.kernels.check import Shape
from motor_jax.kernels.compute import Device
from motor_jax.kernels.tile import xla_tile
from motor_jax.pretraining import kernel_choice
from motor_jax.pretraining.kernel_choice import KernelChoice

SHAPE = Shape(tokens=40, heads=1, head_width=4, window=8, pieces=2, tasks=5, rank=3)
PARTS = ("likelihood", "attention")


class Capable(Device):
    has_pallas = True


@pytest.fixture
def machine(monkeypatch):
    """Sound kernels, on a clock that says they take `machine.seconds` where XLA takes 1."""
    own = SimpleNamespace(seconds=0.5, races=0)

    def clock(contenders, _):
        own.races += 1
        return {name: own.seconds if "Pallas" in name else 1 for name in contenders}

    monkeypatch.setattr(check, "median_seconds", clock)
    monkeypatch.setattr(check, "_SMALL", SHAPE)
    monkeypatch.setattr(gpu_tile, "gpu_tile", lambda tile, interpret: xla_tile(tile))
    monkeypatch.setattr(gpu_attention, "gpu_attention", lambda *given, **_: blocked_attention(*given))
    check.check.cache_clear()
    yield own
    check.check.cache_clear()


def choose(part, setting="auto", device=None, shape=SHAPE, resumed=None):
    choice = KernelChoice.make(TrainConfig(**{part: setting}), device or Capable(), shape, [part], resumed)
    return getattr(choice.compute, f"pallas_{part}"), choice


def assert_falls_back_or_refuses(part, reason, caplog):
    caplog.set_level("INFO", "motor_jax")
    assert not choose(part)[0]
    assert f"The Pallas {part} {reason}" in caplog.text
    with pytest.raises(MotorError, match=f"The Pallas {part} {reason}.* Set train.{part}=auto"):
        choose(part, "pallas")


@pytest.mark.parametrize("part", PARTS)
def test_a_sound_kernel_is_taken_only_if_it_is_faster_or_asked_for(machine, part):
    assert choose(part)[0]
    machine.seconds = 2
    check.check.cache_clear()
    taken, choice = choose(part)
    assert not taken
    assert "0.50 times XLA's speed" in choice.parts[part]["reason"]
    assert choose(part, "pallas")[0]


@pytest.mark.parametrize(("part", "module"), [("likelihood", "gpu_tile"), ("attention", "gpu_attention")])
def test_a_missing_kernel(machine, monkeypatch, caplog, part, module):
    monkeypatch.setitem(sys.modules, f"motor_jax.kernels.{module}", None)
    assert_falls_back_or_refuses(part, "does not compile or run", caplog)


@pytest.mark.parametrize("factor", [1.001, jnp.nan])
def test_a_kernel_with_the_right_value_and_a_wrong_gradient(machine, monkeypatch, caplog, factor):
    def wrong(tile, interpret):
        sums = xla_tile(tile)
        return sums._replace(by_weights_and_biases=factor * sums.by_weights_and_biases)

    monkeypatch.setattr(gpu_tile, "gpu_tile", wrong)
    assert_falls_back_or_refuses("likelihood", "is wrong", caplog)


def test_a_kernel_that_is_wrong_only_on_the_real_shape(machine, monkeypatch):
    def wrong(query, *rest, **_):
        return blocked_attention(query, *rest).at[50:].set(0)

    monkeypatch.setattr(gpu_attention, "gpu_attention", wrong)
    taken, choice = choose("attention", shape=SHAPE._replace(tokens=64))
    assert not taken
    assert "at this model's shape" in choice.parts["attention"]["reason"]


def test_a_card_that_cannot_run_a_kernel_never_tries_it(monkeypatch):
    monkeypatch.delattr(kernel_choice, "check")
    taken, choice = choose("likelihood", device=Device("Tesla V100", "gpu", 7.0))
    assert (taken, choice.parts["likelihood"]["reason"]) == (False, "cannot run on Tesla V100")


def test_one_host_that_fails_the_check_decides_for_all(machine, monkeypatch):
    monkeypatch.setattr(kernel_choice, "true_on_all_processes", lambda own: False)
    taken, choice = choose("attention")
    assert (taken, choice.parts["attention"]["reason"]) == (False, "failed its check on another host")


def test_a_resume_keeps_the_choice_on_the_same_kind_of_device_and_checks_another(machine, tmp_path):
    choose("attention")[1].record(tmp_path)
    machine.seconds = 2
    check.check.cache_clear()
    assert (choose("attention", resumed=tmp_path)[0], machine.races) == (True, 1)
    taken, choice = choose("attention", device=Capable("another"), resumed=tmp_path)
    assert (taken, machine.races) == (False, 2)
    choice.record(tmp_path)
    recorded = json.loads((tmp_path / "kernels.json").read_text())
    assert [own["attention"]["pallas"] for own in recorded.values()] == [True, False]
    assert not choose("attention", "xla", resumed=tmp_path)[0]


@pytest.mark.parametrize(
    ("cudnn_is_wrong", "setting", "form"),
    [(False, "auto", "cuDNN"), (True, "auto", "Pallas 128x32"), (False, "pallas", "Pallas 128x32")],
)
def test_a_gpu_takes_the_fastest_sound_attention_and_keeps_it_on_a_resume(
    machine, monkeypatch, tmp_path, cudnn_is_wrong, setting, form
):
    def clock(contenders, _):
        seconds = {"cuDNN": 0.1, "128x32": 0.2, "64": 0.5, "XLA": 1}
        return {name: next(s for end, s in seconds.items() if name.endswith(end)) for name in contenders}

    monkeypatch.setattr(check, "median_seconds", clock)
    monkeypatch.setattr(
        compute, "library_attention", lambda *given: (1 + cudnn_is_wrong) * blocked_attention(*given[:-1])
    )
    card = Device("NVIDIA H100", "gpu", 9.0)
    taken, choice = choose("attention", setting, card)
    assert (taken, choice.compute.gpu_attention) == (True, form)
    choice.record(tmp_path)
    monkeypatch.delattr(kernel_choice, "check")
    assert choose("attention", setting, card, resumed=tmp_path)[1].compute == choice.compute


def test_a_run_records_its_kernels(run):
    (recorded,) = json.loads((run / "kernels.json").read_text()).values()
    assert {part: own["pallas"] for part, own in recorded.items()} == dict.fromkeys(PARTS, False)
