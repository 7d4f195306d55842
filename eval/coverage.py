"""How often the bootstrap's 95% intervals hold the true value.

    python -m eval.coverage [--repeats 400] [--own-times]

Each repeat draws 500 subjects with three rows each. The true values are those of 500,000 subjects. Besides a
reference, one method is nearly calibrated, and two have its hazards too high.

An interval is for a metric at fixed times, so every repeat takes the population's. With --own-times it takes its
own, as a report does, and the population's value is then at slightly other times.
"""

import argparse

import numpy as np
import polars as pl

from eval.cohorts import cohort
from motor_jax.evaluation.score_table import Resampling, resample, score_table
from motor_jax.labels.file import read_labels
from motor_jax.metrics.outcomes import Outcomes
from motor_jax.parallel.executors import Local
from motor_jax.predictions.curves import Curves

ROWS_EACH = 3
NOISES = [0.5, 1.0]
EXCESSES = [1, 1.7, 3]
TIMES = ("early_days", "median_days", "tau_days")


def scores_of(job: tuple[int, int, int, dict[str, float]]) -> tuple[pl.DataFrame, dict[str, float]]:
    seed, subjects, bootstraps, times = job
    table, predictions = cohort(np.random.default_rng(seed), subjects, ROWS_EACH, NOISES)
    labels = read_labels(table)
    outcomes = Outcomes(*labels.outcomes)
    vars(outcomes).update(times)
    reference, other = (
        table["hazards_per_day"].list.to_array(1).to_numpy() for table in predictions.values()
    )
    hazards = {"reference": reference} | {f"x{excess}": other * excess for excess in EXCESSES}
    curves = {
        name: Curves(np.zeros(1), hazard[outcomes.order].astype(float)) for name, hazard in hazards.items()
    }
    scores = score_table(
        resample(labels[outcomes.order], outcomes, curves, Resampling(bootstraps)), "reference"
    )
    return scores.filter(pl.col("method") != "reference", decile=0), {n: getattr(outcomes, n) for n in TIMES}


def study(repeats: int = 400, own_times: bool = False, population: int = 500_000) -> pl.DataFrame:
    keys = ["metric", "method"]
    (truth, times) = scores_of((0, population, 0, {}))
    jobs = [(seed, 500, 200, {} if own_times else times) for seed in range(1, repeats + 1)]
    scores = pl.concat(of_study for of_study, _ in Local().map(scores_of, jobs))
    covered = (
        scores.join(truth.select(*keys, true_value="value", true_difference="difference"), keys)
        .group_by(keys)
        .agg(
            value=pl.col("true_value").is_between("low", "high").mean(),
            difference=pl.col("true_difference").is_between("difference_low", "difference_high").mean(),
        )
    )
    return covered.sort(keys)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--repeats", type=int, default=400)
    parser.add_argument("--own-times", action="store_true")
    print(study(**vars(parser.parse_args())).write_csv())
