"""Two years of visits and diagnoses of US households (Medical Expenditure Panel Survey, AHRQ), as MEDS.

    python -m data_prep.meps SOURCE DATA

SOURCE holds TABLE/YEAR.parquet for 2010 to 2015, with AHRQ's column names, from the public use files at
https://meps.ahrq.gov: office (OB), outpatient (OP), emergency (ER), inpatient (IP) and home health (HH) events,
Conditions, and the links between them (CLNK). It also holds meps_cond_icd9_labels.csv, from
https://github.com/HHS-AHRQ/MEPS. The files are for statistical analysis only.

It takes the panels whose diagnoses are in ICD-9, 15 to 19, and the people with a visit in their first year. A household
is a group, and is split by the hash of its id. Observation covers both years: the files do not say who left or died,
so those count as free of every outcome. They have no age or sex. An event with no day, as all have from 2013, is on
the last day of its month. What a stay was for, and what it cost, is dated at its end.

DATA/labels gets six outcomes, each predicted at the end of the first year: a first diagnosis of four kinds, and
the next admission and emergency visit.
DATA/withheld.yaml names them, with what stands in for them, for `motor prepare --withhold-task`.
"""

from pathlib import Path
from typing import NamedTuple

import polars as pl
import yaml

from data_prep import script
from motor_jax.io import tables
from motor_jax.io.layouts import MEDS_FILES, Layout
from motor_jax.io.outputs import new_folder
from motor_jax.messages import reading
from motor_jax.records import meds
from motor_jax.records.groups import GROUP, write_groups
from motor_jax.records.splits import hash_splits

VISITS = {"OB": "office", "OP": "outpatient", "ER": "emergency", "IP": "inpatient", "HH": "home_health"}
CATEGORIES = {"DRSPLTY": "SPECIALTY", "MEDPTYPE": "PROVIDER", "VSTCTGRY": "CARE", "RSNINHOS": "REASON"}
SERVICES = ["LABTEST", "SONOGRAM", "XRAYS", "MAMMOG", "MRI", "EKG", "RCVVAC", "SURGPROC", "MEDPRESC"]
SERVICES += ["EMERROOM", "ANYOPER"]
AMOUNTS = {"NUMNIGHX": "NIGHTS", "HHDAYS": "DAYS"}


class Era(NamedTuple):
    """The panels whose diagnoses are in one edition of ICD."""

    panels: range
    system: str
    column: str
    names_file: str
    diagnoses: dict[str, str]  # each outcome's categories

    @property
    def years(self) -> range:
        return range(1995 + self.panels.start, 1996 + self.panels.stop)

    @property
    def outcomes(self) -> dict[str, list[str]]:
        return {
            name: [f"{self.system}/{code}" for code in codes.split()]
            for name, codes in self.diagnoses.items()
        }


ICD9 = Era(
    range(15, 20),
    "ICD9CM",
    "ICD9CODX",
    "meps_cond_icd9_labels.csv",
    {
        "diabetes": "250",
        "heart_disease": "410 413 414 428",
        "depression": "296 311",
        "lung_disease": "491 492 493 496",
    },
)
RECURRING = {"admission": [meds.ADMISSION], "emergency_visit": ["VISIT/emergency"]}
STAND_INS = [meds.ADMISSION, meds.DISCHARGE, "*/inpatient", "*/emergency", "*/inpatient/*", "*/emergency/*"]
FIRST_YEAR = 1995 + pl.col("subject_id") // 10**8  # by the panel
HOUSEHOLD = pl.col("subject_id") // 1_000
REMEDY = "`python -m data_prep.meps --help` says where to get the files."


def read(source: Path, era: Era, table: str, year: int) -> pl.DataFrame:
    path = source / table / f"{year}.parquet"
    with reading(path, REMEDY):
        rows = pl.read_parquet(path).rename(lambda name: name.removesuffix("_M18"))
    tables.require_columns(path, rows.columns, ["PANEL", "DUPERSID"], REMEDY)
    panel = pl.col("PANEL").cast(pl.Int64)
    person = pl.col("DUPERSID").str.tail(8).cast(pl.Int64)
    return rows.filter(panel.is_in(era.panels)).with_columns(subject_id=panel * 10**8 + person)


def date_of(rows: pl.DataFrame, prefix: str, year: int) -> pl.Expr:
    """Null if the month is unknown. A file has a stay that ended in its year, whenever it began."""
    month = pl.col(f"{prefix}MM").cast(pl.Int64)
    event_year = pl.col(f"{prefix}YR").cast(pl.Int64)
    first = pl.date(
        pl.when(event_year > 0).then(event_year).otherwise(year), pl.when(month > 0).then(month), 1
    )
    last = first.dt.month_end()
    if f"{prefix}DD" not in rows:
        return last.cast(pl.Datetime("us"))
    day = pl.col(f"{prefix}DD").cast(pl.Int64)
    exact = pl.min_horizontal(first + pl.duration(days=day - 1), last)
    return pl.when(day > 0).then(exact).otherwise(last).cast(pl.Datetime("us"))


