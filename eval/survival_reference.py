"""The five baselines on METABRIC, SUPPORT and GBSG, with the splits of Katzman et al.

    python -m eval.survival_reference FOLDER

FOLDER holds metabric.csv, support.csv and gbsg.csv: features x0..., time t, event e, and split. They come from
the HDF5 files of https://github.com/jaredleekatzman/DeepSurv. The features go to the methods as they are, in
place of counts. A fifth of each training set is for tuning.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl
from scipy import sparse

import motor_jax
from motor_jax.config.loading import load_config
from motor_jax.io.pages.grids import as_markdown
from motor_jax.labels.file import read_labels
from motor_jax.methods.baselines.cox import fit_cox
from motor_jax.methods.baselines.forest import fit_forest
from motor_jax.methods.baselines.networks import fit_deephit, fit_deepsurv, fit_dsm
from motor_jax.methods.features.counts import Matrix
from motor_jax.methods.problem import Problem
from motor_jax.predictions.file import predictions_table
from motor_jax.ragged import keyed_uniform
from motor_jax.report.overview import overview_grids

BASELINES = {
    "deepsurv": fit_deepsurv,
    "cox": fit_cox,
    "rsf": fit_forest,
    "deephit": fit_deephit,
    "dsm": fit_dsm,
}


def scores_on(path: Path, config: str, bootstraps: int) -> pl.DataFrame:
    table = pl.read_csv(path).with_row_index("subject_id")
    outcomes = table.select(
        "subject_id", prediction_time=pl.date(2000, 1, 1), days=pl.col("t").clip(0.01), observed="e"
    )
    labels = read_labels(outcomes)
    features = table.select("^x.*$").to_numpy()
    test = (table["split"] == "test").to_numpy()
    matrix = Matrix(sparse.csr_array(features - np.median(features[~test], axis=0)), counts=0)
    problem = Problem(labels[~test], keyed_uniform(labels.subject_ids[~test]) >= 0.2, load_config(config))
    predictions = {
        name: predictions_table(labels[test].keys, fit_head(matrix[~test], problem).best(matrix[test]))
        for name, fit_head in BASELINES.items()
    }
    scores = pl.DataFrame(motor_jax.evaluate(outcomes, predictions, bootstraps=bootstraps))
    return scores.filter(metric="harrell_c").with_columns(task=pl.lit(path.stem.upper()))


def study(folder: Path, config: str = "small", bootstraps: int = 1_000) -> str:
    scores = pl.concat(
        scores_on(folder / f"{name}.csv", config, bootstraps) for name in ("metabric", "support", "gbsg")
    )
    return as_markdown(*overview_grids(scores))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--config", default="small")
    print(study(**vars(parser.parse_args())))
