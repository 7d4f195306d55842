"""Hourly records of intensive care at two hospitals (PhysioNet/CinC Challenge 2019, Reyna et al.), as MEDS.

    python -m data_prep.physionet2019 SOURCE DATA

SOURCE holds training_setA.tar.gz and training_setB.tar.gz, each with a .psv file for each stay, from
https://physionet.org/content/challenge-2019.

The files give no dates, so every stay here begins at 2000-01-01 00:00:01. SepsisLabel turns on six hours before the
onset of sepsis, and is no event. There are two tasks in DATA/labels:

- hourly.parquet is the challenge's own: SepsisLabel itself, at every hour.
- sepsis.parquet is whether it turns on within 36 hours after a record's twelfth hour, among stays that are still open
  and not yet labelled then. A stay that ends sooner without it counts as free of it.

A septic record stops soon after its onset, so pretraining on whole records learns a little about how they end, and
only from hospital A. That hospital is for training, and a fifth of it for tuning. Hospital B is held out. Half of it
has labels in those files, to develop with, and the other half in files such as hourly_reserved.parquet, for results.
"""

import datetime
import io
import tarfile
from pathlib import Path

import polars as pl

from data_prep import script
from motor_jax.io import tables
from motor_jax.io.layouts import MEDS_FILES, Layout
from motor_jax.io.outputs import new_folder
from motor_jax.messages import reading
from motor_jax.ragged import keyed_uniform
from motor_jax.records import meds

ADMISSION = datetime.datetime(2000, 1, 1, 0, 0, 1)
PREDICTION_HOUR = 12
HORIZON_HOURS = 36
TUNING_SHARE = 0.2
OF_THE_STAY = ["Age", "Gender", "Unit1", "Unit2", "HospAdmTime", "ICULOS", "SepsisLabel"]
REMEDY = "`python -m data_prep.physionet2019 --help` says where to get the files."


def read_stays(path: Path) -> pl.DataFrame:
    """With each row's `hour` of its record, from 1."""
    header, lines = "", []
    with reading(path, REMEDY), tarfile.open(path) as archive:
        for member in archive:
            if (name := Path(member.name)).match("p*.psv") and (file := archive.extractfile(member)):
                header, *rows = file.read().decode().splitlines()
                lines += [f"{int(name.stem[1:])}|{hour}|{row}" for hour, row in enumerate(rows, 1)]
        text = io.StringIO("\n".join([f"subject_id|hour|{header}", *lines]))
        types = dict.fromkeys(header.split("|"), pl.Float32)
        stays = pl.read_csv(text, separator="|", null_values="NaN", schema_overrides=types)
    tables.require_columns(path, stays.columns, OF_THE_STAY, REMEDY)
    return stays.sort("subject_id", "hour")


def events_of(rows: pl.DataFrame) -> pl.DataFrame:
    time = ADMISSION + pl.duration(hours="hour")
    first, last = rows.filter(hour=1), rows.unique("subject_id", keep="last")
    measured = rows.drop(OF_THE_STAY).unpivot(index=["subject_id", "hour"]).drop_nulls()
    unit = pl.when(Unit1=1).then(pl.lit("UNIT/medical")).when(Unit2=1).then(pl.lit("UNIT/surgical"))
    age = pl.duration(days=(pl.col("Age") * 365.25).cast(pl.Int64))
    hours_before = -pl.col("HospAdmTime")
    parts = [
        first.select("subject_id", code=pl.col("Gender").replace_strict({0: "SEX/F", 1: "SEX/M"})),
        first.select("subject_id", code=unit).drop_nulls(),
        first.select("subject_id", time=ADMISSION - age, code=pl.lit(meds.BIRTH)),
        first.select("subject_id", time=ADMISSION, code=pl.lit(meds.ENTRY)),
        first.select(
            "subject_id",
            time=ADMISSION,
            code=pl.lit("HOURS_IN/hospital"),
            numeric_value=hours_before,
        ),
        first.select("subject_id", time=ADMISSION, code=pl.lit("HOURS_IN/unit"), numeric_value="ICULOS"),
        measured.select("subject_id", time=time, code="ICU/" + pl.col("variable"), numeric_value="value"),
        last.select("subject_id", time=time, code=pl.lit(meds.EXIT)),
    ]
    return pl.concat(parts, how="diagonal_relaxed")


def labels_of(rows: pl.DataFrame) -> pl.DataFrame:
    hour = pl.col("hour")
    stays = rows.group_by("subject_id").agg(hours=hour.max(), onset=hour.filter(SepsisLabel=1).min())
    onset = pl.col("onset")
    at_risk = stays.filter(pl.col("hours") > PREDICTION_HOUR, onset.is_null() | (onset > PREDICTION_HOUR))
    return at_risk.sort("subject_id").select(
        "subject_id",
        prediction_time=ADMISSION + datetime.timedelta(hours=PREDICTION_HOUR),
        boolean_value=(onset <= PREDICTION_HOUR + HORIZON_HOURS).fill_null(False),
    )


def hourly_labels_of(rows: pl.DataFrame) -> pl.DataFrame:
    time = ADMISSION + pl.duration(hours="hour")
    return rows.select("subject_id", prediction_time=time, boolean_value=pl.col("SepsisLabel") == 1)


def convert(source: Path, data: Path, overwrite: bool = False) -> None:
    hospitals = [read_stays(source / f"training_set{name}.tar.gz") for name in "AB"]
    at_a, at_b = (rows.select(pl.col("subject_id").unique().sort()) for rows in hospitals)
    is_tuning = pl.Series(keyed_uniform(at_a["subject_id"].to_numpy()) < TUNING_SHARE)
    splits = pl.concat(
        [
            at_a.with_columns(split=is_tuning.replace_strict({True: "tuning", False: "train"})),
            at_b.with_columns(split=pl.lit("held_out")),
        ]
    )
    events = list(map(events_of, hospitals))
    layout = Layout(meds.MARKER, "motor-jax", rf"{MEDS_FILES}|labels/(sepsis|hourly)(_reserved)?\.parquet")
    with new_folder(data, overwrite, layout, [source]) as folder:
        for shard, of_shard in enumerate(events):
            meds.write_events(folder, shard, of_shard)
        meds.write_metadata(folder, "PhysioNet 2019", meds.bare_codes(pl.concat(events)), splits)
        (folder / "labels").mkdir()
        for task, label in [("sepsis", labels_of), ("hourly", hourly_labels_of)]:
            labels_a, labels_b = map(label, hospitals)
            is_reserved = keyed_uniform(labels_b["subject_id"].to_numpy()) < 0.5
            for name, half in [(task, ~is_reserved), (f"{task}_reserved", is_reserved)]:
                pl.concat([labels_a, labels_b.filter(half)]).write_parquet(folder / f"labels/{name}.parquet")
    print(f"Wrote {sum(map(len, events)):,} events of {len(splits):,} stays to {data}")


if __name__ == "__main__":
    script.main(convert, __doc__)
