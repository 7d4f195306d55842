"""The codes that pretraining must not predict."""

from collections.abc import Mapping, Sequence

import numpy as np

from motor_jax.config.loading import shipped_names
from motor_jax.config.schema import Config
from motor_jax.io.outputs import PathLike
from motor_jax.labels.task import TASKS, read_task
from motor_jax.records.dataset import Dataset
from motor_jax.records.patterns import require_each_matches
from motor_jax.records.units import UNIT_INFIX


def patterns_of(tasks: Sequence[PathLike]) -> dict[str, list[str]]:
    """Each task's codes, and those of its rules on values."""
    outcomes = {str(task): read_task(task, Config())[0] for task in tasks}
    return {
        name: [*own.codes, *(rule.pattern.partition(UNIT_INFIX)[0] for rule in own.values)]
        for name, own in outcomes.items()
    }


def withheld_codes(
    dataset: Dataset, patterns: Sequence[str], of_tasks: Mapping[str, Sequence[str]], required: bool
) -> np.ndarray:
    withheld = np.zeros(len(dataset.ontology), bool)
    for task, own in of_tasks.items():
        if task not in shipped_names(TASKS):
            require_each_matches(dataset, own, task)
    for group in [*([pattern] for pattern in patterns), *of_tasks.values()]:
        withheld |= dataset.related_to(group, required)
    return withheld
