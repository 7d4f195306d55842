"""Tables that could be read wrongly with no error."""

import polars as pl
import pytest

import motor_jax
from motor_jax import MotorError
from tests.builders import read_meds
from tests.convert.exports import as_csv, converted

PERSON = "person_id,year_of_birth\n1,1950\n"


@pytest.fixture
def convert(tmp_path):
    def events(*texts, **options):
        files = [tmp_path / f"{number}.csv" for number in range(len(texts))]
        for file, text in zip(files, texts, strict=True):
            file.write_text(text.replace(" ", "\n"))
        motor_jax.convert_table(files, tmp_path / "data", subject="id", overwrite=True, **options)
        return read_meds(tmp_path / "data")

    return events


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
        (["id,date,hr,fu 1,3,70,9 1,4,71,9"], {"follow_up": "fu", "wide": ["hr"]}, "several rows"),
        (["id,fu,died 1,9,1", "id,fu,dead 2,9,1"], {"follow_up": "fu", "status": "died"}, "no column died"),
        (["id,day,code,value 1,3,K,4", "id,day,code,result 2,3,K,5"], {"days": "day"}, "no column value"),
    ],
)
def test_a_column_that_would_be_overlooked_is_named(convert, texts, options, message):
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


@pytest.mark.parametrize("log", ["_delta_log/0.json", "metadata/v1.metadata.json"])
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
