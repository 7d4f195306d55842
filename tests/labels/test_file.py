import polars as pl
import pytest

from motor_jax import MotorError, TableFormat
from motor_jax.labels.file import read_labels
from tests.builders import at

CLEAN = """subject_id,prediction_time,days,observed
9007199254740993,2020-01-02 12:00:00,1.5,1
-2,2020-01-13 00:00:00,20,0
"""


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
    return read_labels(tmp_path / "labels.csv").table


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";"),
        CLEAN.replace("993,", "993.0,"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("subject_id,prediction_time", '"Subject ID",PREDICTION_TIME'),
        "Stroke cohort, 2020\n\n" + CLEAN.replace("\n", "\n,,,\n"),
        CLEAN.replace(",1\n", ",Yes\n").replace(",0\n", ",FALSE\n"),
        CLEAN.replace(" 00:00:00", "").replace("02 12:00:00", "02T13:00:00+01:00"),
        CLEAN.replace("observed", "observed,weight,note"),
    ],
)
def test_csv_as_people_save_it(tmp_path, text):
    assert read(tmp_path, text).rows() == [(2**53 + 1, at(1), 1.5, True), (-2, at(12, 0), 20, False)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("days", "time"), "has no column days"),
        (CLEAN.replace(",20,", ",0,"), r"1 rows have days <= 0 \(first: subject -2 in row 2\)"),
        (CLEAN.replace(",20,", ",inf,"), "days that is not finite"),
        (CLEAN.replace(",20,", ",,"), "1 rows have no days"),
        (CLEAN.replace(",0\n", ",2\n"), "observed cannot be read .first: '2' in row 2"),
        (CLEAN.replace("2020-01-02", "01-02-20"), "prediction_time cannot be read.*four-digit year"),
        (CLEAN.replace(",", ";").replace("1.5", "1,5"), "'1,5' in row 1.*--decimal comma"),
        (CLEAN.replace("1.5", "1,5"), "row 1 has more cells than the 4 headings"),
        (CLEAN.replace("9007199254740993", "9.0072E+15"), "subject_id cannot be read"),
        (CLEAN + CLEAN.splitlines()[2], "2 rows have the same subject_id and prediction_time"),
        (CLEAN.splitlines()[0], "has no rows"),
    ],
)
def test_a_bad_or_ambiguous_file_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(MotorError, match=f"labels.csv: .*{message}"):
        read(tmp_path, text)


def test_another_encoding_is_refused(tmp_path):
    with pytest.raises(MotorError, match="Save it as CSV in UTF-8"):
        read(tmp_path, CLEAN, "utf-16")


def test_flags_settle_what_is_ambiguous(tmp_path):
    path = tmp_path / "labels.csv"
    path.write_bytes("subject_id;prediction_time;days;observed\nMüller;02.01.2020;1,5;yes\n".encode("cp1252"))
    flags = {"encoding": "cp1252", "dates": "day-first", "decimal": "comma"}
    for left_out in flags:
        with pytest.raises(MotorError, match=f"--{left_out}"):
            read_labels(path, form=TableFormat(**{k: v for k, v in flags.items() if k != left_out}))
    assert read_labels(path, form=TableFormat(**flags)).table.drop("subject_id").rows() == [
        (at(1, 0), 1.5, True, "Müller")
    ]


def test_a_folder_of_shards_with_empty_ones_and_unused_columns_is_one_table(tmp_path):
    clean = read(tmp_path, CLEAN)
    wide = clean.with_columns(integer_value=pl.lit(None, pl.Int64), weight=pl.lit(None, pl.Float32))
    for name, rows in {"train/0": wide[:1], "train/1": wide[:0], "tuning/0": wide[1:]}.items():
        rows.write_parquet(tmp_path / f"shards/{name}.parquet", mkdir=True)
    assert read_labels(tmp_path / "shards").table.equals(clean)


def test_ids_that_a_float_has_rounded_are_refused(tmp_path):
    read(tmp_path, CLEAN).cast({"subject_id": pl.Float64}).write_parquet(tmp_path / "labels.parquet")
    with pytest.raises(MotorError, match="subject_id cannot be read"):
        read_labels(tmp_path / "labels.parquet")


def test_ehrshots_columns_are_read(tmp_path):
    text = "patient_id,prediction_time,value,label_type\n7,2020-01-02 12:00:00,True,boolean\n"
    assert read(tmp_path, text).rows() == [(7, at(1), True)]
