"""Stays that overlap, nest or follow within hours are one, for all that reads them."""

import datetime

import polars as pl
import pytest

import motor_jax
from motor_jax.config.schema import RecordsConfig
from motor_jax.corpus.tasks import target_events
from motor_jax.records.dataset import Dataset
from tests.builders import as_time, at, night, only_shard, read_meds, write_meds

IN, OUT, END = "HOSPITAL_ADMISSION", "HOSPITAL_DISCHARGE", "OBSERVATION_END"
AT_THE_START = {"labels.at": "code", "labels.at_codes": "VISIT", "labels.min_history_days": 0}


def record(folder, *rows):
    return write_meds(folder, [(1, *row) for row in [(at(-9), "VISIT"), *rows, (at(900), END)]])


def stay(start, end):
    return [(start, IN), (end, OUT)]


ONE_STAY = {
    "nested": [*stay(at(0), at(20)), *stay(at(4), at(7))],
    "overlapping": [*stay(at(0), at(10)), *stay(at(8), at(20))],
    "ending together": [*stay(at(0), at(20)), *stay(at(8), at(20))],
    "at the same minute": [*stay(at(0), at(10)), *stay(at(10), at(20))],
    "a minute later": [*stay(at(0), at(10)), *stay(at(10, 12, 1), at(20))],
    "overnight": [*stay(at(0), at(10, 22)), *stay(at(11, 3), at(20))],
    "later on a date alone": [*stay(at(0), at(10, 8)), *stay(at(10, 0), at(20))],
    "admitted twice": [(at(0), IN), *stay(at(0, 15), at(20))],
    "each row twice": stay(at(0), at(20)) * 2,
}


@pytest.mark.parametrize("rows", ONE_STAY.values(), ids=ONE_STAY)
def test_one_stay_has_one_discharge_one_admission_and_one_bill(tmp_path, rows):
    data = record(tmp_path, *rows, (at(1), "ICD10CM/A"), *stay(at(50), at(51)))
    labels = pl.DataFrame(motor_jax.label(data, task="readmission"))
    assert labels["prediction_time", "days", "observed"].rows() == [(at(20), 30, True), (at(51), 849, False)]
    dataset, shard = only_shard(data)
    (bill,) = shard.history.time[dataset.ontology.codes.gather(shard.history.code) == "ICD10CM/A"]
    assert as_time(bill) == at(20)
    admissions = target_events(shard, ~dataset.matching([IN]))
    assert set(map(as_time, admissions.time)) == {at(0), at(50)}


def test_a_bill_is_hidden_by_a_cut_off_after_a_short_stay_inside_its_own(tmp_path):
    dataset = Dataset(record(tmp_path, *ONE_STAY["nested"], (at(1), "ICD10CM/A")), RecordsConfig())
    (shard,) = dataset.view(until=at(12).date()).shards()
    assert "ICD10CM/A" not in dataset.ontology.codes.gather(shard.history.code)


@pytest.mark.parametrize(
    ("rows", "stays"),
    [
        ([*stay(at(0), at(2)), *stay(at(3), at(4))], [(0, 2, True), (3, 4, True)]),
        ([(at(0), IN), *stay(at(30), at(33))], [(0, 30, False), (30, 33, True)]),
        ([*stay(at(0, 14), at(0, 9)), *stay(at(7, 14), at(7, 9))], [(0, 0, True), (7, 7, True)]),
        (
            [(at(0), IN), *stay(at(0), at(2)), *stay(at(30), at(33)), (at(33), OUT)],
            [(0, 2, True), (30, 33, True)],
        ),
    ],
    ids=["the next day", "a missing discharge", "stamped before the admission", "stray copies"],
)
def test_stays_that_are_apart_stay_apart(tmp_path, rows, stays):
    _, shard = only_shard(record(tmp_path, *rows))
    days = [
        [(as_time(time) - at(0, 0)).days for time in (start, end)] + [ended]
        for _, start, end, ended in shard.stays
    ]
    assert list(map(tuple, days)) == stays


def test_a_transfer_is_still_the_outcome_of_a_task_on_its_own_code(tmp_path):
    data = record(tmp_path, *stay(at(0), at(20)), (at(4), f"{IN}//ICU"), (at(7), OUT))
    assert motor_jax.label(data, codes=f"{IN}//ICU", overrides=AT_THE_START)["days"].to_pylist() == [13]


def test_one_bill_in_a_stay_with_no_discharge_is_one_occurrence(tmp_path):
    data = record(tmp_path / "data", (at(0), IN), (at(1), "ICD10CM/A"), (at(100), "VISIT"))
    at_visits = "labels: {at: every_code, at_codes: [VISIT], min_history_days: 0}"
    for rule, observed in [("confirm_within_days: 365", [False]), ("recurs: true", [True, False])]:
        (tmp_path / "task.yaml").write_text(f"codes: [ICD10CM/A]\n{rule}\n{at_visits}")
        assert motor_jax.label(data, task=tmp_path / "task.yaml")["observed"].to_pylist() == observed


@pytest.mark.parametrize("code", ["ICD10CM/A", "DRUG"])
def test_a_correction_moves_no_outcome_and_no_target_out_of_follow_up(tmp_path, code):
    rows = [(at(-9), "VISIT"), *stay(at(0), at(9)), (at(5, 0), code), (at(5, 10), END)]
    data = write_meds(tmp_path, [(1, *row) for row in rows])
    assert motor_jax.label(data, codes=code, overrides=AT_THE_START)["observed"].to_pylist() == [True]
    dataset, shard = only_shard(data)
    assert list(map(as_time, target_events(shard, ~dataset.matching([code])).time)) == [at(5, 10)]


def test_a_death_with_a_date_alone_is_not_lost_to_a_timed_end_that_day(tmp_path):
    _, shard = only_shard(
        write_meds(tmp_path, [(1, at(0), "A"), (1, at(5, 0), "MEDS_DEATH"), (1, at(5, 10), END)])
    )
    assert as_time(shard.death[0]) == as_time(shard.follow_up_end[0]) == at(5, 10)


def test_omop_bills_wait_for_the_merged_stay_unless_observation_ends_first(tmp_path):
    (omop := tmp_path / "omop").mkdir()
    visits = [
        f"{person}{n},{person},9201,2020-01-{days}"
        for person in (1, 2)
        for n, days in enumerate(["01,2020-01-21", "05,2020-01-08"])
    ]
    for name, lines in {
        "person": ["person_id,year_of_birth", "1,1950", "2,1950"],
        "observation_period": [
            "person_id,observation_period_start_date,observation_period_end_date",
            "1,2019-01-01,2021-01-01",
            "2,2019-01-01,2020-01-11",
        ],
        "visit_occurrence": [
            "visit_occurrence_id,person_id,visit_concept_id,visit_start_date,visit_end_date",
            *visits,
        ],
        "condition_occurrence": [
            "person_id,condition_concept_id,condition_start_date,visit_occurrence_id",
            "1,77,2020-01-05,11",
            "2,77,2020-01-05,21",
        ],
    }.items():
        (omop / f"{name}.csv").write_text("\n".join(lines))
    motor_jax.convert_omop(omop, tmp_path / "data")
    assert read_meds(tmp_path / "data").filter(code="OMOP/77")["time"].to_list() == [night(20), night(10)]
    on_a_date = {
        "labels.at": "date",
        "labels.at_date": datetime.date(2019, 12, 1),
        "labels.min_history_days": 0,
    }
    assert (
        motor_jax.label(tmp_path / "data", codes="OMOP/77", overrides=on_a_date)["observed"].to_pylist()
        == [True] * 2
    )
