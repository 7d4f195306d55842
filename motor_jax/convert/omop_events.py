"""From one range of subjects' OMOP rows to their events."""

from collections import Counter, defaultdict

from motor_jax.convert import cdm
from motor_jax.convert.athena import UNKNOWN
from motor_jax.convert.shards import Account, Range
from motor_jax.parallel import sql
from motor_jax.parallel.sql import Database
from motor_jax.records import meds

UNKNOWN_PERSON = "dropped: not in the person table"
NO_DATE = "dropped: no date"

_EVERY_COLUMN = (
    "SELECT NULL::BIGINT AS concept, NULL::BIGINT AS source_concept, NULL::BIGINT AS value_concept, "
    "NULL::BIGINT AS visit, NULL::TIMESTAMP AS until, NULL::FLOAT AS number, NULL::VARCHAR AS text, "
    "NULL::VARCHAR AS own_code, NULL::TIMESTAMP AS time, NULL::BIGINT AS subject_id, NULL::TINYINT AS origin, "
    "NULL::BOOLEAN AS billed, NULL::BIGINT AS unit_concept, NULL::VARCHAR AS own_unit, "
    "NULL::VARCHAR AS source_code WHERE false"
)

_EVENTS = """
CREATE MACRO known_by(t) AS CASE WHEN t = t::DATE THEN t + INTERVAL 1439 MINUTE ELSE t END;
CREATE TABLE names AS FROM {names};
CREATE TABLE people AS FROM {person} QUALIFY row_number() OVER (PARTITION BY subject_id ORDER BY {person_order}) = 1;
CREATE VIEW source AS {rows};

-- A stay with no end, or with one years away, lapses after records.longest_stay_days.
CREATE TABLE visit AS
    SELECT subject_id, visit, time, until, concept IN {inpatient} AS is_stay,
        CASE WHEN until IS NULL AND is_stay IS NOT true THEN known_by(time)
        ELSE greatest(known_by(time), least(known_by(until), known_by(time) + INTERVAL {longest_days} DAY)) END AS ends
    FROM source WHERE origin = {visits} AND time IS NOT NULL AND subject_id IN (SELECT subject_id FROM people);
CREATE TABLE stay AS
    SELECT subject_id, time, max(ends) OVER (PARTITION BY subject_id ORDER BY time) AS ends FROM visit WHERE is_stay;

CREATE TABLE judged AS
    SELECT origin, source.subject_id, time, until, visit, number,
        coalesce(own.code, own_code) AS code, coalesce(text, answer.code) AS text,
        coalesce(regexp_replace(measure.code, '^UCUM/', ''), own_unit) AS unit,
        CASE WHEN given.is_compound AND concept != source_concept THEN '{mapped_from}' || given.code END AS compound,
        CASE WHEN {source_codes} AND concept IS NOT NULL AND origin NOT IN {of_visits} THEN nullif(coalesce(
            CASE WHEN NOT starts_with(given.code, '{unknown}') AND source_concept != 0 THEN given.code END, source_code
        ), own.code) END AS source_code,
        people.subject_id IS NOT NULL AS is_known,
        coalesce(billed OR own.billed_as OR given.billed_as, false) AS billed,
        concept IS NULL AND origin NOT IN {uncoded} AS is_unmapped
    FROM source LEFT JOIN people USING (subject_id)
    LEFT JOIN names own ON own.id = concept
    LEFT JOIN names answer ON answer.id = value_concept
    LEFT JOIN names measure ON measure.id = unit_concept
    LEFT JOIN (FROM names WHERE billed_as OR is_compound OR {source_codes}) given ON given.id = source_concept;
CREATE VIEW kept AS FROM judged WHERE is_known AND time IS NOT NULL AND code IS NOT NULL;

-- A billing code goes to the end of its own visit, or else of the stay that it falls in.
CREATE TABLE billing AS
    SELECT origin, k.subject_id, k.time, code, number, text, unit, compound, source_code,
        CASE WHEN coalesce(own.ends, stay.ends) > known_by(k.time)
        THEN coalesce(own.ends, stay.ends) ELSE k.time END AS known
    FROM (FROM kept WHERE billed) k
    LEFT JOIN (SELECT subject_id, visit, max(ends) AS ends FROM visit GROUP BY ALL) own USING (subject_id, visit)
    ASOF LEFT JOIN stay ON stay.subject_id = k.subject_id AND stay.time <= known_by(k.time);

CREATE VIEW coded AS
    SELECT subject_id, time, code, number, text, unit, compound, source_code FROM kept WHERE NOT billed
    UNION ALL SELECT subject_id, known, code, number, text, unit, compound, source_code FROM billing;
CREATE VIEW bare(subject_id, time, code) AS
    SELECT DISTINCT subject_id, time, compound FROM coded WHERE compound IS NOT NULL
    UNION ALL SELECT subject_id, until, '{exit}' FROM kept WHERE origin = {periods} AND until IS NOT NULL
    UNION ALL SELECT subject_id, time, '{admission}' FROM visit WHERE is_stay
    UNION ALL SELECT subject_id, ends, '{discharge}' FROM visit WHERE is_stay AND known_by(until) <= ends
    UNION ALL SELECT subject_id, birth, '{birth}' FROM people
    UNION ALL SELECT subject_id, death, '{death}' FROM people WHERE death IS NOT NULL
    UNION ALL SELECT subject_id, NULL, coalesce(code, own_code) FROM ({demographics})
        LEFT JOIN names ON id = concept WHERE coalesce(code, own_code) IS NOT NULL;
CREATE VIEW events AS
    SELECT subject_id, time, code, number AS numeric_value, text AS text_value, unit FROM coded
    UNION ALL SELECT subject_id, time, source_code, number, text, unit FROM coded WHERE source_code IS NOT NULL
    UNION ALL BY NAME FROM bare;
"""

