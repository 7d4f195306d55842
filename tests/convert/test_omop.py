import re
from datetime import datetime

import meds
import polars as pl
import pyarrow.parquet as pq
import pytest

import motor_jax
from motor_jax import MotorError
from tests.builders import SHARED, needs_shared, read_meds
from tests.convert import exports
from tests.convert.exports import BIG, TABLES, account, as_csv, converted, is_balanced


def test_each_row_becomes_the_event_that_it_should(clean):
    discharge = datetime(2010, 3, 20, 23, 59)
    assert read_meds(clean).rows() == [
        (-2, None, "OMOP/8532", None, None),
        (-2, datetime(1980, 5, 6, 7), "MEDS_BIRTH", None, None),
        (-2, datetime(2011, 1, 1), "ICD10CM/I21.4", None, None),
        (-2, datetime(2011, 1, 2), "CONDITION/x, 'y'", None, None),
        (-2, datetime(2012, 1, 1), "LOINC/2160-0", None, "SNOMED/75540009"),
        (-2, datetime(2012, 1, 1), "OMOP/20", None, None),
        (3, datetime(1990, 1, 1), "MEDS_BIRTH", None, None),
        (BIG, None, "OMOP/8507", None, None),
        (BIG, datetime(1950, 1, 1), "MEDS_BIRTH", None, None),
        (BIG, datetime(2009, 1, 1), "OBSERVATION_START", None, None),
        (BIG, datetime(2010, 3, 15), "HOSPITAL_ADMISSION", None, None),
        (BIG, datetime(2010, 3, 15), "OMOP/9201", None, None),
        (BIG, datetime(2010, 3, 16, 8), "LOINC/2160-0", 1.5, None),
        (BIG, discharge, "HOSPITAL_DISCHARGE", None, None),
        (BIG, discharge, "SNOMED/22298006", None, None),
        (BIG, datetime(2015, 1, 1), "MEDS_DEATH", None, None),
        (BIG, datetime(2015, 1, 1), "OBSERVATION_END", None, None),
    ]
    assert pl.read_parquet(clean / "notes.parquet").rows() == [
        (-2, datetime(2012, 1, 1), 'No "effusion".\r\nClear.\nEnd', "CXR")
    ]


def test_a_sample_has_whole_records_and_is_part_of_a_larger_one(tmp_path):
    (source := tmp_path / "omop").mkdir()
    ids = pl.DataFrame({"person_id": [*range(-100, 900), *range(BIG, BIG + 100_000, 100)]})
    ids.with_columns(year_of_birth=1950).write_csv(source / "person.csv")
    visits = ids.with_columns(visit_concept_id=9202, visit_start_date=pl.lit("2010-01-01"))
    visits.write_parquet(source / "visit_occurrence.parquet")
    small, large = (converted(source, tmp_path / str(share), sample=share) for share in (0.1, 0.5))
    assert small["subject_id"].n_unique() == pytest.approx(200, abs=20)
    assert len(small) == 2 * small["subject_id"].n_unique()
    assert large.filter(pl.col("subject_id").is_in(small["subject_id"].implode())).equals(small)
    assert all(map(is_balanced, account(tmp_path / "0.1").values()))
    with pytest.raises(MotorError, match="--sample must be a share"):
        converted(source, tmp_path / "many", sample=1_000)


def test_every_row_is_kept_or_dropped_with_a_reason(clean):
    tables = account(clean)
    assert set(tables) == {table for table in TABLES if not table.startswith("concept")}
    assert all(map(is_balanced, tables.values()))
    assert tables["person"] == {"rows": 4, "kept": 3, "dropped: a second row for the same person": 1}
    assert tables["condition_era"] == {"rows": 1, "dropped: condition_occurrence has the same events": 1}
    assert tables["condition_occurrence"]["dropped: not in the person table"] == 1
    assert tables["condition_occurrence"]["dropped: no date"] == 1


def test_the_output_passes_the_meds_packages_validation(clean):
    meds.DataSchema.validate(pq.read_table(clean / "data/0.parquet"))
    meds.CodeMetadataSchema.validate(pq.read_table(clean / "metadata/codes.parquet"))
    meds.SubjectSplitSchema.validate(pq.read_table(clean / "metadata/subject_splits.parquet"))


def untidy(text):
    """Compact dates, zones, upper-case headings, a repeated header, a BOM and CRLF."""
    header, rows = text.split("\n", 1)
    rows = re.sub(r"(\d{4})-(\d\d)-(\d\d)(?=[,\n])", r"\1\2\3", rows)
    rows = re.sub(r"(\d\d:\d\d:\d\d)", r"\1+00:00", rows)
    return f"\ufeff{header.upper()}\n{rows}{header.upper()}\n".replace("\n", "\r\n")


def as_tsv(text):
    return exports.typed(text).write_csv(separator="\t", datetime_format="%F %T")


