import datetime
import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import motor_jax
from motor_jax import MotorError
from motor_jax.methods.profile import Distribution
from tests.builders import at, night, read_meds, rewrite_meds, run_here, write_meds

DAY = 400
DATE = at(DAY).date()
TASK = """
codes: [DIABETES]
excludes: [INSULIN]
labels: {at: date, at_date: 2021-02-04, min_history_days: 100, min_age_years: 18, horizon_days: 200}
"""
PEOPLE = {  # each with what sets them apart
    9001: [],
    9002: [(at(DAY + 1), "DIABETES")],
    9003: [(at(DAY + 1), "MEDS_DEATH")],
    9004: [(at(DAY), "DIABETES")],
    9005: [(at(DAY), "MEDS_DEATH")],
    9006: [(at(DAY - 1), "OBSERVATION_END")],
    9007: [(at(DAY + 1), "OBSERVATION_START")],
    9008: [(at(DAY - 50), "OBSERVATION_START")],
    9009: [(at(10), "INSULIN")],
    9010: [(at(-1_000), "MEDS_BIRTH")],
}


def record(subject, particulars, rng):
    usual = {
        "MEDS_BIRTH": at(-int(rng.integers(8_000, 30_000))),
        "OBSERVATION_START": at(0),
        "OBSERVATION_END": at(700),
    }
    rows = [
        (subject, time, code) for code, time in (usual | {code: time for time, code in particulars}).items()
    ]
    entry = next(time for _, time, code in rows if code == "OBSERVATION_START")
    glucose = rng.normal(100, 15)
    for day in rng.integers(40, size=3).tolist():
        rows += [(subject, entry + datetime.timedelta(days=day), "GLUCOSE", round(glucose + rng.normal()))]
    rows += [(subject, at(int(day)), "VISIT") for day in rng.integers(700, size=8) if at(int(day)) > entry]
    onset = DAY + 2 + rng.exponential(900 * np.exp((100 - glucose) / 15))
    return rows + [(subject, at(int(onset)), "DIABETES")] * bool(onset < 700 and subject not in PEOPLE)


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clinic")
    rng = np.random.default_rng(0)
    people = {subject: [] for subject in range(1_500)} | PEOPLE
    write_meds(
        folder / "data",
        [row for subject, particulars in people.items() for row in record(subject, particulars, rng)],
    )
    (folder / "task.yaml").write_text(TASK)
    motor_jax.label(folder / "data", folder / "labels.parquet", task=folder / "task.yaml")
    motor_jax.fit("cox", folder / "data", folder / "labels.parquet", folder / "model", config="tiny")
    return folder


def scored(clinic, out, data=None, model=None, **options):
    checks = motor_jax.score(
        model or clinic / "model", data or clinic / "data", out, **{"on": DATE} | options
    )
    return pl.read_parquet(out).sort("subject_id"), pl.DataFrame(checks)


def test_those_scored_are_the_cohort_of_that_day_with_the_risks_that_predict_gives(
    clinic, tmp_path, monkeypatch
):
    monkeypatch.setattr("motor_jax.records.index.SHARD_EVENTS", 5_000)
    risks, checks = scored(clinic, tmp_path / "risks.parquet")
    assert risks.filter(pl.col("subject_id") > 9_000)["subject_id"].to_list() == [9001, 9002, 9003]
    labels = pl.read_parquet(clinic / "labels.parquet")
    assert risks["subject_id", "prediction_time"].equals(labels["subject_id", "prediction_time"])
    expected = motor_jax.predict(clinic / "model", clinic / "data", labels, split="all", horizons=200)
    assert_allclose(risks["risk_200d"], expected["risk_200d"], rtol=1e-6)
    assert len(checks) == 7
    assert not checks["has_drifted"].any()


def test_predict_gives_no_risk_and_the_reason_to_someone_whom_the_model_is_not_for(clinic):
    keys = pl.DataFrame({"subject_id": [9002, 9004, 9009, 9010], "prediction_time": night(DAY)})
    rows = motor_jax.predict(clinic / "model", clinic / "data", keys, horizons=200).to_pylist()
    assert [row["risk_200d"] is None for row in rows] == [False, True, True, True]
    assert [row["reason"].removeprefix("the model is not for subjects ") for row in rows[1:]] == [
        *("who have already had the outcome", "with INSULIN by then", "younger than 18")
    ]
    with pytest.raises(MotorError, match="already had the outcome"):
        motor_jax.explain(clinic / "model", clinic / "data", subject=9004, time=DATE)


def changed(clinic, folder, **columns):
    return rewrite_meds(clinic / "data", folder, read_meds(clinic / "data").with_columns(**columns))


def test_the_cohort_is_found_through_a_map(clinic, tmp_path):
    pairs = {"T2DM": "DIABETES", "GLARGINE": "INSULIN"}
    data = changed(clinic, tmp_path / "data", code=pl.col("code").replace(list(pairs.values()), list(pairs)))
    code_map = pl.DataFrame({"code": list(pairs), "to_code": list(pairs.values())})
    there, _ = scored(clinic, tmp_path / "there.parquet", data, code_map=code_map)
    assert there.equals(scored(clinic, tmp_path / "here.parquet")[0])


