"""Random records with the shape of a hospital's, for timing. They mean nothing.

Record lengths are log-normal. Codes follow Zipf's law under a hierarchy four levels deep, about eight
events share a time, a third have a number, and one in twenty a text, of which a tenth are unique.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from motor_jax.parallel import sql
from motor_jax.ragged import offsets_of
from motor_jax.records import meds
from motor_jax.records.clock import DAY, MINUTE
from motor_jax.records.splits import hash_splits

CODES = 30_000
KINDS = ("LOINC", "SNOMED", "RxNorm")
OMOP_TABLES = {
    "measurement": ("measurement", "measurement"),
    "condition_occurrence": ("condition_start", "condition"),
    "drug_exposure": ("drug_exposure_start", "drug"),
    "visit_occurrence": ("visit_start", "visit"),
}
_FILE_EVENTS = 2_000_000
_EVENTS_PER_SUBJECT = 400


def events(total: int) -> Iterator[pl.DataFrame]:
    """Whole records with a concept (a number below CODES), in tables of a bounded size."""
    for first in range(0, total, _FILE_EVENTS):
        rng = np.random.default_rng(first)
        size = min(_FILE_EVENTS, total - first)
        shares = rng.lognormal(0, 1.2, size // _EVENTS_PER_SUBJECT)
        lengths = 1 + rng.multinomial(size - len(shares), shares / shares.sum())
        subject = np.repeat(np.arange(len(lengths)), lengths)
        gap = np.where(rng.random(size) < 0.3, 3_000 / lengths[subject] * 27, 0.05) * rng.exponential(
            size=size
        )
        days = np.cumsum(gap * (rng.random(size) < 1 / 8))
        days -= days[offsets_of(lengths)[:-1]][subject]
        concept = (CODES ** rng.random(size)).astype(np.int64) - 1
        chance = rng.random(size)
        word = np.where(chance < 0.005, first + np.arange(size), rng.integers(4, size=size))
        yield pl.DataFrame(
            {
                "subject_id": rng.integers(2**40, size=len(lengths))[subject],
                "time": (14_000 * DAY + (days * 1_440 + 600).astype(np.int64) * MINUTE).astype(
                    "datetime64[us]"
                ),
                "concept": concept,
                "numeric_value": np.where(concept % 3, np.nan, np.round(rng.lognormal(3, 0.5, size), 1)),
                "text_value": word,
            }
        ).with_columns(
            pl.col("numeric_value").fill_nan(None),
            text_value=pl.when(pl.Series(chance < 0.05)).then(pl.format("result {}", "text_value")),
        )


def hierarchy() -> pl.DataFrame:
    """Each concept's code and parent. Concepts from CODES up are groups."""
    concept = np.arange(CODES * 1_111 // 1_000)
    parent = CODES + concept // 30 * 3 + concept % 3
    kind = np.array(KINDS)[concept % 3]
    table = pl.DataFrame({"concept": concept, "kind": kind, "parent": parent})
    return table.with_columns(
        code=pl.format("{}/{}", "kind", "concept"),
        parent=pl.when(pl.col("parent") < len(concept)).then("parent"),
    )


def write_meds(data: Path, total: int) -> None:
    concepts = hierarchy()
    ids = []
    for number, table in enumerate(events(total)):
        births = table.group_by("subject_id").agg(pl.col("time").min() - pl.duration(days=15_000))
        coded = table.with_columns(code=concepts["code"].gather(table["concept"]))
        meds.write_events(
            data, number, pl.concat([births.with_columns(code=pl.lit(meds.BIRTH)), coded], how="diagonal")
        )
        ids += births["subject_id"].to_list()
    parents = pl.concat_list(concepts["code"].gather(concepts["parent"])).list.drop_nulls()
    codes = concepts.select("code", description=None, parent_codes=parents)
    meds.write_metadata(data, "random records", codes, hash_splits(ids))


def write_omop(source: Path, total: int, suffix: str) -> None:
    """A shard of each table for each batch of records. Rows are in the order of time, as a database logs them."""
    concepts = hierarchy()

    def write(table: str, number: int, rows: pl.DataFrame) -> None:
        (source / table).mkdir(parents=True, exist_ok=True)
        if suffix == "csv":
            rows.write_csv(source / table / f"{number}.csv", datetime_format="%Y-%m-%d %H:%M:%S")
        else:
            rows.write_parquet(source / table / f"{number}.parquet")

    time = pl.col("time")
    concept = pl.col("concept") + 1
    for number, table in enumerate(events(total)):
        table = table.sort("time").with_columns(
            visit=pl.struct("subject_id", time.dt.truncate("1mo")).hash() // 2**24
        )
        opens_visit = table["visit"].is_first_distinct()
        people = table.select(
            person_id=pl.col("subject_id").unique(), year_of_birth=1_960, gender_concept_id=1
        )
        write("person", number, people)
        for place, (name, (when, what)) in enumerate(OMOP_TABLES.items()):
            rows = table.filter(
                opens_visit if what == "visit" else ~opens_visit & (pl.col("concept") % 3 == place)
            )
            columns = {
                "person_id": pl.col("subject_id"),
                f"{what}_concept_id": 9_202 - (concept % 10 == 0) if what == "visit" else concept,
                f"{when}_date": time.dt.date(),
                f"{when}_datetime": time,
                "visit_occurrence_id": pl.col("visit"),
                f"{what}_source_value": concept.cast(pl.String),
                f"{what}_source_concept_id": concept,
            }
            if what == "visit":
                columns["visit_end_date"] = time.dt.date() + pl.duration(days=2)
            if what == "measurement":
                columns |= {
                    "value_as_number": pl.col("numeric_value"),
                    "value_source_value": pl.col("text_value"),
                }
            write(name, number, rows.select(**columns))
    write("concept", 0, concepts.select(concept_id=concept, vocabulary_id="kind", concept_code="concept"))
    links = concepts.select(
        concept_id_1=concept, concept_id_2=pl.col("parent") + 1, relationship_id=pl.lit("Is a")
    )
    write("concept_relationship", 0, links.drop_nulls())


def write_athena(folder: Path, concepts: int, relationships: int) -> None:
    """A tree with eight children a concept. There are about as many ancestor rows as relationships."""
    folder.mkdir()
    valid = "19700101 AS valid_start_date, 20991231 AS valid_end_date, NULL AS invalid_reason"
    queries = {
        "CONCEPT": "SELECT n AS concept_id, 'A concept with a name of a usual length, number ' || n AS concept_name, "
        f"'SNOMED' AS vocabulary_id, n AS concept_code, {valid} FROM range({concepts}) AS t(n)",
        "CONCEPT_RELATIONSHIP": f"SELECT n % {concepts} AS concept_id_1, "
        f"CASE WHEN n < {concepts} THEN n // 8 ELSE n % {concepts} END AS concept_id_2, "
        f"['Is a', 'Maps to', 'Mapped from', 'Subsumes'][least(n // {concepts} + 1, 4)] AS relationship_id, {valid} "
        f"FROM range({relationships}) AS t(n)",
        "CONCEPT_ANCESTOR": "SELECT n >> (3 * up) AS ancestor_concept_id, n AS descendant_concept_id, "
        f"up AS min_levels_of_separation FROM range({concepts}) AS t(n), range(8) AS u(up) WHERE n >> (3 * up) > 0",
    }
    with sql.connect(folder) as database:
        for name, query in queries.items():
            database.execute(
                f"COPY ({query}) TO {sql.text(folder / f'{name}.csv')} (DELIMITER '\t', QUOTE '')"
            )
