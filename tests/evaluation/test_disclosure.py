"""A report holds nothing on any one subject."""

import numpy as np
import polars as pl
import pytest

import motor_jax
from motor_jax.evaluation.observed import calibration_points, incidence_curve
from motor_jax.io.disclosure import without_differences
from motor_jax.predictions.curves import BinaryPredictions
from motor_jax.report.characteristics import _parts
from tests.builders import at, labels_of


@pytest.mark.parametrize("cases", [1, 8])
def test_no_file_has_an_event_time_or_the_name_of_a_group_of_one(tmp_path, cases):
    rows = np.arange(200)
    keys = pl.DataFrame({"subject_id": rows, "prediction_time": at(0)})
    labels = keys.with_columns(
        days=np.where(rows < cases, 1_804 - rows, 3_000.0),
        observed=rows < cases,
        town=np.where(rows == 0, "Tinyville", "Bigtown"),
    )
    curves = keys.with_columns(
        piece_starts_days=[0.0], hazards_per_day=pl.concat_list(1e-5 + pl.col("subject_id") * 1e-7)
    )
    motor_jax.evaluate(labels, curves, tmp_path, bootstraps=0, by="town")
    texts = "".join(
        path.read_text() for path in tmp_path.rglob("*") if path.suffix in (".html", ".md", ".csv")
    )
    assert "Bigtown" in texts
    assert not any(secret in texts for secret in ("day 1804", "day 1803", ",1804", "Tinyville"))


def test_a_curve_rises_by_five_cases_or_more_at_a_time():
    labels = labels_of(days=np.arange(1.0, 101), observed=np.arange(100) < 13)
    days, risk = incidence_curve(labels, np.arange(21.0), competing=False)
    assert (days.tolist(), np.round(100 * risk).tolist()) == ([0, 5, 20], [0, 5, 13])
    assert incidence_curve(labels, np.arange(4.0), competing=False)[0].tolist() == [0]


def test_a_point_of_calibration_has_five_cases_or_more():
    labels = labels_of(boolean_value=np.isin(np.arange(100), [3, *range(70, 74), *range(90, 100)]))
    _, observed = calibration_points(labels, BinaryPredictions(np.linspace(0.01, 0.9, 100)), 0, 10)
    assert observed == pytest.approx([5 / 80, 10 / 20])


def test_a_hidden_count_is_not_the_difference_of_two_others():
    assert without_differences([{"all": 33_630, "left out": 2, "labels": 33_628}, {"died": 104}]) == [
        {"all": "about 33,630", "left out": "fewer than 5", "labels": "about 33,630"},
        {"died": "about 100"},
    ]
    assert without_differences([{"all": 33, "left out": 5}]) == [{"all": 33, "left out": 5}]
    assert [cell.text for cell in _parts([61, 37, 2], 100)] == ["about 60", "about 40", "fewer than 5"]
