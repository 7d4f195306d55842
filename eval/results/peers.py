"""Other packages on the same rows. Each runs by its script in eval/peers, in an environment of its own."""

import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

import motor_jax
from eval.results import intervals, reference, runs
from eval.results.benchmark import Benchmark, mean_over_tasks
from eval.results.split import Split
from eval.results.study import Study
from motor_jax.io.pages.grids import Cell
from motor_jax.predictions.curves import KEYS
from motor_jax.predictions.file import PROBABILITY
from motor_jax.records.splits import SPLITS_FILE
from motor_jax.studies.resuming import made_once

SCRIPTS = Path(__file__).parent.parent / "peers"


class Entry(NamedTuple):
    scores: np.ndarray
    seconds: float


def run_peer(study: Study, name: str, split: Split, *arguments: object) -> Path:
    """Returns the folder that it filled."""
    environment = study.out / "peers/environments" / name
    out = study.out / "peers" / name
    with runs.alone_in(environment):
        if not (environment / "ready").exists():
            subprocess.run([sys.executable, "-m", "venv", environment], check=True)
            # Without --no-deps, FEMR's own pins would replace PyTorch with a GPU build.
            install = ["install", "--quiet", "--no-deps", "--requirement", str(SCRIPTS / f"{name}.txt")]
            subprocess.run([environment / "bin/python", "-m", "pip", *install], check=True)
            (environment / "ready").touch()
    with runs.alone_in(out):
        if not runs.is_done(out):
            command = [environment / "bin/python", SCRIPTS / f"with_{name}.py", split.data, out, *arguments]
            with runs.timed(out):
                subprocess.run(list(map(str, command)), check=True, env=os.environ | {"PYTHONPATH": ""})
    return out


def pretraining_seconds(benchmark: Benchmark) -> float:
    """The mean over the seeds."""
    folders = [benchmark.split.run({"train.seed": seed}).parent for seed in range(benchmark.seeds)]
    return sum(map(runs.seconds_of, folders)) / benchmark.seeds


def _auto(benchmark: Benchmark) -> Entry:
    """Its time is from the records to every task's predictions. `ensemble` has fitted its baselines."""
    split = benchmark.split
    scores = benchmark.scores(["ensemble", "auto"])["auto"]
    fits = [split.fit_of(method) for method in ("ensemble", "auto")]
    folders = [
        split.corpus().parent,
        *(split.folder(fit, file) for fit in fits for file in split.labels().values()),
    ]
    return Entry(scores, pretraining_seconds(benchmark) + sum(map(runs.seconds_of, folders)))


def meds_tab(study: Study) -> Entry:
    """It predicts yes or no for the second year, which everyone is followed through. That gives a constant hazard."""
    split = study.split("meps")
    out = run_peer(study, "meds_tab", split)
    hazard = -(1 - pl.col(PROBABILITY).cast(pl.Float64)).log() / 365
    files = {}
    for task in split.labels():
        curves = pl.read_parquet(out / f"{task}.parquet").select(
            *KEYS, piece_starts_days=[0.0], hazards_per_day=pl.concat_list(hazard)
        )
        files[task] = made_once(out / f"{task}-hazards.parquet", curves.write_parquet)
    return Entry(mean_over_tasks(split.labels(), [files]), runs.seconds_of(out))


def pypots(study: Study) -> Entry:
    split = study.split("physionet2012")
    out = run_peer(study, "pypots", split)
    files = {task: out / f"{task}.parquet" for task in split.labels()}
    return Entry(mean_over_tasks(split.labels(), [files]), runs.seconds_of(out))


def femr(study: Study) -> Entry:
    split = study.split("meps")
    seconds = pretraining_seconds(study.benchmark("meps"))
    out = run_peer(study, "femr", split, seconds)
    return Entry(mean_over_tasks(split.labels(), [_ridge_on(out / "states.parquet", split)]), seconds)


def our_states(study: Study) -> Entry:
    benchmark = study.benchmark("meps")
    split = benchmark.split
    by_seed = []
    for seed in range(benchmark.seeds):
        if not (states := study.folder(f"peers/motor_jax/{seed}") / "states.parquet").exists():
            motor_jax.embed(split.run({"train.seed": seed}), split.data, split.labels()["admission"], states)
        by_seed.append(_ridge_on(states, split))
    return Entry(mean_over_tasks(split.labels(), by_seed), pretraining_seconds(benchmark))


def _ridge_on(states: Path, split: Split) -> dict[str, Path]:
    """The same plain probe for any network: the reference's ridge regression, on its states."""
    paths = {task: states.with_name(f"{task}.parquet") for task in split.labels()}
    for task, labels in split.labels().items():
        if not paths[task].exists():
            rows = (
                pl.read_parquet(labels)
                .join(pl.read_parquet(split.data / SPLITS_FILE), "subject_id")
                .join(pl.read_parquet(states), KEYS, "left")
            )
            values = np.array(rows["embedding"].to_list())
            inputs = reference.Inputs(rows, sparse.csr_matrix((len(rows), 1)), values)
            made_once(paths[task], reference.ridge(inputs).write_parquet)
    return paths


def write(study: Study) -> None:
    pairs = {
        "MEPS: MEDS-Tab 0.2.0, and auto": (meds_tab(study), _auto(study.benchmark("meps"))),
        "PhysioNet 2012: PyPOTS 1.5's GRU-D, and auto": (
            pypots(study),
            _auto(study.benchmark("physionet2012")),
        ),
        "MEPS: FEMR 0.2.4's network, and ours": (femr(study), our_states(study)),
    }
    rows = {
        title: [
            intervals.cell(theirs.scores),
            intervals.cell(ours.scores),
            intervals.difference(ours.scores - theirs.scores),
            *(Cell(f"{entry.seconds / 60:.0f}") for entry in (theirs, ours)),
        ]
        for title, (theirs, ours) in pairs.items()
    }
    study.table(
        "peers",
        ["Mean C-index, or AUROC", "Theirs", "Ours", "Difference", "Their minutes", "Our minutes"],
        rows,
    )
