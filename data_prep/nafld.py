"""The Mayo Clinic NAFLD cohort (Allen et al., Hepatology 2018), as MEDS.

    python -m data_prep.nafld SOURCE DATA

SOURCE holds nafld1.csv, nafld2.csv and nafld3.csv, gzipped or not. They ship with R's `survival`
package (https://cran.r-project.org/package=survival, LGPL). To write them, in R:

    library(survival)
    for (name in c("nafld1", "nafld2", "nafld3"))
        write.csv(get(name), paste0(name, ".csv"), row.names = FALSE)

The tables give days from each person's index date and no dates, so every index date here is
2000-01-01. Observation starts on that day and ends at `futime`. Weight, height and BMI are left out:
they have no day, and are present more often for people who are tested later. So is `case.id`, as are
`chol` and `dbp`, which the published tables hold as copies of `hdl` and `sbp`.
DATA/tasks gets three outcomes, each predicted from the end of the index day.
"""

import datetime
from pathlib import Path

import polars as pl
import yaml

from data_prep import script
from motor_jax.io import tables
from motor_jax.io.layouts import MEDS_FILES, Layout
from motor_jax.io.outputs import new_folder
from motor_jax.messages import MotorError, reading
from motor_jax.records import meds
from motor_jax.records.splits import hash_splits

INDEX_DATE = datetime.datetime(2000, 1, 1)
COPIES = ["chol", "dbp"]
OUTCOMES = {"death": meds.DEATH, "heart_failure": "DIAGNOSIS/heart_failure", "diabetes": "DIAGNOSIS/diabetes"}
AT_INDEX = {"at": "code", "at_codes": [meds.ENTRY], "min_history_days": 0}
REMEDY = "`python -m data_prep.nafld --help` says where to get the files."


def read(source: Path, name: str, columns: list[str]) -> pl.DataFrame:
    paths = [path for suffix in (".csv", ".csv.gz") if (path := source / f"{name}{suffix}").is_file()]
    if not paths:
        raise MotorError(f"{source}: has no {name}.csv. {REMEDY}")
    with reading(paths[0], REMEDY):
        table = pl.read_csv(paths[0], null_values="NA", infer_schema_length=None)
    tables.require_columns(paths[0], table.columns, columns, REMEDY)
    return table


def events(table: pl.DataFrame, days: pl.Expr, code: pl.Expr, value: pl.Expr | None = None) -> pl.DataFrame:
    return table.select(
        subject_id="id",
        time=INDEX_DATE + pl.duration(days=days.cast(pl.Int64)),
        code=code,
        numeric_value=(pl.lit(None) if value is None else value).cast(pl.Float32),
    )


def convert(source: Path, data: Path, overwrite: bool = False) -> None:
    people = read(source, "nafld1", ["id", "age", "male", "futime", "status"])
    tests = read(source, "nafld2", ["id", "days", "test", "value"]).filter(~pl.col("test").is_in(COPIES))
    diagnoses = read(source, "nafld3", ["id", "days", "event"])
    day = pl.col("days")
    last_day = pl.col("futime")
    table = pl.concat(
        [
            events(people, pl.lit(None), pl.col("male").replace_strict({0: "SEX/F", 1: "SEX/M"})),
            events(people, -((pl.col("age") + 0.5) * 365.25), pl.lit(meds.BIRTH)),  # age is in whole years
            events(people, pl.lit(0), pl.lit(meds.ENTRY)),
            events(tests, day, "TEST/" + pl.col("test"), pl.col("value")),
            events(diagnoses, day, "DIAGNOSIS/" + pl.col("event").str.replace_all("[ /]", "_")),
            events(people.filter(status=1), last_day, pl.lit(meds.DEATH)),
            events(people, last_day, pl.lit(meds.EXIT)),
        ]
    )
    with new_folder(
        data,
        overwrite,
        Layout(meds.MARKER, "motor-jax", rf"{MEDS_FILES}|tasks/({'|'.join(OUTCOMES)})\.yaml"),
        [source],
    ) as folder:
        meds.write_events(folder, 0, table)
        meds.write_metadata(folder, "NAFLD", meds.bare_codes(table), hash_splits(people["id"]))
        (folder / "tasks").mkdir()
        for task, code in OUTCOMES.items():
            (folder / f"tasks/{task}.yaml").write_text(
                yaml.safe_dump({"codes": [code], "labels": AT_INDEX}), "utf-8"
            )
    print(f"Wrote {len(table):,} events of {len(people):,} subjects to {data}")


if __name__ == "__main__":
    script.main(convert, __doc__)
