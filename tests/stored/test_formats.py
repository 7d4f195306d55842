"""What a stored folder means must not follow the defaults of the code that opens it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import motor_jax
from motor_jax.config import origin
from motor_jax.config.loading import load_config
from motor_jax.config.origin import Origin
from motor_jax.config.schema import Config
from motor_jax.io.outputs import read_manifest
from motor_jax.methods.folder import save_model
from tests.builders import column

FIRST = Path(__file__).parent / "0.1.0"


def edit(path, change):
    manifest = json.loads(path.read_text())
    change(manifest)
    path.write_text(json.dumps(manifest))


@pytest.mark.parametrize("name", ["labels_cox", "labels_rsf", "labels_dsm", "yes_no_trees", "labels_scratch"])
def test_a_migrated_model_is_saved_in_the_current_format_and_loses_nothing(name, tmp_path):
    save_model(motor_jax.load_model(FIRST / "models" / name), tmp_path)
    saved, stored = (dict(np.load(own / "weights.npz")) for own in (tmp_path, FIRST / "models" / name))
    np.testing.assert_equal({key: saved[key] for key in stored}, stored)
    ours, theirs = (motor_jax.load_model(own) for own in (tmp_path, FIRST / "models" / name))
    assert (ours.config, ours.tried) == (theirs.config, theirs.tried)


def test_a_migrated_manifest_has_every_key_and_every_setting_of_the_network(corpus, run, models):
    for kind, new, old in [
        ("corpus", corpus, "corpus"),
        ("run", run, "run"),
        ("model", models["cox"], "models/labels_cox"),
    ]:
        current = read_manifest(new, kind)
        migrated = read_manifest(FIRST / old, kind)
        assert set(current) <= set(migrated)
        assert set(current["config"]["model"]) == set(migrated["config"]["model"])


def test_a_baselines_columns_are_computed_as_its_manifest_says(tmp_path):
    model = motor_jax.load_model(FIRST / "models/yes_no_trees")
    save_model(model, tmp_path)

    def predicted():
        table = motor_jax.predict(tmp_path, FIRST / "data", FIRST / "yes_no.parquet")
        return column(table, "predicted_boolean_probability")

    for key in ("age_knots_years", "summaries"):
        before = predicted()
        edit(tmp_path / "model.json", lambda manifest, key=key: manifest["readers"][0][key].reverse())
        assert not np.allclose(predicted(), before)


def test_an_older_run_gets_its_presets_current_grids_and_keeps_the_users_own(monkeypatch):
    better = load_config("small", {"cox.penalties": 99, "rsf.trees": 99, "model.width": 256})
    monkeypatch.setattr(origin, "load_config", {"small": better}.get)
    settings = motor_jax.load_run(FIRST / "run").fitting_defaults()
    assert (settings.cox.penalties, settings.rsf.trees, settings.model.width) == (99, 3, 32)


@pytest.mark.parametrize("preset", ["icu", "base"])
def test_the_preset_of_a_run_that_named_none_is_found(preset, tmp_path):
    grids = {"icu": {"learning_rates": [2e-4, 5e-4], "epochs": 1, "packs_per_step": 4}}
    grids["base"] = {"learning_rates": [3e-5, 3e-4]}
    shutil.copy(FIRST / "run/run.json", tmp_path)
    edit(tmp_path / "run.json", lambda manifest: manifest["config"]["finetune"].update(grids[preset]))
    assert read_manifest(tmp_path, "run")["origin"] == {"preset": preset, "changes": {"rsf.trees": 3}}


def test_an_origin_follows_presets_files_and_single_settings(tmp_path):
    def then(start, config=None, overrides=None):
        return start.then(config, overrides, load_config(config, overrides, Config()))

    (tmp_path / "own.yaml").write_text("cox: {l1_ratios: 1}")
    (tmp_path / "based.yaml").write_text("base: icu\nrsf: {trees: 7}")
    first = then(Origin(), "tiny", {"probe.penalties": 3})
    assert first == Origin("tiny", {"probe.penalties": 3})
    assert then(first, tmp_path / "own.yaml") == Origin("tiny", {"probe.penalties": 3, "cox.l1_ratios": [1]})
    assert then(first, tmp_path / "based.yaml") == Origin("icu", {"rsf.trees": 7})
    assert then(first, "paper") == Origin("paper")


def test_a_run_has_its_corpuss_origin(causal):
    changes = {"corpus.death_task": True, "corpus.wait_share": 0, "train.steps": 240}
    assert read_manifest(causal.run, "run")["origin"] == {"preset": "tiny", "changes": changes}


def test_an_export_and_a_model_hold_no_path(run, models, tmp_path):
    motor_jax.export(run, tmp_path / "shared")
    files = [
        path for own in (tmp_path / "shared", models["probe"]) for path in own.rglob("*") if path.is_file()
    ]
    assert any(path.name == "commit_success.txt" for path in files)
    assert not [path for path in files if b"/pytest-" in path.read_bytes()]
