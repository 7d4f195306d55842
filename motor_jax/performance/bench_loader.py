"""The loader's speed, from a memory-mapped store of random records."""

import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from motor_jax.config.schema import Config
from motor_jax.corpus.packs import Packs
from motor_jax.corpus.store import Store
from motor_jax.corpus.targets import OCCURRENCE, ROW
from motor_jax.corpus.tokenizer import FACT, SUBJECT, TOKEN
from motor_jax.model.tokens import START_TOKEN
from motor_jax.performance.synthetic import OCCURRENCES_PER_TOKEN
from motor_jax.ragged import Ragged, offsets_of, records_of, spans
from motor_jax.records.clock import ALWAYS, MINUTE

_PACKS = 512
# a mean of 1,640 and a deviation of 7,300, as in the paper's hospital
_MEDIAN_TOKENS = 360
_LOG_SPREAD = 1.74


def bench_loader(config: Config, target_share: float) -> dict[str, Any]:
    tokens = config.train.pack_tokens
    with tempfile.TemporaryDirectory() as scratch:
        _random_store(config, _PACKS * tokens, target_share).save(Path(scratch) / "store")
        store = Store.open(Path(scratch) / "store")
        started = time.perf_counter()
        packs = Packs(store, tokens, config.corpus.tasks, seed=0)
        planned = time.perf_counter()
        stream = packs.stream()
        served = sum(np.count_nonzero(stream[index].tokens.token) for index in range(len(packs)))
        seconds = time.perf_counter() - planned
    return {
        "tokens": tokens,
        "packs": len(packs),
        "longest_record": int(store.tokens.lengths.max()),
        "planning_seconds": planned - started,
        "tokens_per_second": float(served / seconds),
        "pack_fill": float(packs.fill),
    }


def _random_store(config: Config, tokens: int, target_share: float) -> Store:
    rng = np.random.default_rng(0)
    lengths = 2 + rng.lognormal(np.log(_MEDIAN_TOKENS), _LOG_SPREAD, tokens // _MEDIAN_TOKENS + 1).astype(int)
    lengths = lengths[offsets_of(lengths)[:-1] < tokens]
    subjects = len(lengths)
    owner = np.repeat(np.arange(len(lengths)), lengths)
    place = spans(0 * lengths, lengths)
    token = np.where(
        place, rng.integers(START_TOKEN + 1, config.corpus.vocabulary_size, len(place)), START_TOKEN
    )
    has_row = (place > 0) & (rng.random(len(place)) < target_share)
    rows = Ragged.from_owners(
        owner[has_row], subjects, records_of(ROW, token=place[has_row], time=place[has_row] * MINUTE)
    )
    row = np.repeat(np.arange(len(rows.items)), round(OCCURRENCES_PER_TOKEN / target_share))
    occurrences = records_of(
        OCCURRENCE,
        row=row - rows.offsets[rows.owners][row],
        task=rng.integers(config.corpus.tasks, size=len(row)),
        minute=rows.items["token"][row] + 1,
    )
    no_gaps = Ragged(np.zeros(subjects + 1, np.int64), np.zeros(0, np.int64))
    return Store(
        records_of(SUBJECT, origin=0 * lengths, has_birth=lengths > 0, follow_up_end=lengths * MINUTE),
        Ragged(
            offsets_of(lengths),
            records_of(TOKEN, token=token, value=0, time=np.where(place, place * MINUTE, ALWAYS)),
        ),
        Ragged(np.arange(subjects + 1), np.full(subjects, np.array((START_TOKEN + 1, np.nan), FACT))),
        Ragged(no_gaps.offsets, np.zeros(0, TOKEN)),
        rows,
        Ragged.from_owners(rows.owners[row], subjects, occurrences),
        no_gaps,
    )
