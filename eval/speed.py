"""How fast evaluation, fitting and inference are. Run it on an idle machine.

python -m eval.speed evaluate|harrell
python -m eval.speed fit|inference|forest|again|one DATA LABELS RUN
"""

import argparse
import resource
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from unittest import mock

import jax
import numpy as np
from scipy import sparse
from sksurv.ensemble import RandomSurvivalForest
from sksurv.metrics import concordance_index_censored
from sksurv.util import Surv

import motor_jax
from eval.cohorts import cohort
from eval.scale import measure
from motor_jax.inference.embed import forward, forward_pass, packs_at_once
from motor_jax.kernels.timing import bare_matmuls, median_seconds
from motor_jax.labels.file import read_labels
from motor_jax.messages import quietly
from motor_jax.methods.adaptation.probe import fit_probe
from motor_jax.methods.baselines.forest import fit_forest
from motor_jax.methods.features.columns import Columns
from motor_jax.methods.features.reader import Features
from motor_jax.methods.features.states import States
from motor_jax.methods.fit import make_problem
from motor_jax.metrics import harrell_c
from motor_jax.model.encoder import encoder_work
from motor_jax.parallel.cores import in_threads
from motor_jax.parallel.memory import reuse_freed_memory
from motor_jax.records.meds import read_events

T = TypeVar("T")


def timed(action: Callable[[], T]) -> tuple[float, T]:
    start = time.perf_counter()
    result = action()
    return time.perf_counter() - start, result


def evaluate() -> None:
    labels, predictions = cohort(
        np.random.default_rng(0), 200_000, 1, list(np.linspace(0.3, 1, 8)), pieces=16
    )
    with tempfile.TemporaryDirectory() as folder:
        seconds, _ = timed(lambda: motor_jax.evaluate(labels, predictions, Path(folder) / "report"))
    print(f"200,000 rows, 8 methods of 16 pieces, 1,000 resamples and the report: {seconds:.0f} s")


def harrell() -> None:
    labels, predictions = cohort(np.random.default_rng(0), 50_000, 1, [0.5])
    days = labels["days"].to_numpy()
    observed = labels["observed"].to_numpy()
    hazard = predictions["method 0"]["hazards_per_day"].list[0].to_numpy()

    def ours() -> float:
        return harrell_c(observed, days, hazard)

    def theirs() -> float:
        return concordance_index_censored(observed, days, hazard, 0)[0]

    fast, slow = np.median([[timed(ours)[0], timed(theirs)[0]] for _ in range(5)], axis=0)
    print(
        f"C {ours():.6f} in {fast:.3f} s; scikit-survival {theirs():.6f} in {slow:.1f} s: {slow / fast:.0f} times"
    )


def fit(data: str, labels: str, run: str) -> None:
    """Both methods with their whole grids, for the outcome alone."""
    loaded = motor_jax.load_run(run)
    features = Features(loaded.open_data(data))
    problem = make_problem(features, read_labels(labels), loaded.config, loaded)
    embedding, states = timed(lambda: States(loaded).read(features, problem.labels))
    counting, matrix = timed(lambda: Columns.for_baseline(features, problem).read(features, problem.labels))
    probe = timed(lambda: fit_probe(states, problem))[0]
    forest = timed(lambda: fit_forest(matrix, problem))[0]
    print(
        f"{len(problem.labels):,} labels. Probe {probe:.1f} s, forest {forest:.1f} s: {forest / probe:.1f} times"
    )
    ratio = (forest + counting) / (probe + embedding)
    print(f"With {embedding:.1f} s of embedding and {counting:.1f} s of counting: {ratio:.1f} times")


