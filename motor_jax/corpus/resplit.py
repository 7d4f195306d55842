"""Other splits than the data's own, for a run that must not see some subjects."""

import numpy as np

from motor_jax.io import tables
from motor_jax.messages import log
from motor_jax.records.dataset import Dataset
from motor_jax.records.splits import SPLITS, splits_in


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
