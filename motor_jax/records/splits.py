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
    paths = (data / SPLITS_FILE, data / "metadata/patient_splits.parquet")
    return next((path for path in paths if path.exists()), None)


def read_splits(data: Path, subject_ids: np.ndarray) -> np.ndarray:
    """Each subject's index into SPLITS, or UNASSIGNED if the splits file leaves the subject out."""
    return splits_and_absent_share(data, subject_ids)[0]


def splits_and_absent_share(data: Path, subject_ids: np.ndarray) -> tuple[np.ndarray, float | None]:
    """The share is of the subjects that the splits file lists, if there is one: those who are not among these."""
    if (path := splits_file(data)) is None:
        return np.array([hash_split(subject) for subject in subject_ids.tolist()], np.int8), None
    return _read(path, subject_ids, "Correct it, or remove it to split by a hash of each id.")


def splits_in(path: tables.Source, subject_ids: np.ndarray, remedy: str) -> np.ndarray:
    return _read(path, subject_ids, remedy)[0]


def _read(path: tables.Source, subject_ids: np.ndarray, remedy: str) -> tuple[np.ndarray, float | None]:
    parsers = {"subject_id": tables.as_id, "patient_id": tables.as_id, "split": tables.as_text}
    table = tables.read_table(path, ["split"], parsers, remedy)
    table = table if "subject_id" in table else table.rename({"patient_id": "subject_id"}, strict=False)
    tables.require_columns(path, table.columns, ["subject_id"], remedy)
    table = table.select("subject_id", "split").drop_nulls().unique()
    if len(others := table.filter(~pl.col("split").is_in(SPLITS))):
        names = ", ".join(others["split"].unique().sort()[:5])
        log.warning(
            f"{path}: {len(others):,} subjects are in {names}, and so in none of {', '.join(SPLITS)}."
        )
    if len(twice := table.filter(pl.col("subject_id").is_duplicated())["subject_id"].unique().sort()):
        raise MotorError(f"{path}: {len(twice):,} subjects are in two splits (first: {twice[0]}). {remedy}")
    found = pl.DataFrame({"subject_id": subject_ids}).join(table, "subject_id", "left", maintain_order="left")
    split = found["split"].cast(pl.Enum(SPLITS), strict=False).to_physical().cast(pl.Int8)
    absent_share = (len(table) - found["split"].count()) / len(table) if len(table) else None
    return split.fill_null(UNASSIGNED).to_numpy(), absent_share


def split_table(subject_ids: np.ndarray, split: np.ndarray) -> pl.DataFrame:
    """What `read_splits` gave, by name, and null for a subject in no split."""
    names = pl.Series(split).replace_strict(range(len(SPLITS)), SPLITS, default=None).cast(pl.Enum(SPLITS))
    return pl.DataFrame({"subject_id": subject_ids, "split": names})


def as_split(column: pl.Series, form: TableFormat) -> pl.Series:
    """Write train, tuning or held_out."""
    others = dict.fromkeys(["val", "valid", "validation", "dev"], "tuning") | {"test": "held_out"}
    return column.cast(pl.String).str.to_lowercase().replace(others).cast(pl.Enum(SPLITS), strict=False)
