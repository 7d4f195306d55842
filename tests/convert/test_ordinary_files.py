"""Tables as wards, registries and spreadsheets give them, with no script in between."""

import datetime
import shutil
import tarfile

import polars as pl
import pytest

import motor_jax
from data_prep import physionet2019
from motor_jax import MotorError, TableFormat
from tests.builders import SHARED, needs_shared, read_meds
from tests.convert.exports import account, as_csv

ZERO = datetime.datetime(2000, 1, 1)
HOURS = (pl.col("time") - ZERO).dt.total_seconds() / 3_600
STAYS = {
    "p1": "HR|Temp|Age|Unit|Label\nNaN|NaN|70|3|0\n80|37.5|70|3|1\n",
    "p2": "Age|HR|Temp|Unit|Label\n50|90|38|4|0\n",
}


def with_source_ids(folder):
    return read_meds(folder).join(pl.read_parquet(folder / "metadata/subject_ids.parquet"), "subject_id")


@pytest.mark.parametrize("packed", [None, "zip", "gztar"])
def test_a_file_for_each_stay_with_a_row_for_each_hour(tmp_path, packed):
    source = as_csv(tmp_path / "stays", STAYS, "{}.psv".format)
    source = shutil.make_archive(source, packed, source) if packed else source
    options = {"hours": "@row", "wide": "HR..Temp", "age": "Age", "static": "Unit", "category": "Unit"}
    motor_jax.convert_table(source, tmp_path / "data", subject="@file", **options)
    events = with_source_ids(tmp_path / "data")
    assert set(
        events.filter(pl.col("code") != "MEDS_BIRTH")
        .select("source_id", HOURS, "code", "numeric_value")
        .rows()
    ) == {
        ("p1", None, "Unit/3", None),
        ("p1", 2, "HR", 80),
        ("p1", 2, "Temp", 37.5),
        ("p2", None, "Unit/4", None),
        ("p2", 1, "HR", 90),
        ("p2", 1, "Temp", 38),
    }
    assert events.filter(code="MEDS_BIRTH")["time"].dt.hour().to_list() == [
        1,
        1,
    ]  # one each, from the first row
    with pytest.raises(MotorError, match="--subject @file"):
        motor_jax.convert_table(source, tmp_path / "other", **options)


def test_an_hour_with_no_measurement_still_counts(tmp_path):
    source = as_csv(tmp_path / "stays", {"p1": ",HR,Temp\n,unable,-\n,80,37\n,,\n,120,39\n"})
    motor_jax.convert_table(source, tmp_path / "data", subject="@file", hours="@row", wide="HR")
    assert read_meds(tmp_path / "data").select(HOURS, "numeric_value").rows() == [
        (1, None),
        (2, 80),
        (4, 120),
    ]


def test_tables_may_differ_in_columns_that_lose_nothing(convert):
    assert len(convert("id,day,code,value 1,0,K,4", "id,day,code,description 1,0,I50,HF", days="day")) == 2
    assert (
        len(convert("id,day,hr,bp 1,0,70,90", "id,day,hr,k,bp 2,0,70,4,90", days="day", wide="hr..bp")) == 5
    )


def test_files_of_one_name_are_not_taken_for_one_subject(tmp_path):
    source = as_csv(tmp_path / "stays", STAYS, "{}/episode.psv".format)
    with pytest.raises(MotorError, match="would be one subject"):
        motor_jax.convert_table(source, tmp_path / "data", subject="@file", hours="@row", wide="HR")


@needs_shared
def test_physionet_2019_has_the_measurements_that_its_script_gives(tmp_path):
    with (
        tarfile.open(SHARED / "data/physionet2019/training_setB.tar.gz") as whole,
        tarfile.open(source := tmp_path / "some.tar", "w") as some,
    ):
        for _, member in zip(range(200), whole, strict=False):
            some.addfile(member, whole.extractfile(member))
    motor_jax.convert_table(source, tmp_path / "data", subject="@file", hours="@row", wide="HR..Platelets")
    ours = with_source_ids(tmp_path / "data").with_columns(
        subject_id=pl.col("source_id").str.slice(1).cast(int)
    )
    scripted = physionet2019.events_of(physionet2019.read_stays(source)).filter(
        pl.col("code").str.starts_with("ICU/")
    )
    columns = ["subject_id", HOURS.floor(), pl.col("code").str.strip_prefix("ICU/"), "numeric_value"]
    assert len(ours) > 10_000
    assert sorted(ours.select(columns).rows()) == sorted(scripted.select(columns).rows())


@pytest.mark.parametrize(
    ("unit", "offset"), [("minutes", "2160"), ("hours", "36"), ("hours", "36:00"), ("days", "1.5")]
)
def test_an_offset_in_any_unit_is_an_exact_time(convert, tmp_path, unit, offset):
    convert("id,fu 1,3", f"id,t,code 1,0,ICU 1,{offset},SEPSIS", follow_up="fu=days", **{unit: "t"})
    at_admission = {"labels.at": "code", "labels.at_codes": "ICU", "labels.min_history_days": 0}
    assert motor_jax.label(tmp_path / "data", codes="SEPSIS", overrides=at_admission)["days"].to_pylist() == [
        1.5
    ]


