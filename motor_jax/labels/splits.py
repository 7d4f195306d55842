"""Labels by the split of their subjects."""

import numpy as np

from motor_jax.labels.file import Labels
from motor_jax.messages import MotorError, log
from motor_jax.records.dataset import Dataset
from motor_jax.records.splits import SPLITS


def in_split(dataset: Dataset, labels: Labels, split: str) -> np.ndarray:
    inside = dataset.split[dataset.find(labels.subject_ids, labels.path)] == SPLITS.index(split)
    if not inside.any():
        raise MotorError(
            f"{labels.path}: none of its {len(labels):,} rows is of a subject in the {split} split of "
            f"{dataset.name}. Label more subjects, or change the splits."
        )
    return inside


def rows_to_predict(dataset: Dataset, labels: Labels, split: str | None) -> Labels:
    """By default those of held_out if the labels have outcomes, and else all."""
    split = split or ("held_out" if labels.has_outcomes else "all")
    if split not in (*SPLITS, "all"):
        raise MotorError(f"There is no split {split!r}. Choose one of {', '.join(SPLITS)} or all.")
    rows = labels if split == "all" else labels[in_split(dataset, labels, split)]
    log.info(f"Predicting {len(rows):,} rows ({split})")
    return rows
