"""The launch scripts, against stand-ins for the schedulers' commands."""

import os
import shlex
import subprocess

import polars as pl
import pyarrow.parquet as pq
import pytest
import yaml
from meds_evaluation.schema import PredictionSchema

import motor_jax
from motor_jax.cli.main import app


def launch(folder, kind, arguments, **stand_ins):
    app(["launcher", kind, str(folder / "script")], standalone_mode=False)
    for name, body in stand_ins.items():
        (folder / name).write_text(f'#!/bin/sh\nprintf "%s\\n" {name} "$@"\n{body}\n')
        (folder / name).chmod(0o755)
    environment = os.environ | {
        "PATH": f"{folder}:{os.environ['PATH']}",
        "SLURM_JOB_ID": "7",
        "SLURM_CPUS_PER_TASK": "6",
    }
    done = subprocess.run([folder / "script", *arguments], env=environment, capture_output=True, text=True)
    return done.returncode, done.stdout.splitlines()


@pytest.mark.parametrize(
    ("srun", "status", "then"),
    [
        ("exit 0", 0, []),
        ("exit 1", 1, []),
        ("exit 75", os.EX_TEMPFAIL, ["scontrol", "requeue", "7"]),
        ("kill -TERM $PPID; exit 75", os.EX_TEMPFAIL, []),  # as after scancel
    ],
)
def test_slurm_requeues_only_a_run_that_stopped_on_request_and_was_not_cancelled(
    tmp_path, srun, status, then
):
    result = launch(tmp_path, "slurm", ["my corpus", "run"], srun=srun, scontrol="")
    command = [
        "srun",
        "--cpus-per-task=6",
        "--kill-on-bad-exit=0",
        "motor",
        "pretrain",
        "my corpus",
        "run",
        "--distributed",
    ]
    assert result == (status, [*command, *then])


def test_the_tpu_script_passes_arguments_as_text(tmp_path):
    _, words = launch(tmp_path, "tpu", ["slice", "zone", "my corpus", "$(run); x"], gcloud="")
    assert "--worker=all" in words
    assert shlex.split(words[-1].removeprefix("--command=")) == [
        "motor",
        "pretrain",
        "my corpus",
        "$(run); x",
        "--distributed",
    ]


def test_the_meds_dev_commands_go_from_records_to_predictions(data, labels, tmp_path):
    motor_jax.launcher("meds-dev", tmp_path / "motor")
    commands = yaml.safe_load((tmp_path / "motor/model.yaml").read_text())["commands"]
    (tmp_path / "the labels").mkdir()
    answers = pl.read_parquet(labels).select("subject_id", "prediction_time", boolean_value="observed")
    answers.write_parquet(tmp_path / "the labels/0.parquet")
    given = {"dataset_dir": data, "labels_dir": tmp_path / "the labels", "demo": True, "split": "held_out"}
    steps = [("unsupervised", "train"), ("supervised", "train"), ("supervised", "predict")]
    for step, (kind, mode) in enumerate(steps):
        folders = {
            "output_dir": tmp_path / f"step {step}",
            "model_initialization_dir": tmp_path / f"step {step - 1}",
        }
        # The shell splits the words, and this process runs them with what it has already compiled.
        script = 'motor() { printf "%s\\t" "$@"; echo; }; ' + commands[kind][mode].format(**given, **folders)
        for line in subprocess.check_output(["bash", "-c", script], text=True).splitlines():
            app(line.split("\t")[:-1], standalone_mode=False)
    predictions = pq.read_table(tmp_path / "step 2/predictions.parquet")
    PredictionSchema.align(predictions)  # as the scorer of meds-evaluation 0.0.6 does
    assert predictions["predicted_boolean_probability"].type == "double"  # as that of 0.0.3 requires
