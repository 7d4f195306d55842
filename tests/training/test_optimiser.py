import jax.numpy as jnp
import numpy as np
import optax
import pytest

from motor_jax.config.schema import TrainConfig
from motor_jax.training.optimiser import optimiser_for

RNG = np.random.default_rng(0)
SHAPES = {"matrix": (40, 64), "biases": (40, 64), "scale": (64,)}
PARAMETERS, GRADS = (
    {name: jnp.float32(RNG.normal(size=shape)) for name, shape in SHAPES.items()} for _ in range(2)
)


def updated(grads, rate, **settings):
    transformation = optimiser_for(TrainConfig(steps=100, clip_norm=1e9, **settings)).transformation
    updates, _ = transformation.update(grads, transformation.init(PARAMETERS), PARAMETERS)
    return optax.apply_updates(PARAMETERS, optax.tree.scale(rate, updates))


def test_adamw_is_optaxs_with_decay_on_weights_alone():
    reference = optax.adamw(
        0.01, 0.9, 0.95, 1e-12, weight_decay=0.1, mask={name: name == "matrix" for name in SHAPES}
    )
    expected = optax.apply_updates(
        PARAMETERS, reference.update(GRADS, reference.init(PARAMETERS), PARAMETERS)[0]
    )
    actual = updated(GRADS, 0.01, optimiser="adamw")
    for name in SHAPES:
        np.testing.assert_allclose(actual[name], expected[name], atol=1e-6)


def test_muon_steps_as_far_in_a_gradients_weak_directions_as_in_its_strongest():
    grads = GRADS | {"matrix": 1e-7 * (GRADS["matrix"] + 2)}  # tiny, and one direction dominates

    def step(optimiser):
        after = updated(grads, 1.0, optimiser=optimiser, weight_decay=0)
        return {name: np.asarray(PARAMETERS[name] - after[name]) for name in SHAPES}

    strengths = np.linalg.svd(step("muon")["matrix"], compute_uv=False)
    assert strengths.max() < 2 * strengths.min()
    assert np.vdot(step("muon")["matrix"], grads["matrix"]) > 0
    np.testing.assert_array_equal(step("muon")["biases"], step("adamw")["biases"])


def test_the_rate_warms_up_then_decays_and_is_never_zero():
    rates = optimiser_for(TrainConfig(steps=100, warmup_share=0.1, learning_rate=1)).schedule(np.arange(100))
    assert (rates[0], rates.argmax(), rates.max()) == (pytest.approx(0.1), 9, 1)
    assert 0.05 < rates[-1] < 0.06
