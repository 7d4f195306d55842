"""Cross-validation by group or subject: the folds, the checks that they are fair, and their pooled predictions."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from motor_jax.io import tables
from motor_jax.labels.file import Labels
from motor_jax.labels.screening import screen
from motor_jax.messages import MotorError
from motor_jax.parallel.journal import Parts
from motor_jax.predictions.curves import KEYS
from motor_jax.predictions.file import on_pieces_of_all
from motor_jax.ragged import keyed_uniform
from motor_jax.records.dataset import Dataset
from motor_jax.records.groups import GROUPS_FILE
from motor_jax.records.guard import UNSEEN
from motor_jax.records.shard import Shard
from motor_jax.records.splits import SPLITS, UNASSIGNED, hash_split
from motor_jax.runs.run import Run

MOST_FOLDS = 20
_LEAST_P_VALUE = 1e-5
_ONE_FOR_TUNING_IN = 6
_TRAIN, _TUNING, _HELD_OUT = range(len(SPLITS))


def fold_splits(dataset: Dataset, tasks: Sequence[Labels], folds: int, seed: int) -> list[np.ndarray]:
    """Each fold's split of all subjects.

    Groups, or else subjects, are dealt out in turn, so each fold and tuning has its share of events. Whoever is in no
    group with a label is never held out, and stays for pretraining.
    """
    ids = dataset.subject_ids if dataset.group_ids is None else dataset.group_ids
    group_ids, group = np.unique(ids, return_inverse=True)
    status = np.zeros((len(tasks), len(group_ids)), np.int8)
    for of_task, task in zip(status, sorted(tasks, key=lambda task: -task.cases), strict=True):
        has_competed = np.zeros(len(task), bool) if task.competing is None else task.competing
        np.maximum.at(
            of_task, group[dataset.find(task.subject_ids, task.path)], 1 + has_competed + 2 * task.observed
        )
    has_label = status.max(axis=0) > 0
    is_assigned = np.bincount(group, dataset.split != UNASSIGNED) > 0
    order = np.lexsort((keyed_uniform(seed, group_ids), *status))[::-1]  # the rarest outcome's cases first
    order = order[(has_label | is_assigned)[order]]
    cohort = order[has_label[order]]
    if len(cohort) < folds:
        what = "subjects" if dataset.group_ids is None else "groups"
        raise MotorError(f"--folds {folds}: there are only {len(cohort):,} {what} with a label.")
    splits = []
    for fold in range(folds):
        split = np.full(len(has_label), UNASSIGNED, np.int8)
        split[cohort[fold::folds]] = _HELD_OUT
        rest = order[split[order] != _HELD_OUT]
        split[rest] = _TRAIN
        split[rest[1::_ONE_FOR_TUNING_IN]] = _TUNING
        splits.append(split[group])
    return splits


def require_mixable(dataset: Dataset, tasks: Sequence[Labels]) -> None:
    """Refuses data with no groups whose own splits keep some kind of subject apart, as folds would mix them again.

    The sign is a code whose subjects are far too unevenly spread over the splits for chance.
    """
    subjects = np.unique(np.concatenate([dataset.find(task.subject_ids, task.path) for task in tasks]))
    split = dataset.split[subjects]
    is_by_hash = np.array_equal(
        split, [hash_split(subject) for subject in dataset.subject_ids[subjects].tolist()]
    )
    if dataset.group_ids is not None or is_by_hash:
        return
    job = partial(_subjects_by_split, dataset.split, len(dataset.ontology))
    counts = np.sum([parts["counts"] for parts in dataset.map("Checking the splits", job, subjects)], axis=0)
    shares = np.bincount(split[split != UNASSIGNED], minlength=len(SPLITS)) / len(split)
    # The probability that none of a code's subjects would fall in the splits that lack it.
    by_chance = (1 - shares @ (counts == 0)) ** counts.sum(axis=0)
    if by_chance.min() * len(by_chance) < _LEAST_P_VALUE:
        code = dataset.ontology.codes[int(by_chance.argmin())]
        raise MotorError(
            f"{dataset.name}: its splits keep subjects apart, as only some have the code {code}. Folds would mix them, "
            "and score a model on sites or periods that it learnt from. Name what belongs together with `motor convert "
            f"table --group COLUMN` or in {GROUPS_FILE}, or leave out --folds."
        )


def _subjects_by_split(split: np.ndarray, codes: int, shard: Shard) -> Parts:
    subject, code = np.divmod(
        np.unique(shard.history.subject.astype(np.int64) * codes + shard.history.code), codes
    )
    of_pairs = split[shard.subjects[subject]]
    return {
        "counts": np.array([np.bincount(code[of_pairs == at], minlength=codes) for at in range(len(SPLITS))])
    }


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


def write_pooled(files: Sequence[Path], path: Path) -> None:
    """Every fold's predictions, with the column `fold`. The facts are the first one's."""
    parts = [pl.read_parquet(file, glob=False).with_columns(fold=fold) for fold, file in enumerate(files, 1)]
    table = pl.concat(on_pieces_of_all(parts), how="diagonal").sort(KEYS)
    tables.write_table(table, path, tables.stored_facts(files[0]) | {"folds": len(files)})
