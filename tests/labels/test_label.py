import numpy as np
import polars as pl
import pytest

import motor_jax
from motor_jax import MotorError
from motor_jax.labels.file import read_labels
from motor_jax.labels.task import TASKS
from tests.builders import at, night, write_meds


def label(folder, rows, code="Y", parents=None, **settings):
    overrides = {f"labels.{key}": value for key, value in ({"min_history_days": 0} | settings).items()}
    data = write_meds(folder / "data", rows, parents)
    return pl.DataFrame(motor_jax.label(data, folder / "labels.parquet", codes=[code], overrides=overrides))


def test_outcome_censoring_death_and_prevalence(tmp_path):
    fates = {
        1: [(at(10, 0), "Y.1"), (at(20), "Y.1")],
        2: [],
        3: [(at(30, 0), "MEDS_DEATH")],
        4: [(at(0, 0), "Y.1")],  # at the prediction time itself
        5: [(at(100, 0), "Y.1")],  # at the very end of follow-up
        6: [(at(101), "Y.1")],
        7: [(None, "Y.1")],
    }
    rows = [
        (s, *row) for s, own in fates.items() for row in [(at(0), "A"), (at(100, 0), "OBSERVATION_END"), *own]
    ]
    table = label(tmp_path, rows, parents={"Y.1": ["Y"]}, at="first_visit")
    assert set(table["prediction_time"]) == {night(0)}
    assert table.drop("prediction_time").rows() == [
        (1, 10, True, False),
        (2, 100, False, False),
        (3, 30, False, True),
        (5, 100, True, False),
        (6, 100, False, False),
    ]
    attrition = read_labels(tmp_path / "labels.parquet").facts["attrition"]
    assert (attrition["prediction times at or after the outcome"], attrition["labels"]) == (2, 5)


STAY = [
    (1, at(0), "A"),
    (1, at(10, 20), "EMERGENCY"),
    (1, at(10, 23), "HOSPITAL_ADMISSION"),
    (1, at(11), "A"),
    (1, at(13, 9), "HOSPITAL_DISCHARGE"),
    (1, at(400), "A"),
    (1, at(500, 0), "Y"),
]


@pytest.mark.parametrize(
    ("settings", "times"),
    [
        ({"at": "every_visit"}, [night(0), at(13, 9), night(400)]),
        ({"at": "every_visit", "visit": "day"}, [night(day) for day in (0, 10, 11, 13, 400)]),
        ({"at": "first_visit", "min_history_days": 365}, [night(400)]),
        ({"at": "code", "at_codes": ["HOSPITAL_ADM*"]}, [at(10, 23)]),
        ({"at": "date", "at_date": "2020-02-01"}, [night(31)]),
    ],
)
def test_prediction_times(tmp_path, settings, times):
    assert label(tmp_path, STAY, **settings)["prediction_time"].to_list() == times


def test_no_prediction_comes_before_entry(tmp_path):
    table = label(tmp_path, [*STAY, (1, at(12), "OBSERVATION_START")], at="every_visit")
    assert table["prediction_time"].to_list() == [at(13, 9), night(400)]


@pytest.mark.parametrize("at_", ["random_visit", "first_visit", "every_visit"])
def test_labels_keep_a_constant_hazard(tmp_path, at_):
    """Drawing only among visits before the outcome would nearly double it."""
    onset = np.random.default_rng(0).exponential(500, 4_000)
    rows = [(s, at(day), "A") for s in range(4_000) for day in range(0, 1_000, 100)]
    rows += [(s, at(1_000), "OBSERVATION_END") for s in range(4_000)]
    rows += [(s, at(day), "Y") for s, day in enumerate(onset) if day < 1_000]
    table = label(tmp_path, rows, at=at_)
    assert table["observed"].sum() / table["days"].sum() == pytest.approx(1 / 500, rel=0.08)


def test_the_six_tasks_find_their_codes_in_either_spelling(tmp_path):
    codes = {"celiac_disease": "K90.0", "heart_attack": "I21.4", "lupus": "M32.9", "nafld": "K76.0"}
    codes |= {"pancreatic_cancer": "C25.1", "stroke": "I63.9"}
    assert {path.stem for path in TASKS.iterdir() if "finding_" not in path.stem} == {*codes, "readmission"}
    spellings = [
        (task, spelt)
        for task, c in codes.items()
        for spelt in (f"ICD10CM/{c}", f"DIAGNOSIS//ICD//10//{c.replace('.', '')}")
    ]
    rows = [
        (s, *row)
        for s, (_, code) in enumerate(spellings)
        for row in [(at(0), "A"), (at(400), "A"), (at(500), code)]
    ]
    data = write_meds(tmp_path / "data", rows)
    for task in codes:
        table = pl.DataFrame(
            motor_jax.label(data, tmp_path / f"{task}.csv", task=task, overrides={"labels.at": "first_visit"})
        )
        assert [spellings[s][0] for s in table.filter("observed")["subject_id"]] == [task, task]
        assert read_labels(tmp_path / f"{task}.csv").table.equals(table)


def test_a_pattern_that_matches_nothing_shows_the_nearest_codes(tmp_path):
    with pytest.raises(MotorError, match=r"no code matches EMERGNCY\. The nearest codes: EMERGENCY"):
        label(tmp_path, STAY, code="EMERGNCY")
    assert not (tmp_path / "labels.parquet").exists()


def test_an_empty_cohort_says_which_rule_emptied_it(tmp_path):
    with pytest.raises(MotorError, match="1 subjects without 900 days of history"):
        label(tmp_path, STAY, min_history_days=900)


def test_weights_undo_the_dropping_of_censored_labels(data, tmp_path):
    def rate(name, **settings):
        overrides = {f"labels.{key}": value for key, value in settings.items()} | {"labels.at": "every_visit"}
        table = pl.DataFrame(
            motor_jax.label(data, tmp_path / f"{name}.parquet", task="stroke", overrides=overrides)
        )
        weight = table.get_column("weight", default=pl.Series([1.0]))
        return (weight * table["observed"]).sum() / (weight * table["days"]).sum()

    assert rate("weighted", drop_censored=0.8) == pytest.approx(rate("whole"), rel=0.05)
    assert rate("paper", drop_censored=0.8, weighted=False) > 3 * rate("again")
