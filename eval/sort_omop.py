"""What `convert omop` is timed against: DuckDB alone reads five columns, sorts them and writes Parquet."""

import contextlib
import sys

import duckdb

QUERY = """
SELECT person_id, measurement_datetime AS time, measurement_concept_id, value_as_number, value_source_value
    FROM 'measurement/*.{0}'
UNION ALL SELECT person_id, condition_start_datetime, condition_concept_id, NULL, NULL FROM 'condition_occurrence/*.{0}'
UNION ALL SELECT person_id, drug_exposure_start_datetime, drug_concept_id, NULL, NULL FROM 'drug_exposure/*.{0}'
UNION ALL SELECT person_id, visit_start_datetime, visit_concept_id, NULL, NULL FROM 'visit_occurrence/*.{0}'
ORDER BY person_id, time
"""

if __name__ == "__main__":
    source, suffix = sys.argv[1:]
    with contextlib.chdir(source):
        duckdb.execute(f"COPY ({QUERY.format(suffix)}) TO '../sorted.parquet'")