def test_drift_in_values_and_risks_has_its_exit_status_and_the_risks_are_still_written(
    clinic, tmp_path, capsys
):
    data = changed(clinic, tmp_path / "data", numeric_value=pl.col("numeric_value") * 1.2)
    with pytest.raises(SystemExit, match="3"):
        run_here("score", clinic / "model", data, tmp_path / "risks.csv", "--on", DATE, "--json")
    drifted = [check["check"][:17] for check in json.loads(capsys.readouterr().out) if check["has_drifted"]]
    assert drifted == ["median of GLUCOSE", "median risk by da"]
    assert len(pl.read_csv(tmp_path / "risks.csv")) == 1_503


def test_codes_that_changed_last_week_show_though_they_are_few_in_all(clinic, tmp_path):
    is_new = (pl.col("code") == "VISIT") & (pl.col("time") > at(DAY - 7))
    data = changed(
        clinic, tmp_path / "data", code=pl.when(is_new).then(pl.lit("ENCOUNTER")).otherwise("code")
    )
    _, checks = scored(clinic, tmp_path / "risks.parquet", data)
    assert checks.filter("has_drifted")["check", "codes"].rows() == [
        ("share of events in the last 30 days with unknown codes", "ENCOUNTER")
    ]


def test_records_that_the_model_cannot_read_leave_no_file(clinic, tmp_path):
    data = changed(clinic, tmp_path / "data", code=pl.col("code").replace(["VISIT", "GLUCOSE"], ["A", "B"]))
    with pytest.raises(MotorError, match="motor map"):
        scored(clinic, tmp_path / "risks.parquet", data)
    assert not (tmp_path / "risks.parquet").exists()


def test_a_day_with_nobody_has_the_columns_and_a_stale_export_is_refused(clinic, tmp_path):
    risks, _ = scored(clinic, tmp_path / "early.parquet", on=at(-5).date())
    assert (len(risks), risks.columns) == (0, ["subject_id", "prediction_time", "risk_200d"])
    last, _ = scored(clinic, tmp_path / "last.parquet", on=None)
    assert set(last["prediction_time"]) == {night(700)}
    assert scored(clinic, tmp_path / "next.parquet", on=at(701).date())[0]["subject_id"].equals(
        last["subject_id"]
    )
    with pytest.raises(MotorError, match="Export it again"):
        scored(clinic, tmp_path / "late.parquet", on=at(800).date())


def test_a_model_that_does_not_know_its_task_must_be_told(clinic, tmp_path):
    labels = pl.read_parquet(clinic / "labels.parquet")
    model = motor_jax.fit("cox", clinic / "data", labels, config="tiny")
    with pytest.raises(MotorError, match="--task"):
        scored(clinic, tmp_path / "risks.parquet", model=model)
    told, _ = scored(clinic, tmp_path / "risks.parquet", model=model, task=clinic / "task.yaml")
    assert told["subject_id"].equals(labels["subject_id"])


def test_a_model_that_predicts_at_an_event_scores_that_days_events(clinic, tmp_path):
    (tmp_path / "task.yaml").write_text("codes: [DIABETES]\nlabels: {at: every_code, at_codes: [VISIT]}")
    risks, _ = scored(clinic, tmp_path / "risks.parquet", task=tmp_path / "task.yaml")
    visits = read_meds(clinic / "data").filter(pl.col("subject_id") < 9_000, code="VISIT", time=at(DAY))
    assert set(risks.filter(pl.col("subject_id") < 9_000)["subject_id"]) == set(visits["subject_id"]) != set()
    assert set(risks["prediction_time"]) == {at(DAY)}


def test_with_no_stated_ends_those_long_silent_have_left(clinic, tmp_path):
    rng = np.random.default_rng(0)
    left = {subject: 700 if subject % 2 else rng.integers(100, 300) for subject in range(400)}
    rows = [
        (subject, at(int(day)), "VISIT")
        for subject, end in left.items()
        for day in rng.integers(end, size=end // 20)
    ]
    data = write_meds(tmp_path / "data", rows + [(subject, at(-9_000), "MEDS_BIRTH") for subject in left])
    risks, _ = scored(clinic, tmp_path / "risks.parquet", data, on=None)
    stayed = risks["subject_id"] % 2 == 1
    assert stayed.sum() >= 198
    assert (~stayed).sum() <= 2


def test_instability_is_the_published_index_less_chance():
    then = Distribution([0.0], [0.5, 0.5], 0.0, 10**9)
    expected = 0.3 * np.log(0.8 / 0.5) - 0.3 * np.log(0.2 / 0.5)
    assert then.instability(np.array([-1, 1]), np.array([2e8, 8e8])) == pytest.approx(expected)
    rng = np.random.default_rng(0)
    ones = np.ones(100)
    alike = [
        Distribution.of(rng.normal(size=100), ones, 100).instability(rng.normal(size=100), ones)
        for _ in range(200)
    ]
    assert np.mean(np.array(alike) > 0.25) < 0.03
