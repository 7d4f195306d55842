import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from numpy.testing import assert_allclose

from motor_jax.config.loading import load_config
from motor_jax.kernels.compute import Device, candidate_compute
from motor_jax.kernels.likelihood import Head
from motor_jax.kernels.targets import Targets
from motor_jax.model.blocks import rotary_angles
from motor_jax.model.inputs import UNKNOWN_DAYS, Rows, Tokens
from motor_jax.model.shortcuts import demographics
from motor_jax.performance.synthetic import untrained

PAPER = load_config("paper")


def test_paper_has_143m_parameters():
    model = nnx.eval_shape(untrained(PAPER))
    assert 142e6 <= sum(math.prod(p.shape) for p in jax.tree.leaves(nnx.state(model, nnx.Param))) <= 144e6


def test_the_paper_likelihood_compiles_within_half_a_gigabyte():
    rows = PAPER.train.pack_tokens
    pieces = PAPER.corpus.pieces
    tasks = PAPER.corpus.tasks
    rank = PAPER.model.piece_width
    head = Head(
        *(
            jax.ShapeDtypeStruct(s, jnp.float32)
            for s in [(rows, pieces, rank), (tasks, rank), (pieces, tasks)]
        )
    )
    per_row, listed = (jax.ShapeDtypeStruct((size,), jnp.int32) for size in (rows, 16 * rows))
    targets = Targets(per_row, per_row, jax.ShapeDtypeStruct((rows,), bool), listed, listed, listed)
    likelihood = candidate_compute(PAPER.train, Device()).likelihood
    compiled = jax.jit(jax.value_and_grad(likelihood)).lower(head, targets, jnp.arange(pieces)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 0.5e9


@pytest.mark.parametrize("fastest", [1.0, 1_440.0])
def test_rotary_angles_are_exact_to_the_minute_at_100_years(fastest):
    minute = np.int32([-5, 0, 1, 52_596_000, 52_596_001])
    exact = minute[:, None] / 1_440 * np.geomspace(fastest, 1e-8, 16)
    error = np.exp(1j * np.float64(rotary_angles(jnp.asarray(minute), 16, fastest, 1e-8))) - np.exp(
        1j * exact
    )
    assert np.abs(error).max() < 2e-6


def test_static_facts_get_directions_that_a_linear_head_can_tell_apart():
    facts = np.arange(2, 14)
    zeros = np.zeros(13, int)
    tokens = Tokens(
        zeros,
        np.arange(13),
        zeros,
        zeros,
        zeros,
        zeros,
        zeros,
        jnp.append(facts, np.array([2, 3])),
        np.append(np.arange(12), [12, 12]),
        np.zeros(14, bool),
        zeros,
        np.zeros(14),
        None,
    )
    ages = np.append(365.25 * np.array([50, 70]), np.full(11, UNKNOWN_DAYS))
    found = np.asarray(demographics(tokens, Rows(np.arange(13), ages, zeros, zeros)))
    assert_allclose(found[:3, 0], [0, 1, 0], atol=1e-6)
    assert np.linalg.matrix_rank(found[:12, 1:]) == 12
    assert_allclose(found[12, 1:], found[0, 1:] + found[1, 1:])
    assert (
        "".join("+" if value > 0 else "-" for value in found[0, 1:]) == "-++-----++----+"
    )  # 2 hashes to 0x30f4c306
