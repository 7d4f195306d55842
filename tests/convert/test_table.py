import polars as pl
import pytest

import motor_jax
from motor_jax import MotorError, TableFormat
from tests.builders import at, motor, read_meds
from tests.convert.exports import account, as_csv, is_balanced

CLEAN = """subject_id,time,code,value
007,2020-01-02 12:00:00,NA,140.5
7,2020-01-14 12:00:00,URINE,trüb
P-12,,SEX/F,
,2020-01-02,LOST,
"""


def convert(tmp_path, content, name="events.csv", **options):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    motor_jax.convert_table(tmp_path / name, tmp_path / "data", overwrite=True, **options)
    return read_meds(tmp_path / "data")


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    return convert(tmp_path_factory.mktemp("table"), CLEAN)


def test_text_ids_get_numbers_that_labels_find_again(tmp_path):
    events = convert(tmp_path, CLEAN)
    ids = pl.read_parquet(tmp_path / "data/metadata/subject_ids.parquet")
    assert events.join(ids, "subject_id", "left").drop("subject_id").sort("code").rows() == [
        (at(1), "NA", 140.5, None, "007"),
        (None, "SEX/F", None, None, "P-12"),
        (at(13), "URINE", None, "trüb", None),
    ]
    (counts,) = account(tmp_path / "data").values()
    assert is_balanced(counts)
    assert counts["dropped: no subject"] == 1
    assert motor_jax.inspect(tmp_path / "data", subject="007")["timeline"][0]["code"] == "NA"


@pytest.mark.parametrize(
    ("content", "form"),
    [
        ("\ufeffExport of May\r\n\r\n" + CLEAN.replace(",", ";").replace("\n", "\r\n\r\n"), {}),
        (CLEAN.replace("subject_id,time", "Subject ID, TIME ").replace(",", "\t"), {}),
        (CLEAN.replace("2020-01-02", "02/01/2020").replace("2020-01-14", "14/01/2020"), {}),
        (
            CLEAN.replace(",", ";").replace(".", ",").encode("cp1252"),
            {"encoding": "cp1252", "decimal": "comma"},
        ),
    ],
)
def test_csv_as_people_save_it(tmp_path, events, content, form):
    assert convert(tmp_path, content, table_format=TableFormat(**form)).equals(events)


@pytest.mark.parametrize("suffix", ["parquet", "xlsx"])
def test_parquet_and_excel_give_the_same(tmp_path, events, suffix):
    table = pl.read_csv(CLEAN.encode(), infer_schema=False).with_columns(
        pl.col("time").str.to_datetime("%F %T", strict=False)
    )
    (table.write_parquet if suffix == "parquet" else table.write_excel)(tmp_path / f"events.{suffix}")
    motor_jax.convert_table(tmp_path / f"events.{suffix}", tmp_path / "data")
    assert read_meds(tmp_path / "data").equals(events)


def test_flags_name_the_columns_and_the_birth(tmp_path):
    (tmp_path / "in.csv").write_text("MRN,Seen on,What,Result\n1,1950-01-01,born,\n1,2020-01-02,LAB,3\n")
    flags = [
        "--subject",
        "MRN",
        "--time",
        "Seen on",
        "--code",
        "what",
        "--value",
        "Result",
        "--birth",
        "born",
    ]
    assert motor("convert", "table", tmp_path / "in.csv", tmp_path / "data", *flags).returncode == 0
    assert read_meds(tmp_path / "data").select("code", "numeric_value").rows() == [
        ("MEDS_BIRTH", None),
        ("LAB", 3),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("code", "item"), "has no column code.*--code"),
        (CLEAN.replace("2020-01-02", "02/01/2020").replace("2020-01-14", "03/01/2020"), "--dates day-first"),
        (CLEAN.replace(",", ";").replace(".", ","), "--decimal comma"),
        (CLEAN.encode("cp1252"), "--encoding cp1252"),
        (CLEAN.replace("trüb", '"open'), "stray quote"),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_flag_that_settles_it(tmp_path, content, message):
    with pytest.raises(MotorError, match=message):
        convert(tmp_path, content)


