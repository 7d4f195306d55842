"""The real benchmarks' data, and who is scored in them."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import polars as pl

from data_prep import meps, nafld, physionet2012, physionet2019
from eval.results.runs import alone_in
from motor_jax.io.layouts import Layout
from motor_jax.io.outputs import new_folder
from motor_jax.ragged import keyed_uniform
from motor_jax.records.groups import read_groups
from motor_jax.records.splits import SPLITS_FILE

_INNER_TUNING_SHARE = 0.15
FIRST_ID_AT_B = 100_000  # in PhysioNet 2019

# From the data's own table of splits, who is held out in a new one. Where it is null, the subject is left out.
HELD_OUT = {
    "development": pl.when(pl.col("split") != "held_out").then(pl.col("split") == "tuning"),
    "two_hospitals": pl.col("split") != "train",
}


class RealSet(NamedTuple):
    title: str
    source: str  # its folder among the sources
    convert: Callable[[Path, Path], None]
    tasks: str  # a glob within the converted folder
    windows_days: tuple[float, ...] = ()  # of the reference's features
    config: str = "small"
    split: str = "whole"  # the data's own, or one of `HELD_OUT`
    # Labels of other held-out subjects than the results', where there are some to develop with.
    development_tasks: str | None = None


SETS = {
    "meps": RealSet("MEPS", "meps", meps.convert, "labels/*", (30, 90, 180)),
    "nafld": RealSet("NAFLD", "nafld", nafld.convert, "tasks/*", (365, 1_095)),
    "physionet2012": RealSet(
        "PhysioNet 2012", "physionet2012", physionet2012.convert, "labels/*", (0.5, 1), "icu"
    ),
    "hourly": RealSet(
        "PhysioNet 2019",
        "physionet2019",
        physionet2019.convert,
        "labels/hourly_reserved.parquet",
        config="icu",
        split="two_hospitals",
        development_tasks="labels/hourly.parquet",
    ),
}


def for_development(real: RealSet) -> RealSet:
    """It scores no subject of the results, and none who chose a checkpoint or a penalty."""
    if real.development_tasks:
        return real._replace(tasks=real.development_tasks)
    return real._replace(split="development")


def data_of(real: RealSet, sources: Path, out: Path) -> Path:
    """The MEDS folder, under the set's split."""
    folder, split = out / real.source, real.split
    with alone_in(folder):
        if not (folder / "whole").exists():
            real.convert(sources / real.source, folder / "whole")
        if not (folder / split).exists():
            _resplit(folder / "whole", HELD_OUT[split], folder / split)
    return folder / split


def _resplit(whole: Path, is_held_out: pl.Expr, data: Path) -> None:
    """A copy in which those subjects are held out, and the rest are split anew."""
    splits = pl.read_parquet(whole / SPLITS_FILE).filter(is_held_out.is_not_null())
    subject_ids = splits["subject_id"].to_numpy()
    groups = read_groups(whole, subject_ids)
    is_inner = pl.Series(keyed_uniform(subject_ids if groups is None else groups, 1) < _INNER_TUNING_SHARE)
    inner = is_inner.replace_strict({True: "tuning", False: "train"})
    splits = splits.with_columns(split=pl.when(is_held_out).then(pl.lit("held_out")).otherwise(inner))
    with new_folder(data, False, Layout(SPLITS_FILE, "split", ".*")) as scratch:
        shutil.copytree(whole, scratch, dirs_exist_ok=True)
        splits.write_parquet(scratch / SPLITS_FILE)
