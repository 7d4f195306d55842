import json

import meds
import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest

import motor_jax
from motor_jax.predictions.file import read_predictions
from motor_jax.simulation.simulator import OUTCOMES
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
    expected = []
    observed = []
    high = []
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


def test_other_habits_change_the_records_and_not_the_outcomes(tmp_path):
    records = {}
    for name in ("plain", "drift", "other_site"):
        motor_jax.simulate(tmp_path / name, subjects=1_500, **{name: True} if name != "plain" else {})
        records[name] = read_meds(tmp_path / name)
        outcomes = [
            own.filter(pl.col("code").str.contains("ICD|MEDS|OBS"))
            for own in (records[name], records["plain"])
        ]
        assert outcomes[0].equals(outcomes[1])
    kinds = pl.col("code").str.contains("^(DX|RX|LAB)/")
    ours, theirs = (set(records[name].filter(kinds)["code"]) for name in ("plain", "other_site"))
    assert len(ours - theirs) / len(ours) == pytest.approx(0.55, abs=0.005)
    parents = dict(
        pl.read_parquet(tmp_path / "other_site/metadata/codes.parquet")["code", "parent_codes"].rows()
    )
    assert parents["DX/HEART.0.local"] == ["DX/HEART.0"]
    diagnoses = records["drift"].filter(pl.col("code").str.starts_with("DX/"))
    revised = dict(
        diagnoses.group_by(pl.col("time").dt.year()).agg(pl.col("code").str.ends_with("-new").mean()).rows()
    )
    assert [revised[2011], revised[2015], revised[2020]] == pytest.approx([0, 0.44, 1], abs=0.03)


def test_further_subjects_are_all_held_out(tmp_path):
    motor_jax.simulate(tmp_path / "data", subjects=40, more_held_out=60)
    splits = pl.read_parquet(tmp_path / "data/metadata/subject_splits.parquet")["split"]
    assert (splits[:40].n_unique(), splits[40:].to_list()) == (3, ["held_out"] * 60)
