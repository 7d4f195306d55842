import polars as pl
import pytest

import motor_jax
from motor_jax import MotorError
from tests.builders import at, events_table

NORMAL = {"Temp": 37, "HR": 90, "Resp": 20, "PaCO2": 32, "WBC": 12}


def points(score, values, hours):
    rows = [(1, at(0, 1), code, value) for code, value in NORMAL.items()]
    rows += [(1, at(0, hour), code, value) for hour, code, value in values]
    moments = pl.DataFrame({"subject_id": 1, "prediction_time": [at(0, hour, 1) for hour in hours]})
    return motor_jax.predict(score, events_table(rows), moments)["score"].to_pylist()


def test_sirs_counts_each_criterion_once_on_the_latest_value_of_the_last_day():
    values = [
        (2, "Temp", 35.9),
        (3, "Resp", 21),
        (3, "PaCO2", 31),
        (4, "HR", 91),
        (5, "WBC", 3),
        (6, "Temp", 37),
    ]
    assert points("sirs", values, [0, 1, 2, 3, 4, 5, 6, 27, 29]) == [0, 0, 1, 2, 3, 4, 3, 2, 0]


def test_an_item_gives_the_most_points_of_its_rules(tmp_path):
    (tmp_path / "own.yaml").write_text(
        "points:\n- {HR > 90: 1, HR > 130: 3, HR > 110: 2}\n- {Temp < 36: -0.5}"
    )
    values = [(2, "HR", 100), (3, "HR", 140), (4, "HR", 120), (5, "Temp", 35)]
    assert points(tmp_path / "own.yaml", values, [1, 2, 3, 4, 5_000]) == [0, 1, 3, 2, 1.5]


def test_values_in_another_unit_are_refused():
    with pytest.raises(MotorError, match="meet temperature > 38, so they seem to be in another unit"):
        points("sirs", [(hour, "Temp", 98.6) for hour in range(2, 200)], [5])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("points: [{Pulse > 90: 1}]", "has no code for Pulse"),
        ("points: [{pulse > 90: 1}]\nvariables: {pulse: [PR]}", "no rule of its item 1 has a code"),
        ("points: [HR > 90]", "needs `points`"),
        ("points: [{HR > p90: 1}]", "not percentiles"),
        ("points: [{HR > 90: 1}]\nwithin: 1", "unknown key within"),
    ],
)
def test_a_score_that_cannot_be_meant_is_refused(tmp_path, text, message):
    (tmp_path / "own.yaml").write_text(text)
    with pytest.raises(MotorError, match=message):
        points(tmp_path / "own.yaml", [], [1])
