import datetime

import numpy as np
import polars as pl
import pytest
import yaml

import motor_jax
from eval.care import flares
from motor_jax import MotorError
from motor_jax.labels.file import read_labels
from tests.builders import SHARED, at, needs_shared, write_meds

AT_INDEX = {"at": "code", "at_codes": ["INDEX"], "min_history_days": 0}


def subject(number, *events, born=1970, end=1_000):
    rows = [
        (datetime.datetime(born, 4, 10), "MEDS_BIRTH"),
        (at(0), "VISIT"),
        (at(100), "INDEX"),
        (at(end), "OBSERVATION_END"),
    ]
    return [(number, *row) for row in [*rows, *((at(day), *rest) for day, *rest in events)]]


def label(tmp_path, subjects, labels=None, **task):
    splits = {own[0][0]: "train" for own in subjects}
    data = write_meds(tmp_path / "data", [row for own in subjects for row in own], splits=splits)
    (tmp_path / "task.yaml").write_text(
        yaml.safe_dump({"codes": ["X"], "labels": AT_INDEX | (labels or {})} | task)
    )
    motor_jax.label(data, tmp_path / "labels.parquet", task=tmp_path / "task.yaml")
    return read_labels(tmp_path / "labels.parquet")


def outcomes(labels):
    return labels.table.select("subject_id", "days", "observed").rows()


def test_age_limits_count_whole_years_from_the_birthday(tmp_path):
    assert at(100).date() == datetime.date(2020, 4, 10)
    people = [subject(age, (200, "X"), born=2020 - age) for age in (17, 18, 65, 66)] + [subject(1)[1:]]
    labels = label(tmp_path, people, {"min_age_years": 18, "max_age_years": 65})
    assert labels.subject_ids.tolist() == [18, 65]
    reasons = ("of unknown age", "younger than 18", "older than 65")
    assert [labels.facts["attrition"][f"subjects {reason}"] for reason in reasons] == [1, 1, 1]


def test_required_and_excluded_codes_look_back_within_their_window_and_never_ahead(tmp_path):
    people = [
        subject(1, (70, "A"), (200, "X")),
        subject(2, (69, "A")),
        subject(3, (101, "A")),
        subject(4, (100, "A"), (5, "LAB", 9.0)),
        subject(5, (100, "A"), (5, "LAB", 1.0), (101, "LAB", 9.0)),
    ]
    labels = label(
        tmp_path, people, requires=[{"codes": ["A"], "within_days": 30}], excludes=[{"values": ["LAB > 5"]}]
    )
    assert labels.subject_ids.tolist() == [1, 5]
    assert labels.facts["attrition"]["subjects without A in the 30 days up to then"] == 2
    assert labels.facts["attrition"]["subjects with LAB > 5 by then"] == 1


def test_a_gap_and_a_horizon_bound_the_time_at_risk(tmp_path):
    people = [subject(n, (day, "X")) for n, day in enumerate([130, 131, 465, 466])] + [subject(9, end=120)]
    people.append(subject(10, (600, "MEDS_DEATH"), end=600))
    labels = label(tmp_path, people, {"gap_days": 30, "horizon_days": 365})
    assert outcomes(labels) == [(1, 31, True), (2, 365, True), (3, 365, False), (10, 365, False)]
    assert not labels.competing.any()


def test_a_recurring_outcome_is_predicted_at_every_code_outside_its_washout(tmp_path):
    people = [subject(1, (50, "X"), (110, "X"), (120, "INDEX"), (300, "INDEX"), (400, "X"))]
    labels = label(tmp_path, people, {"at": "every_code", "washout_days": 30}, recurs=True)
    assert outcomes(labels) == [(1, 10, True), (1, 100, True)]
    assert labels.facts["attrition"]["candidate times"] == 3


def test_a_confirmed_outcome_is_dated_at_its_second_code_and_a_first_excludes_while_it_can_be_confirmed(
    tmp_path,
):
    people = [
        subject(1, (90, "X"), (120, "X")),
        subject(5, (110, "X"), (120, "X")),
        subject(6, (39, "X"), (120, "X"), (130, "X")),
        subject(7, (40, "X")),
        subject(2, (200, "X"), (200, "X"), (300, "X")),
        subject(3, (80, "X"), (90, "X")),
        subject(4, (300, "MEDS_DEATH"), end=300),
    ]
    labels = label(tmp_path, people, confirm_within_days=60, codes=["X", "MEDS_DEATH"])
    assert outcomes(labels) == [(2, 900, False), (4, 200, True), (5, 20, True), (6, 30, True)]
    assert labels.facts["attrition"]["prediction times with a first code that awaits confirmation"] == 2
    assert labels.facts["includes_death"]
    assert not labels.competing.any()


def test_no_rule_looks_ahead(tmp_path):
    """Whatever happens after the index, the same people are in the cohort."""
    rng = np.random.default_rng(0)
    task = {"requires": ["A"], "excludes": [{"codes": ["B"], "within_days": 40}], "confirm_within_days": 20}
    past = [[(int(day), str(rng.choice(list("ABX")))) for day in rng.integers(1, 100, 4)] for _ in range(60)]
    cohorts = []
    for name in "ab":
        future = [
            [(int(day), str(rng.choice(list("ABX")))) for day in rng.integers(101, 200, 4)] for _ in past
        ]
        people = [subject(n, *own, *later) for n, (own, later) in enumerate(zip(past, future, strict=True))]
        cohorts.append(label(tmp_path / name, people, {"washout_days": 10}, **task).subject_ids.tolist())
    assert cohorts[0] == cohorts[1]
    assert 5 < len(cohorts[0]) < 50


