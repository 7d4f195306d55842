import datetime
import gzip
import tarfile

import meds
import polars as pl
import pyarrow.parquet as pq
import pytest

import motor_jax
from data_prep import codiesp, meps, mimic_iv_demo, mtsamples, nafld, physionet2012, physionet2019
from tests.builders import SHARED, at, needs_shared, read_meds, write_meds

AT_INDEX = {"labels.at": "code", "labels.at_codes": ["OBSERVATION_START"], "labels.min_history_days": 0}


def test_nafld_labels_count_days_from_the_end_of_the_index_day(tmp_path):
    (tmp_path / "nafld1.csv").write_text(
        '"id","age","male","weight","height","bmi","case.id","futime","status"\n'
        "1,57,0,60,163,22.7,1,100,1\n2,67,1,NA,NA,NA,NA,50,0\n3,40,1,NA,NA,NA,1,70,0\n"
    )
    (tmp_path / "nafld2.csv").write_text('"id","days","test","value"\n1,-9,"hdl",75\n1,-9,"chol",75\n')
    (tmp_path / "nafld3.csv").write_text('"id","days","event"\n1,30,"heart failure"\n3,0,"heart failure"\n')
    nafld.convert(tmp_path, tmp_path / "data")
    meds.DataSchema.validate(pq.read_table(tmp_path / "data/data/0.parquet"))
    table = pl.DataFrame(
        motor_jax.label(
            tmp_path / "data", tmp_path / "l.parquet", codes="DIAGNOSIS/heart_failure", overrides=AT_INDEX
        )
    )
    assert set(table["prediction_time"]) == {datetime.datetime(2000, 1, 1, 23, 59)}
    assert table.select("subject_id", "days", "observed").rows() == [(1, 30, True), (2, 50, False)]
    assert "TEST/chol" not in read_meds(tmp_path / "data")["code"]


@needs_shared
def test_nafld_death_labels_are_the_published_follow_up(tmp_path):
    nafld.convert(SHARED / "data/nafld", tmp_path / "data")
    table = pl.DataFrame(
        motor_jax.label(tmp_path / "data", tmp_path / "l.parquet", codes="MEDS_DEATH", overrides=AT_INDEX)
    )
    people = pl.read_csv(SHARED / "data/nafld/nafld1.csv", null_values="NA", infer_schema_length=None)
    assert (
        table.select("subject_id", "days", "observed").rows()
        == people.select("id", "futime", "status").rows()
    )


def test_the_mimic_script_splits_pressures_and_keeps_splits_and_parents(tmp_path):
    rows = [(1, at(0), "Blood Pressure", None, "111/65"), *[(1, at(1), "LAB", 2.0, "___")] * 2]
    mimic_iv_demo.convert(
        write_meds(tmp_path / "in", rows, {"LAB": ["LOINC/1"]}, {1: "tuning"}), tmp_path / "out"
    )
    assert read_meds(tmp_path / "out").drop("subject_id", "time").rows() == [
        ("Blood Pressure//systolic", 111, None),
        ("Blood Pressure//diastolic", 65, None),
        ("LAB", 2, None),
    ]
    assert pl.read_parquet(tmp_path / "out/metadata/subject_splits.parquet").rows() == [(1, "tuning")]
    assert pl.read_parquet(tmp_path / "out/metadata/codes.parquet").filter(code="LAB")[
        "parent_codes"
    ].to_list() == [["LOINC/1"]]


def test_physionet_holds_out_set_b_and_drops_unknown_values(tmp_path):
    for name, stay in [("a", 11), ("b", 22)]:
        rows = (
            f"00:00,RecordID,{stay}\n00:00,Age,54\n00:00,Gender,-1\n00:00,ICUType,4\n24:00,HR,80\n48:00,HR,70"
        )
        (tmp_path / f"{stay}.txt").write_text(f"Time,Parameter,Value\n{rows}\n")
        with tarfile.open(tmp_path / f"set-{name}.tar.gz", "w:gz") as archive:
            archive.add(tmp_path / f"{stay}.txt", f"set-{name}/{stay}.txt")
        (tmp_path / f"Outcomes-{name}.txt").write_text(
            f"RecordID,Survival,In-hospital_death\n{stay},-1,{stay % 2}\n"
        )
    physionet2012.convert(tmp_path, tmp_path / "data")
    assert dict(pl.read_parquet(tmp_path / "data/metadata/subject_splits.parquet").rows())[22] == "held_out"
    labels = pl.read_parquet(tmp_path / "data/labels/death_in_hospital.parquet")
    assert labels.rows() == [(11, physionet2012.END, True), (22, physionet2012.END, False)]
    timeline = motor_jax.inspect(tmp_path / "data", subject=11)["timeline"]
    assert [(event["time"], event["code"]) for event in timeline] == [
        (None, "UNIT/surgical"),
        (physionet2012.END - datetime.timedelta(days=1), "ICU/HR"),
        (physionet2012.END, "ICU/HR"),
    ]


def test_a_missing_source_file_says_where_to_get_it(tmp_path):
    with pytest.raises(motor_jax.MotorError, match=r"has no nafld1\.csv.*where to get"):
        nafld.convert(tmp_path, tmp_path / "data")


