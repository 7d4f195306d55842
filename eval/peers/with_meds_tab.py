"""MEDS-Tab's XGBoost on MEPS: each outcome in the second year, yes or no. Run it in the environment of meds_tab.txt.

    python eval/peers/with_meds_tab.py DATA OUT

DATA is from data_prep.meps. OUT gets TASK.parquet for the held-out subjects.

The features, the search space and its 20 trials are MEDS-Tab's defaults, with these departures:
- Of its windows, 365 days is the whole history here. One day is left out, as the later years have no days.
- Of its aggregations, it gets the counts of codes and the sums of values. In version 0.2.0 minima and maxima land in
  the wrong row, and squares are squared twice.
- Version 0.2.0 skips the last event of each time, so every time gets a marker to skip. It reads values only from codes
  that end in /value, so each value gets such a code.
- The least count of a code stays at 10. Its search goes up to a million, which would leave most trials few codes.
"""

import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl

SPLITS = ["train", "tuning", "held_out"]
FEATURES = [
    "tabularization.window_sizes=[7d,30d,full]",
    "tabularization.aggs=[code/count,value/sum]",
    "tabularization.min_code_inclusion_count=10",
]
SWEEP = [
    "--multirun",
    "model_launcher=xgboost",
    "hydra/launcher=basic",
    "hydra.sweeper.n_jobs=1",
    "hydra.sweeper.n_trials=20",
    "hydra.sweeper.sampler.seed=0",
]


def write_shard(table: pl.DataFrame, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    table.write_parquet(folder / "0.parquet")


def lay_out(data: Path, tasks: dict[str, pl.DataFrame], work: Path) -> None:
    """Write each split's histories, prediction times and labels as MEDS-Tab reads them."""
    splits = pl.read_parquet(data / "metadata/subject_splits.parquet")
    times = pl.concat(tasks.values()).select("subject_id", "prediction_time").unique().sort("subject_id")
    if not times["subject_id"].is_unique().all():
        raise ValueError(f"{data}/labels: each subject must have the same prediction_time in every task.")
    events = pl.read_parquet(
        data / "data/**/*.parquet", columns=["subject_id", "time", "code", "numeric_value"]
    )
    for split in SPLITS:
        subjects = splits.filter(pl.col("split") == split)["subject_id"]
        in_split = pl.col("subject_id").is_in(subjects.to_list())
        split_times = times.filter(in_split)
        history = events.join(split_times, on="subject_id").filter(
            pl.col("time") <= pl.col("prediction_time")
        )
        values = history.drop_nulls("numeric_value").with_columns(pl.col("code") + "/value")
        anchors = split_times.rename({"prediction_time": "time"})
        timestamps = pl.concat([history.select("subject_id", "time"), anchors]).unique()
        markers = timestamps.with_columns(code=pl.lit("MARKER"), numeric_value=pl.lit(None, pl.Float32))
        shard = pl.concat([history, values, markers], how="diagonal").select(events.columns)
        shard = shard.sort("subject_id", "time", maintain_order=True)
        write_shard(shard, work / "events" / split)
        write_shard(split_times, work / "times" / split)
        # cache-task numbers rows by timestamp, and the matrices have one row for each subject.
        write_shard(shard.unique("subject_id", keep="last", maintain_order=True), work / "rows" / split)
        # MEDS-Tab scores held_out in every trial, so it gets no real outcomes there.
        outcome = pl.lit(False) if split == "held_out" else pl.col("observed")
        for task, labels in tasks.items():
            binary = labels.filter(in_split).select("subject_id", "prediction_time", boolean_value=outcome)
            write_shard(binary.sort("subject_id"), work / "labels" / task / split)


def run(command: str, *arguments: str) -> None:
    subprocess.run([Path(sys.executable).with_name(f"meds-tab-{command}"), *arguments], check=True)


def main(data: Path, out: Path) -> None:
    work = out / "work"
    shutil.rmtree(work, ignore_errors=True)  # MEDS-Tab would take a half-written matrix for a whole one
    columns = ["subject_id", "prediction_time"]
    paths = sorted(data.glob("labels/*.parquet"))
    tasks = {path.stem: pl.read_parquet(path, columns=[*columns, "observed"]) for path in paths}
    lay_out(data, tasks, work)
    output = f"output_dir={work}"
    run("describe", output, f"input_dir={work}/events/train")
    inputs = [f"input_dir={work}/events", f"input_label_dir={work}/times"]
    run("tabularize-time-series", output, *inputs, *FEATURES)
    for task in tasks:
        common = [output, f"input_dir={work}/rows", f"task_name={task}", *FEATURES]
        run("cache-task", *common, f"input_label_dir={work}/labels/{task}")
        models = work / "models" / task
        run("model", *SWEEP, *common, f"output_model_dir={models}")
        (best,) = models.glob("*/best_trial/held_out_predictions.parquet")
        predictions = pl.read_parquet(best, columns=[*columns, "predicted_boolean_probability"])
        predictions.write_parquet(out / f"{task}.parquet")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve())
