"""From one range of subjects' OMOP rows to their events."""

from collections import Counter, defaultdict

import numpy as np
import polars as pl

from motor_jax.convert import cdm
from motor_jax.convert.athena import UNKNOWN
from motor_jax.convert.shards import Account, Range
from motor_jax.parallel import sql
from motor_jax.parallel.sql import Database
from motor_jax.records import meds
from motor_jax.records.clock import DAY
from motor_jax.records.stays import StayRules

UNKNOWN_PERSON = "dropped: not in the person table"
NO_DATE = "dropped: no date"

_EVERY_COLUMN = (
    "SELECT NULL::BIGINT AS concept, NULL::BIGINT AS source_concept, NULL::BIGINT AS value_concept, "
    "NULL::BIGINT AS visit, NULL::TIMESTAMP AS until, NULL::FLOAT AS number, NULL::VARCHAR AS text, "
    "NULL::VARCHAR AS local_code, NULL::TIMESTAMP AS time, NULL::BIGINT AS subject_id, NULL::TINYINT AS origin, "
    "NULL::BOOLEAN AS billed, NULL::BIGINT AS unit_concept, NULL::VARCHAR AS own_unit, "
    "NULL::VARCHAR AS source_code WHERE false"
)

_VISITS = """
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
CREATE VIEW stay_bounds(subject_id, time, is_admission) AS
    SELECT subject_id, time, true FROM visit WHERE is_stay
    UNION ALL SELECT subject_id, ends, false FROM visit WHERE is_stay AND known_by(until) <= ends;

-- The billing codes of a stay with no discharge wait only for its last row: a lapse is no date for an outcome.
CREATE VIEW undischarged AS FROM visit WHERE is_stay AND (known_by(until) <= ends) IS NOT true;
CREATE TABLE billed_by AS
    SELECT subject_id, visit, max(ends) AS ends FROM (
        SELECT subject_id, visit, ends FROM visit WHERE is_stay IS NOT true OR known_by(until) <= ends
        UNION ALL SELECT subject_id, visit, least(ends, known_by(source.time))
            FROM undischarged JOIN source USING (subject_id, visit) WHERE source.time IS NOT NULL
    ) GROUP BY ALL;
"""

