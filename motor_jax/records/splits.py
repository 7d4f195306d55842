"""Which subjects are for training, for tuning and held out."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import polars as pl

from motor_jax.io import tables
from motor_jax.io.tables.form import TableFormat
from motor_jax.messages import MotorError, log

SPLITS = ("train", "tuning", "held_out")
UNASSIGNED = -1
SPLITS_FILE = "metadata/subject_splits.parquet"


def hash_split(subject_id: int) -> int:
    """The paper's 70/15/15 split, as an index into SPLITS. It depends on the id alone."""
    fits = 0 <= subject_id < 2**32
    message = (97).to_bytes(4, "big") + subject_id.to_bytes(4 if fits else 8, "big", signed=not fits)
    percentile = int.from_bytes(hashlib.sha256(message).digest(), "big") % 100
    return (percentile >= 70) + (percentile >= 85)


def hash_splits(subject_ids: Iterable[int]) -> pl.DataFrame:
    """The table of the splits file."""
    ids = pl.Series("subject_id", subject_ids, pl.Int64)
    return ids.to_frame().with_columns(
        split=pl.Series([SPLITS[hash_split(i)] for i in ids], dtype=pl.Enum(SPLITS))
    )


def splits_file(data: Path) -> Path | None:
    """MEDS 0.3 began with another name."""
    return next(
        (data / name for name in (SPLITS_FILE, "metadata/patient_splits.parquet") if (data / name).exists()),
        None,
    )


def _listed(path: tables.Source, remedy: str) -> pl.DataFrame:
    parsers = {"subject_id": tables.as_id, "patient_id": tables.as_id, "split": tables.as_text}
    table = tables.read_table(path, ["split"], parsers, remedy)
    table = table if "subject_id" in table else table.rename({"patient_id": "subject_id"}, strict=False)
    tables.require_columns(path, table.columns, ["subject_id"], remedy)
    return table.select("subject_id", "split").drop_nulls().unique()


def read_splits(data: Path, subject_ids: np.ndarray) -> np.ndarray:
    """Each subject's index into SPLITS, or UNASSIGNED if the splits file leaves the subject out."""
    if (path := splits_file(data)) is None:
        return np.array([hash_split(subject) for subject in subject_ids.tolist()], np.int8)
    return splits_in(path, subject_ids, "Correct it, or remove it to split by a hash of each id.")


def absent_share(data: Path, subject_ids: np.ndarray) -> float | None:
    if (path := splits_file(data)) is None or not len(listed := _listed(path, "Correct it.")):
        return None
    return float(np.isin(listed["subject_id"].to_numpy(), subject_ids, invert=True).mean())


def splits_in(path: tables.Source, subject_ids: np.ndarray, remedy: str) -> np.ndarray:
    table = _listed(path, remedy)
    if len(others := table.filter(~pl.col("split").is_in(SPLITS))):
        names = ", ".join(others["split"].unique().sort()[:5])
        log.warning(
            f"{path}: {len(others):,} subjects are in {names}, and so in none of {', '.join(SPLITS)}."
        )
    if len(twice := table.filter(pl.col("subject_id").is_duplicated())["subject_id"].unique().sort()):
        raise MotorError(f"{path}: {len(twice):,} subjects are in two splits (first: {twice[0]}). {remedy}")
    found = pl.DataFrame({"subject_id": subject_ids}).join(
        table, on="subject_id", how="left", maintain_order="left"
    )
    return (
        found["split"]
        .cast(pl.Enum(SPLITS), strict=False)
        .to_physical()
        .cast(pl.Int8)
        .fill_null(UNASSIGNED)
        .to_numpy()
    )


def split_table(subject_ids: np.ndarray, split: np.ndarray) -> pl.DataFrame:
    """What `read_splits` gave, by name, and null for a subject in no split."""
    names = pl.Series(split).replace_strict(
        dict(enumerate(SPLITS)), default=None, return_dtype=pl.Enum(SPLITS)
    )
    return pl.DataFrame({"subject_id": subject_ids, "split": names})


def as_split(column: pl.Series, form: TableFormat) -> pl.Series:
    """Write train, tuning or held_out."""
    others = dict.fromkeys(["val", "valid", "validation", "dev"], "tuning") | {"test": "held_out"}
    return column.cast(pl.String).str.to_lowercase().replace(others).cast(pl.Enum(SPLITS), strict=False)
