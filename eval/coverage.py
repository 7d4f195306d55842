"""How often the bootstrap's 95% intervals hold the true value.

    python -m eval.coverage [--repeats 400]

Each repeat draws 500 subjects with three rows each. The true values are those of 500,000 subjects. Besides a
reference, one method is nearly calibrated, and two have its hazards too high.
"""

import argparse

import numpy as np
import polars as pl

import motor_jax
from eval.cohorts import cohort
from motor_jax.work.executors import Local

ROWS_EACH, NOISES, EXCESSES = 3, [0.5, 1.0], [1, 1.7, 3]


def scores_of(job: tuple[int, int, int]) -> pl.DataFrame:
    seed, subjects, bootstraps = job
    labels, predictions = cohort(np.random.default_rng(seed), subjects, ROWS_EACH, NOISES)
    reference, other = predictions.values()
    methods = {f"x{excess}": other.with_columns(pl.col("hazards_per_day") * excess) for excess in EXCESSES}
    scores = motor_jax.evaluate(labels, {"reference": reference, **methods}, bootstraps=bootstraps)
    return pl.DataFrame(scores).filter(pl.col("method") != "reference")


def study(repeats: int = 400, bootstraps: int = 200, population: int = 500_000) -> pl.DataFrame:
    keys = ["metric", "method"]
    truth = scores_of((0, population, 0)).select(*keys, true_value="value", true_difference="difference")
    scores = pl.concat(Local().map(scores_of, [(seed, 500, bootstraps) for seed in range(1, repeats + 1)]))
    covered = (
        scores.join(truth, keys)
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
    print(study(**vars(parser.parse_args())).write_csv())
