"""The first 48 hours of 8,000 ICU stays (PhysioNet/CinC Challenge 2012, ODC-By), as MEDS.

    python -m data_prep.physionet2012 SOURCE DATA

SOURCE holds set-a.tar.gz, set-b.tar.gz, Outcomes-a.txt and Outcomes-b.txt, from
https://physionet.org/content/challenge-2012.

The files give no dates, so every stay here begins at 2000-01-01 00:00:01: the second keeps a measurement at
24:00 from looking like a date with no time. Observation ends after 48 hours. Set b is held out, and a fifth
of set a, by a hash of the id, is for tuning. DATA/labels/death_in_hospital.parquet has the challenge's label
at the end of observation. Nothing else of the outcome files is used. Impossible values stay as they are,
apart from -1, which stands for unknown.
"""

import datetime
import io
import tarfile
from pathlib import Path
from typing import Any

import polars as pl

from data_prep import script
from motor_jax.io import tables
from motor_jax.io.layouts import MEDS_FILES, Layout
from motor_jax.io.outputs import new_folder
from motor_jax.messages import reading
from motor_jax.ragged import keyed_uniform
from motor_jax.records import meds

ADMISSION = datetime.datetime(2000, 1, 1, 0, 0, 1)
END = ADMISSION + datetime.timedelta(hours=48)
UNITS = {1: "coronary", 2: "cardiac_surgery", 3: "medical", 4: "surgical"}
TUNING_SHARE = 0.2
REMEDY = "`python -m data_prep.physionet2012 --help` says where to get the files."


def read_stays(path: Path) -> pl.DataFrame:
    lines = ["subject_id,clock,name,value"]
    with reading(path, REMEDY), tarfile.open(path) as archive:
        for member in archive:
            if Path(member.name).stem.isdigit() and (file := archive.extractfile(member)):
                rows = file.read().decode().splitlines()[1:]
                lines += [f"{Path(member.name).stem},{row}" for row in rows if row]
        return pl.read_csv(io.StringIO("\n".join(lines)), schema_overrides={"value": pl.Float32})


def events_of(rows: pl.DataFrame) -> pl.DataFrame:
    def select(table: pl.DataFrame, time: Any, code: pl.Expr, value: pl.Expr | None = None) -> pl.DataFrame:
        return table.select("subject_id", time=time, code=code, numeric_value=value)

    name = pl.col("name")
    value = pl.col("value")
    clock = pl.col("clock").str.split(":").cast(pl.List(pl.Int64))
    stays = rows.filter(name == "RecordID")
    known = rows.filter(value != -1)
    measured = known.filter(~name.is_in(["RecordID", "Age", "Gender", "ICUType"]))
    since = pl.duration(hours=clock.list[0], minutes=clock.list[1])
    age = pl.duration(days=((value + 0.5) * 365.25).cast(pl.Int64))  # it is given in whole years
    parts = [
        select(known.filter(name="Gender"), None, value.replace_strict({0: "SEX/F", 1: "SEX/M"})),
        select(known.filter(name="ICUType"), None, "UNIT/" + value.replace_strict(UNITS)),
        select(known.filter(name="Age"), ADMISSION - age, pl.lit(meds.BIRTH)),
        select(stays, ADMISSION, pl.lit(meds.ENTRY)),
        select(measured, ADMISSION + since, "ICU/" + name, value),
        select(stays, END, pl.lit(meds.EXIT)),
    ]
    return pl.concat(parts, how="vertical_relaxed")


def convert(source: Path, data: Path, overwrite: bool = False) -> None:
    parsers = {"recordid": tables.as_id, "in_hospital_death": tables.as_boolean}
    outcomes = pl.concat(
        tables.read_table(source / f"Outcomes-{name}.txt", list(parsers), parsers, REMEDY) for name in "ab"
    )
    sets = [events_of(read_stays(source / f"set-{name}.tar.gz")) for name in "ab"]
    first, second = (events.select(pl.col("subject_id").unique().sort()) for events in sets)
    is_tuning = pl.Series(keyed_uniform(first["subject_id"].to_numpy()) < TUNING_SHARE)
    splits = pl.concat(
        [
            first.with_columns(split=is_tuning.replace_strict({True: "tuning", False: "train"})),
            second.with_columns(split=pl.lit("held_out")),
        ]
    )
    with new_folder(
        data,
        overwrite,
        Layout(meds.MARKER, "motor-jax", rf"{MEDS_FILES}|labels/death_in_hospital\.parquet"),
        [source],
    ) as folder:
        for shard, events in enumerate(sets):
            meds.write_events(folder, shard, events)
        meds.write_metadata(folder, "PhysioNet 2012", meds.bare_codes(pl.concat(sets)), splits)
        (folder / "labels").mkdir()
        labels = outcomes.select(
            subject_id="recordid", prediction_time=END, boolean_value="in_hospital_death"
        )
        labels.write_parquet(folder / "labels/death_in_hospital.parquet")
    print(f"Wrote {sum(map(len, sets)):,} events of {len(splits):,} stays to {data}")


if __name__ == "__main__":
    script.main(convert, __doc__)