def test_mtsamples_has_one_note_for_each_text_with_all_its_categories(tmp_path):
    rows = [f'{n},"Surgery","Text {n // 2}","surgery, knife"' for n in range(0, 20, 2)]
    rows += [
        '1," Urology","Text 0",NA',
        '30,"Urology",NA,NA',
        *(f'{n},"Urology","Own {n}",NA' for n in range(40, 50)),
    ]
    with gzip.open(tmp_path / "mtsamples.csv.gz", "wt") as file:
        file.write("\n".join(["note_id,medical_specialty,transcription,keywords", *rows]))
    mtsamples.convert(tmp_path, tmp_path / "data")
    labels = pl.read_parquet(tmp_path / "data/specialties.parquet")
    assert len(labels) == len(pl.read_parquet(tmp_path / "data/notes.parquet")) == 20
    assert labels["text", "labels"].rows()[:2] == [
        ("Text 0", ["Surgery", "Urology"]),
        ("Text 1", ["Surgery"]),
    ]


def test_codiesp_keeps_its_splits_and_pretrains_on_uncoded_cases_too(tmp_path):
    with tarfile.open(tmp_path / "text_files.tar.gz", "w:gz") as archive:
        for name in ("train", "dev", "test", "background"):
            (tmp_path / f"{name}D.tsv").write_text(f"S-{name}\tr52\nS-{name}\t{name[:2]}.1\n")
            for folder, text in (("text_files", "Dolor"), ("text_files_en", f"Pain in {name}")):
                (tmp_path / "case").write_text(text)
                archive.add(tmp_path / "case", f"{name}/{folder}/S-{name}.txt")
    codiesp.convert(tmp_path, tmp_path / "data")
    assert pl.read_parquet(tmp_path / "data/diagnoses.parquet")["split", "text", "labels"].rows() == [
        ("tuning", "Pain in dev", ["R52"]),
        ("held_out", "Pain in test", ["R52"]),
        ("train", "Pain in train", ["R52", "TR.1"]),
    ]
    assert pl.read_parquet(tmp_path / "data/notes.parquet")["split"].to_list().count("train") == 2


def test_meps_splits_by_household_dates_a_month_at_its_end_and_labels_the_second_year(tmp_path):
    ids = {"PANEL": 18.0, "DUPERSID": ["10001101", "10001101", "10001102", "10001102", "20002101"]}
    visits = pl.DataFrame(
        ids | {"EVNTIDX": list("abcde"), "year": [2013, 2014, 2013, 2014, 2014], "month": 2}
    )
    conditions = visits[[0, 3]].with_columns(CONDIDX="EVNTIDX", ICD9CODX=pl.lit("250"))
    for year in meps.ICD9.years:
        for table in [*meps.VISITS, "CLNK", "Conditions"]:
            rows = (visits if table in meps.VISITS else conditions).filter(year=year)
            stems = ["IPBEG", "IPEND"] if table == "IP" else [f"{table}DATE"]
            rows = rows.with_columns(
                **{s + part: own for s in stems for part, own in [("YR", "year"), ("MM", "month")]}
            )
            kept = rows if table in ("OB", "IP", "CLNK", "Conditions") else rows.clear()
            kept.write_parquet(tmp_path / f"in/{table}/{year}.parquet", mkdir=True)
    (tmp_path / "in/meps_cond_icd9_labels.csv").write_text('"name"\n"250 DIABETES MELLITUS"\n')
    meps.convert(tmp_path / "in", tmp_path / "data")
    splits = pl.read_parquet(tmp_path / "data/metadata/subject_splits.parquet")
    assert (splits["subject_id"].to_list(), splits["split"].n_unique()) == ([1810001101, 1810001102], 1)
    labels = {
        name: pl.read_parquet(tmp_path / f"data/labels/{name}.parquet") for name in ("diabetes", "admission")
    }
    assert labels["diabetes"].rows() == [
        (1810001102, datetime.datetime(2013, 12, 31, 23, 59), 59, True, 1810001)
    ]
    assert labels["admission"]["observed"].to_list() == [True, True]


def test_physionet_2019_labels_open_stays_at_hour_12_and_keeps_the_label_out_of_the_events(tmp_path):
    onsets = {1: (60, None), 2: (30, 12), 3: (30, 13), 4: (60, 48), 5: (60, 49), 6: (12, None)}
    for name, first in [("A", 0), ("B", 100)]:
        with tarfile.open(tmp_path / f"training_set{name}.tar.gz", "w:gz") as archive:
            for stay, (hours, onset) in onsets.items():
                rows = [
                    f"{hour}|70|1|NaN|NaN|-3|{hour}|{int(hour >= (onset or 99))}"
                    for hour in range(1, hours + 1)
                ]
                path = tmp_path / f"p{first + stay:06}.psv"
                path.write_text("\n".join(["|".join(["HR", *physionet2019.OF_THE_STAY]), *rows]))
                archive.add(path, path.name)
    physionet2019.convert(tmp_path, tmp_path / "data")
    open_half, reserved = (
        pl.read_parquet(tmp_path / f"data/labels/sepsis{end}.parquet") for end in ("", "_reserved")
    )
    assert open_half.head(4)["subject_id", "boolean_value"].rows() == [
        (1, False),
        (3, True),
        (4, True),
        (5, False),
    ]
    assert sorted([*open_half["subject_id"][4:], *reserved["subject_id"][4:]]) == [101, 103, 104, 105]
    events = pl.read_parquet(tmp_path / "data/data/0.parquet").filter(subject_id=1)
    assert events.filter(pl.col("time") <= open_half["prediction_time"][0])["numeric_value"].max() == 12
    assert not events["code"].str.contains("Sepsis").any()
    hourly = pl.read_parquet(tmp_path / "data/labels/hourly.parquet").filter(subject_id=3)
    assert hourly["boolean_value"].to_list() == [False] * 12 + [True] * 18
    assert hourly["prediction_time"][11] == open_half["prediction_time"][0]
