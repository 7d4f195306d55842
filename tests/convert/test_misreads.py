"""Tables that could be read wrongly with no error."""

import gzip
import shutil

import polars as pl
import pytest

import motor_jax
from motor_jax import MotorError
from tests.builders import read_meds
from tests.convert.exports import account, as_csv, converted

PERSON = "person_id,year_of_birth\n1,1950\n"


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        (["id,day,hr 1,3,70"], {"days": "dayz", "wide": ["hr"]}, r"no column dayz.*The nearest: day,"),
        (
            ["id,day,hr 1,3,70", "id,t,hr 2,3,70"],
            {"days": "day", "wide": ["hr"]},
            r"1\.csv: has no column day",
        ),
        (["id,day,hr 1,3,70", "id,t,bp 1,3,7 1,4,8"], {"days": "day", "wide": ["hr", "bp"]}, "several rows"),
        (["id,visit,hr,fu 1,3,70,9 1,4,71,9"], {"follow_up": "fu", "wide": ["hr"]}, "several rows"),
        (["id,fu,died 1,9,1", "id,fu,dead 2,9,1"], {"follow_up": "fu", "status": "died"}, "no column died"),
        (["id,day,code,value 1,3,K,4", "id,day,code,result 2,3,K,5"], {"days": "day"}, "no column value"),
        (["id,date,code 1,2020-01-02,K"], {}, "no column time.*--time none"),
        (["id,seen,hr 1,2020-01-02,70"], {"wide": "hr"}, "it has dates in seen"),
        (["id,seen,hr 1,2020-01-02T10:00:00,70"], {"wide": "hr"}, "it has dates in seen"),
        (
            ["id,day,hr 1,0,80", "id,lab_day,k 1,300,5"],
            {"days": "day", "wide": ["hr", "k"]},
            "unless lab_day does",
        ),
        (["id;day;k 1;0;1,025 1;1;2.1"], {"days": "day", "wide": "k"}, "--decimal comma"),
        (["id,time,code 1,28800,K 1,36000,K"], {}, "cannot be read"),
        (["id,time,code 1,43831,K 1,43832,K 1,9999,K"], {}, "cannot be read"),
        (["id,day,fu 1,0,90 1,30,90"], {"days": "day", "follow_up": "fu"}, "fu is the same on several rows"),
        (["id,day,hr 1,0,70 1,1,71"], {"days": "day", "static": "hr"}, "hr has several values"),
        (
            ["id,fu 1,9 100,9", "id,day,code 001,0,K 100,0,K"],
            {"days": "day", "follow_up": "fu"},
            "subject 001",
        ),
        (["id,fu P1,9", "id,day,code 1,0,K"], {"days": "day", "follow_up": "fu"}, "shares no subject"),
        (["id,h,fu 1,0,9"], {"hours": "h", "follow_up": "fu"}, "say what fu counts"),
        (["id,fu,died 1,,1"], {"follow_up": "fu", "status": "died"}, "a died of 1, but no fu"),
        (["id,day,code 1,1.200,K 1,900,K"], {"days": "day"}, "1.200 could mark decimals or thousands"),
        (['id,day,code 1,"1,200",K'], {"days": "day"}, "if thousands, --decimal point"),
        (["id,day,dx 1,0,4104 2,0,42"], {"days": "day", "code": "dx=ICD9CM"}, "lost their leading zeros"),
        (["id,day,code 1,0,ICD9CM/38.9"], {"days": "day"}, "lost their leading zeros"),
        (["id,day,dx 1,0,I214 2,0,4019"], {"days": "day", "code": "dx=ICD9CM"}, "no codes of ICD9CM"),
        (["id,day,rx 1,0,111222333"], {"days": "day", "code": "rx=NDC"}, "needs 11 digits"),
        (["id,day,code 1,0,K"], {"days": "day", "category": "ward"}, "--category ward: is no column"),
        (["id,time,code 1,21915,K"], {}, "--dates excel"),
        (["id,time,code 1,43831,K 1,13/01/2020,K"], {}, "cannot be read"),
        (['id,day,code A1,0,"K B2,0,K C3,0,K"'], {"days": "day"}, "stray quote"),
        (['day,id,code 1,1,"K ,2,SEX 3,3,K"'], {"days": "day"}, "stray quote"),
    ],
)
def test_a_table_that_could_be_misread_is_refused_with_its_cause(convert, texts, options, message):
    with pytest.raises(MotorError, match=message):
        convert(*texts, **options)


