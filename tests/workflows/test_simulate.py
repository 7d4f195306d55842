import json

import meds
import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest

import motor_jax
from motor_jax.predictions import read_predictions
from motor_jax.records.simulator import OUTCOMES
from tests.builders import read_meds


def test_the_output_is_valid_meds(data):
    meds.DataSchema.validate(pq.read_table(data / "data/0.parquet"))
    meds.CodeMetadataSchema.validate(pq.read_table(data / "metadata/codes.parquet"))
    meds.SubjectSplitSchema.validate(pq.read_table(data / "metadata/subject_splits.parquet"))
    meds.DatasetMetadataSchema.validate(json.loads((data / "metadata/dataset.json").read_text()))
    assert set(read_meds(data)["code"]) <= set(pl.read_parquet(data / "metadata/codes.parquet")["code"])


def test_the_seed_alone_decides_the_records(tmp_path):
    for name, seed in [("a", 3), ("b", 3), ("c", 4)]:
        motor_jax.simulate(tmp_path / name, subjects=3, seed=seed)
    assert read_meds(tmp_path / "a").equals(read_meds(tmp_path / "b"))
    assert not read_meds(tmp_path / "a").equals(read_meds(tmp_path / "c"))


def test_true_hazards_predict_the_labels_events_at_high_and_low_risk(tmp_path):
    motor_jax.simulate(tmp_path / "data", subjects=12_000)
    expected, observed, high = [], [], []
    for task in OUTCOMES:
        keys, curves = read_predictions(tmp_path / f"data/simulation/{task}/true_hazard.parquet")
        rows = keys.join(
            pl.read_parquet(tmp_path / f"data/simulation/{task}/labels.parquet"),
            on=keys.columns,
            maintain_order="left",
        )
        expected.append(curves.cumulative_hazard(rows["days"].to_numpy()))
        observed.append(rows["observed"].to_numpy())
        high.append(curves.risk(365) > np.quantile(curves.risk(365), 0.8))
    expected, observed, high = map(np.concatenate, (expected, observed, high))
    for group in (high, ~high):
        assert observed[group].sum() == pytest.approx(
            expected[group].sum(), abs=3 * expected[group].sum() ** 0.5
        )
    assert observed[high].mean() > 2 * observed[~high].mean()