_EVENTS = """
CREATE TABLE judged AS
    SELECT origin, source.subject_id, time, until, visit, number,
        coalesce(named.code, local_code) AS code, coalesce(text, answer.code) AS text,
        coalesce(regexp_replace(measure.code, '^UCUM/', ''), own_unit) AS unit,
        CASE WHEN given.is_compound AND concept != source_concept THEN '{mapped_from}' || given.code END AS compound,
        CASE WHEN {source_codes} AND concept IS NOT NULL AND origin NOT IN {of_visits} THEN nullif(coalesce(
            CASE WHEN NOT starts_with(given.code, '{unknown}') AND source_concept != 0 THEN given.code END, source_code
        ), named.code) END AS source_code,
        people.subject_id IS NOT NULL AS is_known,
        coalesce(billed OR named.billed_as OR given.billed_as, false) AS billed,
        concept IS NULL AND origin NOT IN {uncoded} AS is_unmapped
    FROM source LEFT JOIN people USING (subject_id)
    LEFT JOIN names named ON named.id = concept
    LEFT JOIN names answer ON answer.id = value_concept
    LEFT JOIN names measure ON measure.id = unit_concept
    LEFT JOIN (FROM names WHERE billed_as OR is_compound OR {source_codes}) given ON given.id = source_concept;
CREATE VIEW kept AS FROM judged WHERE is_known AND time IS NOT NULL AND code IS NOT NULL;

CREATE TABLE period AS
    SELECT subject_id, time, max(known_by(until)) OVER later AS ends, lead(time, 1, 'infinity') OVER later AS next
    FROM kept WHERE origin = {periods} AND until IS NOT NULL WINDOW later AS (PARTITION BY subject_id ORDER BY time);
CREATE TABLE stay AS
    SELECT *, lead(time, 1, 'infinity') OVER (PARTITION BY subject_id ORDER BY time) AS next FROM merged_stay;
-- A subject has few stays and periods, so these joins are several times as fast as ASOF ones.
CREATE MACRO is_latest(time, next, t) AS time <= t AND t < next;

-- A billing code goes to the end of its own visit, and of the stay that it falls in. If observation ends sooner, it
-- goes to that end, lest it be lost as an outcome.
CREATE VIEW billed AS
    SELECT k.*, greatest(of_visit.ends, stay.ends) AS assigned, period.ends AS leaves
    FROM (SELECT *, known_by(time) AS known FROM kept WHERE billed) k
    LEFT JOIN billed_by of_visit USING (subject_id, visit)
    LEFT JOIN stay ON stay.subject_id = k.subject_id AND is_latest(stay.time, stay.next, k.known)
    LEFT JOIN period ON period.subject_id = k.subject_id AND is_latest(period.time, period.next, k.known);
CREATE TABLE billing AS
    SELECT origin, b.subject_id, b.time, code, number, text, unit, compound, source_code, CASE
        WHEN assigned IS NULL OR assigned <= b.known THEN b.time
        WHEN leaves >= b.time AND period.ends < assigned THEN period.ends
        ELSE assigned END AS known
    FROM billed b
    LEFT JOIN period ON period.subject_id = b.subject_id AND is_latest(period.time, period.next, assigned);

CREATE VIEW coded AS
    SELECT subject_id, time, code, number, text, unit, compound, source_code FROM kept WHERE NOT billed
    UNION ALL SELECT subject_id, known, code, number, text, unit, compound, source_code FROM billing;
CREATE VIEW bare(subject_id, time, code) AS
    SELECT DISTINCT subject_id, time, compound FROM coded WHERE compound IS NOT NULL
    UNION ALL SELECT subject_id, until, '{exit}' FROM kept WHERE origin = {periods} AND until IS NOT NULL
    UNION ALL SELECT subject_id, time, if(is_admission, '{admission}', '{discharge}') FROM stay_bounds
    UNION ALL SELECT subject_id, birth, '{birth}' FROM people
    UNION ALL SELECT subject_id, death, '{death}' FROM people WHERE death IS NOT NULL
    UNION ALL SELECT subject_id, NULL, coalesce(code, local_code) FROM ({demographics})
        LEFT JOIN names ON id = concept WHERE coalesce(code, local_code) IS NOT NULL;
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
UNION ALL SELECT $visits, count(*), '(stays with no discharge)' FROM undischarged
UNION ALL SELECT $visits, count(*), '(ending before they start)' FROM visit WHERE known_by(until) < time
"""


def make_events(
    names: str,
    stays: tuple[int, ...],
    stay_rules: StayRules,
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
    facts = [(f"{stem}_concept", f"{stem}_local_code") for stem in cdm.DEMOGRAPHICS]
    database.execute(
        _VISITS.format(
            names=sql.parquet([names]),
            person=part.rows("person"),
            person_order=", ".join(["birth", *(name for pair in facts for name in pair)]),
            rows=" UNION ALL BY NAME ".join([_EVERY_COLUMN, *rows]),
            inpatient=stays,
            longest_days=stay_rules.longest // DAY,
            visits=order.index("visit_occurrence"),
        )
    )
    database.register("merged_stay", _merged_stays(database, stay_rules).to_arrow())
    database.execute(
        _EVENTS.format(
            demographics=" UNION ALL ".join(
                f"SELECT subject_id, {a} AS concept, {b} AS local_code FROM people" for a, b in facts
            ),
            source_codes=source_codes,
            unknown=UNKNOWN,
            of_visits=(order.index("visit_occurrence"), order.index("visit_detail")),
            uncoded=tuple(place for place, table in enumerate(cdm.EVENT_TABLES.values()) if table.code),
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
    for origin, count, fate in sorted(
        database.execute(_FATES, {"visits": order.index("visit_occurrence")}).fetchall()
    ):
        if count:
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


def _merged_stays(database: Database, rules: StayRules) -> pl.DataFrame:
    """The stays as the records' reader will find them, if they have a discharge."""
    bounds = sql.table(database, "SELECT subject_id, epoch_us(known_by(time)), is_admission FROM stay_bounds")
    ids, time, is_admission = (column.to_numpy() for column in bounds)
    subject_ids, subject = np.unique(ids, return_inverse=True)
    stays = rules.stays(subject, time, is_admission, Counter())
    stays = stays[stays["is_discharged"]]
    times = {
        name: stays[field].astype("datetime64[us]") for name, field in [("time", "start"), ("ends", "end")]
    }
    return pl.DataFrame({"subject_id": subject_ids[stays["subject"]], **times})
