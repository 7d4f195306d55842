from dataclasses import replace

import numpy as np

import motor_jax
from motor_jax.io.tables import source_of
from motor_jax.methods.folder import save_model
from motor_jax.predictions.curves import BinaryPredictions, combined
from motor_jax.predictions.file import read_predictions
from motor_jax.predictions.likelihood import piece_of


def test_heads_on_two_readers_are_combined_stored_and_explained(data, labels, models, tmp_path):
    probe, cox = (motor_jax.load_model(models[name]) for name in ("probe", "cox"))
    members = [probe.outcome[0]._replace(weight=3), cox.outcome[0]._replace(reader=1)]
    save_model(replace(probe, readers=[*probe.readers, *cox.readers], outcome=members), tmp_path)

    def log_hazard(model, day):
        keys, curves = read_predictions(source_of(motor_jax.predict(model, data, labels), "it"))
        return keys, np.log(curves.hazards_per_day[:, piece_of(day, curves.piece_starts_days)])

    keys, together = log_hazard(tmp_path, 400)
    np.testing.assert_allclose(
        together, 0.75 * log_hazard(probe, 400)[1] + 0.25 * log_hazard(cox, 400)[1], atol=1e-4
    )
    subject, time = keys.row(0)
    assert any(motor_jax.explain(tmp_path, data, subject=subject, time=time)["effect"].to_pylist())


def test_probabilities_are_combined_in_log_odds():
    members = [BinaryPredictions(np.array([p])) for p in (0.5, 0.9)]
    np.testing.assert_allclose(combined(members, [1, 1]).probability, 0.75)


def test_a_model_keeps_its_task(models):
    model = motor_jax.load_model(models["cox"])
    assert model.task == "heart_attack"
    assert "ICD10CM/I21*" in model.facts["definition"]["codes"]
