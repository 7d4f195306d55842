import json

import meds
import polars as pl
import pyarrow.parquet as pq
import pytest

import motor_jax
from eval.findings import FINDINGS, TASKS, simulated_reports
from motor_jax import MotorError
from motor_jax.cli.main import main
from tests.builders import at, read_meds, write_meds

NOTES = """\
Subject ID;Time;Text
1;2020-01-02 12:00;"=Edema; more edema.
No effusion."
2;2020-01-03 12:00;Possible pneumonia.
2;2020-01-04 12:00;
2;;Fracture.
P-9;2020-01-05 12:00;Fracture.
"""


IS_FINDING = pl.col("code").str.starts_with("FINDING/")


@pytest.fixture
def notes(tmp_path):
    (tmp_path / "notes.csv").write_text(NOTES, "utf-8-sig")
    return tmp_path / "notes.csv"


def test_the_command_writes_one_event_a_finding_and_an_audit(notes, tmp_path):
    with pytest.raises(SystemExit) as done:
        main(
            ["notes", "findings", *map(str, [notes, tmp_path / "out", "--mentions", tmp_path / "audit.csv"])]
        )
    assert done.value.code == 0
    meds.DataSchema.validate(pq.read_table(tmp_path / "out/data/0.parquet"))
    assert read_meds(tmp_path / "out").filter(IS_FINDING)["time", "code"].rows() == [
        (at(1), "FINDING/Edema"),
        (at(4), "FINDING/Fracture"),
    ]
    assert pl.read_parquet(tmp_path / "out/metadata/subject_ids.parquet")["source_id"].to_list() == ["P-9"]
    audit = pl.read_csv(tmp_path / "audit.csv")
    assert audit["row", "verdict"].rows() == [
        (1, "positive"),
        (1, "positive"),
        (1, "negated"),
        (2, "uncertain"),
        (5, "positive"),
    ]
    assert audit["sentence"][0] == "'=Edema;"


def test_findings_join_the_data_which_keeps_its_events_splits_and_ontology(notes, tmp_path):
    rows = [(s, time, "A", 1.5, "x") for s in (1, 2, 3) for time in (None, at(0), at(9))]
    data = write_meds(tmp_path / "data", rows, {"A": ["B"]}, {1: "held_out", 2: "tuning"}, shards=2)
    motor_jax.notes_findings(notes, tmp_path / "out", add_to=data, uncertain="keep")
    merged = read_meds(tmp_path / "out")
    assert merged.filter(code="A").rows() == rows
    assert merged.filter(IS_FINDING)["subject_id", "code"].rows() == [
        (1, "FINDING/Edema"),
        (2, "FINDING/Pneumonia"),
    ]
    splits, codes = (
        pl.read_parquet(tmp_path / f"out/metadata/{name}.parquet") for name in ("subject_splits", "codes")
    )
    assert splits.rows() == [(1, "held_out"), (2, "tuning")]
    assert codes.filter(code="A")["parent_codes"].to_list() == [["B"]]
    account = json.loads((tmp_path / "out/metadata/conversion.json").read_text())["tables"]["notes.csv"]
    assert account == {
        "rows": 5,
        "dropped: no time": 1,
        "dropped: the data lacks the subject": 1,
        "empty": 1,
        "read": 2,
    }
    with pytest.raises(MotorError, match="already has these findings"):
        motor_jax.notes_findings(notes, tmp_path / "again", add_to=tmp_path / "out")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("subject_id,time,text\n1,2020-01-01, \n", r"no finding is left to write \(1 rows; 1 empty\)"),
        ("subject_id,time,text\n", "no finding is left to write"),
        ("subject_id,time,report\n1,2020-01-01,Edema\n", "has no column text"),
    ],
)
def test_notes_with_nothing_to_find_get_a_message_and_leave_no_output(tmp_path, text, message):
    (tmp_path / "notes.csv").write_text(text)
    with pytest.raises(MotorError, match=message):
        motor_jax.notes_findings(tmp_path / "notes.csv", tmp_path / "out", mentions=tmp_path / "audit.csv")
    assert [path.name for path in tmp_path.iterdir()] == ["notes.csv"]


def test_a_note_of_a_million_characters_is_read_to_its_end(tmp_path):
    (tmp_path / "notes.csv").write_text(
        f"subject_id,time,text\n1,2020-01-01,{'Lungs clear. ' * 80_000}Edema\n"
    )
    motor_jax.notes_findings(tmp_path / "notes.csv", tmp_path / "out")
    assert read_meds(tmp_path / "out")["code"].to_list() == ["FINDING/Edema", "RADIOLOGY_REPORT"]


def test_simulated_reports_reach_a_score_for_all_13_tasks(data, run, tmp_path):
    reports = simulated_reports(read_meds(data))
    reports.write_parquet(tmp_path / "notes.parquet")
    motor_jax.notes_findings(tmp_path / "notes.parquet", merged := tmp_path / "data", add_to=data)
    events = read_meds(merged)
    loaded = motor_jax.load_run(run)
    for name, task in zip(FINDINGS, TASKS, strict=True):
        assert events.filter(code=f"FINDING/{name}")["subject_id", "time"].equals(
            reports.filter(name)["subject_id", "time"]
        )
        labels = motor_jax.label(merged, tmp_path / f"{task}.parquet", task=task)
        predictions = motor_jax.predict(motor_jax.fit("probe", merged, labels, run=loaded), merged, labels)
        scores = motor_jax.evaluate(labels, predictions, bootstraps=0)
        assert (scores["task"][0].as_py(), scores["value"].null_count) == (task, 0)


def test_a_report_keeps_a_subject_under_observation_whatever_it_says(tmp_path):
    data = write_meds(tmp_path / "data", [(subject, at(0), "VISIT") for subject in (1, 2)])
    texts = ["No edema.", "Edema."]
    pl.DataFrame({"subject_id": [1, 2], "time": at(50), "text": texts}).write_csv(tmp_path / "notes.csv")
    motor_jax.notes_findings(tmp_path / "notes.csv", tmp_path / "out", add_to=data)
    settings = {
        "labels.at": "first_visit",
        "labels.min_history_days": 0,
        "records.follow_up_days_after_last_event": 60,
    }
    labels = motor_jax.label(
        tmp_path / "out", tmp_path / "l.parquet", task="finding_edema", overrides=settings
    )
    assert pl.DataFrame(labels).select(pl.col("days").round(), "observed").rows() == [
        (110, False),
        (50, True),
    ]
