import dataclasses
import shutil

import jax
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import motor_jax
from motor_jax import MotorError
from motor_jax.runs.run import new_model
from motor_jax.training.step import parameters_of, with_parameters
from tests.builders import at, column, events_table, read_meds, rewrite_meds, write_meds


@pytest.fixture(scope="module")
def loud(run):
    """The run with every path into a state on, and large random weights, so that anything that could leak does."""
    loaded = motor_jax.load_run(run)
    config = loaded.config.updated({"model.count_windows_days": [30], "model.readout": 1})
    network = new_model(config, loaded.catalogue)
    rng = np.random.default_rng(0)
    weights = jax.tree.map(
        lambda p: p + 0.3 * rng.normal(size=p.shape).astype(p.dtype), parameters_of(network)
    )
    return dataclasses.replace(loaded, config=config, network=with_parameters(network, weights))


@pytest.fixture
def embed(loud, tmp_path):
    def embed(data, rows, run=loud):
        rows = (
            rows
            if isinstance(rows, pl.DataFrame)
            else pl.DataFrame(rows, ["subject_id", "prediction_time"], orient="row")
        )
        rows.write_parquet(tmp_path / "asked.parquet")
        table = motor_jax.embed(
            run, data, tmp_path / "asked.parquet", tmp_path / "states.parquet", overwrite=True
        )
        assert table["subject_id"].to_pylist() == rows["subject_id"].to_list()
        return column(table, "embedding")

    return embed


def test_nothing_after_a_prediction_time_changes_an_embedding(data, embed, tmp_path):
    events = read_meds(data)
    # Half are an hour into a stay, whose billing codes and discharge are yet to come.
    admitted = events.filter(code="HOSPITAL_ADMISSION").unique("subject_id", maintain_order=True).head(150)
    others = (
        events.filter(code="VISIT/CLINIC").unique("subject_id", keep="last", maintain_order=True).head(200)
    )
    asked = pl.concat([admitted, others]).unique("subject_id", maintain_order=True)
    asked = asked.select("subject_id", prediction_time=pl.col("time") + pl.duration(hours=1))
    billed = admitted.with_columns(code=pl.lit("ICD10CM/I63.9"))
    events = pl.concat([events, billed]).join(asked, on="subject_id")
    past = pl.col("time").is_null() | (pl.col("time") <= pl.col("prediction_time"))
    just_after = events.filter(past, pl.col("code").str.starts_with("DX/")).with_columns(
        time=pl.col("prediction_time") + pl.duration(microseconds=1)
    )
    whole = embed(rewrite_meds(data, tmp_path / "whole", events), asked)
    assert_allclose(embed(rewrite_meds(data, tmp_path / "cut", events.filter(past)), asked), whole, atol=2e-5)
    assert_allclose(
        embed(rewrite_meds(data, tmp_path / "more", pl.concat([events, just_after])), asked), whole, atol=2e-5
    )


def test_an_event_exactly_at_the_prediction_time_is_seen(embed, tmp_path):
    rows = [(s, at(0), "VISIT/CLINIC") for s in (1, 2, 3)] + [
        (2, at(9), "DX/GUT"),
        (3, at(9, second=1), "DX/GUT"),
    ]
    without, exactly, after = embed(write_meds(tmp_path / "data", rows), [(s, at(9)) for s in (1, 2, 3)])
    assert_allclose(after, without, atol=2e-5)
    assert np.abs(exactly - without).max() > 0.1


def test_pack_mates_and_the_order_of_rows_change_nothing(data, labels, embed, tmp_path):
    asked = pl.read_parquet(labels).head(200)
    together = embed(data, asked)
    assert_allclose(embed(data, asked[57]), together[57:58], atol=2e-5)
    shuffled = rewrite_meds(
        data, tmp_path / "data", read_meds(data).sample(fraction=1, shuffle=True, seed=0), shards=3
    )
    assert_allclose(embed(shuffled, asked.reverse()), together[::-1], atol=2e-5)


def test_cuts_change_nothing(loud, embed, tmp_path):
    rng = np.random.default_rng(0)
    codes = loud.vocabulary.table["code"].drop_nulls()
    rows = [(1, at(day), codes[int(i)]) for day, i in enumerate(rng.integers(len(codes), size=400))]
    data = write_meds(
        tmp_path / "data", [*rows, (1, None, "SEX/F"), (1, at(-9_000), "MEDS_BIRTH"), (1, at(9), "ADMISSION")]
    )
    asked = [(1, at(day)) for day in range(-1, 401)] + [(1, at(500, minute=minute)) for minute in range(150)]
    short_packs = dataclasses.replace(loud, config=loud.config.updated({"train.pack_tokens": 16}))
    assert_allclose(embed(data, asked, short_packs), embed(data, asked), atol=2e-5)


def test_an_empty_history_has_a_state_that_knows_age_and_static_facts_only(embed, tmp_path):
    born = {1: -9_000, 2: -9_000, 3: -25_000, 4: -9_000}
    rows = [(s, at(day), "MEDS_BIRTH") for s, day in born.items()] + [(4, None, "SEX/F")]
    rows += [(2, at(5), "DX/GUT"), (5, at(5), "DX/GUT"), (6, at(900), "DX/LUNG")]
    states = embed(write_meds(tmp_path / "data", events_table(rows)), [(s, at(0)) for s in range(1, 7)])
    assert_allclose(states[1], states[0], atol=2e-5)
    assert_allclose(states[5], states[4], atol=2e-5)
    assert min(np.abs(states[other] - states[0]).max() for other in (2, 3, 4)) > 0.01


def test_a_run_copied_alone_gives_the_same_embeddings(run, data, labels, embed, tmp_path):
    asked = pl.read_parquet(labels).head(20)
    assert np.array_equal(
        embed(data, asked, shutil.copytree(run, tmp_path / "copy")), embed(data, asked, run)
    )


def test_unknown_subjects_are_named(data, embed):
    with pytest.raises(MotorError, match=r"1 rows are of subjects that .* does not have \(first: 99999\)"):
        embed(data, [(1, at(0)), (99_999, at(0))])
