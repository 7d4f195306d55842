import logging
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import distributed
import polars as pl
import pytest

import motor_jax
from motor_jax.corpus.folder import Corpus
from motor_jax.messages import Interrupted, progress
from motor_jax.parallel import tally
from motor_jax.parallel.journal import resumable
from motor_jax.records import index
from tests.builders import read_meds, rewrite_meds
from tests.convert.exports import as_csv, converted

SETTINGS = {"config": "tiny", "withhold": ["ICD10CM/I21*"]}


@pytest.fixture(scope="module")
def sharded(data, tmp_path_factory):
    """In small files, which small shards can read without a sorted copy."""
    folder = rewrite_meds(data, tmp_path_factory.mktemp("sharded") / "data", read_meds(data)[:0])
    for number, rows in enumerate(read_meds(data).iter_slices(10_000)):
        rows.write_parquet(folder / f"data/{number:03}.parquet")
    return folder


@contextmanager
def at_progress(title, done, action):
    class Trigger(logging.Handler):
        def emit(self, record):
            if record.args[:2] == (title, done):
                action()

    handler = Trigger()
    level = progress.level
    progress.addHandler(handler)
    progress.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        progress.removeHandler(handler)
        progress.setLevel(level)


def test_dask_gives_the_same_as_a_local_run_also_when_a_worker_is_killed(
    sharded, corpus, tmp_path, monkeypatch
):
    monkeypatch.setattr(index, "SHARD_EVENTS", 10_000)
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with distributed.LocalCluster(
        **options, worker_dashboard_address="127.0.0.1:0", silence_logs=logging.CRITICAL
    ) as cluster:
        address = cluster.scheduler_address
        victim = cluster.workers[0].pid
        with at_progress("Counting codes", 2, lambda: os.kill(victim, signal.SIGKILL)):
            motor_jax.prepare(sharded, tmp_path / "corpus", **SETTINGS, scheduler=address)
        assert cluster.workers[0].pid != victim
        assert cluster.scheduler.n_tasks > 20
        remote = converted(as_csv(tmp_path / "omop"), tmp_path / "remote", scheduler=address)
    assert Corpus.open(tmp_path / "corpus").manifest == Corpus.open(corpus).manifest
    assert remote.equals(converted(tmp_path / "omop", tmp_path / "local"))


KILLED = """
import logging, os, signal, sys, motor_jax
from motor_jax.records import index
index.SHARD_EVENTS = 10_000
class Kill(logging.Handler):
    def emit(self, record):
        if record.args[:2] == ("Tokenising", 2):
            os.kill(os.getpid(), signal.SIGKILL)
logging.getLogger("motor_jax.progress").addHandler(Kill())
logging.getLogger("motor_jax.progress").setLevel(logging.DEBUG)
motor_jax.prepare(*sys.argv[1:], config="tiny", withhold=["ICD10CM/I21*"])
"""


def test_a_killed_prepare_resumes_to_the_same_corpus_and_leaves_nothing_else(
    sharded, corpus, tmp_path, monkeypatch, caplog
):
    killed = subprocess.run([sys.executable, "-c", KILLED, sharded, tmp_path / "corpus"], capture_output=True)
    assert killed.returncode == -signal.SIGKILL
    assert not (tmp_path / "corpus").exists()
    monkeypatch.setattr(index, "SHARD_EVENTS", 10_000)
    with caplog.at_level(logging.INFO, "motor_jax"):
        motor_jax.prepare(sharded, tmp_path / "corpus", **SETTINGS)
    assert "Resuming" in caplog.text
    assert Corpus.open(tmp_path / "corpus").manifest == Corpus.open(corpus).manifest
    assert [path.name for path in tmp_path.iterdir()] == ["corpus"]


def test_only_unfinished_work_is_done_again_and_only_for_the_same_input(tmp_path):
    source = tmp_path / "source"
    done = []
    source.write_text("a")

    def attempt(fails_at):
        def job(item):
            if item == fails_at:
                raise Interrupted
            done.append(item)
            return {"square": item**2}

        with resumable(tmp_path / "out", None, "facts", [source]) as work:
            return [parts["square"] for parts in work.map_here("Squaring", job, range(4))]

    for _ in range(2):
        with pytest.raises(Interrupted):
            attempt(2)
    assert done == [0, 1]
    os.utime(source, (time.time() + 5,) * 2)
    assert attempt(None) == [0, 1, 4, 9]
    assert done == [0, 1, 0, 1, 2, 3]


def test_common_keys_are_the_same_when_they_spill(tmp_path, monkeypatch):
    monkeypatch.setattr(tally, "_MOST_ROWS_HELD", 1)
    keys = tally.CommonKeys(tmp_path)
    for texts in ("ab", "ac", "ab", "d"):
        keys.add(pl.DataFrame({"text": list(texts)}).with_columns(count=pl.lit(1, pl.Int64)))
    assert keys.at_least(2).sort("text").rows() == [("a", 3), ("b", 2)]
    assert list(tmp_path.glob("*.parquet"))
