"""Notes as databases, web pages and spreadsheets save them."""

import polars as pl
import pytest

import motor_jax
from motor_jax import MotorError, TableFormat
from motor_jax.notes.table import read_notes
from tests.builders import read_meds, run_here
from tests.notes.berts import as_read

CLEAN = "FINDINGS:\nNo pneumothorax\n\nMild edema. Diffuse infiltrate and pleural effusion."


def findings(folder, **columns):
    folder.mkdir()
    pl.DataFrame(columns).with_columns(subject_id=1, time=pl.lit("2020-01-02 12:00")).write_csv(
        folder / "n.csv"
    )
    motor_jax.notes_findings(folder / "n.csv", folder / "out")
    return read_meds(folder / "out")["code"].to_list()


@pytest.mark.parametrize(
    "columns",
    [
        {"text": [CLEAN.replace("\n", "\\n")]},
        {"text": [CLEAN.replace("\n", "\\r\\n")]},
        {"text": [CLEAN.replace("\n", "\r")]},
        {"text": [CLEAN.replace(" ", "&nbsp;")]},
        {"text": [CLEAN.replace("ff", "\ufb00").replace("fi", "\ufb01")]},
        {"note_id": ["a", "a"], "text": CLEAN.replace("No ", "No\0").split("\0")},
        {"note_id": ["a", "a"], "line": [2, 1], "text": CLEAN.replace("No ", "No\0").split("\0")[::-1]},
    ],
    ids=["escaped", "escaped_crlf", "carriage_returns", "entities", "ligatures", "rows", "numbered_rows"],
)
def test_a_report_has_the_findings_of_the_clean_one(columns, tmp_path):
    clean = findings(tmp_path / "clean", text=[CLEAN])
    assert "FINDING/Edema" in clean
    assert "FINDING/Pneumothorax" not in clean
    assert findings(tmp_path / "other", **columns) == clean


def test_rows_of_one_note_that_differ_in_time_are_refused(tmp_path):
    (tmp_path / "n.csv").write_text(
        "subject_id,note_id,time,text\n1,a,2020-01-01,Edema\n1,a,2020-01-02,Fracture\n"
    )
    with pytest.raises(MotorError, match="the rows of note a differ in time"):
        motor_jax.notes_findings(tmp_path / "n.csv", tmp_path / "out")


def test_labels_in_another_case_or_form_or_on_their_own_lines_or_rows_are_the_same():
    labels = ["Asthma", "Asthma\nMénière", "ASTHMA", "Me\u0301nie\u0300re", "asthma", "Ménière"]
    table = pl.DataFrame({"note_id": list("abcdee"), "text": list("abcdee"), "labels": labels})
    notes = read_notes(table.with_columns(subject_id="note_id"), labelled=True)
    assert notes.label_names == ["Asthma", "Ménière"]
    assert notes.answers.tolist() == [[1, 0], [1, 1], [1, 0], [0, 1], [1, 1]]


def test_one_text_under_conflicting_labels_is_pointed_out(caplog):
    table = pl.DataFrame(
        {"subject_id": [1, 2, 3], "text": ["Wheeze", "wheeze", "Rash"], "labels": list("aba")}
    )
    read_notes(table, labelled=True)
    assert "1 texts are in several notes with conflicting labels (first: notes 1, 2)" in caplog.text


def test_without_subjects_equal_texts_share_a_split():
    notes = read_notes(pl.DataFrame({"text": [f"note {n % 50}" for n in range(100)]})).table
    assert notes["split"][:50].equals(notes["split"][50:])
    assert (notes["split"].n_unique(), notes["split"].null_count()) == (3, 0)


def test_options_name_the_columns(tmp_path):
    (tmp_path / "n.csv").write_text("Case,Signed,Report,Dx,text\n7,2020-01-02 12:00,Mild edema.,x,Fracture\n")
    form = TableFormat(columns={"subject_id": "Case", "text": "Report", "labels": "dx"})
    table = as_read(tmp_path / "n.csv", form, labelled=True)
    assert table["subject_id", "text", "labels"].rows() == [(7, "Mild edema.", ["x"])]
    with pytest.raises(SystemExit, match="0"):
        run_here("notes", "findings", tmp_path / "n.csv", tmp_path / "out", "--text=Report", "--time=Signed")
    assert read_meds(tmp_path / "out")["code"].to_list() == ["FINDING/Edema", "RADIOLOGY_REPORT"]
