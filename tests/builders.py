"""Small data sets that tests make for themselves."""

import datetime
import json
import logging
import re
import signal
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import polars as pl
import pytest

import motor_jax
from motor_jax.cli.main import main
from motor_jax.config.schema import Config
from motor_jax.corpus.packs import Packs
from motor_jax.kernels.targets import dense_targets
from motor_jax.labels.file import read_labels
from motor_jax.messages import log, progress
from motor_jax.records.dataset import Dataset

SHARED = Path(__file__).resolve().parents[2] / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the public data sets in ../shared")

EPOCH = datetime.datetime(2020, 1, 1)
_SCHEMA = {
    "subject_id": pl.Int64,
    "time": pl.Datetime("us"),
    "code": pl.String,
    "numeric_value": pl.Float32,
    "text_value": pl.String,
}


def at(day, hour=12, minute=0, second=0):
    return EPOCH + datetime.timedelta(days=day, hours=hour, minutes=minute, seconds=second)


def night(day):
    return at(day, 23, 59)


def as_time(microseconds):
    return datetime.datetime(1970, 1, 1) + datetime.timedelta(microseconds=int(microseconds))


def events_table(rows):
    """Rows are (subject, time, code), and optionally a number and a text."""
    return pl.DataFrame([(*row, None, None)[:5] for row in rows], _SCHEMA, orient="row")


def write_meds(folder, events, parents=None, splits=None, shards=1):
    """With several shards, rows are dealt out in turn, so each subject is spread over them."""
    events = events if isinstance(events, pl.DataFrame) else events_table(events)
    (folder / "data").mkdir(parents=True)
    (folder / "metadata").mkdir()
    for shard in range(shards):
        events.gather_every(shards, shard).write_parquet(folder / "data" / f"{shard}.parquet")
    if parents:
        codes = pl.DataFrame({"code": list(parents), "parent_codes": list(parents.values())})
        codes.write_parquet(folder / "metadata/codes.parquet")
    if splits:
        table = pl.DataFrame({"subject_id": list(splits), "split": list(splits.values())})
        table.write_parquet(folder / "metadata/subject_splits.parquet")
    return folder


def read_meds(folder):
    return pl.read_parquet(folder / "data/*.parquet")


def rewrite_meds(source, folder, events, shards=1):
    """Other events under the metadata of `source`."""
    write_meds(folder, events, shards=shards)
    for path in (source / "metadata").iterdir():
        (folder / "metadata" / path.name).write_bytes(path.read_bytes())
    return folder


def only_shard(folder, **records):
    dataset = Dataset(folder, Config().updated({f"records.{k}": v for k, v in records.items()}).records)
    (shard,) = dataset.shards()
    return dataset, shard


def labels_of(**columns):
    """Labels of one row for each subject."""
    table = pl.DataFrame(columns).with_row_index("subject_id").with_columns(prediction_time=EPOCH)
    return read_labels(table)


def with_split(data, labels):
    splits = pl.read_parquet(data / "metadata/subject_splits.parquet")
    return pl.read_parquet(labels).join(splits, on="subject_id", maintain_order="left")


def column(table, name):
    return np.array(table[name].to_pylist())


def logged(run, name):
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [line[name] for line in lines if name in line]


def command(*arguments):
    return [sys.executable, "-m", "motor_jax", *map(str, arguments)]


def motor(*arguments):
    return subprocess.run(command(*arguments), capture_output=True, text=True)


def run_here(*arguments):
    """`motor` in this process, which has imported and compiled already. What it sets for a process is undone."""
    loggers = [log, progress, logging.getLogger("asyncio")]
    states = [vars(own) | {"_cache": {}} for own in loggers]
    handler = signal.getsignal(signal.SIGTERM)
    hook = sys.unraisablehook
    errors = sys.stderr
    try:
        main(list(map(str, arguments)))
    finally:
        for own, state in zip(loggers, states, strict=True):
            vars(own).update(state)
        signal.signal(signal.SIGTERM, handler)
        sys.unraisablehook = hook
        sys.stderr = errors


def loss_of_event_rates(corpus, config):
    """The tuning loss of a model that knows each task's rate in each piece, and nothing of the subject."""
    catalogue = corpus.catalogue
    total = 0
    count = 0
    packs = Packs(
        corpus.tuning,
        config.train.pack_tokens,
        len(catalogue.tasks),
        0,
        catalogue.carry_forward(config.model),
    )
    tasks = len(catalogue.tasks)
    assert len(packs) <= config.train.tuning_packs
    dense = jax.jit(dense_targets, static_argnums=2)
    for pack in map(packs.__getitem__, range(len(packs))):
        events, exposure = map(np.asarray, dense(pack.targets, catalogue.piece_starts_minutes, tasks))
        total += (np.exp(catalogue.log_rates) * exposure - events * catalogue.log_rates).sum()
        count += np.count_nonzero(pack.targets.follow_up_minutes) * tasks
    return total / count


def export_with_texts(run, out):
    """As a user who has read the list of texts and approved of each."""
    motor_jax.export(run, out)
    listed = out.with_name(f"{out.name}-texts.csv")
    pl.read_csv(listed).with_columns(approved=pl.lit("yes")).write_csv(listed)
    motor_jax.export(run, out, approved=listed, overwrite=True)
    return out


def squeezed(text):
    """A table without the spaces that align its columns."""
    return re.sub(" +", " ", text)
