"""The same packs give the same step however it is computed."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

from motor_jax.corpus.folder import Corpus
from motor_jax.corpus.packs import Packs
from motor_jax.kernels.compute import Device, candidate_compute
from motor_jax.objectives.network import pretraining_loss
from motor_jax.runs.run import new_model
from motor_jax.training.mesh import data_mesh, place_batch, place_request
from motor_jax.training.optimiser import optimiser_for
from motor_jax.training.step import Trainer

SETTINGS = {"train.packs_per_step": 8, "train.pack_tokens": 128, "train.steps": 24, "model.dropout": 0.1}


class Trial:
    def __init__(self, corpus, devices=1, terms=1, trainable=lambda _: True, **train):
        source = Corpus.open(corpus)
        config = source.config.updated(SETTINGS | {f"train.{k}": v for k, v in train.items()})
        catalogue = source.catalogue
        self.objective = pretraining_loss(
            config,
            catalogue.piece_starts_minutes,
            len(catalogue.tasks),
            candidate_compute(config.train, Device()),
        )
        if terms > 1:  # as if the loss were a mean over so many times as many terms
            loss = self.objective.loss
            self.objective = self.objective._replace(
                loss=lambda *given: {name: (own[0], own[1] * terms) for name, own in loss(*given).items()}
            )
        self.mesh = data_mesh(8, jax.devices()[:devices])
        self.build = lambda: new_model(config, catalogue)
        optimiser = optimiser_for(config.train)._replace(trainable=trainable)
        self.trainer = Trainer(self.build, self.objective, config.train, self.mesh, optimiser=optimiser)
        self.packs = Packs(source.train, 128, len(catalogue.tasks), 0, catalogue.carry_forward(config.model))
        self.state = self.trainer.first_state()

    def step(self, number, pack=None):
        # One slot is empty, so that the packs' counts are far from equal.
        batch = place_batch(
            self.mesh, 8, pack or (lambda slot: self.packs[8 * number + slot] if slot else self.packs.empty())
        )
        is_first_scaled = number == 0 and self.objective.scales_loss
        self.state, metrics = (self.trainer.step_at_largest_scale if is_first_scaled else self.trainer.step)(
            self.state, batch, number, place_request(self.mesh)
        )
        return jax.device_get(metrics)

    def first_gradients(self):
        """As Adam's first moment holds them after one step, which is then undone."""
        self.step(0)
        gradients = jax.device_get(optax.tree.get(self.state.optimiser, "mu"))
        self.state = self.trainer.first_state()
        return gradients

    def history(self):
        steps = [self.step(number) for number in range(SETTINGS["train.steps"])]
        return np.array([[step["loss"], step["gradient_norm"]] for step in steps])


@pytest.fixture(scope="module")
def reference(corpus):
    trial = Trial(corpus)
    gradients = trial.first_gradients()
    start = jax.tree.map(np.array, trial.state.parameters)
    return trial.history(), jax.device_get(trial.state.parameters), start, gradients


@pytest.mark.parametrize(
    "changes",
    [
        {"devices": 8},
        {"devices": 4, "shard_parameters": True, "rematerialise": True},
        {"likelihood": "pallas", "attention": "pallas"},
    ],
)
def test_devices_sharding_and_kernels_do_not_change_the_losses(corpus, reference, changes):
    trial = Trial(corpus, **changes)
    assert_allclose(trial.history(), reference[0], rtol=2e-4)
    assert trial.trainer.jitted_step._cache_size() == 1, "the step compiled more than once"
    table = optax.tree.get(trial.state.optimiser, "mu")["encoder.blocks.0.inward"]
    assert table.addressable_shards[0].data.size == table.size // (4 if "shard_parameters" in changes else 1)


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_16_bit_training_tracks_float32(corpus, reference, precision):
    history, trained, start, gradients = reference
    trial = Trial(corpus, precision=precision)
    for name, gradient in trial.first_gradients().items():
        assert np.linalg.norm(gradient - gradients[name]) < 4 * float(
            jnp.finfo(precision).eps
        ) * np.linalg.norm(gradient)
    own = trial.history()
    assert_allclose(own[:, 0], history[:, 0], rtol=1e-3)
    assert not np.array_equal(own, history)
    assert {p.dtype for p in trial.state.parameters.values()} == {jnp.dtype("float32")}
    error, moved = (
        sum(np.sum((trained[n] - other[n]) ** 2) for n in trained) ** 0.5
        for other in (trial.state.parameters, start)
    )
    # Adam's first steps follow signs, so one rounded gradient near 0 moves a weight by a whole step.
    assert error < 0.1 * moved


def test_float16_keeps_the_gradients_of_a_mean_over_as_many_terms_as_the_papers(corpus, reference):
    """This step has about 2^14 terms, and a `paper` step 2^30."""
    trial = Trial(corpus, terms=2**16, precision="float16", clip_norm=2.0**-16)
    for name, gradient in trial.first_gradients().items():
        expected = reference[3][name]
        assert np.linalg.norm(2**16 * gradient - expected) < 0.004 * np.linalg.norm(expected), name


def test_the_loss_is_a_global_sum_over_a_global_count(corpus):
    trial = Trial(corpus, devices=2)
    packs = [trial.packs[0], trial.packs.empty(), *map(trial.packs.__getitem__, range(1, 7))]
    loss = jax.jit(lambda model, pack: trial.objective.loss(model, pack, None)["loss"])
    model = trial.build()
    total, count = np.sum([loss(model, pack) for pack in packs], axis=0)
    batches = [place_batch(trial.mesh, 4, lambda slot, first=first: packs[first + slot]) for first in (0, 4)]
    assert trial.trainer.mean_loss(trial.state.parameters, batches) == pytest.approx(total / count, rel=1e-5)


def test_weights_that_the_filter_leaves_out_neither_change_nor_have_state(corpus):
    trial = Trial(corpus, trainable=lambda name: name.startswith("head."))
    before = jax.tree.map(np.array, trial.state.parameters)
    trial.step(0)
    trial.step(1)
    changed = {
        name for name, value in trial.state.parameters.items() if not np.array_equal(value, before[name])
    }
    assert changed == set(optax.tree.get(trial.state.optimiser, "mu")) == {n for n in before if "head." in n}


def test_a_step_with_no_target_has_a_finite_loss(corpus):
    trial = Trial(corpus)
    metrics = trial.step(0, lambda _: trial.packs.empty())
    assert (metrics["loss"], metrics["finite"]) == (0, True)
    assert all(np.isfinite(p).all() for p in trial.state.parameters.values())


def test_an_overflow_skips_the_step_and_halves_the_loss_scale_until_it_fits(corpus):
    trial = Trial(corpus, precision="float16")
    before = jax.device_get((trial.state.parameters, trial.state.optimiser))
    trial.state = trial.state._replace(loss_scale=trial.state.loss_scale * 0 + 2**30)
    assert not trial.step(1)["finite"]
    jax.tree.map(np.testing.assert_array_equal, (trial.state.parameters, trial.state.optimiser), before)
    assert trial.state.loss_scale == 2**29
    assert any(trial.step(number)["finite"] for number in range(2, 20))
    scale = float(trial.state.loss_scale)
    trial.state = trial.state._replace(
        steps_at_scale=trial.state.steps_at_scale * 0 + 199, loss_scale=trial.state.loss_scale / 16
    )
    assert trial.step(20)["finite"]
    assert trial.state.loss_scale == scale / 8
