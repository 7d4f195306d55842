"""Writes the kinds of file that users store, from simulated records, with the results that they give.

    python -m tests.stored.write /srv/example

Run it once for each release, with that release installed, and copy the folder to `tests/stored/VERSION`. What is
there is never written again, and a kind that an earlier release has in the same form is left out.
Give a path that names nobody, in case a file records it.
"""

import datetime
import os
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

import motor_jax
from tests.builders import export_with_texts
from tests.notes.berts import made_up_notes, write_bert

METHODS = {"labels": ("probe", "auto", "trees", "age_sex"), "yes_no": ("auto", "logistic")}

# The preset `small`, with all its features, at a size to commit.
SMALL = {
    "corpus.vocabulary_size": 160,
    "corpus.tasks": 12,
    "corpus.pieces": 3,
    "corpus.value_codes": 1,
    "corpus.value_bins": 3,
    "model.width": 32,  # the least that Muon takes
    "model.mlp_width": 8,
    "model.layers": 1,
    "model.window": 16,
    "model.piece_width": 4,
    "train.pack_tokens": 256,
    "train.steps": 60,
    "train.tune_every": 30,
    "train.checkpoint_every": 60,
    "train.learning_rate": 0.01,
    "rsf.trees": 3,
}
GRIDS = {"counts.quantiles": [4], "trees.leaves": [4], "trees.rounds": 60}


def write_records(data, subjects=400, seed=3):
    """No time is a midnight or a date alone, and no billing code lies in a stay, so no correction moves one."""
    with TemporaryDirectory() as folder:
        motor_jax.simulate(Path(folder) / "data", subjects=subjects, seed=seed)
        (Path(folder) / "data/metadata").rename(data / "metadata")
        events = pl.read_parquet(Path(folder) / "data/data/0.parquet")
    code = pl.col("code")
    events = events.filter(code != "HOSPITAL_DISCHARGE").with_columns(
        code=code.replace("HOSPITAL_ADMISSION", "VISIT/URGENT"),
        time=pl.col("time") + datetime.timedelta(seconds=30),
        text_value=pl.when(code == "VISIT/CLINIC").then(
            pl.when(pl.col("time").dt.day() < 10).then(pl.lit("new")).otherwise(pl.lit("review"))
        ),
    )
    events.write_parquet(data / "data/0.parquet", mkdir=True, compression_level=19)


def stop_at(step):
    return lambda record: record["step"] == step and os.kill(os.getpid(), signal.SIGTERM)


def write_runs():
    motor_jax.prepare("data", "corpus", withhold_tasks=["heart_attack"], overrides=SMALL)
    motor_jax.pretrain("corpus", "run")
    with suppress(motor_jax.MotorError):
        motor_jax.pretrain("corpus", "half_run", on_step=stop_at(34))
    export_with_texts(Path("run"), Path("export"))
    Path("export-texts.csv").unlink()
    motor_jax.embed("run", "data", "keys.csv", "results/run_states.parquet")
    code = motor_jax.load_run("run").tasks[0]
    motor_jax.forecast("run", "data", "keys.csv", "results/forecast.parquet", code=code)


def write_labels():
    labels = pl.DataFrame(motor_jax.label("data", "labels.parquet", codes="DX/HEART.2"))
    keys = labels.select("subject_id", "prediction_time")
    keys.with_columns(boolean_value=labels["observed"]).write_parquet("yes_no.parquet")
    keys.head(20).write_csv("keys.csv")


def write_models():
    for labels, methods in METHODS.items():
        for method in methods:
            name = f"{labels}_{method}"
            motor_jax.fit(method, "data", f"{labels}.parquet", f"models/{name}", run="run", overrides=GRIDS)
            motor_jax.predict(f"models/{name}", "data", f"{labels}.parquet", f"results/{name}.parquet")
        scored = [f"results/{labels}_{method}.parquet" for method in methods]
        scores = motor_jax.evaluate(f"{labels}.parquet", scored, bootstraps=0)
        kept = pl.DataFrame(scores).select("method", "metric", "threshold", "value")
        kept.write_csv(f"results/{labels}_metrics.csv")


def write_other_site():
    """Other subjects, whose diagnoses are spelt otherwise, and a model that was mapped and recalibrated for them."""
    Path("site/data").mkdir(parents=True)
    write_records(Path("site"), subjects=200, seed=4)
    events = pl.read_parquet("site/data/0.parquet")
    diagnoses = events.filter(pl.col("code").str.starts_with("DX/"))["code"].unique().sort()
    pl.DataFrame({"code": "LOCAL/" + diagnoses, "to_code": diagnoses}).write_csv("map.csv")
    events = events.with_columns(pl.col("code").str.replace("^DX/", "LOCAL/DX/"))
    events.write_parquet("site/data/0.parquet", compression_level=19)
    motor_jax.label("site", "site_labels.parquet", codes="LOCAL/DX/HEART.2*")
    motor_jax.recalibrate(
        "models/labels_auto", "site", "site_labels.parquet", "site_model", code_map="map.csv"
    )
    motor_jax.predict("site_model", "site", "site_labels.parquet", "results/site_model.parquet")


def write_notes():
    made_up_notes().write_csv("notes.csv")
    write_bert(Path("start"), num_hidden_layers=1)
    motor_jax.notes_fit("notes.csv", "classifier", start="start", overrides={"notes.chunk_tokens": 16})
    motor_jax.notes_predict("classifier", "notes.csv", "results/classifier.parquet")
    shutil.rmtree("start")


if __name__ == "__main__":
    (Path(sys.argv[1]) / "data").mkdir(parents=True)
    os.chdir(sys.argv[1])
    write_records(Path("data"))
    write_labels()
    write_runs()
    write_models()
    write_other_site()
    write_notes()
