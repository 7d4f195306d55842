"""OMOP as other versions and tools write it."""

import shutil
from datetime import datetime

import polars as pl
import pytest

import motor_jax
from motor_jax import MotorError
from tests.builders import SHARED, needs_shared, read_meds
from tests.convert.exports import TABLES, account, as_csv, converted

AT_FIRST_VISIT = {"labels.at": "first_visit", "labels.min_history_days": 0}
PERSON = "person_id,year_of_birth\n1,1950\n2,1950\n3,1950\n"

# Each version's own order of columns. `~` stands for the table's prefix.
CONDITION = {
    "5.0": "~occurrence_id person_id ~concept_id ~start_date ~end_date ~type_concept_id stop_reason provider_id "
    "visit_occurrence_id ~source_value ~source_concept_id",
    "5.2": "~occurrence_id person_id ~concept_id ~start_date ~start_datetime ~end_date ~end_datetime "
    "~type_concept_id stop_reason provider_id visit_occurrence_id ~source_value ~source_concept_id "
    "~status_source_value ~status_concept_id",
    "5.3": "~occurrence_id person_id ~concept_id ~start_date ~start_datetime ~end_date ~end_datetime "
    "~type_concept_id stop_reason provider_id visit_occurrence_id visit_detail_id ~source_value ~source_concept_id "
    "~status_source_value ~status_concept_id",
    "5.4": "~occurrence_id person_id ~concept_id ~start_date ~start_datetime ~end_date ~end_datetime "
    "~type_concept_id ~status_concept_id stop_reason provider_id visit_occurrence_id visit_detail_id ~source_value "
    "~source_concept_id ~status_source_value",
}
DRUG = {
    "5.0": "~exposure_id person_id ~concept_id ~exposure_start_date ~exposure_end_date ~type_concept_id stop_reason "
    "refills quantity days_supply sig route_concept_id effective_drug_dose dose_unit_concept_id lot_number provider_id "
    "visit_occurrence_id ~source_value ~source_concept_id route_source_value dose_unit_source_value",
    "5.2": "~exposure_id person_id ~concept_id ~exposure_start_date ~exposure_start_datetime ~exposure_end_date "
    "~exposure_end_datetime verbatim_end_date ~type_concept_id stop_reason refills quantity days_supply sig "
    "route_concept_id lot_number provider_id visit_occurrence_id ~source_value ~source_concept_id route_source_value "
    "dose_unit_source_value",
}
DRUG["5.3"] = DRUG["5.4"] = DRUG["5.2"].replace("visit_occurrence_id", "visit_occurrence_id visit_detail_id")
VISIT = {
    "5.0": "~occurrence_id person_id ~concept_id ~start_date ~start_time ~end_date ~end_time ~type_concept_id "
    "provider_id care_site_id ~source_value ~source_concept_id"
}
VISIT |= dict.fromkeys(
    ["5.2", "5.3", "5.4"],
    VISIT["5.0"].replace("_time", "_datetime") + " admitting_source_concept_id admitting_source_value "
    "discharge_to_concept_id discharge_to_source_value preceding_visit_occurrence_id",
)
MEASUREMENT = {
    "5.0": "~id person_id ~concept_id ~date ~time ~type_concept_id operator_concept_id value_as_number "
    "value_as_concept_id unit_concept_id range_low range_high provider_id visit_occurrence_id ~source_value "
    "~source_concept_id unit_source_value value_source_value"
}
MEASUREMENT["5.2"] = MEASUREMENT["5.0"].replace("~time", "~datetime")
MEASUREMENT["5.3"] = (
    MEASUREMENT["5.0"]
    .replace("~time", "~datetime ~time")
    .replace("visit_occurrence_id", "visit_occurrence_id visit_detail_id")
)
MEASUREMENT["5.4"] = MEASUREMENT["5.3"].replace(
    "value_source_value", "unit_source_concept_id value_source_value ~event_id meas_event_field_concept_id"
)
ROWS = {
    "condition_occurrence": (
        CONDITION,
        {"~concept_id": 0, "~start_date": 20100316, "~source_value": "I21.4", "~source_concept_id": 0}
        | {"~type_concept_id": 38000200, "~status_concept_id": 0, "provider_id": 9, "visit_occurrence_id": 5},
    ),
    "drug_exposure": (
        DRUG,
        {
            "~concept_id": 0,
            "~exposure_start_date": 20100401,
            "~type_concept_id": 38000175,
            "~source_value": "D1",
        },
    ),
    "visit_occurrence": (
        VISIT,
        {"~occurrence_id": 5, "~concept_id": 9201, "~start_date": 20100315, "~end_date": 20100320},
    ),
    "measurement": (
        MEASUREMENT,
        {
            "~concept_id": 30,
            "~date": 20100501,
            "value_as_number": 1.5,
            "unit_source_value": "mg",
            "range_low": 9,
        },
    ),
}


