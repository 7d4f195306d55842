"""Reading and writing the files of a MEDS folder."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from motor_jax import __version__
from motor_jax.io import tables
from motor_jax.io.outputs import local_path
from motor_jax.messages import MotorError, reading
from motor_jax.records.blocks import COLUMNS, UNIT, blocks_of, read_block
from motor_jax.records.splits import SPLITS_FILE
from motor_jax.records.zones import DATASET_FILE, Zone

BIRTH = "MEDS_BIRTH"
DEATH = "MEDS_DEATH"
ENTRY = "OBSERVATION_START"
EXIT = "OBSERVATION_END"
ADMISSION = "HOSPITAL_ADMISSION"
DISCHARGE = "HOSPITAL_DISCHARGE"
MARKER = DATASET_FILE
SOURCE_IDS_FILE = "metadata/subject_ids.parquet"  # if the source had texts for ids
# As MEDS and FEMR have spelt them.
BIRTHS = f"{BIRTH}|SNOMED/184099003|SNOMED/3950001|Birth/Birth"
DEATHS = f"{DEATH}|SNOMED/419620001|(Condition|Death) Type/OMOP4822053|Death Type/OMOP generated"
# Before a source's code that maps to several concepts, none of which stands for it.
MAPPED_FROM = "MAPPED_FROM/"

CONCEPT_ID = "concept_id"  # a further column of the table of codes

_CODES_FILE = "metadata/codes.parquet"
EVENTS_SCHEMA = pa.schema(
    zip(COLUMNS, [pa.int64(), pa.timestamp("us"), pa.string(), pa.float32(), pa.large_string()], strict=True)
)
WITH_UNITS_SCHEMA: pa.Schema = EVENTS_SCHEMA.append(pa.field(UNIT, pa.string()))
_SPLITS_SCHEMA = pa.schema({"subject_id": pa.int64(), "split": pa.string()})
CODES_SCHEMA = pa.schema(
    {"code": pa.string(), "description": pa.string(), "parent_codes": pa.list_(pa.string())}
)


def is_one_of(codes: pl.Series, names: str) -> np.ndarray:
    """Which codes are one of `names`, such as `DEATH`, alone or with details after two slashes."""
    return codes.str.contains(f"^({names})(//|$)").fill_null(False).to_numpy()


def parts_of(data: Path) -> list[Path]:
    """What decides a folder's records. Users keep labels and the like beside these."""
    return [data / "data", data / "metadata"]


def event_files(data: Path) -> list[Path]:
    if not local_path(data).is_dir():
        cause = "is a file" if data.exists() else "no such folder"
        raise MotorError(f"{data}: {cause}. Give a MEDS folder, which holds data/ and metadata/.")
    found = tables.shards_in(data / "data", lambda file: file.suffix.lower() in tables.PARQUET_SUFFIXES)
    if not found:
        raise MotorError(
            f"{data}: has no data/**/*.parquet. Give a MEDS folder, which holds data/ and metadata/."
        )
    return found


def read_events(data: Path) -> pl.DataFrame:
    """All the events of a folder that fits in memory, as they are stored."""
    blocks = (block for path in event_files(data) for block in blocks_of(path))
    return pl.concat(batch.table().select(COLUMNS) for block in blocks for batch in read_block(block))


def read_codes(data: Path) -> pl.DataFrame:
    """Each listed code with its description and parent_codes. Empty if the folder lists none."""
    path = data / _CODES_FILE
    empty = pl.DataFrame(schema=pl.Schema(CODES_SCHEMA))
    if not path.exists():
        return _codes_of_first_meds(data)
    with reading(path, "It needs a column code, and lists of codes in parent_codes."):
        codes = pl.read_parquet(path, glob=False)
        tables.require_columns(
            path, codes.columns, ["code"], "Correct it, or remove it to do without an ontology."
        )
        codes = pl.concat([empty, codes], how="diagonal_relaxed").select(empty.columns).cast(empty.schema)
    parents = pl.col("parent_codes").list.eval(pl.element().str.normalize("NFC"))
    return codes.with_columns(pl.col("code").str.normalize("NFC"), parents)


def _codes_of_first_meds(data: Path) -> pl.DataFrame:
    """MEDS 0.1 lists them in metadata.json."""
    schema = pl.Schema(CODES_SCHEMA)
    if not (path := data / "metadata.json").exists():
        return pl.DataFrame(schema=schema)
    with reading(path, "Correct it, or remove it to do without an ontology."):
        listed = json.loads(path.read_bytes()).get("code_metadata") or {}
        return pl.DataFrame([{**metadata, "code": code} for code, metadata in listed.items()], schema)


def read_concept_ids(data: Path) -> pl.DataFrame:
    """Each `code` that has an OMOP `concept_id`, as `convert omop` writes them."""
    path = data / _CODES_FILE
    schema = pl.Schema({"code": pl.String, CONCEPT_ID: pl.Int64})
    with reading(path, f"Its column {CONCEPT_ID} must hold whole numbers."):
        if not path.exists() or CONCEPT_ID not in pq.read_schema(path).names:
            return pl.DataFrame(schema=schema)
        ids = pl.read_parquet(path, columns=schema.names(), glob=False).cast(schema).drop_nulls()
    return ids.group_by(pl.col("code").str.normalize("NFC")).agg(pl.col(CONCEPT_ID).min())


def read_descriptions(data: Path) -> pl.DataFrame:
    return read_codes(data).select("code", "description").drop_nulls().unique("code", keep="first")


def read_links(data: Path) -> pl.DataFrame:
    """Each code beside each of its parents."""
    return read_codes(data).select("code", parent="parent_codes").explode("parent").drop_nulls()


def write_events(data: Path, shard: int, events: pl.DataFrame) -> None:
    (data / "data").mkdir(parents=True, exist_ok=True)
    absent = [pl.lit(None).alias(name) for name in COLUMNS if name not in events.columns]
    ordered = events.with_columns(absent).select(COLUMNS).sort("subject_id", "time", maintain_order=True)
    pq.write_table(ordered.to_arrow().cast(EVENTS_SCHEMA), data / "data" / f"{shard}.parquet")


def bare_codes(events: pl.DataFrame) -> pl.DataFrame:
    """The table of codes for a source that has no ontology."""
    return events.select(pl.col("code").unique().sort(), description=None, parent_codes=None)


def write_metadata(
    data: Path, name: str, codes: pl.DataFrame, splits: pl.DataFrame, zone: Zone = Zone()
) -> None:
    """Writes the codes (code, description, parent_codes), the splits and the data set's name."""
    (data / "metadata").mkdir(parents=True, exist_ok=True)
    schema = CODES_SCHEMA.append(pa.field(CONCEPT_ID, pa.int64())) if CONCEPT_ID in codes else CODES_SCHEMA
    pq.write_table(codes.select(schema.names).to_arrow().cast(schema), data / _CODES_FILE)
    pq.write_table(splits.to_arrow().cast(_SPLITS_SCHEMA), data / SPLITS_FILE)
    about = {
        "dataset_name": name,
        "etl_name": "motor-jax",
        "etl_version": __version__,
        "meds_version": "0.4.1",
    }
    (data / MARKER).write_text(json.dumps(about | zone.recorded(), indent=2) + "\n", "utf-8")
