import shutil

import jax
import numpy as np
import orbax.checkpoint as ocp
import polars as pl
import pytest
from numpy.testing import assert_allclose

import motor_jax
from motor_jax import MotorError
from motor_jax.corpus.folder import Corpus
from motor_jax.pretraining import progress
from motor_jax.pretraining.task_scores import gains_of
from tests.builders import logged


def test_packs_and_apply_give_what_embed_does_under_jit_vmap_and_grad(data, labels, run):
    run = motor_jax.load_run(run)
    packs = run.packs(data, labels, "tuning")
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *packs)
    states = jax.jit(jax.vmap(run.apply, (None, 0)))(run.parameters, stacked)
    assert sorted(stacked.label[stacked.is_label]) == list(range(len(packs.labels)))
    embedded = np.array(motor_jax.embed(run, data, packs.labels)["embedding"].to_pylist())
    assert_allclose(states[stacked.is_label], embedded[stacked.label[stacked.is_label]], atol=1e-4)

    grads = jax.jit(jax.grad(lambda weights: run.apply(weights, packs[-1], layer=1).sum()))(run.parameters)
    assert grads["encoder.blocks.0.inward"].any()
    assert not grads["encoder.blocks.1.inward"].any()
    with pytest.raises(MotorError, match="has no parameter table"):
        run.apply({"table": 0}, packs[0])


def test_orbax_alone_opens_the_best_checkpoint(run):
    loaded = motor_jax.load_run(run)
    weights = ocp.StandardCheckpointer().restore(run / f"checkpoints/best/{loaded.step}")
    assert jax.tree.all(jax.tree.map(np.array_equal, weights, loaded.parameters))


def test_a_finished_run_trains_for_longer_and_its_page_follows(corpus, run, tmp_path, monkeypatch):
    longer = tmp_path / "run"
    shutil.copytree(run, longer)
    assert "Finished: run" in (longer / "progress.html").read_text()
    monkeypatch.setattr(progress, "_LEAST_SECONDS", 0)
    pages = []
    motor_jax.pretrain(
        corpus,
        longer,
        overrides={"train.steps": 120},
        on_step=lambda _: pages.append((longer / "progress.html").read_text()),
    )
    assert len(pages) == 60
    assert "61 of 120" in pages[0]
    assert "Time left" in pages[0]
    assert "The gain over the event rates, at step 120" in (longer / "progress.html").read_text()
    assert logged(longer, "loss")[:60] == logged(run, "loss")
    assert logged(longer, "time") == sorted(logged(longer, "time"))
    extended = motor_jax.load_run(longer)
    assert (extended.step, extended.config.train.steps, extended.is_finished) == (120, 120, True)
    assert motor_jax.list_tasks(longer) != motor_jax.list_tasks(run)
    with pytest.raises(MotorError, match="can be raised"):
        motor_jax.pretrain(corpus, longer, overrides={"train.steps": 100})


def test_the_gain_is_where_the_record_says_something(causal):
    run = motor_jax.load_run(causal.run)
    gains = gains_of(run, Corpus.open(causal.run.with_name("corpus")).tuning)
    assert gains.by_kind.filter(name="other codes")["gain"].item() > 0.1
    blind = gains_of(
        run.adapted({"head.tasks": 0 * run.parameters["head.tasks"], "head.biases": run.catalogue.log_rates}),
        Corpus.open(causal.run.with_name("corpus")).tuning,
    )
    assert_allclose(blind.by_piece["gain"], 0, atol=1e-5)


@pytest.mark.parametrize("name", ["risks.parquet", "risks.csv.gz"])
def test_many_forecasts_are_each_codes_own_and_are_written_in_parts(causal, tmp_path, monkeypatch, name):
    monkeypatch.setattr("motor_jax.inference.forecaster._HAZARDS_AT_ONCE", 2_000)
    inputs = (causal.run, causal.data, causal.labels)
    assert motor_jax.forecast(*inputs, tmp_path / name, all_codes=True, horizons=[90]) is None
    every = (pl.read_parquet if "parquet" in name else pl.read_csv)(tmp_path / name)
    for code in ("OUTCOME", "MEDS_DEATH"):
        alone = motor_jax.forecast(*inputs, code=code, horizons=[90])
        assert_allclose(
            every.filter(code=code).sort("subject_id")["absolute_risk_90d"], alone.columns[-1], rtol=1e-6
        )
