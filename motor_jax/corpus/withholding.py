"""What pretraining must not learn from: the codes that it never predicts, and the subjects that it never sees."""

from collections.abc import Mapping, Sequence

import numpy as np

from motor_jax.config.loading import shipped_names
from motor_jax.config.schema import Config
from motor_jax.io import tables
from motor_jax.io.outputs import PathLike
from motor_jax.labels.task import TASKS, read_task
from motor_jax.messages import log
from motor_jax.records.dataset import Dataset
from motor_jax.records.patterns import require_each_matches
from motor_jax.records.splits import SPLITS, splits_in
from motor_jax.records.units import UNIT_INFIX


def patterns_of(tasks: Sequence[PathLike]) -> dict[str, list[str]]:
    """Each task's codes, and those of its rules on values."""
    outcomes = {str(task): read_task(task, Config())[0] for task in tasks}
    return {
        name: [*outcome.codes, *(rule.pattern.partition(UNIT_INFIX)[0] for rule in outcome.values)]
        for name, outcome in outcomes.items()
    }


def withheld_codes(
    dataset: Dataset, patterns: Sequence[str], of_tasks: Mapping[str, Sequence[str]], required: bool
) -> np.ndarray:
    withheld = np.zeros(len(dataset.ontology), bool)
    for task, codes in of_tasks.items():
        if task not in shipped_names(TASKS):
            require_each_matches(dataset, codes, task)
    for group in [*([pattern] for pattern in patterns), *of_tasks.values()]:
        withheld |= dataset.related_to(group, required)
    return withheld


def resplit(dataset: Dataset, splits: tables.TableLike | None, leave_out: tables.TableLike | None) -> Dataset:
    split = dataset.split.copy()
    if splits is not None:
        split = splits_in(
            tables.source_of(splits, "splits"), dataset.subject_ids, "Give subject_id and split."
        )
    if leave_out is not None:
        source = tables.source_of(leave_out, "leave_out")
        listed = tables.read_table(
            source, ["subject_id"], {"subject_id": tables.as_id}, "Give a cohort's labels."
        )
        subjects = dataset.find(np.unique(listed["subject_id"].drop_nulls().to_numpy()), source)
        if dataset.group_ids is not None:
            subjects = np.flatnonzero(np.isin(dataset.group_ids, dataset.group_ids[subjects]))
        split[subjects] = SPLITS.index("held_out")
        log.info(f"{len(subjects):,} subjects are left out.")
    return dataset.view(split=split)