@pytest.mark.parametrize(
    "keep",
    [
        lambda path: as_csv(path, name=lambda table: f"{table.upper()}.csv.gz", change=untidy),
        lambda path: as_csv(
            path, TABLES | {"observation": "person_id,observation_date\n"}, "{}/0.tsv".format, as_tsv
        ),
        exports.as_parquet,
        exports.as_duckdb,
        exports.as_sqlite,
    ],
    ids=["untidy", "tsv_shards", "parquet", "duckdb", "sqlite"],
)
def test_every_source_gives_the_same_events(clean, tmp_path, keep):
    assert converted(keep(tmp_path / "it's [a] source"), tmp_path / "data").equals(read_meds(clean))
    assert all(map(is_balanced, account(tmp_path / "data").values()))
    assert len(pl.read_parquet(tmp_path / "data/notes.parquet")) == 1
    codes = [pl.read_parquet(folder / "metadata/codes.parquet") for folder in (clean, tmp_path / "data")]
    assert codes[0].equals(codes[1])


def test_a_file_with_no_header_is_read_by_the_cdms_order_if_the_count_fits(tmp_path):
    source = as_csv(
        tmp_path / "in", {"person": "5,8507,1950" + "," * 15 + "\n", "death": "5,20100315,,,,,\n"}
    )
    assert converted(source, tmp_path / "data")["time"].to_list() == [
        None,
        datetime(1950, 1, 1),
        datetime(2010, 3, 15),
    ]
    as_csv(source, {"death": "5,20100315,,\n"})
    with pytest.raises(MotorError, match=r"death\.csv: has no header, and 4 columns where death has 6 or 7"):
        converted(source, tmp_path / "other")


def results(*values):
    rows = "".join(f"1,30,2020-01-01,{value}\n" for value in values)
    return f"person_id,measurement_concept_id,measurement_date,value_as_number\n{rows}"


def test_a_few_results_that_are_no_numbers_are_counted_and_keep_their_events(tmp_path):
    tables = {"person": "person_id\n1\n", "measurement": results("about 2", "n/a", *range(200))}
    events = converted(as_csv(tmp_path / "in", tables), tmp_path / "data")
    values = events.filter(code="OMOP/30")["numeric_value"]
    assert (len(values), values.null_count()) == (202, 2)
    assert (
        account(tmp_path / "data")["measurement"]["(with a value that cannot be read, taken as missing)"] == 1
    )


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"death": TABLES["death"]}, "has no person table"),
        ({"person": "person_id\n"}, "has no subjects"),
        ({"person": "person_id\n1\n", "death": "person_id,cause\n1,x\n"}, "has no column death_date"),
        (
            {"person": "person_id\n1\n", "death": "person_id,death_date\n1,01/02/2020\n"},
            "death_date 01/02/2020",
        ),
        (
            {"person": "person_id\n1\n", "death": "person_id,death_date\n1,2020-01-01,x,y\n"},
            "death table cannot be read",
        ),
        ({"person": "person_id\n1\n", "measurement": results("about 2")}, "value_as_number about 2"),
    ],
)
def test_an_unusable_export_is_refused_and_leaves_nothing(tmp_path, tables, message):
    with pytest.raises(MotorError, match=message):
        converted(as_csv(tmp_path / "in", tables), tmp_path / "data")
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


@needs_shared
@pytest.mark.parametrize(
    ("source", "people", "conditions"),
    [
        ("mimic_demo_omop", 100, 16_441),
        ("synthea27nj_omop", 28, 470),
        ("eunomia_gibleed/eunomia.duckdb", 2_694, 65_332),
    ],
)
def test_the_public_sets_keep_every_person_and_account_for_every_row(tmp_path, source, people, conditions):
    assert converted(SHARED / "data" / source, tmp_path / "data")["subject_id"].n_unique() == people
    tables = account(tmp_path / "data")
    assert all(map(is_balanced, tables.values()))
    assert tables["condition_occurrence"]["rows"] == conditions
    if "eunomia" in source:
        first_drug = {"labels.at": "code", "labels.at_codes": ["RxNorm/140587", "RxNorm/3355"]}
        labels = motor_jax.label(
            tmp_path / "data", tmp_path / "l.parquet", codes="SNOMED/74474003", overrides=first_drug
        )
        assert pl.DataFrame(labels)["observed"].sum() == 479  # the size of Eunomia's own outcome cohort


def test_source_codes_are_kept_beside_the_standard_ones_and_wait_for_the_same_discharge(tmp_path):
    unnamed = f"{BIG},10,2011-03-15,,,41071  ,999\n"
    source = as_csv(
        tmp_path / "export", TABLES | {"condition_occurrence": TABLES["condition_occurrence"] + unnamed}
    )
    plain, both = (converted(source, tmp_path / str(keeps), source_codes=keeps) for keeps in (False, True))
    added = both.join(plain, ["subject_id", "time", "code"], "anti", nulls_equal=True)
    assert added["time", "code"].rows() == [
        (datetime(2010, 3, 20, 23, 59), "ICD10CM/I21.4"),
        (datetime(2011, 3, 15), "CONDITION/41071"),
    ]
    assert len(both) == len(plain) + 2
