"""Corpora and runs that are made once, whichever study or process asks first."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

import motor_jax
from motor_jax.corpus.folder import Corpus, content_hash, store_checksums
from motor_jax.io.outputs import write_manifest
from motor_jax.parallel.journal import identity
from motor_jax.pretraining.settings import run_settings

_SECONDS_FILE = "seconds"


@contextmanager
def alone_in(folder: Path) -> Iterator[None]:
    """Another process that wants the folder waits, and then finds the work done."""
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        yield


@contextmanager
def timed(folder: Path) -> Iterator[None]:
    """Marks the folder as done, with the seconds of processor time."""
    started = _processor_seconds()
    yield
    (folder / _SECONDS_FILE).write_text(f"{_processor_seconds() - started:.1f}", "utf-8")


def _processor_seconds() -> float:
    used = os.times()
    return used.user + used.system + used.children_user + used.children_system


def is_done(folder: Path) -> bool:
    return (folder / _SECONDS_FILE).exists()


def seconds_of(folder: Path) -> float:
    return float((folder / _SECONDS_FILE).read_text("utf-8"))


def prepared(
    data: Path, corpora: Path, withheld: list[Path], config: str, overrides: Mapping[str, Any]
) -> Path:
    folder = corpora / identity(sorted(overrides.items()), [])
    with alone_in(folder):
        if not is_done(folder):
            with timed(folder):
                motor_jax.prepare(
                    data,
                    folder / "corpus",
                    withhold_tasks=withheld,
                    config=config,
                    overrides=overrides,
                    overwrite=True,
                )
    return folder / "corpus"


def with_fewer_subjects(corpus: Path, divisor: int) -> Path:
    """The tokens, tasks and tuning subjects stay the same, so that tuning losses can be compared."""
    if divisor == 1:
        return corpus
    folder = corpus.parent / f"one-in-{divisor}"
    fewer = folder / "corpus"
    with alone_in(folder):
        if not is_done(folder):
            with timed(folder):
                source = Corpus.open(corpus)
                shutil.rmtree(fewer, ignore_errors=True)
                shutil.copytree(corpus, fewer, ignore=shutil.ignore_patterns("train"))
                drawn = np.random.default_rng(0).permutation(len(source.train))[
                    : len(source.train) // divisor
                ]
                source.train.take(np.sort(drawn)).save(fewer / "train")
                checksum = content_hash(store_checksums(fewer), source.catalogue)
                write_manifest(fewer, "corpus", source.manifest | {"content_hash": checksum})
    return fewer


def pretrained(corpus: Path, overrides: Mapping[str, Any], runs: Path) -> Path:
    """A run is named after all its settings. So a setting at its default finds the same run."""
    source = Corpus.open(corpus)
    settings = run_settings(source, corpus, None, None, None, overrides)[0].as_json()
    folder = runs / identity((source.manifest["content_hash"], settings["model"], settings["train"]), [])
    with alone_in(folder):
        if not is_done(folder):
            with timed(folder):
                motor_jax.pretrain(corpus, folder / "run", overrides=overrides, overwrite=True)
    return folder / "run"
