"""The six tasks find their codes however the data spells them."""

import polars as pl
import pytest

import motor_jax
from motor_jax.config.loading import load_config
from motor_jax.labels.task import read_task
from motor_jax.records.icd import spelt_parent
from tests.builders import at, write_meds

CODES = {
    "celiac_disease": "K90.0",
    "heart_attack": "I21.4",
    "lupus": "M32.10",
    "nafld": "K76.0",
    "pancreatic_cancer": "C25.9",
    "stroke": "I63.9",
}
FIRST = {"labels.at": "first_visit", "labels.min_history_days": 0}


def cases(tmp_path, task, codes, parents):
    rows = [row for s, code in enumerate(codes) for row in [(s, at(0), "VISIT"), (s, at(9), code)]]
    data = write_meds(tmp_path / "data", rows, parents)
    table = pl.DataFrame(motor_jax.label(data, tmp_path / "l.parquet", task=task, overrides=FIRST))
    return [codes[subject] for subject in table.filter("observed")["subject_id"]]


@pytest.mark.parametrize(("task", "code"), CODES.items())
def test_a_task_finds_each_spelling(tmp_path, task, code):
    bare = code.replace(".", "")
    found = [f"ICD10CM/{code}", f"ICD10CM/{bare}", f"DIAGNOSIS//ICD//10//{bare}", "SNOMED/1", "SNOMED/2"]
    parents = {f"ICD10CM/{code}": ["SNOMED/1"], "SNOMED/2": ["SNOMED/1"], "SNOMED/1": ["SNOMED/0"]}
    assert cases(tmp_path, task, [*found, "SNOMED/0", "ICD10CM/Z00.0"], parents) == found


def test_a_concept_that_another_icd_code_maps_to_is_not_the_outcome(tmp_path):
    parents = {
        "ICD10CM/I21.9": ["SNOMED/22298006"],
        "ICD10CM/I25.2": ["SNOMED/old"],
        "SNOMED/old": ["SNOMED/22298006"],
    }
    assert cases(tmp_path, "heart_attack", ["SNOMED/22298006", "SNOMED/old"], parents) == ["SNOMED/22298006"]


@pytest.mark.parametrize(
    "line",
    [
        ["DIAGNOSIS//ICD//10//S72001A", *(f"ICD10CM/S72{end}" for end in (".001A", ".001", ".00", ".0", ""))],
        ["DIAGNOSIS//ICD//9//E8497", "ICD9CM/E849.7", "ICD9CM/E849"],
        ["PROCEDURE//ICD//9//3893", "ICD9Proc/38.93", "ICD9Proc/38.9", "ICD9Proc/38"],
        ["ICD10PCS/02HV", "ICD10PCS/02H"],
        ["SNOMED/22298006"],
    ],
)
def test_an_icd_code_gets_its_parents_from_its_spelling(line):
    assert list(map(spelt_parent, line)) == [*line[1:], None]


def labelled_with(tmp_path, task):
    rows = [(n, at(day), "ICD10CM/Z00") for n in (1, 2) for day in (0, 40, 90)] + [
        (1, at(50), "ICD10CM/I63.9")
    ]
    (tmp_path / "task.yaml").write_text(task)
    return motor_jax.label(
        write_meds(tmp_path / "data", rows), tmp_path / "l.parquet", task=tmp_path / "task.yaml"
    )


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("codes: [ICD10CM/I63*, ICD10CM/163*]", r"matches ICD10CM/163\*.*nearest codes: ICD10CM/I63"),
        ("codes: [ICD10CM/I63*]\ncodes: [ICD10CM/Z00]", "line 2 .*codes is given twice"),
    ],
)
def test_a_task_file_that_would_lose_a_pattern_is_refused(tmp_path, task, message):
    with pytest.raises(motor_jax.MotorError, match=message):
        labelled_with(tmp_path, task)


def test_a_pattern_of_another_terminology_is_named_and_030_is_thirty(tmp_path, caplog):
    caplog.set_level("INFO", "motor_jax")
    task = "codes: [ICD10CM/I63*, ICD9CM/434*]\nlabels: {at: every_visit, min_history_days: 030}"
    assert labelled_with(tmp_path, task)["observed"].to_pylist()[0]
    assert "no code of their terminology: ICD9CM/434*" in caplog.text
    assert read_task(tmp_path / "task.yaml", load_config(None))[1].labels.min_history_days == 30
