import json
import shutil

import jax.numpy as jnp
import numpy as np
import polars as pl
import pytest
from flax import nnx

import motor_jax
from motor_jax import MotorError
from motor_jax.corpus.folder import Corpus
from motor_jax.corpus.packs import Packs
from motor_jax.kernels.likelihood import Head, fused_likelihood
from motor_jax.training.checkpoints import restore, saved_steps
from motor_jax.training.loop import train
from motor_jax.training.mesh import data_mesh, place_batch
from motor_jax.training.step import LossFunction, Trainer
from tests.builders import at, logged, write_meds


def test_a_model_with_biases_alone_recovers_known_constant_hazards(tmp_path):
    rates = {"FAST": 1 / 20, "MIDDLE": 1 / 100, "SLOW": 1 / 400}
    rng = np.random.default_rng(0)
    rows = []
    for subject in range(2_500):
        end = rng.uniform(100, 700)
        rows += [(subject, at(0), "OBSERVATION_START"), (subject, at(end), "OBSERVATION_END")]
        rows += [
            (subject, at(day), code)
            for code, rate in rates.items()
            for day in rng.uniform(0, end, rng.poisson(rate * end))
        ]
    motor_jax.prepare(
        write_meds(tmp_path / "data", rows),
        tmp_path / "corpus",
        config="tiny",
        overrides={"corpus.pieces": 3},
    )
    corpus = Corpus.open(tmp_path / "corpus")
    starts = corpus.catalogue.piece_starts_minutes
    stream = Packs(corpus.train, 4_096, 3, seed=0).stream()

    class Biases(nnx.Module):
        def __init__(self):
            self.biases = nnx.Param(jnp.full((3, 3), -4.0))

    def loss(model, pack, _):
        head = Head(jnp.zeros((len(pack.targets.minute), 3, 1)), jnp.zeros((3, 1)), model.biases[...])
        return {"loss": (fused_likelihood(head, pack.targets, jnp.asarray(starts)), jnp.float32(1))}

    config = corpus.config.updated(
        {"train.steps": 200, "train.learning_rate": 0.05, "train.tune_every": 200}
    ).train
    mesh = data_mesh(1)
    trainer = Trainer(
        Biases,
        LossFunction(loss, lambda _: dict.fromkeys(["tokens", "capacity", "flops"], 1), False),
        config,
        mesh,
    )
    train(trainer, lambda step: place_batch(mesh, 1, lambda _: stream[step]), lambda _: 0.0, tmp_path)
    learnt, _ = restore(tmp_path, "best", 200, trainer.abstract_state.parameters, "")
    expected = np.tile([rates[code] for code in corpus.catalogue.tasks["code"]], (3, 1))
    np.testing.assert_allclose(np.exp(learnt["biases"]), expected, rtol=0.1)
    np.testing.assert_allclose(np.exp(corpus.catalogue.log_rates), expected, rtol=0.1)


def test_the_tuning_loss_falls_and_the_best_checkpoint_is_the_one_loaded(corpus, tmp_path):
    motor_jax.pretrain(corpus, tmp_path / "run", overrides={"train.tune_every": 5})
    losses = logged(tmp_path / "run", "tuning_loss")
    assert min(losses) < losses[0] - 0.005
    assert motor_jax.load_run(tmp_path / "run").step == 5 * (1 + np.argmin(losses))
    assert logged(tmp_path / "run", "step") == list(range(61))


def test_training_stops_early_when_the_tuning_loss_stops_falling(corpus, tmp_path):
    motor_jax.pretrain(
        corpus,
        tmp_path / "run",
        overrides={"train.tune_every": 2, "train.patience": 2, "train.learning_rate": 0.05},
    )
    losses = logged(tmp_path / "run", "tuning_loss")
    assert len(losses) == np.argmin(losses) + 3 < 30
    motor_jax.pretrain(corpus, tmp_path / "run")
    assert logged(tmp_path / "run", "tuning_loss") == losses


def test_a_corpus_and_a_run_hold_no_subject_id(data, tmp_path, caplog):
    caplog.set_level("INFO", "motor_jax")
    offset = 7_654_321_000_000
    for file in data.glob("*/*.parquet"):
        table, copy = pl.read_parquet(file), tmp_path / "data" / file.relative_to(data)
        if "subject_id" in table:
            table = table.with_columns(pl.col("subject_id") + offset)
        table.write_parquet(copy, mkdir=True)
    motor_jax.prepare(tmp_path / "data", tmp_path / "corpus", config="tiny", withhold=["ICD10CM/I21*"])
    motor_jax.pretrain(tmp_path / "corpus", tmp_path / "run", overrides={"train.steps": 2})

    def files_with_an_id(folder):
        as_text, as_integer = str(offset)[:-4].encode(), offset.to_bytes(8, "little")[3:]
        contents = {
            file: str(pl.read_parquet(file).rows()).encode()
            if file.suffix == ".parquet"
            else file.read_bytes()
            for file in folder.rglob("*")
            if file.is_file()
        }
        return [file for file, content in contents.items() if as_text in content or as_integer in content]

    assert "Attention reaches the last" in caplog.text
    assert files_with_an_id(tmp_path / "data")
    assert files_with_an_id(tmp_path / "corpus") == []
    assert files_with_an_id(tmp_path / "run") == []


def test_a_run_has_the_documented_files_and_no_pickle(run):
    assert {path.name for path in run.iterdir()} == {
        *(
            "run.json",
            "kernels.json",
            "metrics.jsonl",
            "progress.html",
            "checkpoints",
            ".lock",
            ".written.json",
            "subjects_seen.npy",
            "timed_codes.parquet",
            "variables.parquet",
        ),
        *(
            f"{name}.parquet"
            for name in ("vocabulary", "ontology", "tasks", "task_scores", "pieces", "descriptions")
        ),
    }
    manifest = json.loads((run / "run.json").read_text())
    assert set(manifest) == {
        "format_version",
        "motor_jax_version",
        "withhold",
        "until",
        "fingerprint",
        "counts",
        "earlier",
        "corpus_hash",
        "config",
        "origin",
        "optional_files",
        "familiar",
        "event_rates_loss",
    }


def test_changed_settings_or_another_corpus_are_refused_by_name(data, corpus, run, tmp_path):
    with pytest.raises(MotorError, match=r"was started with train\.seed=0, not 5"):
        motor_jax.pretrain(corpus, run, overrides={"train.seed": 5})
    with pytest.raises(MotorError, match=r"was prepared with corpus\.tasks=32, not 5"):
        motor_jax.pretrain(corpus, tmp_path / "run", overrides={"corpus.tasks": 5})
    motor_jax.prepare(data, tmp_path / "other", config="tiny", overrides={"corpus.pieces": 2})
    with pytest.raises(MotorError, match=r"another corpus .*corpus\.pieces=4, not 2"):
        motor_jax.pretrain(tmp_path / "other", run)
    assert not (tmp_path / "run").exists()


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 0x10
    path.write_bytes(content)


@pytest.mark.parametrize(
    "damage",
    [flip_a_byte, lambda path: path.write_bytes(path.read_bytes()[:100]), lambda path: path.unlink()],
)
def test_a_damaged_checkpoint_never_loads(run, tmp_path, damage):
    copy = shutil.copytree(run, tmp_path / "run")
    step = saved_steps(copy, "best")[0]
    for path in (copy / f"checkpoints/best/{step}").glob("**/d/*"):
        damage(path)
    with pytest.raises(MotorError, match=f"best/{step}: cannot be read .* The checkpoint is damaged"):
        motor_jax.load_run(copy)
