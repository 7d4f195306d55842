"""Packs from a memory-mapped store of random records, and the loader's speed on them."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np
import polars as pl

from motor_jax.config.schema import Config
from motor_jax.corpus.chart import Chart
from motor_jax.corpus.layout import CarryForward
from motor_jax.corpus.packs import Packs
from motor_jax.corpus.store import Store
from motor_jax.corpus.targets import OCCURRENCE, ROW
from motor_jax.corpus.tokenizer import FACT, SUBJECT, TOKEN
from motor_jax.model.tokens import START_TOKEN
from motor_jax.objectives.network import needs_next_values
from motor_jax.parallel.cores import usable_cores
from motor_jax.performance.synthetic import OCCURRENCES_PER_TOKEN, READINGS_PER_TOKEN
from motor_jax.pretraining.loader import Loader
from motor_jax.ragged import Ragged, offsets_of, records_of, spans
from motor_jax.records.clock import ALWAYS, MINUTE
from motor_jax.training.mesh import data_mesh

_PACKS = 512
# a mean of 1,640 and a deviation of 7,300, as in the paper's hospital
_MEDIAN_TOKENS = 360
_LOG_SPREAD = 1.74
_BINS = 4


def bench_loader(config: Config, target_share: float) -> dict[str, Any]:
    """The workers' figure has all but one of the cores at work, and includes the copy to the device."""
    mesh = data_mesh(1, jax.local_devices()[:1])
    workers = max(usable_cores() - 1, 1)
    with random_packs(config, _PACKS, target_share) as packs:
        started = time.perf_counter()
        served = sum(np.count_nonzero(packs[index].tokens.token) for index in range(len(packs)))
        seconds = time.perf_counter() - started
        with closing(Loader(packs, mesh, 1, workers)) as loader:
            loader(0)
            started, used = time.perf_counter(), time.process_time()
            for step in range(1, 1 + len(packs)):
                jax.block_until_ready(loader(step))
            in_workers, here = time.perf_counter() - started, time.process_time() - used
        return {
            "tokens": config.train.pack_tokens,
            "packs": len(packs),
            "longest_record": packs.longest_record,
            "pack_bytes": sum(leaf.nbytes for leaf in jax.tree.leaves(packs.empty())),
            "milliseconds_per_pack": 1e3 * seconds / len(packs),
            "tokens_per_second": float(served / seconds),
            "pack_fill": float(packs.fill),
            "workers": workers,
            "milliseconds_per_pack_from_workers": 1e3 * in_workers / len(packs),
            "milliseconds_of_those_in_the_trainer": 1e3 * here / len(packs),
        }


@contextmanager
def random_packs(config: Config, count: int, target_share: float = 1.0) -> Iterator[Packs]:
    """About so many."""
    corpus = config.corpus
    token = np.arange(corpus.vocabulary_size)
    table = pl.DataFrame({"code": (token // _BINS).astype(str), "at_least": token % _BINS - 2.0})
    variables = pl.DataFrame({"code": np.arange(1, 1 + corpus.variables).astype(str)}).with_columns(
        is_target=True
    )
    carried = CarryForward(token if config.model.carries_history else None, Chart.of(table, variables))
    tokens = config.train.pack_tokens
    with tempfile.TemporaryDirectory(prefix="motor-jax-") as scratch:
        _random_store(config, count * tokens, target_share).save(Path(scratch) / "store")
        store = Store.open(Path(scratch) / "store")
        yield Packs(store, tokens, corpus.tasks, 0, carried, needs_next_values(config))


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
    measured = np.repeat(np.flatnonzero(place), READINGS_PER_TOKEN * (config.corpus.variables > 0))
    measurements = records_of(
        TOKEN,
        token=_BINS + rng.integers(_BINS * max(config.corpus.variables, 1), size=len(measured)),
        time=place[measured] * MINUTE,
        value=rng.standard_normal(len(measured)),
    )
    no_gaps = Ragged(np.zeros(subjects + 1, np.int64), np.zeros(0, np.int64))
    return Store(
        records_of(
            SUBJECT, origin=0 * lengths, start=0, has_birth=lengths > 0, follow_up_end=lengths * MINUTE
        ),
        Ragged(
            offsets_of(lengths),
            records_of(TOKEN, token=token, value=0, time=np.where(place, place * MINUTE, ALWAYS)),
        ),
        Ragged(np.arange(subjects + 1), np.full(subjects, np.array((START_TOKEN + 1, np.nan), FACT))),
        Ragged.from_owners(owner[measured], subjects, measurements),
        rows,
        Ragged.from_owners(rows.owners[row], subjects, occurrences),
        no_gaps,
    )
