"""A random pack and an untrained model of any preset's shape, for timing and compiling without data."""

from collections.abc import Callable
from typing import Any

import numpy as np
from flax import nnx
from jax.sharding import Mesh

from motor_jax.config.schema import Config
from motor_jax.kernels.compute import Compute
from motor_jax.kernels.targets import MINUTES_PER_DAY, Targets
from motor_jax.model.inputs import Pack, Readings, Rows, Tokens
from motor_jax.model.tokens import START_TOKEN, SUMMARIES, VALUE_TARGETS, TokenComposition
from motor_jax.objectives.network import Motor, needs_next_values, pretraining_loss
from motor_jax.objectives.objective import CorpusSummary
from motor_jax.ragged import lasts
from motor_jax.training.step import Trainer

WINDOWS_PER_RECORD = 8
OCCURRENCES_PER_TOKEN = 4
READINGS_PER_TOKEN = 1


def piece_starts_minutes(config: Config) -> np.ndarray:
    return np.append(0, np.geomspace(1, 1_000, config.corpus.pieces - 1) * MINUTES_PER_DAY).astype(np.int32)


def random_pack(config: Config, tokens: int, target_share: float = 1.0) -> Pack:
    """A full pack of records eight windows long, in which that share of the tokens have targets."""
    rng = np.random.default_rng(0)
    place = np.arange(tokens, dtype=np.int32)
    segment, within = np.divmod(place, np.int32(WINDOWS_PER_RECORD * config.model.window))
    minute = 15_000_000 + 720 * within
    days = (minute / MINUTES_PER_DAY).astype(np.float32)
    token = rng.integers(START_TOKEN, config.corpus.vocabulary_size, tokens, np.int32)
    facts = np.arange(128, dtype=np.int32) % (segment[-1] + 1)
    position = np.linspace(0, tokens - 1, max(1, round(target_share * tokens))).astype(np.int32)
    row = np.sort(rng.integers(len(position), size=OCCURRENCES_PER_TOKEN * tokens, dtype=np.int32))
    record_days = (within / 2).astype(np.float32)
    variables = config.corpus.variables
    next_values: Any = np.zeros(
        (len(position), variables * needs_next_values(config), len(VALUE_TARGETS)), np.float32
    )
    each = max(READINGS_PER_TOKEN * tokens // max(variables, 1), 1)
    measured = np.sort(rng.integers(tokens, size=(variables, each), dtype=np.int32)).ravel()
    return Pack(
        _of_arrays(
            Tokens,
            token=token,
            segment=segment,
            minute=minute,
            second=np.zeros(tokens, np.float32),
            age_days=days,
            gap_days=np.full(tokens, 0.5, np.float32),
            record_days=record_days,
            static_token=np.full_like(facts, token[0]),
            static_segment=facts,
            is_earlier=np.zeros(len(facts), bool),
            value=np.ones(tokens, np.float32),
            static_value=np.ones(len(facts), np.float32),
            readings=_of_arrays(
                Readings,
                counts=np.full(variables, each, np.int32),
                position=measured,
                summary=rng.standard_normal((len(measured), len(SUMMARIES)), np.float32),
                minute=minute[measured],
                second=np.zeros(len(measured), np.float32),
            ),
        ),
        _of_arrays(
            Rows,
            position=position,
            age_days=days[position],
            wait_days=np.zeros(len(position), np.float32),
            record_days=record_days[position],
        ),
        _of_arrays(
            Targets,
            minute=minute[position],
            follow_up_minutes=minute.max() + 720 - minute[position],
            ends_segment=lasts(segment[position]),
            occurrence_row=row,
            occurrence_task=rng.integers(config.corpus.tasks, size=len(row), dtype=np.int32),
            occurrence_minute=minute[position][row] + 720,
        ),
        next_values,
    )


def _of_arrays(kind: Any, **arrays: np.ndarray) -> Any:
    """NumPy's arrays stand in for JAX's until they are sent to a device."""
    return kind(**arrays)


def untrained(config: Config) -> Callable[[], Any]:
    corpus = config.corpus
    parts = 1 + config.model.ancestors + config.model.value_slopes
    rows = np.arange(corpus.vocabulary_size)[:, None] // np.arange(1, parts + 1)
    composition = TokenComposition(rows, np.ones(rows.shape), rows[:, -1], corpus.variables)
    summary = CorpusSummary(composition, np.full((corpus.pieces, corpus.tasks), -8.0))
    return lambda: Motor(config, summary, nnx.Rngs(0))


def trainer_for(config: Config, compute: Compute, mesh: Mesh) -> Trainer:
    objective = pretraining_loss(config, piece_starts_minutes(config), config.corpus.tasks, compute)
    return Trainer(untrained(config), objective, config.train, mesh)
