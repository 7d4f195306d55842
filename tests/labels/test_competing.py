import polars as pl
import pytest

import motor_jax
from motor_jax import MotorError
from tests.builders import at, events_table

ADMISSION, DISCHARGE = "HOSPITAL_ADMISSION", "HOSPITAL_DISCHARGE"


def labelled(tmp_path, events, task, times, **options):
    """Of subject 1, by day. Another subject gives every code a real time of day."""
    codes = {code for _, code in events} | {"OUTCOME"}
    rows = [
        (1, time, code)
        for time, code in [(at(0, 1), "OBSERVATION_START"), *events, (at(90), "OBSERVATION_END")]
    ]
    rows += [(2, at(-500, 5), code) for code in codes]
    (tmp_path / "task.yaml").write_text(f"codes: [OUTCOME]\n{task}")
    index = pl.DataFrame({"subject_id": 1, "prediction_time": [at(day) for day in times]})
    table = motor_jax.label(events_table(rows), task=tmp_path / "task.yaml", index=index, **options)
    return {
        (row["prediction_time"] - at(0)).days: (
            row["days"],
            "outcome" if row["observed"] else "competing" if row["competing"] else "censored",
        )
        for row in table.to_pylist()
    }


def test_a_named_event_ends_the_risk_for_good(tmp_path):
    events = [(at(10), "TRANSPLANT"), (at(30), "OUTCOME")]
    assert labelled(tmp_path, events, "competing: [TRANS*]", [1, 10, 20]) == {1: (9, "competing")}
    assert labelled(tmp_path, events, "", [1, 20]) == {1: (29, "outcome"), 20: (10, "outcome")}


def test_in_icu_a_discharge_ends_the_risk_until_the_next_admission_and_a_transfer_does_not(tmp_path):
    first = [(at(1, 9), ADMISSION), (at(3), DISCHARGE), (at(3, 13), ADMISSION), (at(6), DISCHARGE)]
    events = [*first, (at(20, 9), ADMISSION), (at(22), "OUTCOME"), (at(25), DISCHARGE)]
    times = [0, 2, 6, 10, 21]
    assert labelled(tmp_path, events, "", times, config="icu") == {2: (4, "competing"), 21: (1, "outcome")}
    assert labelled(tmp_path, events, "competing: []", times, config="icu")[2] == (20, "outcome")
    assert labelled(tmp_path, events, "competing: [discharge]", times)[2] == (4, "competing")


def test_the_end_of_an_export_censors(tmp_path):
    events = [(at(1, 9), ADMISSION), (at(3), DISCHARGE), (at(80, 9), ADMISSION)]
    assert labelled(tmp_path, events, "", [85], config="icu") == {85: (5, "censored")}


@pytest.mark.parametrize("time", [at(6), at(6, 0)], ids=["at that moment", "with that date alone"])
def test_an_outcome_at_the_discharge_is_an_outcome(tmp_path, time):
    events = [(at(1, 9), ADMISSION), (at(6), DISCHARGE), (time, "OUTCOME")]
    assert labelled(tmp_path, events, "", [2], config="icu") == {2: (4, "outcome")}


def test_a_discharge_does_not_compete_with_a_readmission_in_icu():
    stays = [(1, at(day, hour), code) for day in (1, 20) for hour, code in [(2, ADMISSION), (12, DISCHARGE)]]
    table = motor_jax.label(
        events_table([*stays, (1, at(50), "OBSERVATION_END")]), task="readmission", config="icu"
    )
    assert table["observed"].to_pylist() == [True, False]


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("competing: [TRANSPLNT]", "matches TRANSPLNT"),
        ("competing: [discharge]", "records none"),
        ("competing: 5", "a list"),
    ],
)
def test_a_competing_event_that_the_data_lacks_is_refused(tmp_path, task, message):
    with pytest.raises(MotorError, match=message):
        labelled(tmp_path, [(at(10), "TRANSPLANT")], task, [1])


def test_a_death_that_is_stamped_after_its_discharge_is_a_death_in_hospital():
    rows = [(1, at(1, 9), ADMISSION), (1, at(3), DISCHARGE), (1, at(3, 12, 5), "MEDS_DEATH")]
    rows += [
        (2, at(1, 9), ADMISSION),
        (2, at(3), DISCHARGE),
        (2, at(5), "MEDS_DEATH"),
        (2, at(5), "OBSERVATION_END"),
    ]
    index = pl.DataFrame({"subject_id": [1, 2], "prediction_time": at(2)})
    table = motor_jax.label(events_table(rows), codes="MEDS_DEATH", index=index, config="icu")
    assert pl.DataFrame(table).select("days", "observed", "competing").rows() == [
        (1, True, False),
        (1, False, True),
    ]


def test_an_admission_with_a_date_alone_counts_from_that_days_first_event(tmp_path):
    events = [(at(1, 0), ADMISSION), (at(1, 10), "VITALS"), (at(3), DISCHARGE)]
    events += [(at(10, 0), ADMISSION), (at(10, 14), "VITALS"), (at(12), DISCHARGE)]
    events += [(at(20, 0), ADMISSION), (at(20, 8), "VITALS"), (at(20, 11), DISCHARGE)]
    dates = {"overrides": {"records.midnight_to_end_of_day": True}}
    assert labelled(tmp_path, events, "", [1, 10, 20], config="icu", **dates) == {1: (2, "competing")}


def test_under_icu_a_discharge_that_no_setting_names_is_refused(tmp_path):
    events = [(at(1, 9), "ICU_ADMISSION"), (at(3), "ICU_DISCHARGE")]
    with pytest.raises(MotorError, match="ICU_DISCHARGE looks like one"):
        labelled(tmp_path, events, "", [2], config="icu")
    names = {"records.admission_codes": "ICU_ADMISSION", "records.discharge_codes": "ICU_DISCHARGE"}
    assert labelled(tmp_path, events, "", [2], config="icu", overrides=names) == {2: (1, "competing")}


def test_a_patient_in_a_bed_is_followed_until_the_export_and_rows_are_within_a_horizon_of_each_other():
    rows = [(1, at(0, 9), ADMISSION), (1, at(0, 15), "OUTCOME"), (1, at(0, 20), DISCHARGE)]
    rows += [(2, at(0, 10), ADMISSION), (2, at(1, 14), "VITALS")]
    events = events_table(rows)
    table = motor_jax.label(events, codes="OUTCOME", config="icu", overrides={"labels.horizon_days": "1h"})
    current = pl.DataFrame(table).filter(subject_id=2)
    assert (len(current), current["prediction_time"].max()) == (28, at(1, 13))
    apart = motor_jax.label(
        events, codes="OUTCOME", config="icu", overrides={"labels.horizon_days": "2h", "labels.every": "5h"}
    )
    with pytest.raises(MotorError, match="lost the cases between them"):
        motor_jax.evaluate(
            apart, pl.DataFrame(apart).select("subject_id", "prediction_time", score=1), alerts=True
        )
