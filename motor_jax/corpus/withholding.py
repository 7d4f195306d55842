"""The codes that pretraining must not predict."""

import os
from collections.abc import Mapping, Sequence

import numpy as np

from motor_jax.config import Config
from motor_jax.labels.label import read_task
from motor_jax.outputs import PathLike
from motor_jax.records.dataset import Dataset


def patterns_of(tasks: Sequence[PathLike]) -> dict[str, list[str]]:
    """Each task's codes, and those of its rules on values."""
    listed = [tasks] if isinstance(tasks, str | os.PathLike) else tasks
    outcomes = {str(task): read_task(task, Config())[0] for task in listed}
    return {name: [*own.codes, *(rule.pattern for rule in own.values)] for name, own in outcomes.items()}


def withheld_codes(
    dataset: Dataset, patterns: Sequence[str], of_tasks: Mapping[str, Sequence[str]], required: bool
) -> np.ndarray:
    """A task may spell a code several ways, so only one of its patterns need match."""
    withheld = np.zeros(len(dataset.ontology), bool)
    for group in [*([pattern] for pattern in patterns), *of_tasks.values()]:
        withheld |= dataset.related_to(group, required)
    return withheld