def test_athenas_files_give_an_ontology_pruned_to_the_codes_in_use(tmp_path):
    concepts = "concept_id\tconcept_name\tvocabulary_id\tconcept_code\n"
    links = [
        (1, 2, "Maps to"),
        (2, 2, "Maps to"),
        (2, 3, "Is a"),
        (3, 2, "Is a"),
        (3, 4, "Has part"),
        (5, 3, "Is a"),
    ]
    files = {
        "CONCEPT": concepts
        + '2\t"Bare quote\tSNOMED\tB\n3\tNA\tSNOMED\tC\n4\tx\tSNOMED\tD\n5\tx\tSNOMED\tE\n6\tx\tSNOMED\tTOP\n',
        "CONCEPT_CPT4": concepts + '1\tA 5" cut\tCPT4\tA\n',
        "CONCEPT_RELATIONSHIP": "concept_id_1\tconcept_id_2\trelationship_id\n"
        + "".join("{}\t{}\t{}\n".format(*link) for link in links),
        "CONCEPT_ANCESTOR": "ancestor_concept_id\tdescendant_concept_id\tmin_levels_of_separation\n6\t3\t4\n",
    }
    convert(
        tmp_path, "subject_id,time,code\n1,2020-01-01,CPT4/A\n", vocabulary=as_csv(tmp_path / "athena", files)
    )
    assert pl.read_parquet(tmp_path / "data/metadata/codes.parquet").rows() == [
        ("CPT4/A", 'A 5" cut', ["SNOMED/B"], 1),
        ("SNOMED/B", '"Bare quote', ["SNOMED/C"], 2),
        ("SNOMED/C", "NA", ["SNOMED/B", "SNOMED/TOP"], 3),
        ("SNOMED/TOP", "x", [], 6),
    ]


def test_two_stray_quotes_swallow_no_row(tmp_path):
    rows = '1,2020-01-01,WOUND,"5 cm\n2,2020-01-01,LAB,3\n3,2020-01-01,WOUND,6"\n'
    with pytest.raises(MotorError, match="stray quote"):
        convert(tmp_path, "subject_id,time,code,value\n" + rows)


def test_each_file_of_a_folder_is_read_or_named(tmp_path):
    as_csv(tmp_path / "in", {"a": CLEAN})
    as_csv(tmp_path / "in", {"b": CLEAN}, "{}.CSV.gz".format)
    motor_jax.convert_table(tmp_path / "in", tmp_path / "data")
    assert len(read_meds(tmp_path / "data")) == 6
    (tmp_path / "in/c.sas7bdat").write_text("x")
    with pytest.raises(MotorError, match=r"c\.sas7bdat"):
        motor_jax.convert_table(tmp_path / "in", tmp_path / "other")


def test_ids_as_r_writes_them_are_read_and_units_are_kept(tmp_path):
    events = convert(
        tmp_path, "subject_id,time,code,value,Units\n1e+05,NA,A,1,mg\n1.2e+07,2020-01-01,A,NA,NA\n"
    )
    assert events.drop("time", "code").rows() == [(100_000, 1, None, "mg"), (12_000_000, None, None, None)]


def test_wide_tables_with_days_an_age_and_a_status_give_their_events(tmp_path):
    people = pl.DataFrame(
        {"ID": [1, 2], "Age": [50.0, 0.5], "sex": ["F", None], "time": [10, 20], "dead": [1, 0]}
    )
    (tmp_path / "labs.csv").write_text("id,day,HbA1c,smoker\n1,-1.5,6.5,NA\n2,3,,yes\n")
    options = {"subject": "id", "days": "day", "wide": ["HbA1c", "smoker"], "age": "age", "sex": "sex"}
    motor_jax.convert_table(
        [people, tmp_path / "labs.csv"], tmp_path / "d", follow_up="time", status="dead", **options
    )
    days = (pl.col("time") - pl.datetime(2000, 1, 1)) / pl.duration(days=1)
    events = pl.read_parquet(tmp_path / "d/data/*").select(
        "subject_id", days, "code", "numeric_value", "text_value"
    )
    assert set(events.rows()) == {
        (1, None, "SEX/F", None, None),
        (1, -18_445, "MEDS_BIRTH", None, None),
        (1, -1.5, "HbA1c", 6.5, None),
        (1, 0, "OBSERVATION_START", None, None),
        (1, 10, "OBSERVATION_END", None, None),
        (1, 10, "MEDS_DEATH", None, None),
        (2, -182, "MEDS_BIRTH", None, None),
        (2, 0, "OBSERVATION_START", None, None),
        (2, 3, "smoker", None, "yes"),
        (2, 20, "OBSERVATION_END", None, None),
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"wide": ["bmi"]}, "does not say when bmi was known"),
        ({"days": "day", "wide": ["bim"]}, "has no column bim"),
        ({"days": "dya", "wide": ["bmi"], "code": "test"}, "has no column dya"),
        ({"days": "day", "age": "bmi"}, "not an age in years"),
        ({"days": "day", "follow_up": "day2", "status": "status"}, "status"),
    ],
)
def test_a_wide_table_that_could_be_misread_is_refused(tmp_path, options, message):
    table = pl.DataFrame(
        {"subject_id": [1], "day": [0], "day2": [5], "bmi": [300], "status": [2], "test": ["a"]}
    )
    with pytest.raises(motor_jax.MotorError, match=message):
        motor_jax.convert_table(table, tmp_path / "d", **options)