@pytest.mark.parametrize("version", CONDITION)
def test_each_versions_files_without_headers_give_what_they_give_with_them(version, tmp_path):
    for folder, has_header in [("named", True), ("bare", False)]:
        tables = {"person": PERSON}
        for table, (orders, cells) in ROWS.items():
            names = orders[version].split()
            header = "\t".join(names).replace("~", table.split("_")[0] + "_") + "\n"
            row = "\t".join(str(({"person_id": 1} | cells).get(name, "")) for name in names) + "\n"
            tables[table] = header + row if has_header else row
        converted(as_csv(tmp_path / folder, tables), tmp_path / folder / "data")
    events = read_meds(tmp_path / "bare/data")
    assert events.equals(read_meds(tmp_path / "named/data"))
    assert events.filter(code="CONDITION/I21.4")["time"].item() == datetime(2010, 3, 20, 23, 59)
    assert events.filter(code="OMOP/30")["numeric_value", "unit"].row(0) == (1.5, "mg")
    assert "DRUG/D1" in events["code"]


def test_version_6_has_its_deaths_in_the_person_table(tmp_path):
    person = "person_id,year_of_birth,death_datetime\n1,1950,2015-01-01 08:00:00\n2,1950,\n"
    events = converted(as_csv(tmp_path / "in", {"person": person}), tmp_path / "data")
    assert events.filter(code="MEDS_DEATH")["subject_id", "time"].rows() == [(1, datetime(2015, 1, 1, 8))]


def test_mixed_line_ends_and_blank_lines_change_nothing(clean, tmp_path):
    def untidy(text):
        return text if "note_text" in text else text.replace("\n", "\r\n\n", 1) + "\r\n"

    assert converted(as_csv(tmp_path / "in", change=untidy), tmp_path / "data").equals(read_meds(clean))


def test_ids_and_missing_values_as_r_writes_them(tmp_path):
    tables = {
        "person": '"person_id","year_of_birth","month_of_birth"\n1e+05,1950,NA\n1.2e+07,1960,NA\n',
        "death": '"person_id","death_date","death_datetime"\n1.2e+07,2015-01-01,NA\n',
    }
    events = converted(as_csv(tmp_path / "in", tables), tmp_path / "data")
    assert events["subject_id"].to_list() == [100_000, 12_000_000, 12_000_000]
    as_csv(tmp_path / "in", {"person": "person_id\n1.23457E+15\n"})
    with pytest.raises(MotorError, match=r"1\.23457E\+15"):
        converted(tmp_path / "in", tmp_path / "other")


def test_a_stray_quote_swallows_no_row(tmp_path):
    header = "person_id,condition_concept_id,condition_start_date,condition_source_value\n"
    rows = '1,10,2011-01-01,"5 cm\n2,10,2011-01-01,x\n3,10,2011-01-01,6"\n'
    with pytest.raises(MotorError, match="stray quote"):
        converted(
            as_csv(tmp_path / "in", {"person": PERSON, "condition_occurrence": header + rows}),
            tmp_path / "data",
        )


def test_a_text_below_the_limit_is_kept(tmp_path):
    header = "person_id,observation_concept_id,observation_date,value_as_string\n"
    tables = {"person": PERSON, "observation": f"{header}1,10,2011-01-01,{'x' * 5_000_000}\n"}
    events = converted(as_csv(tmp_path / "in", tables), tmp_path / "data")
    assert events["text_value"].str.len_bytes().max() == 5_000_000


def test_a_file_of_another_kind_is_named(tmp_path):
    source = as_csv(tmp_path / "in")
    (source / "procedure_occurrence.sas7bdat").write_text("x")
    converted(source, tmp_path / "data")
    assert "procedure_occurrence.sas7bdat" in (tmp_path / "data/metadata/conversion.json").read_text()
    assert set(account(tmp_path / "data")) <= set(TABLES)


