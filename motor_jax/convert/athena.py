"""The ontology, from OHDSI's vocabulary tables as Athena gives them."""

from collections.abc import Sequence

import polars as pl

from motor_jax.convert import cdm
from motor_jax.convert.source import Kind, Source, count_problems, open_source, reading_table, typed
from motor_jax.io.outputs import PathLike
from motor_jax.messages import MotorError
from motor_jax.parallel import sql
from motor_jax.parallel.journal import Parts, Work
from motor_jax.parallel.sql import Database
from motor_jax.records import meds
from motor_jax.records.icd import ICD, with_spelt_parents

UNKNOWN = "OMOP/"  # and the id, for a concept that the vocabulary lacks

_KINDS: dict[str, dict[str, Kind]] = {
    "concept": {
        "concept_id": "BIGINT",
        "vocabulary_id": "VARCHAR",
        "concept_code": "VARCHAR",
        "concept_name": "VARCHAR",
    },
    "concept_relationship": {
        "concept_id_1": "BIGINT",
        "concept_id_2": "BIGINT",
        "relationship_id": "VARCHAR",
        "invalid_reason": "VARCHAR",
    },
    "concept_ancestor": {
        "ancestor_concept_id": "BIGINT",
        "descendant_concept_id": "BIGINT",
        "min_levels_of_separation": "BIGINT",
    },
}
_KEPT = {
    "concept": "concept_id AS id, vocabulary_id || '/' || concept_code AS code, concept_name AS description, "
    "{rank} AS rank, problem FROM ({rows})",
    "concept_relationship": "concept_id_1 AS child, concept_id_2 AS parent, relationship_id = 'Maps to' AS maps, "
    "problem FROM ({rows}) WHERE relationship_id IN ('Is a', 'Maps to') "
    "AND coalesce(invalid_reason, '') NOT IN ('D', 'U')",
    "concept_ancestor": "descendant_concept_id AS child, ancestor_concept_id AS parent, "
    "coalesce(min_levels_of_separation, 1) <= 1 AS direct, problem FROM ({rows})",
}

_LINKS = """
CREATE TABLE edge AS
    SELECT child, parent FROM (
        SELECT child, parent FROM concept_relationship
        UNION ALL SELECT child, parent FROM concept_ancestor WHERE direct
    ) WHERE child != parent AND parent != 0;
CREATE TABLE used AS
    SELECT id FROM concept WHERE code IN (FROM codes)
    UNION SELECT TRY_CAST(code[{unknown_length} + 1:] AS BIGINT) FROM codes WHERE starts_with(code, '{unknown}');
CREATE TABLE reached AS WITH RECURSIVE up(id) AS (
    (FROM used UNION SELECT parent FROM concept_ancestor WHERE child IN (FROM used))
    UNION SELECT parent FROM edge JOIN up ON child = id
) FROM up;
CREATE TABLE far AS SELECT child, parent, direct FROM concept_ancestor
    WHERE child IN (FROM reached) AND child != parent;
CREATE TABLE near AS SELECT DISTINCT child, parent FROM edge WHERE child IN (FROM reached);
-- ICD codes that map to a concept in use, so that a task written in ICD finds it.
CREATE TABLE mapped AS
    SELECT id FROM concept WHERE split_part(code, '/', 1) IN {icd}
    AND id IN (SELECT child FROM concept_relationship WHERE maps AND parent IN (FROM reached));
CREATE TABLE link AS
    FROM near
    UNION SELECT child, parent FROM edge WHERE child IN (FROM mapped)
    -- An extract of the vocabulary can lack the concepts between a code and its ancestor.
    UNION (
        SELECT child, parent FROM far WHERE NOT direct
        EXCEPT SELECT near.child, far.parent FROM near JOIN far ON far.child = near.parent
    );
CREATE TABLE named AS {names};
"""


def open_vocabulary(path: PathLike) -> Source:
    source = open_source(path)
    if "concept" not in source.tables:
        source.close()
        raise MotorError(
            f"{source.name}: has no CONCEPT.csv. Give the folder that Athena's download unzips to."
        )
    return source


