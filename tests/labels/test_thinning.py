import numpy as np
import polars as pl
import pytest

from motor_jax.labels.file import read_labels
from motor_jax.labels.thinning import thinned
from tests.builders import at


def hourly(stays):
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 200, stays)
    rows = pl.DataFrame({"subject_id": np.repeat(np.arange(stays), lengths)})
    hour = pl.int_range(pl.len()).over("subject_id")
    return read_labels(
        rows.with_columns(
            prediction_time=at(0) + pl.duration(hours=hour),
            boolean_value=(pl.col("subject_id") % 10 == 0) & (hour >= pl.len().over("subject_id") - 10),
            weight=1.0 + pl.col("subject_id") % 3,
        )
    )


def test_thinned_rows_keep_every_subject_and_case_and_stand_for_all():
    labels = hourly(2_000)
    kept, weight = thinned(labels, 20_000)
    some = labels[kept]
    assert 20_000 <= len(some) <= 22_200
    assert some.observed.sum() == labels.observed.sum()
    shares = [
        np.bincount(rows.subject_ids, weights) / weights.sum()
        for rows, weights in [(some, weight), (labels, labels.weight)]
    ]
    np.testing.assert_allclose(*shares)
    assert np.average(some.observed, weights=weight) == pytest.approx(
        np.average(labels.observed, weights=labels.weight)
    )
    hours = (labels.times - labels.times.min()) / 3.6e9
    assert np.average(hours[kept], weights=weight) == pytest.approx(
        np.average(hours, weights=labels.weight), rel=0.003
    )


def test_a_few_rows_for_each_subject_are_never_thinned():
    labels = hourly(50)
    few = labels[np.flatnonzero(labels.times < labels.times.min() + 4 * 3.6e9)]
    assert len(thinned(few, 1)[0]) == len(few)
    assert len(thinned(labels, len(labels))[0]) == len(labels)