_FATES = f"""
SELECT origin, count(*), CASE
    WHEN NOT is_known THEN '{UNKNOWN_PERSON}'
    WHEN time IS NULL THEN '{NO_DATE}'
    WHEN code IS NULL THEN 'dropped: no concept and no source value'
    ELSE 'kept' END
FROM judged GROUP BY ALL
UNION ALL SELECT origin, count(*), '(moved to the end of their visit)'
    FROM billing WHERE known > time GROUP BY ALL
UNION ALL SELECT origin, count(*), '(under their source value, for want of a concept)'
    FROM kept WHERE is_unmapped GROUP BY ALL
"""


def make_events(
    names: str,
    stays: tuple[int, ...],
    longest_stay_days: int,
    source_codes: bool,
    database: Database,
    part: Range,
) -> Account:
    order = list(cdm.EVENT_TABLES)
    rows = [
        f"SELECT * EXCLUDE (problem), {order.index(table)}::TINYINT AS origin, "
        f"{cdm.EVENT_TABLES[table].is_billing} AS billed "
        f"FROM {part.rows(table)}"
        for table in part.files
        if table != "person"
    ]
    facts = [(f"{stem}_concept", f"{stem}_own_code") for stem in cdm.DEMOGRAPHICS]
    database.execute(
        _EVENTS.format(
            names=sql.parquet([names]),
            person=part.rows("person"),
            person_order=", ".join(["birth", *(name for pair in facts for name in pair)]),
            rows=" UNION ALL BY NAME ".join([_EVERY_COLUMN, *rows]),
            demographics=" UNION ALL ".join(
                f"SELECT subject_id, {a} AS concept, {b} AS own_code FROM people" for a, b in facts
            ),
            inpatient=stays,
            source_codes=source_codes,
            unknown=UNKNOWN,
            of_visits=(order.index("visit_occurrence"), order.index("visit_detail")),
            uncoded=tuple(place for place, table in enumerate(cdm.EVENT_TABLES.values()) if table.code),
            longest_days=longest_stay_days,
            visits=order.index("visit_occurrence"),
            periods=order.index("observation_period"),
            birth=meds.BIRTH,
            death=meds.DEATH,
            mapped_from=meds.MAPPED_FROM,
            exit=meds.EXIT,
            admission=meds.ADMISSION,
            discharge=meds.DISCHARGE,
        )
    )
    account: Account = defaultdict(Counter)
    for origin, count, fate in sorted(database.execute(_FATES).fetchall()):
        account[order[origin]][fate] = count
    ((listed, people, undated),) = database.execute(
        f"SELECT (SELECT count(*) FROM {part.rows('person')}), count(*), count(*) - count(birth) FROM people"
    ).fetchall()
    account["person"].update(
        {
            "kept": people,
            "dropped: a second row for the same person": listed - people,
            "(with no year of birth)": undated,
        }
    )
    return account
