"""The real benchmarks' data, and who is scored in them."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import polars as pl

from data_prep import meps, nafld, physionet2012, physionet2019
from motor_jax.io.layouts import Layout
from motor_jax.io.outputs import new_folder
from motor_jax.ragged import keyed_uniform
from motor_jax.records.groups import read_groups
from motor_jax.records.splits import SPLITS_FILE

_INNER_TUNING_SHARE = 0.15


class RealSet(NamedTuple):
    title: str
    convert: Callable[[Path, Path], None]
    tasks: str  # a glob within the converted folder
    windows_days: tuple[float, ...]  # of the reference's features
    config: str = "small"
    # Labels of held-out subjects that `tasks` leaves alone, for the final scoring.
    reserved: str | None = None
    is_cross_validated: bool = False  # between its held-out subjects and the rest, which are as many


SETS = {
    "meps": RealSet("MEPS", meps.convert, "labels/*", (30, 90, 180)),
    "nafld": RealSet("NAFLD", nafld.convert, "tasks/*", (365, 1_095)),
    "physionet2012": RealSet(
        "PhysioNet 2012", physionet2012.convert, "labels/*", (0.5, 1), "icu", is_cross_validated=True
    ),
    "physionet2019": RealSet(
        "PhysioNet 2019",
        physionet2019.convert,
        "labels/sepsis.parquet",
        (1 / 8, 1 / 4),
        "icu",
        reserved="labels/sepsis_reserved.parquet",
    ),
}


def data_of(name: str, sources: Path, folder: Path, is_final: bool) -> dict[str, Path]:
    """The MEDS folders whose `held_out` is scored, by name.

    For development that is the set's own `tuning`, with a new one cut from `train`. So nothing that is scored has
    chosen a checkpoint or a penalty.
    """
    real = SETS[name]
    whole = folder / "whole"
    if not whole.exists():
        real.convert(sources / name, whole)
    if real.reserved or (is_final and not real.is_cross_validated):
        return {"whole": whole}
    splits = pl.read_parquet(whole / SPLITS_FILE)
    is_held_out = pl.col("split") == "held_out"
    if is_final:
        return {"whole": whole, "swapped": resplit(whole, splits, ~is_held_out, folder / "swapped")}
    scored = pl.col("split") == "tuning"
    return {"development": resplit(whole, splits.filter(~is_held_out), scored, folder / "development")}


def resplit(whole: Path, splits: pl.DataFrame, is_scored: pl.Expr, data: Path) -> Path:
    """A copy in which those subjects are held out, and the rest are split anew."""
    if not data.exists():
        subject_ids = splits["subject_id"].to_numpy()
        groups = read_groups(whole, subject_ids)
        is_inner = pl.Series(
            keyed_uniform(subject_ids if groups is None else groups, 1) < _INNER_TUNING_SHARE
        )
        inner = is_inner.replace_strict({True: "tuning", False: "train"})
        splits = splits.with_columns(split=pl.when(is_scored).then(pl.lit("held_out")).otherwise(inner))
        with new_folder(data, False, Layout(SPLITS_FILE, "split", ".*")) as scratch:
            shutil.copytree(whole, scratch, dirs_exist_ok=True)
            splits.write_parquet(scratch / SPLITS_FILE)
    return data
