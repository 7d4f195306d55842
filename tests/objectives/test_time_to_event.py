import jax.numpy as jnp
import numpy as np
import pytest

import motor_jax
from motor_jax import MotorError
from motor_jax.kernels.tile import MAX_LOG_HAZARD
from motor_jax.objectives import time_to_event
from motor_jax.predictions.likelihood import likelihood_term
from tests.builders import logged

FEW_STEPS = {"train.steps": 3, "model.layers": 1}


def test_the_terms_in_jax_and_in_numpy_agree():
    rng = np.random.default_rng(0)
    given = (rng.uniform(-20, MAX_LOG_HAZARD, 500), rng.random(500) < 0.3, rng.exponential(50, 500))
    np.testing.assert_allclose(
        time_to_event.likelihood_term(*map(jnp.asarray, given)),
        likelihood_term(*given)[0],
        rtol=1e-5,
        atol=1e-5,
    )


def test_an_edited_formula_is_what_plain_trains_on_and_the_fused_kernels_refuse_it(
    corpus, tmp_path, monkeypatch
):
    def losses(name, likelihood):
        motor_jax.pretrain(corpus, tmp_path / name, overrides=FEW_STEPS | {"train.likelihood": likelihood})
        return np.array(logged(tmp_path / name, "loss"))

    fused = losses("fused", "auto")
    term = time_to_event.likelihood_term
    monkeypatch.setattr(time_to_event, "likelihood_term", lambda *given: 2 * term(*given))
    np.testing.assert_allclose(losses("plain", "plain"), 2 * fused, rtol=1e-3)  # Adam ignores the scale
    with pytest.raises(MotorError, match=r"Set train\.likelihood=plain"):
        losses("refused", "auto")


def test_an_unknown_objective_is_refused(corpus, tmp_path):
    with pytest.raises(MotorError, match="The objectives are time_to_event, next_code"):
        motor_jax.pretrain(corpus, tmp_path / "run", overrides={"train.objective": "masked"})
