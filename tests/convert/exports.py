"""A small OMOP export, and the ways that it can be kept."""

import gzip
import io
import json
import sqlite3
from contextlib import closing

import duckdb
import polars as pl

import motor_jax
from tests.builders import read_meds

BIG = 2**60 + 1
TABLES = {
    "person": f"""person_id,gender_concept_id,year_of_birth,month_of_birth,day_of_birth,birth_datetime
{BIG},8507,1950,,,
-2,8532,1980,5,6,1980-05-06 07:00:00
-2,8532,1980,5,6,1980-05-06 07:00:00
3,0,1990,,,
""",
    "death": f"person_id,death_date\n{BIG},2015-01-01\n",
    "observation_period": f"""person_id,observation_period_start_date,observation_period_end_date
{BIG},2009-01-01,2015-01-01
99,2009-01-01,2015-01-01
""",
    "visit_occurrence": f"""visit_occurrence_id,person_id,visit_concept_id,visit_start_date,visit_end_date
1,{BIG},9201,2010-03-15,2010-03-20
""",
    "condition_occurrence": f"""person_id,condition_concept_id,condition_start_date,condition_start_datetime,\
visit_occurrence_id,condition_source_value,condition_source_concept_id
{BIG},10,2010-03-15,2010-03-15 10:00:00,1,I21.4,12
-2,0,2011-01-01,1900-01-01 00:00:00,,I21.4,12
-2,0,2011-01-02,,,"x, 'y'",0
-2,10,,,,,
99,10,2011-01-01,,,,
""",
    "condition_era": f"person_id,condition_concept_id,condition_era_start_date\n{BIG},10,2010-03-15\n",
    "drug_era": "person_id,drug_concept_id,drug_era_start_date\n-2,20,2012-01-01\n",
    "measurement": f"""person_id,measurement_concept_id,measurement_date,measurement_datetime,value_as_number,\
value_as_concept_id,visit_occurrence_id
{BIG},30,2010-03-16,2010-03-16 08:00:00,1.5,,1
-2,30,2012-01-01,,,40,
""",
    "note": 'person_id,note_date,note_title,note_text\n-2,2012-01-01,CXR,"No ""effusion"".\r\nClear.\nEnd"\n',
    "concept": """concept_id,concept_name,vocabulary_id,concept_code
10,Myocardial infarction,SNOMED,22298006
11,Heart disease,SNOMED,56265001
12,NSTEMI,ICD10CM,I21.4
30,Creatinine,LOINC,2160-0
40,High,SNOMED,75540009
""",
    "concept_relationship": "concept_id_1,concept_id_2,relationship_id\n10,11,Is a\n12,10,Maps to\n",
}


def typed(text):
    table = pl.read_csv(io.StringIO(text), infer_schema=False)
    return table.with_columns(
        pl.col("^.*(concept_id.*|person_id|occurrence_id|_of_birth)$").cast(pl.Int64),
        pl.col("^.*_date$").str.to_date("%F"),
        pl.col("^.*_datetime$").str.to_datetime("%F %T"),
        pl.col("^value_as_number$").cast(pl.Float64),
    )


def as_csv(folder, tables=TABLES, name="{}.csv".format, change=lambda text: text):
    for table, text in tables.items():
        path = folder / name(table)
        path.parent.mkdir(parents=True, exist_ok=True)
        content = change(text).encode()
        path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return folder


def as_parquet(folder):
    for table, text in TABLES.items():
        for number, rows in enumerate(typed(text).iter_slices(2)):
            rows.write_parquet(folder / table / f"part-{number}.parquet", mkdir=True)
    return folder


def as_duckdb(path):
    with duckdb.connect(path) as database:
        for table, text in TABLES.items():
            database.from_arrow(typed(text).rename(str.upper).to_arrow()).to_table(table)
    return path


def as_sqlite(path):
    with closing(sqlite3.connect(path)) as database, database:
        for table, text in TABLES.items():
            rows = typed(text).with_columns(pl.col(pl.Date, pl.Datetime).dt.epoch("s").cast(pl.Float64))
            database.execute(f"CREATE TABLE {table.upper()} ({', '.join(rows.columns)})")
            database.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * rows.width)})", rows.rows())
    return path


def converted(source, folder, **options):
    motor_jax.convert_omop(source, folder, **options)
    return read_meds(folder)


def account(folder):
    return json.loads((folder / "metadata/conversion.json").read_text())["tables"]


def is_balanced(counts):
    return counts["rows"] == sum(n for fate, n in counts.items() if fate.startswith(("kept", "dropped")))
