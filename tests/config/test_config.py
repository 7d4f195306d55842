import dataclasses

import pytest

from motor_jax import MotorError
from motor_jax.config.loading import load_config
from motor_jax.config.schema import Config, stored_config


def test_the_defaults_in_code_are_the_default_preset_and_tiny_has_its_architecture():
    assert load_config() == load_config("small") == Config()
    sizes = (
        "width",
        "mlp_width",
        "heads",
        "layers",
        "window",
        "piece_width",
        "ancestors",
        "readout",
        "dropout",
    )
    assert set(load_config("tiny").differences(Config(), "model")) == {f"model.{name}" for name in sizes}


def test_switching_a_part_off_needs_no_other_setting():
    assert not load_config(None, {"model.latest_values": False}).model.carries_history


def test_a_file_changes_only_what_it_names_and_set_comes_last(tmp_path):
    (tmp_path / "mine.yaml").write_text("base: tiny\ntrain:\n  steps: 7\n  learning_rate: 1e-3\n")
    config = load_config(tmp_path / "mine.yaml", {"train.steps": 9})
    assert config.differences(load_config("tiny")) == {
        "train.steps": (9, 60),
        "train.learning_rate": (1e-3, 5e-3),
    }


def test_a_file_without_a_base_starts_from_small(tmp_path):
    (tmp_path / "mine.yaml").write_text("train:\n  seed: 3\n", encoding="utf-8-sig")
    assert load_config(tmp_path / "mine.yaml").differences(load_config()) == {"train.seed": (3, 0)}


def test_settings_survive_being_stored(tmp_path):
    config = load_config(
        "tiny", {"labels.at": "date", "labels.at_date": "2020-02-03", "records.billing_codes": "X*"}
    )
    assert stored_config(config.as_json(), tmp_path) == config
    assert config.records.billing_codes == ("X*",)
    with pytest.raises(dataclasses.FrozenInstanceError):
        config.train.steps = 1


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"train.step": 5}, "unknown setting train.step. Nearest: train.steps"),
        ({"steps": 5}, "unknown setting steps"),
        ({"train.steps": 0}, "train.steps cannot be 0"),
        ({"train.steps": "many"}, "train.steps cannot be 'many'"),
        ({"train.steps": True}, "train.steps cannot be True"),
        ({"train.learning_rate": float("inf")}, "train.learning_rate cannot be inf"),
        ({"train.likelihood": "cuda"}, "train.likelihood cannot be 'cuda'"),
        ({"model.heads": 7}, "multiple of twice model.heads"),
        ({"labels.at": "date"}, "labels.at_date go together"),
        ({"model.latest_values": False, "model.whole_history": True}, "whole_history has no effect without"),
        ({"model.count_windows_days": [], "model.count_power": 1}, "count_power has no effect without"),
        ({"train.more_objectives": ["next_code=much"]}, "a name and a weight"),
        ({"train.more_objectives": ["time_to_event"]}, "each objective once"),
        ({"cox.l1_ratios": [-0.1]}, "at least 0"),
    ],
)
def test_a_bad_setting_is_named(overrides, message):
    with pytest.raises(MotorError, match=message):
        load_config("tiny", overrides)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("trian:\n  steps: 5\n", "unknown setting trian.steps"),
        ("train:\n  steps: [5\n", "not valid YAML"),
        ("- 5\n", "must hold `key: value`"),
        ("base: huge\n", "base must be one of base, icu, paper, small, tiny"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(MotorError, match=f"mine.yaml: .*{message}"):
        load_config(tmp_path / "mine.yaml")