class AthenaVocabulary:
    """The vocabulary tables of some sources, copied to scratch. Where they disagree, the first is right."""

    def __init__(self, sources: Sequence[Source], work: Work) -> None:
        self._work = work
        self._scratch = work.scratch()
        self._files: dict[str, list[str]] = {table: [] for table in cdm.VOCABULARY_TABLES}
        jobs = [(rank, source, table) for rank, source in enumerate(sources) for table in self._files]
        for (_, _, table), parts in zip(
            jobs, work.map_here("Reading the vocabulary", self._copy, jobs), strict=True
        ):
            self._files[table].append(parts["file"])

    def _copy(self, job: tuple[int, Source, str]) -> Parts:
        rank, source, table = job
        path = self._scratch / f"{table}-{rank}.parquet"
        kinds = _KINDS[table]
        with sql.connect(self._scratch) as database, reading_table(source, table):
            required = [[name] for name in list(kinds)[:3]]
            rows = typed(database, source, table, kinds, required, self._scratch)
            database.execute("SET preserve_insertion_order = false")
            sql.write(database, "SELECT " + _KEPT[table].format(rank=rank, rows=rows), path)
            count_problems(database, source, table, sql.parquet([path]))
        return {"file": str(path)}

    def names(self, database: Database, ids: str) -> str:
        """A query for the id, code and description of each concept that the query `ids` gives."""
        self._open(database)
        return (
            f"SELECT id, coalesce(code, '{UNKNOWN}' || id) AS code, description FROM ({ids}) AS ids(id) LEFT JOIN ("
            f"SELECT DISTINCT ON (id) * FROM concept WHERE id IN ({ids}) AND code IS NOT NULL "
            "ORDER BY id, rank, code, description) USING (id)"
        )

    def describe(self, codes: pl.Series) -> pl.DataFrame:
        """The table of metadata/codes.parquet, for these codes and their ancestors."""

        def find() -> Parts:
            with sql.connect(self._scratch) as database:
                database.register("codes", codes.to_frame("code").to_arrow())
                names = self.names(
                    database, "FROM used UNION SELECT child FROM link UNION SELECT parent FROM link"
                )
                database.execute(
                    _LINKS.format(unknown=UNKNOWN, unknown_length=len(UNKNOWN), icd=ICD, names=names)
                )
                links = (
                    "SELECT DISTINCT a.code, b.code AS parent FROM link JOIN named a ON a.id = link.child "
                    "JOIN named b ON b.id = link.parent WHERE a.code != b.code"
                )
                described = (
                    f"SELECT code, min(description) AS description, min(id) AS {meds.CONCEPT_ID} "
                    "FROM named GROUP BY code"
                )
                return {"links": sql.table(database, links), "described": sql.table(database, described)}

        parts = self._work.once("Finding ancestors", find)
        return codes_table(codes, parts["links"], parts["described"])

    def _open(self, database: Database) -> None:
        for table, files in self._files.items():
            database.execute(f"CREATE OR REPLACE VIEW {table} AS FROM {sql.parquet(files)}")


def codes_table(
    codes: pl.Series, links: pl.DataFrame | None = None, described: pl.DataFrame | None = None
) -> pl.DataFrame:
    """With no vocabulary, ICD codes still get the parents that their spelling gives."""
    empty = pl.DataFrame(schema=dict.fromkeys(["code", "parent", "description"], pl.String))
    links = with_spelt_parents(codes, empty.drop("description") if links is None else links)
    listed = (
        pl.concat([codes.alias("code"), links["code"], links["parent"].alias("code")]).unique().to_frame()
    )
    return (
        listed.join(empty.drop("parent") if described is None else described, on="code", how="left")
        .join(links.group_by("code").agg(parent_codes=pl.col("parent").sort()), on="code", how="left")
        .with_columns(pl.col("parent_codes").fill_null([]))
        .sort("code")
    )
