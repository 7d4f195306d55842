"""Training that failed, or has not ended, never passes for finished."""

import json
import shutil
import signal

import numpy as np
import polars as pl
import pytest

import motor_jax
from motor_jax import MotorError
from motor_jax.corpus.folder import Corpus
from motor_jax.messages import Stopped
from tests.builders import logged, loss_of_event_rates


def test_step_0_has_the_loss_of_the_event_rates(corpus, run):
    first = json.loads((run / "metrics.jsonl").read_text().splitlines()[0])
    expected = loss_of_event_rates(Corpus.open(corpus), motor_jax.load_run(run).config)
    assert first.pop("time") == pytest.approx((run / "run.json").stat().st_mtime, abs=3_600)
    assert first == {"step": 0, "event_rates_loss": pytest.approx(expected, rel=1e-4)}
    assert min(logged(run, "tuning_loss")) < expected


def test_a_run_that_never_beats_them_has_failed_for_every_command(data, labels, corpus, tmp_path):
    run = tmp_path / "run"
    for call in [
        lambda: motor_jax.pretrain(corpus, run, overrides={"train.learning_rate": 3}),
        lambda: motor_jax.pretrain(corpus, run),
        lambda: motor_jax.fit("probe", data, labels, run=run),
        lambda: motor_jax.export(run, tmp_path / "shared"),
        lambda: motor_jax.forecast(run, data, labels, code="DX/GUT"),
    ]:
        with pytest.raises(MotorError, match="no better than that of the event rates alone"):
            call()


def test_a_run_that_learns_nothing_has_failed_unless_it_is_a_short_trial_which_is_never_finished(
    corpus, tmp_path
):
    idle = {"train.learning_rate": 1e-12, "train.tune_every": 1, "train.patience": 1}
    motor_jax.pretrain(corpus, tmp_path / "trial", overrides=idle)
    assert not motor_jax.load_run(tmp_path / "trial").is_finished
    with pytest.raises(MotorError, match="has failed"):
        motor_jax.pretrain(corpus, tmp_path / "run", overrides=idle | {"train.steps": 101})


def test_what_comes_from_an_unfinished_run_says_so(data, labels, corpus, run, tmp_path, caplog):
    with pytest.raises(Stopped):
        motor_jax.pretrain(
            corpus,
            tmp_path / "run",
            on_step=lambda own: own["step"] == 40 and signal.raise_signal(signal.SIGTERM),
        )
    motor_jax.export(tmp_path / "run", tmp_path / "shared")
    assert "had not finished" in (tmp_path / "shared/README.md").read_text()
    caplog.clear()
    forecast = motor_jax.forecast(tmp_path / "shared", data, labels, code=motor_jax.load_run(run).tasks[0])
    assert "its pretraining has not finished" in caplog.text
    motor_jax.evaluate(labels, forecast, tmp_path / "report", bootstraps=0)
    assert "behind forecast had not finished" in (tmp_path / "report/metrics.md").read_text()
    assert motor_jax.load_run(run).is_finished


def test_a_task_that_few_subjects_had_is_not_forecast(data, labels, run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    tasks = pl.read_parquet(copy / "tasks.parquet")
    tasks.with_columns(tasks["subjects"].scatter(0, 2)).write_parquet(copy / "tasks.parquet")
    with pytest.raises(MotorError, match="only 2 training subjects had"):
        motor_jax.forecast(copy, data, labels, code=tasks["code"][0])
    ranked = motor_jax.rank_risks(copy, data, *pl.read_parquet(labels).row(0)[:2])
    assert set(ranked["code"].to_pylist()) == set(tasks["code"][1:])


def test_a_damaged_corpus_is_not_trained_on(corpus, tmp_path):
    copy = shutil.copytree(corpus, tmp_path / "corpus")
    tokens = np.load(copy / "train/tokens.npy", mmap_mode="r+")
    tokens[len(tokens) // 2 :] = 0
    tokens.flush()
    with pytest.raises(MotorError, match="its files have changed since it was prepared"):
        motor_jax.pretrain(copy, tmp_path / "run")
