import datetime

import numpy as np
import polars as pl
import pytest

import motor_jax
from eval.care import flares
from motor_jax import MotorError
from motor_jax.labels.file import read_labels
from motor_jax.records.splits import hash_split
from tests.builders import at, events_table

START, END = "OBSERVATION_START", "OBSERVATION_END"


def label(events, **settings):
    overrides = {f"labels.{key}": value for key, value in settings.items()}
    return read_labels(motor_jax.label(events, codes="OUTCOME", overrides=overrides))


def spacing(labels):
    return labels.definition["labels"]["every"]


@pytest.mark.parametrize(("every", "hours"), [("90min", 1.5), ("6h", 6), (0.25, 6), ("0.25d", 6)])
def test_a_short_spacing_counts_from_entry_and_stops_at_the_outcome(every, hours):
    events = events_table([(1, at(0, 7), START), (1, at(1, 8), "OUTCOME"), (1, at(3, 7), END)])
    times = label(events, every=every, min_history_days=0).table["prediction_time"].to_list()
    assert times == [at(0, 7) + datetime.timedelta(hours=hour) for hour in np.arange(0, 25, hours).tolist()]


def test_the_times_take_no_account_of_visits_or_of_the_outcome():
    events = flares(300).events
    whole = label(events, every="30d", min_history_days=0).table
    bare = events.filter(pl.col("code").is_in([START, END]) | (pl.col("subject_id") == 0))
    bare = pl.concat([bare, events_table([(0, at(2_000), "OUTCOME")]).drop("text_value")])
    every = label(bare, every="30d", min_history_days=0).table
    assert (
        whole.join(every, ["subject_id", "prediction_time"], "anti")
        .filter(pl.col("subject_id") > 0)
        .is_empty()
    )
    steps = every.select(pl.col("prediction_time").diff().over("subject_id")).to_series().drop_nulls()
    assert set(steps) == {datetime.timedelta(days=30)}
    assert set(whole["weight"]) == {1}


def test_the_default_keeps_most_cases_and_follows_the_training_split_alone():
    events = flares(6_000).events
    labels = label(events)
    assert labels.cases > 0.75 * label(events, every="7d").cases
    assert len(labels) < 3 * labels.subjects_among()
    assert spacing(label(events.filter(pl.col("subject_id") < 500))) < spacing(labels) / 2
    others = [subject for subject in range(6_000) if hash_split(subject)]
    assert spacing(
        label(events.filter(~pl.col("subject_id").is_in(others) | (pl.col("code") != "OUTCOME")))
    ) == spacing(labels)
    assert spacing(label(events, horizon_days=30)) < spacing(labels) / 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"every": "6 hrs"}, "with a unit, as in 90min"),
        ({"every": "0h"}, "labels.every cannot be"),
        ({"every": "1y", "at": "first_visit"}, "spaces the times of labels.at=regular"),
        ({"every": "1min"}, "the limit is 100,000"),
    ],
)
def test_a_spacing_that_cannot_be_meant_is_refused(settings, message):
    with pytest.raises(MotorError, match=message):
        label(flares(20).events, **settings)


def test_by_default_the_first_hours_of_every_stay_have_a_row():
    rng = np.random.default_rng(0)
    stays = range(3_000)
    ends = [at(0) + datetime.timedelta(hours=2 + hours) for hours in rng.exponential(72, len(stays))]
    events = [(n, *row) for n in stays for row in [(at(0), START), (at(0, 13), "HR"), (ends[n], END)]]
    events += [(n, ends[n], "OUTCOME") for n in stays[::9]]
    labels = label(events_table(events), min_history_days=0)
    assert np.count_nonzero(labels.times == labels.times.min()) == len(stays)


def test_a_washout_does_not_count_the_time_before_entry():
    people = [(1, at(-900), "DX"), (1, at(0), START), (2, at(-900), START)]
    people += [(n, at(day), code) for n in (1, 2) for day, code in [(200, "OUTCOME"), (300, END)]]
    labels = label(events_table(people), at="date", at_date=at(61).date(), washout_days=365)
    assert labels.subject_ids.tolist() == [2]
