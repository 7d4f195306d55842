"""Time and memory of conversion and preparation, on random records. Run it on an idle machine.

    python -m eval.scale prepare|shuffled|omop|athena|cluster|notes SCRATCH [--events N]

Each time is of the whole command, start-up included, and each memory is the peak of any one process.
SCRATCH keeps the inputs for the next run. It needs about 100 bytes an event.
"""

import argparse
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
from distributed import Client, LocalCluster

from eval import hospital
from motor_jax.cli.actions import DRIFTED
from motor_jax.parallel import sql
from motor_jax.records import meds

_TRIAL_EVENTS = 2_000_000
_SHARD_NOTES = 2_000
_ATHENA_CONCEPTS = 6_000_000
_ATHENA_RELATIONSHIPS = 40_000_000


def measure(*arguments: object) -> tuple[float, float]:
    """Seconds, and gigabytes."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, DRIFTED):
        sys.exit(f"{arguments} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1_024 / 1e9


def motor(name: str, events: int, *arguments: object) -> float:
    seconds, gigabytes = measure("-m", "motor_jax", *arguments, "--overwrite")
    print(
        f"{name}: {events:,} rows in {seconds:.1f} s, {events / seconds / 1e6:.2f}M a second, {gigabytes:.2f} GB"
    )
    return seconds


def records(scratch: Path, events: int) -> Path:
    if not (scratch / f"meds-{events}" / meds.MARKER).exists():
        hospital.write_meds(scratch / f"meds-{events}", events)
    return scratch / f"meds-{events}"


def prepare(scratch: Path, events: int) -> None:
    data = records(scratch, events)
    for preset in ("small", "paper"):
        motor(f"prepare --config {preset}", events, "prepare", data, scratch / "corpus", "--config", preset)
    motor("label", events, "label", data, scratch / "labels.parquet", "--code", "SNOMED/1000")
    motor("inspect", events, "inspect", data)


def shuffled(scratch: Path, events: int) -> None:
    source = records(scratch, events)
    data = scratch / f"shuffled-{events}"
    if not data.exists():
        (data / "data").mkdir(parents=True)
        (data / "metadata").symlink_to((source / "metadata").absolute())
        with sql.connect(scratch) as database:
            rows = sql.parquet(meds.event_files(source))
            sql.write(database, f"FROM {rows} ORDER BY random()", data / "data/0.parquet")
    motor("prepare, rows in random order", events, "prepare", data, scratch / "corpus")


def omop(scratch: Path, events: int) -> None:
    for suffix in ("csv", "parquet"):
        source = scratch / f"omop-{events}-{suffix}"
        if not source.exists():
            hospital.write_omop(source, events, suffix)
        ours = motor(f"convert omop, {suffix}", events, "convert", "omop", source, scratch / "converted")
        bare, _ = measure("-m", "eval.sort_omop", source, suffix)
        print(f"DuckDB alone: {bare:.1f} s. The ratio is {ours / bare:.2f}")


def cluster(scratch: Path, events: int) -> None:
    """From OMOP to everyone's risk, on a Dask cluster of this machine. The model is a probe, learnt on a sample."""
    source = scratch / f"omop-{events}-parquet"
    if not source.exists():
        hospital.write_omop(source, events, "parquet")
    data, corpus, labels, risks = (
        scratch / name for name in ("data", "corpus", "labels.parquet", "risks.parquet")
    )
    outcome = ("--code", "SNOMED/1000")
    trial = scratch / "trial"
    if not (trial / "model").exists():
        for command in (
            ["convert", "omop", source, trial / "data", "--sample", min(_TRIAL_EVENTS / events, 1)],
            ["prepare", trial / "data", trial / "corpus"],
            ["pretrain", trial / "corpus", trial / "run", "--set", "train.steps=8"],
            ["label", trial / "data", trial / "labels.parquet", *outcome],
            [
                "fit",
                "probe",
                trial / "data",
                trial / "labels.parquet",
                trial / "model",
                "--run",
                trial / "run",
            ],
        ):
            measure("-m", "motor_jax", *command, "--overwrite")
    with LocalCluster(
        threads_per_worker=1, host="127.0.0.1", dashboard_address=None, env={"OMP_NUM_THREADS": "1"}
    ) as workers:
        for name, command, output in [
            ("convert omop", ["convert", "omop", source, data], data),
            ("prepare", ["prepare", data, corpus], corpus),
            ("label", ["label", data, labels, *outcome], labels),
            ("score", ["score", trial / "model", data, risks, "--on", "2011-01-01"], risks),
        ]:
            motor(name, events, *command, "--scheduler", workers.scheduler_address)
            print(
                f"    {_gigabytes(output):.3f} GB written, from a source of {_gigabytes(source):.2f}",
                flush=True,
            )
        with Client(workers) as client:
            peaks = client.run(lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1_024 / 1e9)
    print(f"The largest worker took {max(peaks.values()):.2f} GB")


def _gigabytes(path: Path) -> float:
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file()) / 1e9


def athena(scratch: Path, events: int) -> None:
    """A vocabulary of a full download's size, for a table that uses one concept in fifty."""
    folder = scratch / "athena"
    used = _ATHENA_CONCEPTS // 50
    if not folder.exists():
        hospital.write_athena(folder, _ATHENA_CONCEPTS, _ATHENA_RELATIONSHIPS)
    codes = pl.select(
        subject_id=pl.int_range(used), time=None, code=pl.format("SNOMED/{}", pl.int_range(used) * 50)
    )
    codes.write_parquet(scratch / "codes.parquet")
    rows = _ATHENA_CONCEPTS + 2 * _ATHENA_RELATIONSHIPS
    motor(
        "vocabulary",
        rows,
        "convert",
        "table",
        scratch / "codes.parquet",
        scratch / "converted",
        "--vocabulary",
        folder,
    )


def notes(scratch: Path, count: int) -> None:
    """Notes of 600 random words in shards. `--events` counts the notes."""
    folder = scratch / f"notes-{count}"
    if not folder.exists():
        folder.mkdir()
        rng = np.random.default_rng(0)
        words = pl.Series([f"word{number}" for number in range(20_000)])
        for first in range(0, count, _SHARD_NOTES):
            drawn = words.gather(rng.zipf(1.2, _SHARD_NOTES * 600) % len(words)).reshape((_SHARD_NOTES, -1))
            shard = pl.DataFrame({"subject_id": first + np.arange(_SHARD_NOTES), "text": drawn.arr.join(" ")})
            labels = pl.col("text").str.extract_all(r"\bword10\d\b")
            shard.with_columns(labels=labels).write_parquet(folder / f"{first}.parquet")
    tfidf = ("--set", "notes_fit.method=tfidf")
    motor("notes label", count, "notes", "label", folder, scratch / "labelled.parquet")
    motor("notes fit, TF-IDF", count, "notes", "fit", folder, scratch / "classifier", *tfidf)
    motor(
        "notes predict",
        count,
        "notes",
        "predict",
        scratch / "classifier",
        folder,
        scratch / "found.parquet",
        "--split",
        "all",
    )


if __name__ == "__main__":
    studies = {study.__name__: study for study in (prepare, shuffled, omop, athena, cluster, notes)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("study", choices=studies)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--events", type=int, default=20_000_000)
    options = parser.parse_args()
    options.scratch.mkdir(parents=True, exist_ok=True)
    studies[options.study](options.scratch, options.events)
