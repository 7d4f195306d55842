"""Groups of subjects that are not independent: a patient's stays, a household, a site.

A group shares a split, a fold and a resample.
"""

from pathlib import Path

import numpy as np
import polars as pl

from motor_jax.io import tables
from motor_jax.messages import MotorError
from motor_jax.ragged import keyed_bits
from motor_jax.records.splits import UNASSIGNED

GROUPS_FILE = "metadata/subject_groups.parquet"
GROUP = "subject_group"


def read_groups(data: Path, subject_ids: np.ndarray) -> np.ndarray | None:
    """The id of each subject's group, if the data has groups. A subject in none has one alone."""
    path = data / GROUPS_FILE
    if not path.exists():
        return None
    parsers = dict.fromkeys(["subject_id", GROUP], tables.as_id)
    table = tables.read_table(path, list(parsers), parsers, f"Give subject_id and {GROUP}.")
    return group_ids_of(path, table, subject_ids)


def group_ids_of(source: object, table: pl.DataFrame, subject_ids: np.ndarray) -> np.ndarray:
    """`table` has `subject_id` and GROUP."""
    table = table.select("subject_id", GROUP).drop_nulls().unique()
    if len(twice := table.filter(pl.col("subject_id").is_duplicated())["subject_id"].unique().sort()):
        raise MotorError(
            f"{source}: {len(twice):,} subjects are in two groups (first: {twice[0]}). Give each subject one."
        )
    found = pl.DataFrame({"subject_id": subject_ids}).join(table, "subject_id", "left", maintain_order="left")
    return found[GROUP].fill_null(pl.Series(keyed_bits(subject_ids).view(np.int64))).to_numpy()


def write_groups(data: Path, subject_ids: np.ndarray, group_ids: np.ndarray) -> None:
    pl.DataFrame({"subject_id": subject_ids, GROUP: group_ids}).write_parquet(data / GROUPS_FILE, mkdir=True)


def require_whole_groups(source: object, group_ids: np.ndarray, split: np.ndarray) -> None:
    pairs = pl.DataFrame({GROUP: group_ids, "split": split}).filter(pl.col("split") != UNASSIGNED).unique()
    if count := pairs.filter(pl.col(GROUP).is_duplicated())[GROUP].n_unique():
        raise MotorError(
            f"{source}: {count:,} groups of {GROUPS_FILE} have subjects in several splits, so a model would be "
            "scored on groups that it learnt from. Give all of a group's subjects one split."
        )