def test_a_top_coded_age_is_its_bound_and_is_counted(convert, tmp_path):
    events = convert("id,age 1,>89 2,90+ 3,90 4,", age="age")
    assert events["time"].to_list() == [datetime.datetime(1909, 7, 2)] * 3
    assert account(tmp_path / "data")["0.csv"]["(top-coded ages, taken as their bound)"] == 2


def test_a_study_table_with_no_ids_and_no_time(convert):
    events = convert(
        "grade,t,e 2,24,1 3,12,0", subject="@row", category="grade", follow_up="t=months", status="e"
    )
    assert events.filter(pl.col("code").str.contains("grade|DEATH")).select(
        "subject_id", HOURS / 24, "code"
    ).rows() == [
        (1, 0, "grade/2"),
        (1, 730.5, "MEDS_DEATH"),
        (2, 0, "grade/3"),
    ]


@pytest.mark.parametrize(
    ("text", "options"), [("id,code 1,K", {}), ("id,code,seen 1,K,2020-01-01", {"time": "none"})]
)
def test_codes_with_no_time_are_static(convert, text, options):
    assert convert(text, **options)["time", "code"].rows() == [(None, "K")]


def test_a_code_can_have_categories_for_values(convert):
    events = convert("id,day,code,value 1,0,rhythm,2.0 1,0,K,2", days="day", category="rhythm")
    assert events["code", "numeric_value"].rows() == [("K", 2), ("rhythm/2", None)]


def test_a_patient_who_is_still_admitted_is_followed_to_their_last_row(convert):
    stays, labs = "id,stay,died 1,, 2,500,0", "id,h,code 1,0,K 1,30,K 2,0,K"
    events = convert(stays, labs, hours="h", follow_up="stay=hours", status="died")
    assert events.filter(code="OBSERVATION_END").select("subject_id", HOURS).rows() == [(1, 30), (2, 500)]


def test_with_dates_they_are_followed_to_the_end_of_the_data(convert, tmp_path):
    stays = "id,time,stay,died 1,2020-01-01,, 2,2020-01-01,3,0"
    convert(
        stays, "id,time,code 1,2020-01-01,IN 2,2020-01-01,IN 2,2020-01-02,K", follow_up="stay", status="died"
    )
    settings = {
        "labels.at": "first_visit",
        "labels.min_history_days": 0,
        "records.follow_up_end_date": "2020-01-09",
    }
    assert motor_jax.label(tmp_path / "data", codes="K", overrides=settings)["days"].to_pylist() == [8, 1]


@pytest.mark.parametrize(
    ("text", "form"),
    [
        ("id,time,plt 1,43831,1200 1,43832.5,1234.5", {}),
        ("id,time,plt 1,43831,1200 1,43832.5,1234.5", {"dates": "excel"}),
        ('id,time,plt 1,2020-01-01,"1,200" 1,2020-01-02T12:00,"1,234.5"', {}),
        ("id,time,plt 1,2020-01-01,1\u00a0200 1,2020-01-02T12:00,1'234.5", {}),
        ("id;time;plt 1;43831;1.200 1;43832,5;1.234,5", {"decimal": "comma"}),
        ("id,time,plt ,,- 1,2020-01-01,1200 1,2020-01-02T12:00,1234.5 Total,,2434.5 Mean,,1217.25 ,,", {}),
    ],
)
def test_what_a_spreadsheet_does_changes_nothing(convert, text, form):
    events = convert(text, wide="plt", table_format=TableFormat(**form))
    assert events.select(pl.col("time").dt.to_string("%F %H"), "numeric_value").rows() == [
        ("2020-01-01 00", 1_200),
        ("2020-01-02 12", 1_234.5),
    ]


def test_three_decimals_are_decimals_where_nothing_suggests_thousands(convert):
    assert convert("id,day,sg 1,0,1.500 1,1,1.250", days="day", wide="sg")["numeric_value"].to_list() == [
        1.5,
        1.25,
    ]
    assert convert("id,day,k 1,1.500,4.5", days="day", wide="k").select(HOURS).item() == 36


def test_the_units_under_a_header_keep_values_apart(convert):
    events = convert(
        "id,day,cr ,days,mg/dL 1,0,1.5", "id,day,cr (id),(days),(umol/L) 2,0,80", days="day", wide="cr"
    )
    assert events["numeric_value", "unit"].rows() == [(1.5, "mg/dL"), (80, "umol/L")]


def test_rows_of_data_are_not_taken_for_units_or_totals(convert):
    events = convert("code,id,day,value SEX,ann,,F K,bo,1,4 mean,7,2,80 Total,7,2,9", days="day")
    assert set(events["code"]) == {"SEX", "K", "mean", "Total"}


def test_bare_codes_get_their_terminology_and_its_spelling(convert):
    text = "id,day,dx,rx,lab 1,0,0389,0111-2223-33,2160-0 1,1,038.9,00111222333,NA 1,2,v5861,0,"
    events = convert(text, days="day", code=["dx=icd9cm", "rx=NDC", "lab=LOINC"])
    assert dict(events["code"].value_counts().rows()) == {
        "ICD9CM/038.9": 2,
        "ICD9CM/V58.61": 1,
        "NDC/00111222333": 2,
        "LOINC/2160-0": 1,
    }
