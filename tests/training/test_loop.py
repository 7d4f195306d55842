import signal
import time
from functools import partial
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

from motor_jax import MotorError
from motor_jax.config.schema import TrainConfig
from motor_jax.messages import Stopped
from motor_jax.training import loop
from motor_jax.training.checkpoints import saved_steps
from motor_jax.training.loop import train
from motor_jax.training.mesh import data_mesh, place_batch
from motor_jax.training.optimiser import Optimiser
from motor_jax.training.step import LossFunction, Trainer
from tests.builders import logged


class Point(nnx.Module):
    def __init__(self):
        self.x = nnx.Param(jnp.zeros(()))


def fit_point(folder, target, tensorboard=False, scales_loss=False, average=False, optimiser=None, **options):
    """The loop on a model that is not MOTOR, with a loss of two parts."""

    def loss(model, example, _):
        x = model.x[...].astype(jnp.float16 if scales_loss else jnp.float32)
        return {
            "near": (4 * (x - example) ** 2, jnp.float32(4)),
            "small": (model.x[...] ** 2, jnp.float32(1)),
        }

    criterion = LossFunction(loss, lambda _: {"tokens": 3, "capacity": 4, "flops": 100}, scales_loss)
    config = TrainConfig(
        steps=100,
        packs_per_step=2,
        learning_rate=0.1,
        warmup_share=0.01,
        tune_every=1_000,
        tensorboard=tensorboard,
        average_weights=average,
    )
    mesh = data_mesh(2)
    trainer = Trainer(Point, criterion, config, mesh, optimiser=optimiser)
    return train(
        trainer,
        lambda step: place_batch(mesh, 2, lambda _: np.float32(target(step))),
        lambda p: float(p["x"]),
        folder,
        **options,
    )


def test_a_step_that_is_not_finite_is_skipped_and_counted(tmp_path):
    position = fit_point(tmp_path, lambda step: np.nan if step % 10 == 3 else 2)
    assert position.best_score == pytest.approx(1, abs=0.02)  # where (x - 2)² + x² is least
    assert logged(tmp_path, "skipped")[-1] == logged(tmp_path, "loss").count(None) == 10
    assert (logged(tmp_path, "near")[0], logged(tmp_path, "small")[0]) == (4, 0)


def test_any_optax_transformation_trains_and_resumes_exactly(tmp_path):
    def stop(record):
        if record["step"] == 3:
            signal.raise_signal(signal.SIGTERM)

    fit = partial(fit_point, tmp_path, lambda _: 2, optimiser=Optimiser(optax.sgd(0.1, momentum=0.5)))
    with pytest.raises(Stopped):
        fit(on_step=stop)
    assert fit().best_score == pytest.approx(1)
    x, velocity, expected = 0, 0, []
    for _ in range(6):
        expected.append(x**2)
        velocity = 0.5 * velocity + 4 * x - 4
        x -= 0.1 * velocity
    assert logged(tmp_path, "small")[:6] == pytest.approx(expected)


def test_a_run_of_such_steps_stops_training_with_the_cause(tmp_path):
    with pytest.raises(MotorError, match="the loss was not finite in 32 steps in a row, up to step 37"):
        fit_point(tmp_path, lambda step: np.inf if step >= 5 else 2)


def test_what_is_watched(tmp_path):
    fit_point(tmp_path, lambda _: 2, tensorboard=True, profile=True, peak_flops=1e6)
    assert set(logged(tmp_path, "pack_fill")) == {0.75}
    np.testing.assert_allclose(
        logged(tmp_path, "utilisation"), np.array(logged(tmp_path, "tokens_per_second")) / 3 * 100 / 2e6
    )
    assert len(logged(tmp_path, "gradient_norm")) == len(logged(tmp_path, "data_wait_seconds")) == 100
    (events,) = (tmp_path / "tensorboard").iterdir()
    assert events.read_bytes().count(b"gradient_norm") == 100
    assert list((tmp_path / "profile").rglob("*.xplane.pb"))


def test_a_checkpoint_is_saved_after_ten_minutes_however_few_the_steps(tmp_path, monkeypatch):
    steps = []
    clock = SimpleNamespace(monotonic=lambda: 20.0 * len(steps), perf_counter=time.perf_counter)
    monkeypatch.setattr(loop, "time", clock)

    def killed_at_70(record):
        steps.append(record["step"])
        if record["step"] == 70:
            raise RuntimeError("killed")

    with pytest.raises(RuntimeError, match="killed"):
        fit_point(tmp_path, lambda _: 2, on_step=killed_at_70)
    assert saved_steps(tmp_path, "latest") == [63, 32]


def test_the_search_for_a_loss_scale_skips_no_step_and_is_made_once(tmp_path):
    """A gradient of 3 for each example overflows float16 from a scale of 2^15. The first batch has no gradient."""
    fit_point(tmp_path, lambda step: 3 * (step > 0), scales_loss=True)
    assert logged(tmp_path, "skipped")[-1] == 0
    assert logged(tmp_path, "loss_scale") == [2**50] + [2**14] * 99


def test_averaged_weights_ride_out_the_last_batches_and_resume_exactly(tmp_path):
    def target(step):
        return 2 if step < 90 else 50

    def stop(record):
        if record["step"] == 40:
            signal.raise_signal(signal.SIGTERM)

    scores = {}
    for name, average in [("last", False), ("averaged", True)]:
        (tmp_path / name).mkdir()
        scores[name] = fit_point(tmp_path / name, target, average=average).best_score
    assert abs(scores["averaged"] - 1) < 0.5 * abs(scores["last"] - 1)
    with pytest.raises(Stopped):
        fit_point(tmp_path, target, average=True, on_step=stop)
    assert fit_point(tmp_path, target, average=True).best_score == scores["averaged"]


@pytest.mark.parametrize("scales_loss", [False, True])
def test_sending_steps_ahead_changes_no_result_and_stops_and_resumes_exactly(
    tmp_path, monkeypatch, scales_loss
):
    def target(step):
        return np.nan if step == 20 else np.sin(step)

    def stop(record):
        lead.append(sent[-1] + 1 - record["step"])
        if record["step"] == 40:
            signal.raise_signal(signal.SIGTERM)

    plain, ahead = tmp_path / "plain", tmp_path / "ahead"
    plain.mkdir()
    ahead.mkdir()
    fit = partial(fit_point, target=target, scales_loss=scales_loss, score_at=[30])
    expected = fit(plain)
    sent, lead = [], []
    inputs_at = Trainer.inputs_at
    monkeypatch.setattr(
        Trainer, "inputs_at", lambda self, number: sent.append(number) or inputs_at(self, number)
    )
    monkeypatch.setattr(loop, "runs_ahead", lambda _: True)
    with pytest.raises(Stopped, match="saved at step 43"):
        fit(ahead, on_step=stop)
    assert lead[27:32] == [1, 1, 0, 1, 1]
    assert fit(ahead) == expected
    for name in ("loss", "tuning_loss", "skipped"):
        assert logged(ahead, name) == logged(plain, name)
