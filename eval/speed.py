"""How fast evaluation, fitting and inference are. Run it on an idle machine.

python -m eval.speed evaluate|harrell
python -m eval.speed fit|inference DATA LABELS RUN
"""

import argparse
import resource
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import jax
import numpy as np
from flax import nnx
from sksurv.metrics import concordance_index_censored

import motor_jax
from eval.cohorts import cohort
from motor_jax.cli.process import reuse_freed_memory
from motor_jax.evaluation.outcomes import Outcomes
from motor_jax.evaluation.survival import harrell_c
from motor_jax.labels.file import read_labels
from motor_jax.messages import quietly
from motor_jax.methods.adaptation.probe import fit_probe
from motor_jax.methods.baselines.forest import fit_forest
from motor_jax.methods.features.cache import Features
from motor_jax.methods.features.columns import Columns
from motor_jax.methods.features.states import States
from motor_jax.methods.fit import make_problem
from motor_jax.predictions.curves import Curves
from motor_jax.runs.embed import forward
from motor_jax.runs.queries import QueryPacks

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
        outcomes = Outcomes(days, observed, np.ones(len(days)))
        return harrell_c(outcomes, Curves(np.zeros(1), hazard[outcomes.order, None]))(
            outcomes.sample(outcomes.weight)
        )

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
    graph, state = nnx.split(loaded.network.encoder)
    weights, structure = jax.tree.flatten(state)
    bare = 0.0
    for places, timelines, subject in loaded.timelines_of(loaded.open_data(data), rows):
        packs = QueryPacks(
            timelines,
            subject,
            rows.times[places],
            loaded.config.train.pack_tokens,
            loaded.network.encoder.reach,
            loaded.carrier,
        )
        placed = jax.device_put([packs[index][1:] for index in range(len(packs))])
        start = time.perf_counter()
        jax.block_until_ready([forward(graph, structure, weights, *pack) for pack in placed])
        bare += time.perf_counter() - start
    print(f"{len(rows):,} rows in {whole:.1f} s and {gigabytes:.2f} GB")
    print(f"The bare passes take {bare:.1f} s: {whole / bare:.2f} times")


if __name__ == "__main__":
    studies: dict[str, Callable[..., None]] = {
        "evaluate": evaluate,
        "harrell": harrell,
        "fit": fit,
        "inference": inference,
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
