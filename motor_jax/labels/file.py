"""The labels file."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from motor_jax import tables
from motor_jax.config import Config, RecordsConfig, stored_config
from motor_jax.curves import KEYS
from motor_jax.messages import MotorError
from motor_jax.outputs import PathLike
from motor_jax.tables.form import PLAIN, TableFormat

SOURCE_ID = "source_id"
_METADATA_KEY = "motor_jax"
_OUTCOME = ["days", "observed"]
_PARSERS: dict[str, tables.Parser] = {
    "subject_id": tables.as_source_id,
    "prediction_time": tables.as_time,
    "days": tables.as_number,
    "observed": tables.as_boolean,
    "weight": tables.as_number,
}


@dataclass(frozen=True)
class Labels:
    """Checked rows of a labels file, and the facts that `label` stored with them, if it made them."""

    path: Path
    table: pl.DataFrame
    facts: dict[str, Any]

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, rows: np.ndarray) -> "Labels":
        return replace(self, table=self.table[np.flatnonzero(rows) if rows.dtype == bool else rows])

    @property
    def task(self) -> str:
        return self.facts.get("task", self.path.stem)

    @property
    def has_outcomes(self) -> bool:
        return set(_OUTCOME) <= set(self.table.columns)

    @property
    def keys(self) -> pl.DataFrame:
        """What names each row in an output: with the id as the file spelt it, if that was text."""
        return self.table.select(name for name in (*KEYS, SOURCE_ID) if name in self.table)

    @property
    def subject_ids(self) -> np.ndarray:
        return self.table["subject_id"].to_numpy()

    @property
    def times(self) -> np.ndarray:
        return self.table["prediction_time"].cast(pl.Int64).to_numpy()

    @property
    def days(self) -> np.ndarray:
        return self.table["days"].to_numpy()

    @property
    def observed(self) -> np.ndarray:
        return self.table["observed"].to_numpy()

    @property
    def weight(self) -> np.ndarray:
        return self.table["weight"].to_numpy() if "weight" in self.table.columns else np.ones(len(self))

    @property
    def outcomes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.days, self.observed, self.weight


def read_labels(path: PathLike, need_outcomes: bool = True, form: TableFormat | None = None) -> Labels:
    path = Path(path)
    required = KEYS + _OUTCOME if need_outcomes else KEYS
    remedy = f"Give a table with {', '.join(required)}, as `motor label` writes."
    table = tables.read_table(path, required, _PARSERS, remedy, form or PLAIN)
    if table.is_empty():
        raise MotorError(f"{path}: has no rows. {remedy}")
    unused = [name for name in table.columns if name not in required and table[name].is_null().all()]
    names = table["subject_id"].alias(SOURCE_ID)
    table = table.drop(unused).with_columns(subject_id=tables.as_id(names, PLAIN))

    def refuse(bad: pl.Series, what: str, remedy: str) -> None:
        if len(rows := bad.arg_true()):
            first = ", ".join(f"subject {names[row]} in row {row + 1}" for row in rows[:3])
            raise MotorError(f"{path}: {len(rows):,} rows have {what} (first: {first}). {remedy}")

    for column in table:
        refuse(column.is_null(), f"no {column.name}", "Fill it in, or remove them.")
    for name, remedy in [
        ("days", "The outcome must come after prediction_time."),
        ("weight", "A weight is one over the chance that the row was sampled."),
    ]:
        if name in table.columns:
            refuse(~table[name].is_finite(), f"{name} that is not finite", remedy)
            refuse(table[name] <= 0, f"{name} <= 0", remedy)
    refuse(table.select(KEYS).is_duplicated(), "the same subject_id and prediction_time", "Keep one of each.")
    if (table["subject_id"].cast(pl.String) != names).any():
        table = table.with_columns(names)
    has_metadata = path.is_file() and tables.is_parquet_name(path)
    metadata = pl.read_parquet_metadata(path) if has_metadata else {}
    return Labels(path, table, json.loads(metadata.get(_METADATA_KEY, "{}")))


def require_same_corrections(labels: Labels, config: RecordsConfig) -> None:
    """Refuses labels whose event times were corrected otherwise: a model could then see its outcome."""
    made_with = stored_config(labels.facts.get("config", {"records": asdict(config)}), labels.path)
    for name, (theirs, ours) in made_with.differences(Config(records=config), "records").items():
        if not name.startswith("records.follow_up"):
            raise MotorError(
                f"{labels.path}: was made with {name}={theirs}, but the model reads records with {ours}, so "
                "the two disagree on when events happened. Use the same records settings for both."
            )


def write_labels(table: pl.DataFrame, path: Path, facts: dict[str, Any]) -> None:
    tables.write_table(table, path, {_METADATA_KEY: json.dumps(facts)})