def test_yes_no_labels_have_the_true_share_though_many_leave_early(tmp_path):
    rng = np.random.default_rng(0)
    onset, leaves = 101 + rng.exponential(400, (2, 4_000)).astype(int)
    people = [
        subject(n, *[(int(onset[n]), "X")] * int(onset[n] <= end), end=int(end))
        for n, end in enumerate(leaves)
    ]
    labels = label(tmp_path, people, {"horizon_days": 300, "yes_no": True})
    truth = 1 - np.exp(-300 / 400)
    assert np.average(labels.observed, weights=labels.weight) == pytest.approx(truth, abs=0.02)
    assert labels.observed.mean() > truth + 0.08


def test_no_yes_no_label_has_a_horizon_past_the_export_so_a_new_code_tells_nothing():
    events = flares(3_000).events
    settings = {"labels.horizon_days": 365, "labels.yes_no": True, "labels.every": "90d"}
    labels = pl.DataFrame(motor_jax.label(events, codes="OUTCOME", overrides=settings))
    last = events["time"].max() - datetime.timedelta(days=364)
    assert last - datetime.timedelta(days=3) < labels["prediction_time"].max() < last
    late = labels.filter(pl.col("prediction_time") > last - datetime.timedelta(days=365))
    assert late["boolean_value"].mean() == pytest.approx(labels["boolean_value"].mean(), rel=0.2)


def test_a_washout_needs_unbroken_observation(tmp_path):
    periods = [(0, "OBSERVATION_START"), (20, "OBSERVATION_END")]
    people = [
        subject(n, *periods, (day, "OBSERVATION_START"), (200, "X")) for n, day in [(1, 90), (2, 60), (3, 30)]
    ]
    assert label(tmp_path, people, {"washout_days": 40}).subject_ids.tolist() == [2, 3]


def test_an_index_keeps_the_history_that_a_settings_file_asks_for(tmp_path):
    data = write_meds(tmp_path / "data", subject(1, (900, "X")))
    index = pl.DataFrame({"subject_id": [1, 1], "prediction_time": [at(10), at(400)]})
    (tmp_path / "settings.yaml").write_text("labels: {min_history_days: 365}")
    assert len(motor_jax.label(data, codes="X", index=index, config=tmp_path / "settings.yaml")) == 1
    assert len(motor_jax.label(data, codes="X", index=index, config="small")) == 2


def test_outcomes_are_attached_to_the_users_own_index_dates(tmp_path):
    events = pl.read_parquet(
        write_meds(tmp_path / "d", subject(1, (50, "X")) + subject(2, (9, "X"))) / "data/*"
    )
    index = pl.DataFrame({"subject_id": [2, 1, 1], "prediction_time": [at(10), at(20), at(10)]})
    labels = motor_jax.label(events, codes="X", index=index)
    assert labels.select(["subject_id", "days"]).to_pydict() == {"subject_id": [1, 1], "days": [40, 30]}


def test_readmission_runs_from_each_discharge_alive(tmp_path):
    stays = [
        (10, "HOSPITAL_ADMISSION"),
        (12, "HOSPITAL_DISCHARGE"),
        (30, "HOSPITAL_ADMISSION"),
        (35, "HOSPITAL_DISCHARGE"),
    ]
    died = [(2, at(35, 20), "MEDS_DEATH")]
    data = write_meds(
        tmp_path / "d", subject(1, *stays) + [row for row in subject(2, *stays) if row[1] < at(36)] + died
    )
    labels = read_labels(motor_jax.label(data, task="readmission"))
    assert outcomes(labels) == [(1, 18, True), (1, 965, False), (2, 18, True)]


@needs_shared
def test_readmission_on_the_mimic_demo():
    labels = read_labels(motor_jax.label(SHARED / "data/mimic_demo_meds", task="readmission"))
    assert (len(labels), (labels.observed & (labels.days <= 30)).sum()) == (257, 50)


def test_each_outcome_gets_the_labels_that_it_would_get_alone(data, tmp_path):
    listed = pl.DataFrame(motor_jax.label(data, tmp_path / "each", each="ICD10CM/???", min_events=25))
    assert 1 < len(listed) == len(list((tmp_path / "each").glob("*.parquet")))
    assert listed["cases_in_train"].min() >= 25
    for code, file in listed.select("code", "file").head(2).rows():
        assert pl.read_parquet(tmp_path / "each" / file).equals(
            pl.DataFrame(motor_jax.label(data, codes=code))
        )
    with pytest.raises(MotorError, match="Lower --min-events"):
        motor_jax.label(data, tmp_path / "none", each="ICD10CM/???", min_events=10_000)


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({"requires": [{"codes": ["X"], "days": 3}]}, "in requires: unknown key days"),
        ({"excludes": [{"within_days": 3}]}, "in excludes: needs `codes`"),
        ({"excludes": ["Y"]}, "no code .* matches Y"),
        ({"confirm_within_days": True}, "must be a number of days"),
        ({"labels": {"yes_no": True}}, "needs labels.horizon_days"),
    ],
)
def test_a_mistaken_rule_is_refused(tmp_path, task, message):
    with pytest.raises(MotorError, match=message):
        label(tmp_path, [subject(1, (200, "X"))], **task)
