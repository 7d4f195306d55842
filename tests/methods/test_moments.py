"""A risk is right for the patient who is given it, on records where flares bring both visits and the outcome."""

import datetime
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import motor_jax
from eval.care import DAYS, episodes, flares, rows
from motor_jax import MotorError
from tests.builders import at, night, write_meds

TONIGHT = night(DAYS - 1)
SUBJECTS = 6_000


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flares")
    splits = {subject: ["train", "train", "tuning", "held_out"][subject % 4] for subject in range(SUBJECTS)}
    events = flares(SUBJECTS).events
    write_meds(folder, events.clear(), splits=splits)
    for part in range(4):
        events.filter(pl.col("subject_id") * 4 // SUBJECTS == part).write_parquet(
            folder / f"data/{part}.parquet"
        )
    return folder


def fitted(data, index=None, **settings):
    overrides = {f"labels.{key}": value for key, value in settings.items()}
    labels = motor_jax.label(data, codes="OUTCOME", index=index, overrides=overrides)
    return motor_jax.fit("cox", data, labels, config="tiny")


@pytest.fixture(scope="module")
def model(clinic):
    return fitted(clinic)


@pytest.fixture(scope="module")
def at_visits(clinic):
    return fitted(clinic, at="random_visit")


@pytest.fixture
def score(tmp_path):
    def scored(model, data, **options):
        checks = motor_jax.score(model, data, tmp_path / "risks.parquet", overwrite=True, **options)
        return pl.read_parquet(tmp_path / "risks.parquet"), pl.DataFrame(checks).filter("has_drifted")[
            "check"
        ].to_list()

    return scored


def events_of(data):
    return pl.read_parquet(data / "data/*.parquet")


def test_the_default_gives_the_risk_of_an_arbitrary_day_with_no_alarm(clinic, model, score):
    risks, drifted = score(model, clinic, horizons=[30, 365])
    truth = flares(60_000, seed=1)
    for days in (30, 365):
        assert risks[f"risk_{days}d"].mean() == pytest.approx(truth.risk_after_export(days), rel=0.2)
    assert not drifted


def test_so_it_does_where_care_comes_in_episodes_and_people_leave_unannounced(score):
    simulated = episodes(SUBJECTS, leaving_a_year=0.2)
    risks, drifted = score(fitted(simulated.events), simulated.events)
    assert risks["risk_365d"].mean() == pytest.approx(1 - np.exp(-0.08), rel=0.2)
    current = np.flatnonzero((simulated.leaving_day > DAYS) & (simulated.outcome_day > DAYS))
    assert np.isin(current, risks["subject_id"]).mean() > 0.9
    assert not drifted


def test_other_nights_and_other_patients_of_the_same_kind_raise_no_alarm(clinic, model, score):
    nights = [(clinic, at(DAYS - 90 * back).date()) for back in range(1, 8)]
    nights += [(flares(size, seed=size).events, None) for size in (130, 160, 200, 400, 1_000)]
    assert [score(model, data, on=on)[1] for data, on in nights] == [[]] * len(nights)


@pytest.mark.parametrize("keeps_splits", [True, False])
def test_missing_files_are_drift(clinic, model, score, tmp_path, keeps_splits):
    data = shutil.copytree(clinic, tmp_path / "data")
    for lost in [
        "data/2.parquet",
        "data/3.parquet",
        *["metadata/subject_splits.parquet"] * (not keeps_splits),
    ]:
        (data / lost).unlink()
    drifted = score(model, data)[1]
    assert "subjects in the data" in drifted
    assert ("share of the splits file's subjects with no events" in drifted) == keeps_splits


def test_a_feed_that_stopped_and_values_that_are_blank_are_drift(model, score):
    events = flares(2_000, seed=2).events
    stopped = events.filter((pl.col("code") != "LAB/crp") | (pl.col("time") < at(DAYS - 365)))
    assert "share of subjects with an event of LAB/* in the last 30 days" in score(model, stopped)[1]
    drifted = score(model, events.with_columns(numeric_value=pl.lit(None, pl.Float32)))[1]
    assert {"median of LAB/crp", "share of subjects with a value of LAB/crp in the last 30 days"} <= set(
        drifted
    )


def came_today(data):
    today = events_of(data).filter(pl.col("time").dt.date() == TONIGHT.date(), code="VISIT")
    return set(today["subject_id"])


def test_a_model_for_visits_scores_only_that_days_and_only_if_asked(clinic, at_visits, score):
    with pytest.raises(MotorError, match=r"fitted at visits.*--visits.*labels\.at=regular"):
        score(at_visits, clinic)
    risks, _ = score(at_visits, clinic, visits=True)
    assert 20 < len(risks) <= len(came_today(clinic))
    assert set(risks["subject_id"]) <= came_today(clinic)

    keys = pl.DataFrame({"subject_id": range(SUBJECTS), "prediction_time": TONIGHT.date()})
    predicted = pl.DataFrame(motor_jax.predict(at_visits, clinic, keys, horizons=365))
    assert set(predicted.drop_nulls("risk_365d")["subject_id"]) == set(risks["subject_id"])
    assert "the model was fitted at visits, and this is another moment" in predicted["reason"]
    assert score(at_visits, clinic, index=keys)[0].drop_nulls("risk_365d").drop("reason").equals(risks)


