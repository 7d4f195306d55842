import datetime

import polars as pl
import pytest

import motor_jax
from motor_jax import MotorError
from tests.builders import read_meds

ROWS = pl.DataFrame(
    [
        *[(1, 1, 80, 0), (1, 2, 85, 0), (1, 3, None, 0)],
        *[(2, 9, 99, 1), (2, 1, 80, 0), (2, 2, 90, 1), (2, 3, 95, 1)],
        *[(3, 1, 80, 0), (3, 2, 90, 1)],
    ],
    ["subject_id", "hour", "HR", "flag"],
    orient="row",
)


def hours_of(folder, code):
    events = read_meds(folder).filter(code=code)
    return dict(
        events.select("subject_id", (pl.col("time") - datetime.datetime(2000, 1, 1)).dt.total_hours()).rows()
    )


def test_an_onset_follows_the_first_yes_and_no_record_outlasts_its_last_row(tmp_path):
    deaths = pl.DataFrame({"subject_id": [2], "hour": [9], "code": ["DIED"]})
    options = {
        "hours": "hour",
        "wide": "HR",
        "onset": "flag+6h=SEPSIS",
        "last_row": "discharge",
        "death": "DIED",
    }
    motor_jax.convert_table([ROWS, deaths], tmp_path / "data", **options)
    assert hours_of(tmp_path / "data", "SEPSIS") == {2: 8, 3: 2}
    assert hours_of(tmp_path / "data", "OBSERVATION_END") == {1: 3, 2: 9, 3: 2}
    assert hours_of(tmp_path / "data", "HOSPITAL_DISCHARGE") == {1: 3, 3: 2}
    assert "flag" not in read_meds(tmp_path / "data")["code"]


def test_a_censored_end_is_no_discharge_and_sexes_can_be_named(tmp_path):
    rows = ROWS.with_columns(Gender=pl.col("subject_id") % 2)
    options = {"hours": "hour", "wide": "HR", "last_row": "censored", "sex": "Gender=0:Female,1:Male"}
    motor_jax.convert_table(rows, tmp_path / "data", **options)
    assert set(read_meds(tmp_path / "data")["code"]) == {"HR", "OBSERVATION_END", "SEX/Female", "SEX/Male"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"onset": "flag+soon"}, "must be a number of days"),
        ({"onset": "flag", "wide": ["HR", "flag"]}, "must name different columns"),
        ({"last_row": "discharge", "follow_up": "flag=hours"}, "both say when observation ends"),
    ],
)
def test_options_that_cannot_be_meant_are_refused(tmp_path, options, message):
    with pytest.raises(MotorError, match=message):
        motor_jax.convert_table(ROWS, tmp_path / "data", hours="hour", **{"wide": "HR"} | options)


def test_a_range_of_columns_never_takes_in_the_flag(tmp_path):
    motor_jax.convert_table(ROWS, tmp_path / "data", hours="hour", wide="HR..flag", onset="flag+6h=SEPSIS")
    assert set(read_meds(tmp_path / "data")["code"]) == {"HR", "SEPSIS"}
