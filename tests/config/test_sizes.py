import signal

import numpy as np
import pytest

import motor_jax
from motor_jax import MotorError
from motor_jax.config import sizes
from motor_jax.config.loading import load_config
from motor_jax.config.schema import stored_config
from motor_jax.corpus.folder import Corpus
from motor_jax.io.outputs import read_manifest
from motor_jax.messages import Stopped

AUTO = dict.fromkeys(["corpus.vocabulary_size", "corpus.tasks", "train.steps", "train.tune_every"], "auto")


@pytest.mark.parametrize(
    ("subjects", "tokens", "expected"),
    [
        (70, 4_000, (8_192, 64, 72)),
        (14_000, 800_000, (16_384, 256, 984)),
        (140_000, 10**8, (65_536, 1_024, 24_416)),
    ],
)
def test_small_follows_the_size_of_the_data(subjects, tokens, expected):
    config = sizes.for_records(
        sizes.for_subjects(load_config(), subjects), np.full(subjects, tokens / subjects)
    )
    assert (config.corpus.vocabulary_size, config.corpus.tasks, config.train.steps) == expected
    assert config.train.steps == 8 * config.train.tune_every


@pytest.mark.parametrize(
    ("millions", "width"), [(0.1, 64), (7.9, 64), (8, 128), (63, 128), (64, 256), (9_000, 256)]
)
def test_the_width_doubles_with_each_eightfold_of_the_tokens(millions, width):
    assert sizes.for_records(load_config(), np.full(1_000, millions * 1_000)).model.width == width


def test_a_number_is_kept_and_auto_survives_being_stored():
    config = load_config("small", {"train.steps": 20, "corpus.tasks": 3})
    assert stored_config(config.as_json(), "a file") == config
    sized = sizes.for_typical_data(config)
    assert (sized.train.steps, sized.train.tune_every, sized.corpus.tasks) == (20, 3, 3)
    assert sizes.for_typical_data(load_config("paper")) == load_config("paper")


@pytest.mark.parametrize("setting", [{"train.steps": -1}, {"model.heads": "auto"}])
def test_nothing_else_stands_for_auto(setting):
    with pytest.raises(MotorError, match="cannot be"):
        load_config("small", setting)


def test_a_corpus_and_a_run_store_the_numbers_and_auto_resumes(data, corpus, tmp_path):
    motor_jax.prepare(data, tmp_path / "corpus", config="tiny", overrides=AUTO)
    assert Corpus.open(tmp_path / "corpus").config.corpus.tasks == 64
    schedule = {name: "auto" for name in AUTO if name != "corpus.vocabulary_size"}
    for step in (2, 4):
        with pytest.raises(Stopped, match=f"saved at step {step}"):
            motor_jax.pretrain(
                corpus,
                tmp_path / "run",
                overrides=schedule,
                on_step=lambda _: signal.raise_signal(signal.SIGTERM),
            )
    passes = len(Corpus.open(corpus).train.tokens.items) / 512
    assert read_manifest(tmp_path / "run", "run")["config"]["train"]["steps"] == pytest.approx(
        70 * passes**0.5, abs=8
    )