def test_a_table_of_diagnoses_needs_no_values_and_one_of_subjects_no_time(convert):
    assert len(convert("id,day,code,value 1,3,K,4", "id,day,code 1,3,I50", days="day")) == 2
    events = convert("id,fu,died 1,9,1", follow_up="fu", status="died")
    assert (events.filter(code="MEDS_DEATH")["time"].item() - events["time"].min()).days == 9


@pytest.mark.parametrize("mark", ["NaN", "nan", "NA", "NULL", "n/a", ".", "?"])
def test_a_missing_cell_is_no_event(convert, mark):
    events = convert(f"id,day,hr 1,1,{mark} 1,2,70 1,3,None", days="day", wide=["hr"], missing="?")
    assert events["numeric_value", "text_value"].rows() == [(70, None), (None, "None")]


@pytest.mark.parametrize(("no", "yes"), [("0", "1"), ("0.0", "1.0"), ("No", "Yes"), ("FALSE", "TRUE")])
def test_a_no_is_no_event_but_a_count_of_zero_is(convert, no, yes):
    texts = [f"id,day,stroke,falls 1,1,{no},0 1,2,{yes},1", f"id,day,stroke,falls 2,1,{no},2 2,2,, ,,total,"]
    events = convert(*texts, days="day", wide=["stroke", "falls"])
    assert events.filter(code="stroke").select("subject_id", pl.col("time").dt.day()).rows() == [(1, 3)]
    assert events.filter(code="falls")["numeric_value"].sort().to_list() == [0, 1, 2]


def test_a_sentinel_is_refused_until_it_is_declared(convert):
    text = "id,day,ph,excess " + " ".join(
        f"{n},1,{7 + n / 100 if n % 2 else -1},{n % 3 - 1}" for n in range(30)
    )
    options = {"days": "day", "wide": ["ph", "excess"]}
    with pytest.raises(MotorError, match=r"15 values of ph are -1.*--missing 'ph=-1'"):
        convert(text, **options)
    events = convert(text, missing="ph=-1", **options)
    assert dict(events["code"].value_counts().rows()) == {"ph": 15, "excess": 30}


def test_a_long_row_keeps_its_code_without_the_missing_value(convert):
    events = convert("id,day,code,value 1,3,K,-999", days="day", missing="-999")
    assert events["code", "numeric_value", "text_value"].rows() == [("K", None, None)]


@pytest.mark.parametrize("log", ["_delta_log/0.json", "v/_delta_log/0.json", "metadata/v1.metadata.json"])
def test_a_table_that_keeps_its_deleted_rows_is_refused(tmp_path, log):
    table = tmp_path / "omop/person"
    (table / log).parent.mkdir(parents=True)
    (table / log).write_text("{}")
    pl.DataFrame({"person_id": [1], "year_of_birth": [1950]}).write_parquet(table / "0.parquet")
    for read in (motor_jax.convert_omop, motor_jax.convert_table):
        with pytest.raises(MotorError, match="Delta or Iceberg"):
            read(table.parent if read is motor_jax.convert_omop else table, tmp_path / "data")


@pytest.mark.parametrize(("eleventh", "is_source"), [("8870", False), ("", False), ("Ward 3", True)])
def test_the_discharge_of_a_headerless_visit_detail_is_not_seen_at_its_start(tmp_path, eleventh, is_source):
    row = f"1,1,0,2020-01-02,,2020-01-09,,32817,,,{eleventh},8546,,,,,,,5\n"
    conditions = "person_id,condition_concept_id,condition_start_date\n1,7,2020-01-01\n"
    tables = {"person": PERSON, "visit_detail": row, "condition_occurrence": conditions}
    converted(as_csv(tmp_path / "omop", tables), tmp_path / "data")
    assert ("OMOP/8546" in read_meds(tmp_path / "data")["code"]) == is_source