def events_of(source: Path, era: Era, table: str, year: int, diagnoses: pl.DataFrame) -> pl.DataFrame:
    rows, kind = read(source, era, table, year), VISITS[table]
    start = date_of(rows, "IPBEG" if table == "IP" else f"{table}DATE", year)
    end = pl.max_horizontal(start, date_of(rows, "IPEND", year)) if table == "IP" else start
    rows = rows.with_columns(start=start, end=end).drop_nulls("start")

    def events(
        where: pl.Expr, code: pl.Expr, value: pl.Expr | None = None, time: str = "end"
    ) -> pl.DataFrame:
        number = (pl.lit(None) if value is None else value).cast(pl.Float32)
        return rows.filter(where).select("subject_id", time=time, code=code, numeric_value=number)

    every = pl.lit(True)
    if table == "IP":
        parts = [events(every, pl.lit(meds.ADMISSION), time="start"), events(every, pl.lit(meds.DISCHARGE))]
    else:
        parts = [events(every, pl.lit(f"VISIT/{kind}"))]
    for column, name in (AMOUNTS | {f"{table}XP{year % 100}X": "COST"}).items():
        if column in rows:
            parts.append(events(pl.col(column) >= 0, pl.lit(f"{name}/{kind}"), pl.col(column)))
    for column, name in CATEGORIES.items():
        if column in rows:
            parts.append(
                events(pl.col(column) > 0, pl.format(f"{name}/{kind}/{{}}", pl.col(column).cast(pl.Int64)))
            )
    parts += [
        events(pl.col(name) == 1, pl.lit(f"SERVICE/{kind}/{name}")) for name in SERVICES if name in rows
    ]
    parts.append(
        rows.join(diagnoses, ["subject_id", "EVNTIDX"]).select("subject_id", time="end", code="code")
    )
    return pl.concat(parts, how="diagonal")


def diagnoses_of(source: Path, era: Era, year: int) -> pl.DataFrame:
    conditions = read(source, era, "Conditions", year).filter(~pl.col(era.column).str.starts_with("-"))
    linked = read(source, era, "CLNK", year).join(conditions, ["subject_id", "CONDIDX"])
    return linked.select("subject_id", "EVNTIDX", code=f"{era.system}/" + pl.col(era.column)).unique()


def describe(source: Path, era: Era, events: pl.DataFrame) -> pl.DataFrame:
    path = source / era.names_file
    with reading(path, REMEDY):
        names = pl.read_csv(path).to_series().str.splitn(" ", 2).struct.rename_fields(["code", "description"])
    named = (
        names.struct.unnest()
        .with_columns(code=f"{era.system}/" + pl.col("code"))
        .unique("code", keep="first")
    )
    return meds.bare_codes(events).drop("description").join(named, "code", "left", maintain_order="left")


def labels_of(events: pl.DataFrame, codes: list[str], recurs: bool) -> pl.DataFrame:
    """Unless the outcome recurs, those who had it in the first year have no label."""
    found = events.filter(pl.col("code").is_in(codes))
    earlier = found.filter(pl.col("time").dt.year() <= FIRST_YEAR)
    later = (
        found.filter(pl.col("time").dt.year() > FIRST_YEAR).group_by("subject_id").agg(pl.col("time").min())
    )
    people = events.filter(code=meds.EXIT).select("subject_id", end="time")
    if not recurs:
        people = people.join(earlier, "subject_id", "anti")
    last_day = pl.datetime(FIRST_YEAR, 12, 31)
    return (
        people.join(later, "subject_id", "left")
        .sort("subject_id")
        .select(
            "subject_id",
            prediction_time=last_day + pl.duration(hours=23, minutes=59),
            days=(pl.coalesce("time", "end") - last_day).dt.total_days().cast(pl.Float64),
            observed=pl.col("time").is_not_null(),
            **{GROUP: HOUSEHOLD},
        )
    )


def convert(source: Path, data: Path, overwrite: bool = False, era: Era = ICD9) -> None:
    parts = []
    for year in era.years:
        diagnoses = diagnoses_of(source, era, year)
        parts += [events_of(source, era, table, year, diagnoses) for table in VISITS]
    visits = pl.concat(parts).filter(pl.col("time").dt.year() <= FIRST_YEAR + 1)
    people = visits.filter(pl.col("time").dt.year() == FIRST_YEAR).select(
        pl.col("subject_id").unique().sort()
    )
    marks = {
        meds.ENTRY: pl.datetime(FIRST_YEAR, 1, 1),
        meds.EXIT: pl.datetime(FIRST_YEAR + 1, 12, 31),
    }
    marked = [people.with_columns(time=time, code=pl.lit(code)) for code, time in marks.items()]
    events = pl.concat([visits.join(people, "subject_id", "semi"), *marked], how="diagonal")
    households = people.select(HOUSEHOLD).to_series()
    splits = people.with_columns(hash_splits(households)["split"])

    names = "|".join(era.outcomes | RECURRING)
    layout = Layout(meds.MARKER, "motor-jax", rf"{MEDS_FILES}|withheld\.yaml|labels/({names})\.parquet")
    with new_folder(data, overwrite, layout, [source]) as folder:
        meds.write_events(folder, 0, events.sort("subject_id", "time", "code", "numeric_value"))
        meds.write_metadata(folder, "MEPS", describe(source, era, events), splits)
        write_groups(folder, people["subject_id"].to_numpy(), households.to_numpy())
        withheld = [*(code for codes in era.outcomes.values() for code in codes), *STAND_INS]
        (folder / "withheld.yaml").write_text(yaml.safe_dump({"codes": withheld}), "utf-8")
        (folder / "labels").mkdir()
        for name, codes in (RECURRING | era.outcomes).items():
            labels_of(events, codes, name in RECURRING).write_parquet(folder / f"labels/{name}.parquet")
    print(f"Wrote {len(events):,} events of {len(people):,} people to {data}")


if __name__ == "__main__":
    script.main(convert, __doc__)
