"""Follow-up in small cases whose right labels can be worked out by hand."""

import datetime
import shutil

import polars as pl
import pytest

import motor_jax
from tests.builders import SHARED, at, needs_shared, night, write_meds

START = "OBSERVATION_START"
END = "OBSERVATION_END"


def label(folder, rows, **settings):
    """Each row's subject, day, days to the end, and whether that is the outcome."""
    overrides = {"labels.at": "every_visit", "labels.min_history_days": 0}
    overrides |= {f"records.{key}": value for key, value in settings.items()}
    table = motor_jax.label(
        write_meds(folder / "data", rows), folder / "l.parquet", codes="*Y", overrides=overrides
    )
    day = (pl.col("prediction_time") - at(0, 0)).dt.total_days()
    return pl.DataFrame(table).select("subject_id", day, pl.col("days").round(), "observed").rows()


def test_an_outcome_does_not_extend_its_own_follow_up(tmp_path):
    rows = [(1, night(0), "A"), (2, night(0), "A"), (2, night(1_825), "Y"), (2, night(1_825), "A")]
    rows += [(3, night(0), "A"), (3, night(80), "A"), (3, night(160), "Y")]
    assert label(tmp_path, rows, follow_up_days_after_last_event=90) == [
        (1, 0, 90, False),
        (2, 0, 90, False),
        (3, 0, 160, True),
        (3, 80, 80, True),
    ]


def periods(subject, *days):
    return [(subject, at(day, 0), [START, END][place % 2]) for place, day in enumerate(days)]


def test_a_gap_between_periods_is_no_time_at_risk_and_a_short_one_is_bridged(tmp_path):
    rows = [(s, night(day), "A") for s in (1, 2, 3) for day in (10, 110, 310)]
    rows += [(s, night(350), "Y") for s in (1, 2, 3)]
    rows += periods(1, 0, 100, 300, 400) + periods(2, 0, 100, 120, 400) + periods(3, 0, 400, 50, 60, 200, 210)
    whole = [(10, 340, True), (110, 240, True), (310, 40, True)]
    assert label(tmp_path, rows) == [(1, 10, 90, False), (1, 310, 40, True)] + [
        (subject, *row) for subject in (2, 3) for row in whole
    ]


def test_observation_that_has_not_ended_ends_with_the_data_which_a_stray_date_does_not_move(tmp_path):
    rows = [(s, night(day), "A") for s in range(4, 9) for day in range(0, 501, 10)]
    rows += [(s, night(0), "A") for s in (1, 2, 3)] + [(9, night(1_500), "Y")]
    rows += [(1, datetime.datetime(9999, 12, 31), END), (2, datetime.datetime(2099, 12, 31), END)]
    rows += periods(3, -900, -800, -1)
    assert label(tmp_path, rows)[:3] == [(subject, 0, 500, False) for subject in (1, 2, 3)]


def test_a_diagnosis_in_a_stay_with_no_discharge_is_labelled_on_its_own_day(tmp_path):
    rows = [
        (1, night(0), "A"),
        (1, at(3), "HOSPITAL_ADMISSION"),
        (1, night(5), "ICD10CM/Y"),
        (1, night(400), END),
    ]
    assert label(tmp_path, rows) == [(1, 0, 5, True), (1, 3, 2, True)]


def test_a_diagnosis_whose_discharge_comes_after_follow_up_still_counts(tmp_path):
    rows = [(1, night(0), "A"), (1, at(3), "HOSPITAL_ADMISSION"), (1, at(3), "ICD10CM/Y")]
    assert label(tmp_path, [*rows, (1, night(5), END), (1, at(9), "HOSPITAL_DISCHARGE")]) == [(1, 0, 5, True)]


@needs_shared
@pytest.mark.parametrize(
    ("case", "settings", "expected"),
    [
        ("period_end_9999", {"records.follow_up_end_date": "2020-12-31"}, {1: 2_191, 2: 2_191, 3: 731}),
        ("period_end_9999", {}, {1: 2_191, 2: 2_191, 3: 731}),
        ("period_gap", {"labels.at": "date", "labels.at_date": "2012-01-01"}, {2: 3_287}),
        ("period_gap", {"labels.at": "date", "labels.at_date": "2018-12-31"}, {1: 1, 2: 731, 3: 731}),
    ],
)
def test_the_cases_of_observation_periods(tmp_path, case, settings, expected):
    motor_jax.convert_omop(
        shutil.copytree(SHARED / "cases" / case / "omop", tmp_path / "omop"), tmp_path / "data"
    )
    overrides = {"labels.at": "first_visit"} | settings
    table = motor_jax.label(
        tmp_path / "data", tmp_path / "l.parquet", codes="OMOP/4329847", overrides=overrides
    )
    assert dict(pl.DataFrame(table)["subject_id", "days"].rows()) == expected
