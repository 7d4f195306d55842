"""The two ways to extend the network: a further head, and another kind of block."""

import jax.numpy as jnp
import numpy as np
import polars as pl
from numpy.testing import assert_allclose

import motor_jax
from motor_jax.corpus.folder import Corpus
from motor_jax.corpus.packs import Packs
from motor_jax.model.blocks import Block
from tests.builders import at, column, events_table, logged


class RunningSum(Block):
    """It sees all of its segment, and does not say so."""

    def __init__(self, config, rngs):
        pass

    def __call__(self, x, tokens, compute):
        sees = (tokens.segment[:, None] == tokens.segment) & jnp.tri(len(x), dtype=bool)
        return 0.01 * sees @ x

    @staticmethod
    def flops(config, tokens):
        return tokens.size


def test_a_second_head_adds_its_weighted_loss_and_a_block_with_no_limit_loses_no_history(
    corpus, tmp_path, monkeypatch
):
    for module in ("motor_jax.model.encoder", "motor_jax.objectives.network"):
        monkeypatch.setattr(f"{module}.block_named", lambda _: RunningSum)
    plain = {"model.latest_values": False, "model.count_windows_days": [], "model.layers": 1}
    settings = {"train.steps": 3, "train.pack_tokens": 128, "train.more_objectives": "next_code=0.001"}
    motor_jax.pretrain(corpus, tmp_path, overrides=plain | settings)
    first, second, total = (
        np.array(logged(tmp_path, f"{name}loss")) for name in ("time_to_event_", "next_code_", "")
    )
    assert_allclose(first + second, total, rtol=1e-5)
    assert (
        0.001 < second[0] < 0.001 * np.log(33)
    )  # between a near certainty and an even choice among the tasks
    run = motor_jax.load_run(tmp_path)
    assert (
        {"head.tasks", "more_heads.next_code.tasks"} == set(run.network.null_model()) <= set(run.parameters)
    )

    codes = run.vocabulary.table["code"].drop_nulls().unique().sort().to_list()
    codes = [code for code in codes if code.startswith("ICD10CM/")]
    rows = [(subject, at(day), codes[subject if day < 5 else 2]) for subject in (0, 1) for day in range(300)]
    keys = pl.DataFrame({"subject_id": [0, 1], "prediction_time": at(300)})
    states = column(motor_jax.embed(run, events_table(rows), keys), "embedding")
    assert np.abs(states[0] - states[1]).max() > 1e-3


def test_a_token_carries_its_value_to_the_network_whatever_the_order_of_the_rows(tmp_path):
    rows = [
        (n, at(day), "K", 100 * n + day + half) for n in range(40) for day in range(3) for half in (0.5, 0)
    ]
    rows += [(n, None, "HEIGHT", 150 + n) for n in range(40)]
    motor_jax.prepare(
        events_table(rows),
        tmp_path,
        config="tiny",
        overrides={"corpus.drop_repeats": False, "corpus.variables": 0},
    )
    store = Corpus.open(tmp_path).train
    tokens = Packs(store, 512, 1, seed=0)[0].tokens
    values = tokens.value[tokens.segment == 0]
    subject = values[1] // 100
    assert_allclose(values, [np.nan, *(100 * subject + np.arange(6) / 2)])
    assert tokens.static_value[tokens.static_segment == 0] == 150 + subject
