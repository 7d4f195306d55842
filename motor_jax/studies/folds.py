"""Cross-validation by subject: the folds, a run for each, and their predictions as one table."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from motor_jax.config.loading import load_config
from motor_jax.config.schema import Overrides
from motor_jax.corpus.prepare import prepare
from motor_jax.io import tables
from motor_jax.io.outputs import PathLike, new_file
from motor_jax.labels.file import Labels
from motor_jax.labels.screening import screen
from motor_jax.messages import MotorError, log, quietly
from motor_jax.parallel.journal import identity
from motor_jax.predictions.curves import KEYS
from motor_jax.predictions.file import on_pieces_of_all
from motor_jax.ragged import keyed_uniform
from motor_jax.records.dataset import Dataset
from motor_jax.records.guard import UNSEEN
from motor_jax.records.splits import SPLITS, UNASSIGNED, split_table
from motor_jax.runs.pretrain import pretrain
from motor_jax.runs.run import TASK_SCORES, Run, load_run

MOST_FOLDS = 20
_ONE_FOR_TUNING_IN = 6
_TRAIN, _TUNING, _HELD_OUT = range(len(SPLITS))


def fold_splits(dataset: Dataset, tasks: Sequence[Labels], folds: int, seed: int) -> list[np.ndarray]:
    """Each fold's split of all subjects. They are dealt out in turn, so each fold and tuning has its share of events.

    Whoever has no label is never held out, and stays for pretraining.
    """
    status = np.zeros((len(tasks), len(dataset.subject_ids)), np.int8)
    for own, task in zip(status, sorted(tasks, key=lambda task: -task.observed.sum()), strict=True):
        died = np.zeros(len(task), bool) if task.competing is None else task.competing
        np.maximum.at(own, dataset.find(task.subject_ids, task.path), 1 + died + 2 * task.observed)
    has_label = status.max(axis=0) > 0
    order = np.lexsort((keyed_uniform(seed, dataset.subject_ids), *status))[
        ::-1
    ]  # the rarest outcome's cases first
    order = order[(has_label | (dataset.split != UNASSIGNED))[order]]
    cohort = order[has_label[order]]
    if len(cohort) < folds:
        raise MotorError(f"--folds {folds}: there are only {len(cohort):,} subjects with a label.")
    splits = []
    for fold in range(folds):
        split = np.full(len(has_label), UNASSIGNED, np.int8)
        split[cohort[fold::folds]] = _HELD_OUT
        rest = order[split[order] != _HELD_OUT]
        split[rest] = _TRAIN
        split[rest[1::_ONE_FOR_TUNING_IN]] = _TUNING
        splits.append(split)
    return splits


def require_unseen(run: Run, dataset: Dataset, tasks: Sequence[Labels]) -> None:
    """Every subject is scored in some fold, and pretraining learns from all that later happens to its subjects."""
    is_seen = any(then["data"] == dataset.fingerprint["data"] for then, _ in run.guard.stages)
    for task in tasks:
        seen = screen(dataset, replace(task, table=task.keys), run.guard).subjects["split"] != UNSEEN
        if is_seen or seen.any():
            who = (
                "this data's subjects"
                if is_seen
                else f"{seen.sum():,} of the {len(seen):,} subjects in {task.path}"
            )
            raise MotorError(
                f"{run.path}: was pretrained on {who}, so it has seen what happened to people whom a fold would score. "
                "Leave out --run, and each fold gets its own. Or give a run that was prepared with --leave-out LABELS."
            )


def pretrained(
    dataset: Dataset,
    data_identity: str,
    tasks: Sequence[Labels],
    folder: Path,
    config: PathLike | None,
    overrides: Overrides | None,
    overwrite: bool,
) -> Run:
    """A run on the fold's train and tuning subjects. It resumes."""
    until = min((task.until for task in tasks if task.until), default=None)
    settings = load_config(config, overrides).as_json()
    sections = [settings[name] for name in ("records", "corpus", "model", "train")]
    code_map = dataset.learnt.code_map
    now = json.dumps(identity((data_identity, dataset.fingerprint, until, sections, code_map.rows()), []))
    stamp, corpus, run = (folder / name for name in ("inputs.json", "corpus", "run"))
    is_other = stamp.exists() and stamp.read_text("utf-8") != now
    if is_other and not overwrite:
        raise MotorError(
            f"{run}: was pretrained with other data, folds or settings. Pass --overwrite to start anew."
        )
    if is_other or not (run / TASK_SCORES).exists():
        log.info(f"Pretraining for {folder.parent.name.replace('-', ' ')}")
    with quietly():
        if is_other or not stamp.exists():
            splits = split_table(dataset.subject_ids, dataset.split)
            prepare(
                dataset.path,
                corpus,
                splits=splits,
                until=until,
                code_map=code_map if len(code_map) else None,
                config=config,
                overrides=overrides,
                overwrite=True,
            )
            if run.exists():
                shutil.rmtree(run)
            with new_file(stamp, True) as scratch:
                scratch.write_text(now, "utf-8")
        if not (run / TASK_SCORES).exists():
            pretrain(corpus, run)
    return load_run(run)


def write_pooled(files: Sequence[Path], path: Path) -> None:
    """Every fold's predictions, with the column `fold`. The facts are the first one's."""
    parts = [pl.read_parquet(file, glob=False).with_columns(fold=fold) for fold, file in enumerate(files, 1)]
    table = pl.concat(on_pieces_of_all(parts), how="diagonal").sort(KEYS)
    with new_file(path, True) as scratch:
        tables.write_table(table, scratch, tables.stored_facts(files[0]) | {"folds": len(files)})
