from pathlib import Path

import numpy as np
import polars as pl
import pytest

from motor_jax import MotorError
from motor_jax.notes.exposure import base_model_of, guard_of, require_unseen
from motor_jax.notes.reading.table import read_notes
from motor_jax.ragged import keyed_bits
from motor_jax.records.guard import Guard, stored_hashes

STORED = Path(__file__).parents[1] / "stored"


def having_learnt(subject):
    ids = np.array([subject])
    return Guard(stored_hashes(keyed_bits(ids, 1), np.zeros(1)), keyed_bits(ids))


def test_a_guard_keeps_the_evidence_of_every_stage_through_its_files(tmp_path):
    (having_learnt(1) | having_learnt(2)).save(tmp_path)
    guard = Guard.load(tmp_path) | having_learnt(3)
    assert guard.knows_ids(np.arange(5)).tolist() == [False, True, True, True, False]
    assert set(guard.hashes["key"]) == set(keyed_bits(np.arange(1, 4), 1))


def test_either_a_fingerprint_or_a_subject_is_enough_for_a_refusal():
    then = {"data": "a", "held_out": "x"}
    guard = Guard().or_by_fingerprint(then) | having_learnt(1)
    nobody = np.zeros(3, bool)
    guard.require_unseen("model", "DATA", then, nobody)
    guard.require_unseen("model", "DATA", {"data": "b", "held_out": "y"}, nobody)
    with pytest.raises(MotorError, match="it learnt from the very same data as DATA"):
        guard.require_unseen("model", "DATA", then | {"held_out": "y"}, nobody)
    with pytest.raises(MotorError, match="it learnt from 1 of the 3 that DATA holds out"):
        guard.require_unseen("model", "DATA", then, np.array([False, True, False]))


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_a_released_classifier_is_refused_on_its_own_notes_under_another_split(release):
    guard = guard_of(STORED / release / "classifier")
    path = STORED / release / "notes.csv"
    require_unseen(guard, read_notes(path), "model")
    all_held_out = read_notes(pl.read_csv(path).with_columns(split=pl.lit("held_out")))
    with pytest.raises(MotorError, match="under another split"):
        require_unseen(guard, all_held_out, "model")


def test_a_bert_of_the_first_release_names_its_start_as_its_base_model():
    assert base_model_of(str(STORED / "0.1.0/bert")) == "/srv/example/start"
