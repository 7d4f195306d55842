"""Reading and writing the files of a MEDS folder."""

import json
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from motor_jax import tables
from motor_jax.messages import MotorError, reading
from motor_jax.records.splits import SPLITS, SPLITS_FILE, hash_split

BIRTH, DEATH = "MEDS_BIRTH", "MEDS_DEATH"
ENTRY, EXIT = "OBSERVATION_START", "OBSERVATION_END"

_CODES_FILE = "metadata/codes.parquet"
_REQUIRED = ["subject_id", "time", "code"]
_PARSERS: dict[str, tables.Parser] = {
    "subject_id": tables.as_id,
    "time": tables.as_time,
    "code": tables.as_text,
    "numeric_value": tables.as_number,
    "text_value": tables.as_text,
}
COLUMNS = tuple(_PARSERS)
_EVENTS_SCHEMA = pa.schema(
    zip(COLUMNS, [pa.int64(), pa.timestamp("us"), pa.string(), pa.float32(), pa.large_string()], strict=True)
)
_CODES_SCHEMA = pa.schema(
    {"code": pa.string(), "description": pa.string(), "parent_codes": pa.list_(pa.string())}
)


def event_files(data: Path) -> list[Path]:
    if not data.is_dir():
        cause = "is a file" if data.exists() else "no such folder"
        raise MotorError(f"{data}: {cause}. Give a MEDS folder, which holds data/ and metadata/.")
    found = sorted(
        path
        for path in (data / "data").rglob("*.parquet")
        if path.is_file() and not any(part.startswith(".") for part in path.relative_to(data).parts)
    )
    if not found:
        raise MotorError(
            f"{data}: has no data/**/*.parquet. Give a MEDS folder, which holds data/ and metadata/."
        )
    return found


def read_events(path: Path, columns: Sequence[str], subjects: pl.Series | None = None) -> pl.DataFrame:
    """Those columns of one file with the types of MEDS, for all subjects or the given ones."""
    with reading(path, "It is not a whole Parquet file: copy or export it again."):
        scan = pl.scan_parquet(path, glob=False, hive_partitioning=False)
        present = scan.collect_schema().names()
        if "subject_id" not in present and "patient_id" in present:
            scan, present = scan.rename({"patient_id": "subject_id"}), [*present, "subject_id"]
        tables.require_columns(path, present, _REQUIRED, "MEDS events need subject_id, time and code.")
        if subjects is not None:
            scan = scan.filter(pl.col("subject_id").cast(pl.Int64).is_in(subjects.implode()))
        scan = scan.with_columns(pl.lit(None).alias(name) for name in columns if name not in present)
        events = scan.select(columns).collect()
    for name in {"subject_id", "code"} & set(columns):
        if empty := events[name].null_count():
            raise MotorError(f"{path}: {empty:,} events have no {name}. Fill it in, or remove those events.")
    return pl.DataFrame([tables.parse_column(path, column, _PARSERS[column.name]) for column in events])


def read_codes(data: Path) -> pl.DataFrame:
    """Each listed code with its description and parent_codes. Empty if the folder lists none."""
    path, empty = data / _CODES_FILE, pl.DataFrame(_CODES_SCHEMA.empty_table())
    if not path.exists():
        return empty
    with reading(path, "It needs a column code, and lists of codes in parent_codes."):
        codes = pl.read_parquet(path, glob=False)
        tables.require_columns(
            path, codes.columns, ["code"], "Correct it, or remove it to do without an ontology."
        )
        return pl.concat([empty, codes], how="diagonal_relaxed").select(empty.columns).cast(empty.schema)


def read_links(data: Path) -> pl.DataFrame:
    """Each code beside each of its parents."""
    return read_codes(data).select("code", parent="parent_codes").explode("parent").drop_nulls()


def write_events(data: Path, shard: int, events: pl.DataFrame) -> None:
    (data / "data").mkdir(parents=True, exist_ok=True)
    absent = [pl.lit(None).alias(name) for name in COLUMNS if name not in events.columns]
    ordered = events.with_columns(absent).select(COLUMNS).sort("subject_id", "time", maintain_order=True)
    pq.write_table(ordered.to_arrow().cast(_EVENTS_SCHEMA), data / "data" / f"{shard}.parquet")


def write_metadata(data: Path, name: str, codes: pl.DataFrame, subject_ids: Sequence[int]) -> None:
    """Writes the codes (code, description, parent_codes), the paper's splits and the data set's name."""
    (data / "metadata").mkdir(parents=True, exist_ok=True)
    pq.write_table(codes.select(_CODES_SCHEMA.names).to_arrow().cast(_CODES_SCHEMA), data / _CODES_FILE)
    splits = [SPLITS[hash_split(subject)] for subject in subject_ids]
    pq.write_table(pa.table({"subject_id": subject_ids, "split": splits}), data / SPLITS_FILE)
    facts = {
        "dataset_name": name,
        "etl_name": "motor-jax",
        "etl_version": version("motor-jax"),
        "meds_version": "0.4.1",
    }
    (data / "metadata/dataset.json").write_text(json.dumps(facts, indent=2) + "\n", "utf-8")