def test_shards_must_name_their_values_alike(tmp_path):
    as_csv(
        tmp_path / "labs",
        {"a": "subject_id,day,code,result\n1,0,K,4", "b": "subject_id,day,code,value\n2,0,K,5"},
    )
    with pytest.raises(MotorError, match=r"a\.csv: has no column value"):
        motor_jax.convert_table(tmp_path / "labs", tmp_path / "data", days="day")
    archive = shutil.make_archive(tmp_path / "labs", "zip", tmp_path / "labs")
    with pytest.raises(MotorError, match="only some of its files have a column of values"):
        motor_jax.convert_table(archive, tmp_path / "data", days="day")


def test_minus_one_is_a_sentinel_where_nothing_else_is_below_zero_unless_it_is_real(convert):
    text = "id,day,hr " + " ".join(f"{n},1,{40 + 5 * n if n > 7 else -1}" for n in range(30))
    with pytest.raises(MotorError, match="8 values of hr are -1"):
        convert(text, days="day", wide="hr")
    assert len(convert(text, days="day", wide="hr", missing="hr=")) == 30


def test_a_declared_mark_is_missing_in_every_kind_of_column(convert):
    text = "id,day,DM,sex,age,ph 1,0,1,?,?,-1 2,0,0,-9,-9, 3,0,?,F,, Subtotal,0,1,,, 4,0,,F,,"
    events = convert(text, days="day", wide=["DM", "pH"], sex="sex", age="age", missing=["?", "-9", "ph=-1"])
    assert events["subject_id", "code"].rows() == [(1, "DM"), (3, "SEX/F"), (4, "SEX/F")]


def test_an_operator_in_its_own_column_makes_a_bound(convert):
    events = convert("id,day,code,operator,value 1,0,T,<,0.04 2,0,T,=,2", days="day")
    assert events["numeric_value", "text_value"].rows() == [(None, "<0.04"), (2, None)]


def test_omop_keeps_a_bound_that_has_a_unit_and_the_date_of_a_code_in_an_open_stay(tmp_path):
    tables = {
        "person": PERSON,
        "visit_occurrence": "visit_occurrence_id,person_id,visit_concept_id,visit_start_date,visit_end_date\n"
        "5,1,9201,2020-01-01,\n",
        "condition_occurrence": "person_id,condition_concept_id,condition_start_date,visit_occurrence_id\n"
        "1,7,2020-01-02,5\n",
        "measurement": "person_id,measurement_concept_id,measurement_date,value_as_number,value_source_value,"
        "visit_occurrence_id\n1,8,2020-01-04,0.04,<0.04 ng/mL,5\n",
    }
    events = converted(as_csv(tmp_path / "omop", tables), tmp_path / "data")
    assert events.filter(code="OMOP/8")["text_value"].item() == "<0.04"
    assert str(events.filter(code="OMOP/7")["time"].item()) == "2020-01-04 23:59:00"  # the stay's last row
    assert account(tmp_path / "data")["visit_occurrence"]["(stays with no discharge)"] == 1


@pytest.mark.parametrize(
    "rows",
    ['1,"A,2020-01-01,0\n2,B,2020-01-01,0\n3,C",2020-01-01,0', '-1,"A,2020-01-01,0\n-2,C",2020-01-01,0'],
)
def test_stray_quotes_in_omop_are_refused_whatever_the_columns(tmp_path, rows):
    header = "person_id,condition_source_value,condition_start_date,condition_concept_id"
    source = as_csv(tmp_path / "omop", {"person": PERSON, "condition_occurrence": f"{header}\n{rows}\n"})
    with pytest.raises(MotorError, match="stray quote"):
        motor_jax.convert_omop(source, tmp_path / "data")


def test_omop_files_are_known_by_their_content_and_in_any_case(tmp_path):
    source = tmp_path / "omop"
    conditions = {"person_id": [1], "condition_concept_id": [7], "condition_start_date": ["2020-01-02"]}
    pl.DataFrame(conditions).write_parquet(source / "condition_occurrence/000000_0", mkdir=True)
    (source / "condition_occurrence/README.txt").write_text("From Hive")
    (source / "PERSON.CSV.GZ").write_bytes(gzip.compress(PERSON.encode()))
    assert set(converted(source, tmp_path / "data")["code"]) == {"MEDS_BIRTH", "OMOP/7"}
