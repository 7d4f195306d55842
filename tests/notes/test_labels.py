import polars as pl
import pytest

import motor_jax
from motor_jax import MotorError
from motor_jax.notes.reading.table import read_notes
from motor_jax.records.splits import hash_splits
from tests.builders import at, write_meds

SOCIAL = ["smoking", "illicit_drug_use", "housing", "sexuality_documented", "sexual_history_documented"]


def table(*rows):
    return pl.DataFrame(list(rows), ["subject_id", "split", "text", "labels"], orient="row")


def test_with_no_split_column_subjects_are_split_as_in_records():
    notes = read_notes(pl.DataFrame({"subject_id": [*range(50)] * 2, "text": [f"t{n}" for n in range(100)]}))
    assert set(notes.table["subject_id", "split"].rows()) == set(hash_splits(range(50)).rows())


def test_a_repeated_text_stays_only_in_its_last_split_and_an_empty_one_in_none():
    notes = read_notes(
        table(
            (1, "train", "No  cough.", "a"),
            (2, "tuning", "no cough.\r\n", "a"),
            (3, "held_out", "No cough.", "a"),
            (4, "train", "Rash", "a"),
            (5, "train", "Rash", "a"),
            (6, "train", " \n", "a"),
            (7, "held_out", None, "a"),
        )
    )
    assert notes.table["split"].to_list() == [None, None, "held_out", "train", "train", None, None]


def test_labels_as_a_list_or_as_text_are_the_same(tmp_path):
    (tmp_path / "l.csv").write_text('Subject ID,Text,Labels\n1,x,"b ; Hernia, hiatal;b"\n2,y,\n3,z,b|007\n')
    listed = pl.DataFrame(
        {
            "subject_id": [1, 2, 3],
            "text": ["x", "y", "z"],
            "labels": [["Hernia, hiatal", "b"], None, ["007", "b"]],
        }
    )
    for given in (tmp_path / "l.csv", listed):
        notes = read_notes(given, labelled=True)
        assert notes.label_names == ["007", "Hernia, hiatal", "b"]
        assert notes.answers.tolist() == [[0, 1, 1], [0, 0, 0], [1, 0, 1]]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (table((1, "train", "x", "a"), (1, "held_out", "y", "a")), "1 subjects are in two splits"),
        (table((1, "external", "x", "a")), "train, tuning or held_out"),
        (table((1, "train", "x", "a"), (None, "train", "y", "a")), "subject_id is blank"),
        (table((1, "train", "x", "a"), (2, "train", "y", "a, b")), "one label or several"),
        (table((1, "train", "x", "['a', 'b']")), "no brackets"),
        (table((1, "train", "x", "")), "no note has a label"),
        (table((1, "train", "x", "a"), (2, "train", "y", "a")).with_columns(note_id=7), "several subjects"),
        (table((1, "train", "x", "a")).drop("labels"), "labels"),
    ],
)
def test_doubtful_labels_are_refused(rows, message):
    with pytest.raises(MotorError, match=message):
        read_notes(rows, labelled=True)


def test_top_codes_are_those_of_each_notes_visit_and_are_chosen_on_train(tmp_path):
    events = [
        (1, at(0), "ICD10CM/A"),
        (1, at(0), "LAB/X"),
        (1, at(10), "HOSPITAL_ADMISSION"),
        (1, at(14), "ICD10CM/A"),
        (1, at(14), "ICD10CM/B"),
        (1, at(14), "HOSPITAL_DISCHARGE"),
        (1, at(30), "ICD10CM/C"),
        *[(2, at(day), "ICD10CM/C") for day in range(4)],
        (2, at(0), "ICD10CM/B"),
    ]
    data = write_meds(tmp_path / "data", events, splits={1: "train", 2: "held_out"})
    rows = [
        (1, at(0, 8)),
        (1, at(11)),
        (1, at(20)),
        *[(2, at(day)) for day in range(4)],
        (3, at(0)),
        (1, None),
    ]
    notes = pl.DataFrame(rows, ["subject_id", "time"], orient="row").with_columns(text=pl.lit("x"))
    motor_jax.notes_label(notes, tmp_path / "l.parquet", task="top_50_codes", data=data)
    labelled = pl.read_parquet(tmp_path / "l.parquet")
    assert labelled["labels"].to_list() == [
        ["ICD10CM/A"],
        ["ICD10CM/A", "ICD10CM/B"],
        [],
        ["ICD10CM/B"],
        [],
        [],
        [],
    ]
    assert labelled["split"].to_list() == ["train"] * 3 + ["held_out"] * 4
    one = motor_jax.notes_label(notes, task="top_50_codes", data=data, most_frequent=1)
    assert one["labels"].to_pylist() == [["ICD10CM/A"]] * 2 + [[]] * 5
    with pytest.raises(MotorError, match=r"no train note's visit has a code of ICD9CM/\*"):
        motor_jax.notes_label(notes[2], task="top_50_codes", data=data)


def test_social_determinants_come_from_yes_no_columns_and_keep_a_label_that_no_note_has(tmp_path, caplog):
    heading = (
        "subject_id,text,Smoking,Illicit drug use,Housing,Sexuality documented,Sexual history documented\n"
    )
    (tmp_path / "n.csv").write_text(heading + "1,x,yes,no,yes,no,no\n2,y,no,yes,no,no,yes\n")
    motor_jax.notes_label(tmp_path / "n.csv", tmp_path / "l.parquet", task="social_determinants")
    notes = read_notes(tmp_path / "l.parquet", labelled=True)
    assert (notes.label_names, notes.answers.tolist()) == (SOCIAL, [[1, 0, 1, 0, 0], [0, 1, 0, 0, 1]])
    assert "No note has these labels: sexuality_documented" in caplog.text
    (tmp_path / "n.csv").write_text(heading + "1,x,yes,,yes,no,no\n")
    with pytest.raises(MotorError, match="illicit_drug_use is blank"):
        motor_jax.notes_label(tmp_path / "n.csv", task="social_determinants")
