"""Under known hazards, labels hold as many outcomes as they should: for every rule of times and of follow-up."""

import datetime
from itertools import product

import numpy as np
import polars as pl
import pytest

import motor_jax
from eval.care import episodes
from motor_jax import MotorError
from motor_jax.config.loading import load_config
from motor_jax.config.schema import RecordsConfig
from motor_jax.labels.scan import one_outcome, scan
from motor_jax.labels.task import Task
from motor_jax.records.dataset import Dataset
from tests.builders import EPOCH, write_meds

YEAR = 365.25
SUBJECTS = 30_000
DAYS = 2_922
OUTCOME = 0.08 / YEAR
DEATH = 0.06 / YEAR
LEAVING = 0.15 / YEAR
# the hazard of the outcome, and the factor on visits, in an illness before it
ONCE_ILL = 2 / YEAR
MORE_VISITS = 3
RULES = {
    "regular": {},
    "random_visit": {"labels.at": "random_visit"},
    "first_visit": {"labels.at": "first_visit"},
    "every_visit": {"labels.at": "every_visit"},
    "date": {"labels.at": "date", "labels.at_date": "2023-06-01"},
    "code": {"labels.at": "code", "labels.at_codes": "TEST", "labels.min_history_days": 0},
}


def simulate(folder, visits_a_year, leaving, is_stated, has_illness, deaths_known_for_ever=False):
    """Returns the day on which each subject falls ill. Nothing is recorded after a subject has left."""
    rng = np.random.default_rng(0)
    everyone = np.arange(SUBJECTS)
    entry = rng.uniform(0, 2 * YEAR, SUBJECTS)
    ill, death, leaves = (
        entry + rng.exponential(1 / rate, SUBJECTS) for rate in (OUTCOME, DEATH, leaving or 1e-12)
    )
    outcome = ill + has_illness * rng.exponential(1 / ONCE_ILL, SUBJECTS)
    end = np.min([death, leaves, np.full(SUBJECTS, DAYS)], axis=0)

    def visits(start, stop, factor):
        rate = factor * visits_a_year / YEAR
        subject = np.repeat(everyone, rng.poisson(rate * np.maximum(stop - start, 0)))
        return subject, rng.uniform(start[subject], stop[subject])

    def rows(subject, day, code):
        time = np.datetime64(EPOCH, "us") + (day * 86_400e6).astype("timedelta64[us]")
        return pl.DataFrame({"subject_id": subject, "time": time, "code": code})

    subject, day = visits(entry, end, 1)
    died = death <= (DAYS if deaths_known_for_ever else end)
    parts = [
        rows(everyone, entry, "VISIT"),
        rows(subject, day, np.where(rng.random(len(day)) < 0.3, "TEST", "VISIT")),
        rows(*visits(ill, np.minimum(outcome, end), MORE_VISITS - 1), "VISIT"),
        rows(everyone[outcome < end], outcome[outcome < end], "OUTCOME"),
        rows(everyone[died], death[died], "MEDS_DEATH"),
    ]
    write_meds(folder, pl.concat([*parts, rows(everyone, end, "OBSERVATION_END")] if is_stated else parts))
    return ill if has_illness else None


def observed_over_expected(labels, code, ill, horizon):
    start = ((labels["prediction_time"] - EPOCH) / datetime.timedelta(1)).to_numpy()
    days = np.minimum(labels["days"].to_numpy(), horizon)
    if code == "MEDS_DEATH" or ill is None:
        expected = days * (DEATH if code == "MEDS_DEATH" else OUTCOME)
    else:
        expected = ONCE_ILL * np.maximum(start + days - np.maximum(start, ill[labels["subject_id"]]), 0)
    weight = labels["weight"].to_numpy() if "weight" in labels else np.ones(len(labels))
    return weight @ (labels["observed"] & (labels["days"] <= horizon)).to_numpy() / (weight @ expected)


def labels_by_rule(folder):
    """One data set serves them all, as it takes most of the time to index it and to infer follow-up."""
    defaults = load_config(None)
    dataset = Dataset(folder, defaults.records)
    for code, rule in product(("OUTCOME", "MEDS_DEATH"), RULES):
        of_code = one_outcome(dataset.matching([code]))
        labels, _ = scan(dataset, Task(code, [code]), defaults.updated(RULES[rule]), of_code).labels()
        yield code, rule, labels