@pytest.mark.parametrize(("end", "admissions"), [("2010-03-19", 2), ("2010-03-15", 0)])
def test_emergency_visits_are_stays_where_a_source_files_stays_under_them(end, admissions, tmp_path):
    header = "person_id,visit_concept_id,visit_start_date,visit_end_date\n"
    tables = {
        "person": PERSON,
        "visit_occurrence": header + "".join(f"{n},8870,2010-03-15,{end}\n" for n in (1, 2)),
    }
    events = converted(as_csv(tmp_path / "in", tables), tmp_path / "data")
    assert len(events.filter(code="HOSPITAL_ADMISSION")) == admissions


def outcomes(data, **options):
    table = motor_jax.label(data, data / "l.parquet", overrides=AT_FIRST_VISIT, overwrite=True, **options)
    return dict(pl.DataFrame(table).filter("observed")["subject_id", "days"].rows())


def test_an_operator_makes_a_value_a_bound(tmp_path):
    header = "person_id,measurement_concept_id,measurement_date,operator_concept_id,value_as_number\n"
    rows = "1,30,2011-01-09,4171756,0.04\n2,30,2011-01-09,,>50\n3,30,2011-01-09,4172703,0.04\n"
    rows += "".join(f"{n},31,2011-01-01,,1\n" for n in (1, 2, 3))
    converted(as_csv(tmp_path / "in", {"person": PERSON, "measurement": header + rows}), tmp_path / "data")
    assert outcomes(tmp_path / "data", values=["OMOP/30 >= 0.04"]) == {2: 8, 3: 8}


def test_a_task_finds_a_source_code_that_maps_to_several_concepts_and_not_one_of_those_alone(tmp_path):
    header = "person_id,condition_concept_id,condition_start_date,condition_source_concept_id\n"
    rows = "".join(f"{n},4,2011-01-01,0\n" for n in (1, 2, 3))
    tables = {
        "person": PERSON,
        "condition_occurrence": header + rows + "1,2,2011-01-09,1\n1,3,2011-01-09,1\n2,2,2011-01-09,0\n",
        "concept": "concept_id,concept_name,vocabulary_id,concept_code\n"
        "1,Diabetes with retinopathy,ICD10CM,E11.3\n2,Diabetes,SNOMED,2\n3,Retinopathy,SNOMED,3\n",
        "concept_relationship": "concept_id_1,concept_id_2,relationship_id\n1,2,Maps to\n1,3,Maps to\n",
    }
    converted(as_csv(tmp_path / "in", tables), tmp_path / "data")
    assert outcomes(tmp_path / "data", codes="ICD10CM/E11.3", mapped=True) == {1: 8}


@needs_shared
def test_every_stay_of_the_mimic_demo_is_an_admission(tmp_path):
    events = converted(SHARED / "data/mimic_demo_omop", tmp_path / "data")
    assert len(events.filter(code="HOSPITAL_ADMISSION")) == 270


@pytest.fixture
def case(tmp_path, monkeypatch):
    def enter(name, **options):
        monkeypatch.chdir(shutil.copytree(SHARED / "cases" / name, tmp_path / name))
        if (tmp_path / name / "omop").exists():
            motor_jax.convert_omop("omop", "DATA", **options)
        return tmp_path / name / "DATA"

    return enter


@needs_shared
def test_the_cases_of_values(case):
    assert set(outcomes(case("lab_operator"), values=["OMOP/3021337 >= 0.04"])) == {2, 3}
    with pytest.raises(MotorError, match=r"several units.*//UNIT/.* and .*//UNIT/"):
        outcomes(case("mixed_units"), values=["OMOP/3016723 >= 2"])


@needs_shared
def test_the_case_of_a_code_that_maps_to_two(case):
    data = case("mapped_one_to_many", vocabulary="athena")
    assert outcomes(data, codes="ICD10CM/M47*", mapped=True) == {1: 731, 2: 731}


@needs_shared
def test_the_case_of_a_death_in_meds_0_1(case):
    overrides = AT_FIRST_VISIT | {"records.follow_up_end_date": "2020-12-31"}
    table = motor_jax.label(case("meds01_death"), "l.parquet", task="stroke", overrides=overrides)
    assert pl.DataFrame(table).filter(subject_id=1)["days", "competing"].row(0) == (
        pytest.approx(365, abs=1),
        True,
    )


@needs_shared
def test_the_case_of_ids_from_r(case):
    data = case("r_scientific_ids")
    motor_jax.convert_table("e.csv", "D2")
    assert set(read_meds(data)["subject_id"]) == {99_999, 100_000, 12_000_000}
    assert set(read_meds(data.with_name("D2"))["subject_id"]) == {99_999, 100_000}
