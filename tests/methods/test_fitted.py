from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import motor_jax
from motor_jax import MotorError
from motor_jax.io.tables import source_of
from motor_jax.methods.folder import save_model
from motor_jax.parallel.journal import Work
from motor_jax.predictions.curves import BinaryPredictions, combined
from motor_jax.predictions.file import read_predictions
from motor_jax.predictions.likelihood import piece_of


def test_heads_on_two_readers_are_combined_stored_and_explained(data, labels, models, tmp_path):
    probe, cox = (motor_jax.load_model(models[name]) for name in ("probe", "cox"))
    members = [probe.outcome[0]._replace(weight=3), cox.outcome[0]]
    save_model(replace(probe, outcome=members), tmp_path)

    def log_hazard(model, day):
        keys, curves = read_predictions(source_of(motor_jax.predict(model, data, labels), "it"))
        return keys, np.log(curves.hazards_per_day[:, piece_of(day, curves.piece_starts_days)])

    keys, together = log_hazard(tmp_path, 400)
    np.testing.assert_allclose(
        together, 0.75 * log_hazard(probe, 400)[1] + 0.25 * log_hazard(cox, 400)[1], atol=1e-4
    )
    subject, time = keys.row(0)
    assert any(motor_jax.explain(tmp_path, data, subject=subject, time=time)["effect"].to_pylist())


def test_a_model_of_the_first_release_still_knows_its_data_once_it_has_marks_of_other_subjects(models):
    stored = Path(__file__).parents[1] / "stored/0.1.0"
    model = motor_jax.load_model(stored / "models/labels_cox")
    recalibrated = replace(model, guard=motor_jax.load_model(models["cox"]).guard)
    guard = recalibrated.predictor(model.open_data(stored / "data", Work())).guard
    with pytest.raises(MotorError, match="under another split"):
        guard.require_unseen("The model", "DATA", model.facts["fingerprint"] | {"held_out": "others"})


def test_probabilities_are_combined_in_log_odds():
    members = [BinaryPredictions(np.array([p])) for p in (0.5, 0.9)]
    np.testing.assert_allclose(combined(members, [1, 1]).probability, 0.75)


def test_a_model_keeps_its_task(models):
    model = motor_jax.load_model(models["cox"])
    assert model.task == "heart_attack"
    assert "ICD10CM/I21*" in model.facts["definition"]["codes"]