def inference(data: str, labels: str, run: str) -> None:
    """`embed`, from files to a table, against the network alone on the same packs, already on the device."""
    loaded = motor_jax.load_run(run)
    rows = read_labels(labels)
    motor_jax.embed(loaded, data, labels)  # compiles
    whole, _ = timed(lambda: motor_jax.embed(loaded, data, labels))
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1_024 / 1e9
    compute = forward_pass(loaded.network.encoder)
    bare = flops = 0.0
    model = loaded.config.model
    for places, timelines, subject in loaded.timelines_of(loaded.open_data(data), rows):
        packs = loaded.query_packs(timelines, subject, rows.times[places])
        placed = jax.device_put([packs[index][1:] for index in range(len(packs))])
        start = time.perf_counter()
        at_once = packs_at_once(packs.capacity[0] * model.width)
        list(in_threads(lambda pack: jax.block_until_ready(compute(*pack)), placed, at_once))
        bare += time.perf_counter() - start
        for tokens, _ in placed:
            flops += float(encoder_work(tokens, model)["flops"]) / 3  # a third of training's
    print(f"{len(rows):,} rows in {whole:.1f} s and {gigabytes:.2f} GB")
    print(f"The bare passes take {bare:.1f} s: {whole / bare:.2f} times")
    matmuls = bare_matmuls(2_048, model.width, 3 * model.width + model.mlp_width, np.float32, 1e10)
    speed = matmuls.flops / median_seconds({"matmul": matmuls}, 2)["matmul"]
    print(f"Their blocks' useful FLOPs run at {flops / bare / speed:.2f} of matmul speed")


def forest(data: str, labels: str, run: str) -> None:
    """The whole command `fit probe`, against the fit alone of scikit-survival's forest, on 11,000 labels."""
    loaded = motor_jax.load_run(run)
    features = Features(loaded.open_data(data))
    problem = make_problem(features, read_labels(labels), loaded.config, loaded)
    rows = problem.labels[np.sort(np.random.default_rng(0).permutation(len(problem.labels))[:11_000])]
    matrix = sparse.csc_array(Columns.for_baseline(features, problem).read(features, rows).values)
    commonest = matrix[:, np.argsort(-np.diff(matrix.indptr))[:1_200]].toarray()
    outcomes = Surv.from_arrays(rows.table["observed"].to_numpy(), rows.table["days"].to_numpy())
    trees = RandomSurvivalForest(100, min_samples_leaf=15, n_jobs=-1, random_state=0)
    with tempfile.TemporaryDirectory() as folder:
        rows.table.write_parquet(some := Path(folder, "labels.parquet"))
        command = ["fit", "probe", data, some, Path(folder, "model"), "--run", run, "--overwrite"]
        first, second = (measure("-m", "motor_jax", *command)[0] for _ in range(2))
    theirs, _ = timed(lambda: trees.fit(commonest, outcomes))
    print(f"{commonest.shape}: the forest {theirs:.1f} s, `fit probe` {first:.1f} s and then {second:.1f} s")


def again(data: str, labels: str, run: str) -> None:
    """Whole commands whose programs are already compiled, for data of a few subjects."""
    code = motor_jax.load_run(run).tasks[0]
    with tempfile.TemporaryDirectory() as folder:
        model, out = Path(folder, "model"), Path(folder, "out.parquet")
        for command in (
            ["fit", "probe", data, labels, model, "--run", run],
            ["predict", model, data, labels, out],
            ["forecast", run, data, labels, out, "--code", code],
        ):
            seconds = [measure("-m", "motor_jax", *command, "--overwrite")[0] for _ in range(3)]
            print(f"{command[0]}: {min(seconds[1:]):.1f} s")


def one(data: str, labels: str, run: str) -> None:
    """`rank_risks` on one subject's events at a time, against the forward pass within it."""
    loaded = motor_jax.load_run(run)
    events = read_events(Path(data))
    passes = []

    def timed_forward(*arguments: Any) -> jax.Array:
        seconds, states = timed(lambda: jax.block_until_ready(forward(*arguments)))
        passes.append(seconds)
        return states

    calls = []
    with mock.patch("motor_jax.inference.embed.forward", timed_forward):
        for subject, moment in read_labels(labels).keys[:30].rows():
            theirs = events.filter(subject_id=subject)
            calls.append(timed(partial(motor_jax.rank_risks, loaded, theirs, subject, moment))[0])
    whole, bare = np.median(calls[1:]), np.median(passes[1:])
    print(f"{whole * 1e3:.0f} ms, of which the forward pass {bare * 1e3:.0f}: {whole / bare:.1f} times")
    print(f"The first call took {calls[0]:.1f} s, and the slowest other {max(calls[1:]):.2f} s")


if __name__ == "__main__":
    studies: dict[str, Callable[..., None]] = {
        "evaluate": evaluate,
        "harrell": harrell,
        "fit": fit,
        "inference": inference,
        "forest": forest,
        "again": again,
        "one": one,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("study", choices=studies)
    parser.add_argument("inputs", nargs="*")
    options = parser.parse_args()
    reuse_freed_memory()
    with quietly():
        studies[options.study](*options.inputs)