@pytest.mark.parametrize(
    ("visits_a_year", "leaving", "is_stated", "has_illness"),
    [
        (1, LEAVING, True, False),
        (1, 0, True, True),
        (1, 0, False, False),
        (1, LEAVING, False, False),
        (4, 0, False, True),
        (4, LEAVING, False, False),
    ],
)
def test_observed_over_expected(tmp_path, visits_a_year, leaving, is_stated, has_illness):
    ill = simulate(tmp_path, visits_a_year, leaving, is_stated, has_illness)
    found = {
        (code, rule, horizon): float(observed_over_expected(labels, code, ill, horizon))
        for code, rule, labels in labels_by_rule(tmp_path)
        for horizon in (YEAR, np.inf)
    }
    assert found == pytest.approx(dict.fromkeys(found, 1), abs=0.1 if is_stated else 0.15)


def rate(labels, horizon):
    weight = labels["weight"].to_numpy() if "weight" in labels else np.ones(len(labels))
    days = labels["days"].to_numpy()
    return weight @ (labels["observed"].to_numpy() & (days <= horizon)) / (weight @ np.minimum(days, horizon))


def test_inferred_ends_give_the_rates_of_the_true_ones_where_illness_brings_visits(tmp_path):
    """The hidden illness of someone who has left goes on, so it is no measure of the time that is inferred for them."""
    for is_stated in (False, True):
        simulate(tmp_path / str(is_stated), 1, LEAVING, is_stated, True)
    both = zip(labels_by_rule(tmp_path / "False"), labels_by_rule(tmp_path / "True"), strict=True)
    for (*_, inferred), (*_, true) in both:
        for horizon in (YEAR, np.inf):
            assert rate(inferred, horizon) / rate(true, horizon) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("care", [{}, {"shape": 1}, {"lasting": 180, "visits": 7}], ids=str)
@pytest.mark.parametrize("leaving_a_year", [0, 0.15])
def test_care_in_episodes_gives_the_true_hazard_and_keeps_the_current_patients(care, leaving_a_year):
    simulated = episodes(8_000, leaving_a_year=leaving_a_year, **care)
    labels = pl.DataFrame(motor_jax.label(simulated.events, codes="OUTCOME"))
    assert [rate(labels, days) / OUTCOME for days in (YEAR, np.inf)] == pytest.approx([1, 1], abs=0.15)
    (shard,) = Dataset(simulated.events, RecordsConfig()).shards()
    assert np.mean(shard.presence[simulated.leaving_day > 2_190] >= 0.1) > 0.9


def test_an_inferred_end_gives_the_true_hazard_after_a_long_silence_too():
    events = episodes(20_000, leaving_a_year=0.3).events
    labels = pl.DataFrame(motor_jax.label(events, codes="OUTCOME", overrides={"labels.every": 90}))
    with_last = labels.join_asof(
        events, left_on="prediction_time", right_on="time", by="subject_id", check_sortedness=False
    )
    silent = with_last.filter(pl.col("prediction_time") - pl.col("time") > datetime.timedelta(days=540))
    assert rate(silent, YEAR) / OUTCOME == pytest.approx(1, abs=0.15)


def test_deaths_that_are_known_after_leaving_need_a_setting_as_the_outcome_and_compete_without(tmp_path):
    simulate(tmp_path, 1, LEAVING, False, False, deaths_known_for_ever=True)
    with pytest.raises(MotorError, match="follow_up_days_after_last_event to how long deaths are known"):
        motor_jax.label(tmp_path, tmp_path / "a.parquet", codes="MEDS_DEATH")
    known = {"records.follow_up_days_after_last_event": 36_500, "records.follow_up_end_date": "2027-12-31"}
    labels = pl.DataFrame(
        motor_jax.label(tmp_path, tmp_path / "b.parquet", codes="MEDS_DEATH", overrides=known)
    )
    assert observed_over_expected(labels, "MEDS_DEATH", None, np.inf) == pytest.approx(1, abs=0.1)
    labels = pl.DataFrame(motor_jax.label(tmp_path, tmp_path / "c.parquet", codes="OUTCOME"))
    assert observed_over_expected(labels, "OUTCOME", None, np.inf) == pytest.approx(1, abs=0.15)
    competing = labels.with_columns(observed="competing")
    assert observed_over_expected(competing, "MEDS_DEATH", None, np.inf) == pytest.approx(1, abs=0.15)


def test_the_papers_form_of_a_random_visit_favours_visits_near_death(tmp_path):
    simulate(tmp_path, 4, 0, True, False)
    paper = {"labels.at": "random_visit", "labels.weighted": False}
    labels = pl.DataFrame(
        motor_jax.label(tmp_path, tmp_path / "l.parquet", codes="MEDS_DEATH", overrides=paper)
    )
    assert observed_over_expected(labels, "MEDS_DEATH", None, YEAR) > 2