@pytest.mark.parametrize("form", ["csv", "frame"])
def test_labels_that_have_lost_their_settings_are_judged_by_their_times(clinic, score, tmp_path, form):
    (tmp_path / "task.yaml").write_text("codes: [OUTCOME]")
    models = {}
    for rule in ("regular", "random_visit"):
        path = tmp_path / f"{rule}.csv"
        labels = pl.DataFrame(motor_jax.label(clinic, path, codes="OUTCOME", overrides={"labels.at": rule}))
        models[rule] = motor_jax.fit("cox", clinic, path if form == "csv" else labels, config="tiny")
    assert len(score(models["regular"], clinic, task=tmp_path / "task.yaml")[0]) > SUBJECTS / 2
    with pytest.raises(MotorError, match="--visits"):
        score(models["random_visit"], clinic, task=tmp_path / "task.yaml")


def test_a_model_of_the_users_own_index_needs_one(clinic, score):
    index = events_of(clinic).filter(code="DX/0").select("subject_id", prediction_time="time")
    model = fitted(clinic, index, horizon_days=30)
    with pytest.raises(MotorError, match="--index FILE"):
        score(model, clinic)
    today = index.filter(pl.col("prediction_time").dt.date() == TONIGHT.date())
    risks, _ = score(model, clinic, index=index, on=TONIGHT.date())
    assert risks["subject_id", "prediction_time"].equals(today)
    assert risks["risk_30d"].is_null().equals(risks["reason"].is_not_null(), check_names=False)
    expected = motor_jax.predict(model, clinic, today, horizons=30)["risk_30d"].to_pylist()
    assert risks["risk_30d"].to_list() == pytest.approx(expected)


def test_a_model_for_any_day_that_is_recalibrated_at_visits_is_then_for_visits(clinic, model, score):
    labels = motor_jax.label(clinic, codes="OUTCOME", overrides={"labels.at": "random_visit"})
    with pytest.raises(MotorError, match="--visits"):
        score(motor_jax.recalibrate(model, clinic, labels), clinic)


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_a_stored_model_was_fitted_at_visits(release, score, tmp_path):
    stored = Path(__file__).parents[1] / "stored" / release
    keys = pl.read_csv(stored / "keys.csv", try_parse_dates=True)
    later = keys.with_columns(pl.col("prediction_time") + datetime.timedelta(days=1))
    model = stored / "models/labels_probe"
    assert "reason" not in motor_jax.predict(model, stored / "data", keys).column_names
    assert motor_jax.predict(model, stored / "data", later)["hazards_per_day"].null_count > 0.8 * len(keys)
    (tmp_path / "task.yaml").write_text("codes: [DX/HEART.2]")
    with pytest.raises(MotorError, match="--visits"):
        score(model, stored / "data", task=tmp_path / "task.yaml")
    with pytest.raises(MotorError, match="cannot give a risk by day 365000"):
        motor_jax.predict(model, stored / "data", keys, horizons=365_000)


def test_a_gap_holds_no_risk_and_its_risk_is_never_passed_off_as_todays(clinic, score):
    model = fitted(clinic, gap_days=180)
    with pytest.raises(MotorError, match=r"labels\.gap_days=0"):
        score(model, clinic)
    keys = pl.DataFrame({"subject_id": range(SUBJECTS), "prediction_time": TONIGHT})
    predicted = pl.DataFrame(motor_jax.predict(model, clinic, keys, horizons=[180, 545])).filter(
        pl.col("reason").is_null()
    )
    assert (predicted["risk_180d_after_180d"] == 0).all()
    assert predicted["risk_545d_after_180d"].mean() == pytest.approx(
        flares(20_000).risk_after_export(365), rel=0.2
    )


def test_no_risk_is_given_far_past_the_follow_up(clinic, score):
    model = fitted(clinic, horizon_days=11, every="60d")
    assert score(model, clinic)[0].columns[-1] == "risk_11d"
    keys = pl.DataFrame({"subject_id": [0], "prediction_time": TONIGHT})
    for ask in (
        lambda: score(model, clinic, horizons=365),
        lambda: motor_jax.predict(model, clinic, keys, horizons=365),
        lambda: motor_jax.explain(model, clinic, subject=0, time=at(800), horizon=365),
    ):
        with pytest.raises(MotorError, match="at most about 11 days"):
            ask()


def test_a_model_of_the_days_after_an_operation_gives_no_risk_at_other_visits(clinic):
    events = events_of(clinic)
    index = events.filter(code="DX/0").select("subject_id", prediction_time="time")
    model = fitted(clinic, index, horizon_days=30)
    visits = events.filter(pl.col("time").dt.date() == TONIGHT.date(), code="VISIT")
    keys = visits.select("subject_id", prediction_time="time").unique()
    predicted = pl.DataFrame(motor_jax.predict(model, clinic, keys, horizons=30))
    others = predicted.filter(~pl.col("subject_id").is_in(index["subject_id"].implode()))
    assert len(others)
    assert others["risk_30d"].is_null().all()
    assert "the model was fitted at days with DX/0" in " ".join(others["reason"])
    assert predicted["risk_30d"].is_not_null().any()


def test_a_seasonal_code_raises_no_alarm_out_of_season(score):
    rng = np.random.default_rng(0)
    days = 365 * rng.integers(DAYS // 365, size=8_000) + rng.integers(270, 330, 8_000)
    events = pl.concat(
        [flares(2_000).events, rows(rng.integers(2_000, size=8_000), days * 1.0, "VACCINE/flu")]
    )
    model = fitted(events)
    assert [score(model, events, on=at(DAYS - back).date())[1] for back in (1, 120, 240)] == [[]] * 3
