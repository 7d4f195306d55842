import datetime

import numpy as np
import polars as pl
import pytest

import motor_jax
from eval.care import episodes, rows
from motor_jax.config.schema import RecordsConfig
from motor_jax.records.corrections import BOOKED
from motor_jax.records.dataset import Dataset
from motor_jax.records.span import abrupt_end
from tests.builders import at

LAST = 1_000


def end_of(days):
    return abrupt_end(*np.unique(days, return_counts=True))


@pytest.mark.parametrize("a_day", [1, 100])
@pytest.mark.parametrize(
    "booked",
    [[20], [14, 45, 90], np.arange(1, 15) * 24, [6_000], np.arange(10, 200, 10)],
    ids=lambda own: str(own)[:20],
)
def test_booked_visits_do_not_move_the_end_however_they_are_spaced(a_day, booked):
    days = np.random.default_rng(0).integers(LAST + 1, size=a_day * LAST)
    assert end_of([*days, LAST, *np.add(LAST, booked)]) == LAST


def test_a_full_diary_does_not_move_it_either():
    rng = np.random.default_rng(0)
    assert (
        end_of([*rng.integers(LAST + 1, size=100_000), *(LAST + 1 + rng.exponential(60, 900).astype(int))])
        == LAST
    )


@pytest.mark.parametrize("a_day", [0.1, 1, 100])
def test_an_export_with_nothing_booked_ends_on_its_last_day_even_at_a_quiet_weekend(a_day):
    for seed in range(60):
        rng = np.random.default_rng(seed)
        days = rng.integers(LAST + seed % 7, size=int(a_day * LAST))
        assert end_of(days[(days % 7 < 5) | (rng.random(len(days)) < 0.03)]) is None


@pytest.mark.parametrize("mean_days", [2, 2_000])
def test_records_that_thin_out_slowly_have_no_abrupt_end(mean_days):
    assert end_of(np.random.default_rng(0).exponential(mean_days, 100_000).astype(int)) is None


def test_booked_visits_change_no_label_and_are_counted():
    events = episodes(1_000, days=LAST).events
    booked = pl.concat([events, rows(np.arange(14), LAST + 24.0 * np.arange(1, 15), "VISIT")])
    assert motor_jax.label(booked, codes="OUTCOME").equals(motor_jax.label(events, codes="OUTCOME"))
    dataset = Dataset(booked, RecordsConfig())
    assert dataset.last_day == at(LAST - 1).date()
    assert sum(shard.counts[BOOKED] for shard in dataset.shards()) == 14


def test_history_from_before_the_records_begin_is_no_time_at_risk():
    events = flat = episodes(1_000, days=LAST).events
    births = events.filter(code="MEDS_BIRTH").with_columns(code=pl.lit("SEX/F"))
    recalled = rows(np.arange(300), -np.random.default_rng(0).uniform(800, 9_000, 300), "APPENDECTOMY")
    events = pl.concat([flat, births, recalled])
    labels = pl.DataFrame(motor_jax.label(events, codes="OUTCOME"))
    first = flat.filter(pl.col("code") != "MEDS_BIRTH").group_by("subject_id").agg(pl.col("time").min())
    assert labels.join(first, "subject_id").select(
        pl.col("prediction_time") - pl.col("time")
    ).min().item() >= datetime.timedelta(0)


def steady(days, a_day, code):
    rng = np.random.default_rng(len(code))
    return rows(rng.integers(500, size=days * a_day), rng.integers(days, size=days * a_day) * 1.0, code)


@pytest.mark.parametrize("days_ago", [20, 365])
@pytest.mark.parametrize("booked", [0, 14])
def test_a_large_feed_that_stops_does_not_end_the_data(days_ago, booked):
    diary = rows(np.arange(booked), LAST + 24.0 * np.arange(1, booked + 1), "DX/1")
    events = pl.concat([steady(LAST, 10, "DX/1"), steady(LAST - days_ago, 100, "LAB/1"), diary])
    assert Dataset(events, RecordsConfig()).last_day == at(LAST - 1).date()


@pytest.mark.parametrize("hazard_a_day", [3e-4, 5e-6])
def test_the_end_of_enrolment_is_not_the_end_of_a_study(hazard_a_day):
    rng = np.random.default_rng(0)
    subjects = np.arange(1_500)
    entry = rng.integers(LAST, size=len(subjects)) * 1.0
    onset = np.ceil(rng.exponential(1 / hazard_a_day, len(subjects)))
    is_case = onset <= LAST
    events = [rows(subjects, entry, code) for code in ["OBSERVATION_START", *(f"LAB/{n}" for n in range(20))]]
    events += [rows(subjects, entry + LAST, "OBSERVATION_END")]
    events += [rows(subjects[is_case], (entry + onset)[is_case], "OUTCOME")]
    settings = {"at": "first_visit", "min_history_days": 0, "yes_no": True, "horizon_days": 730}
    overrides = {f"labels.{key}": value for key, value in settings.items()}
    assert len(motor_jax.label(pl.concat(events), codes="OUTCOME", overrides=overrides)) == len(subjects)
