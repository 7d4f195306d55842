"""That the benchmarks count and compare the right things. No test depends on a timing."""

import json
import subprocess
import sys

import numpy as np
import pytest

import motor_jax
from motor_jax.config.loading import load_config
from motor_jax.objectives.network import pack_work
from motor_jax.performance.synthetic import random_pack
from tests.builders import motor


def test_useful_flops_leave_out_padding_and_what_attention_cannot_see():
    # Width 16 and 16 of demographics, MLP 32, 2 layers, window 16; records of 128 tokens.
    config = load_config("tiny", {"model.count_windows_days": [30], "model.readout": 1})
    pack = random_pack(config, 256, target_share=0.25)
    pack.tokens.token[200:] = 0
    pack.targets.follow_up_minutes[50:] = 0
    pairs = sum(min(place + 1, 16) for length in (128, 72) for place in range(length))
    per_layer = 200 * (16 * (3 * 16 + 32) + (16 + 32) * 16) + pairs * 2 * 16
    counts_and_readout = 16 * 16 + 2 * 16 * 16
    chart = 200 * 32 * (4 * 9 * 2 // 3 + 16)  # four variables of nine features, which need no gradient
    products = chart + 2 * per_layer + 50 * (counts_and_readout + (16 + 16) * 4 * 8 + 4 * 8 * 32)
    assert {k: float(v) for k, v in pack_work(pack, config, 4, 32).items()} == {
        "tokens": 200,
        "capacity": 256,
        "flops": 6 * products,
    }


@pytest.mark.parametrize("part", ["likelihood", "attention", "step"])
def test_a_benchmark_reports_its_ratio_and_memory(part, monkeypatch):
    def clock(calls, *_):
        """Bare matmuls do 4 GFLOP/s, and all else 1."""
        return {name: own.flops / (4e9 if "matmul" in name else 1e9) for name, own in calls.items()}

    monkeypatch.setattr("motor_jax.performance.bench.median_seconds", clock)
    figures = motor_jax.bench(part, config="tiny")
    assert (figures["share_of_matmul"], figures["flops_per_second"]) == pytest.approx((0.25, 1e9))
    assert figures["temporary_bytes"] > 0
    assert part == "step" or figures["error_against_plain"] < 1e-4


def test_paper_packs_of_hospital_length_records_are_full():
    figures = json.loads(
        motor("bench", "loader", "--config", "paper", "--target-share", 0.1, "--json").stdout
    )
    assert figures["longest_record"] > figures["tokens"] == 16_384
    assert figures["pack_fill"] >= 0.99


def test_the_step_needs_none_of_the_data_libraries():
    code = "import sys; sys.modules.update(dict.fromkeys(['grain', 'polars', 'sksurv', 'pydantic']))\n"
    subprocess.run(
        [sys.executable, "-c", code + "import motor_jax.performance.bench, motor_jax.training.loop"],
        check=True,
    )


def test_a_plan_follows_from_its_stated_assumption_and_gathers_no_pack():
    plan = motor_jax.plan(
        "v100", devices=4, config="tiny", overrides={"train.packs_per_step": 8, "train.steps": 1_000}
    )
    assert plan["compute"].startswith("float16, likelihood in tiled XLA")
    assert plan["assumption"].startswith("35%")
    np.testing.assert_allclose(plan["hours"], 8_000 * plan["flops_per_pack"] / (4 * 125e12 * 0.35) / 3_600)
    assert plan["total_bytes"] > plan["temporary_bytes"] + 12 * plan["parameters"]
    assert list(plan["collective_bytes"]) == ["all-reduce"]
    assert plan["collective_bytes"]["all-reduce"] == pytest.approx(4 * plan["parameters"], abs=100)
    with pytest.raises(motor_jax.MotorError, match="3 devices cannot share"):
        motor_jax.plan("v100", devices=3, overrides={"train.packs_per_step": 4})


def test_a_plan_takes_its_sizes_from_the_data_and_fills_the_devices(corpus, monkeypatch):
    monkeypatch.setattr(
        "motor_jax.performance.plan.compile_for",
        lambda *_: {"program": "", "total_bytes": 1, "flops_per_pack": 1e12},
    )
    plan = motor_jax.plan("h100", devices=8, subjects=3_000_000, events=3 * 10**9, config="base")
    assert (plan["packs_per_step"], round(plan["epochs"], 2)) == (8, 1)
    assert plan["tokens"] == pytest.approx(0.7 * 3e9, rel=0.01)
    assert "3,000,000 subjects with 3,000,000,000 events" in plan["assumption"]
    assert "training subjects" in motor_jax.plan("h100", corpus=corpus)["assumption"]
    with pytest.raises(motor_jax.MotorError, match="go together"):
        motor_jax.plan("h100", subjects=5)
