"""Labels for every code that a pattern names, as one folder."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from motor_jax.io import tables
from motor_jax.io.outputs import as_file_name
from motor_jax.labels.file import BOOLEAN, write_labels
from motor_jax.labels.scan import Scan
from motor_jax.limits import MOST_OUTCOMES
from motor_jax.messages import MotorError, log, show_progress
from motor_jax.records import meds
from motor_jax.records.dataset import Dataset
from motor_jax.records.splits import SPLITS

LIST_FILE = "outcomes.csv"


def write_each(
    dataset: Dataset, found: Scan, codes: pl.Series, min_events: int, folder: Path, more: dict[str, Any]
) -> pl.DataFrame:
    """A file for each of `codes` that enough training subjects have. Returns the list of them."""
    descriptions = dict(meds.read_descriptions(dataset.path).select("code", "description").rows())
    possible = np.bincount(found.occurrences["outcome"].to_numpy(), minlength=len(codes)) >= min_events
    if (count := int(possible.sum())) > MOST_OUTCOMES:
        raise MotorError(
            f"{dataset.name}: {count:,} codes could be outcomes, and the limit is {MOST_OUTCOMES:,}. Raise "
            "--min-events, or narrow the pattern."
        )
    stems: Counter[str] = Counter()
    listed = []
    for done, outcome in enumerate(np.flatnonzero(possible).tolist(), 1):
        show_progress("Writing labels", done, int(possible.sum()))
        table, facts = found.labels(outcome)
        cases = table.filter(BOOLEAN if BOOLEAN in table else "observed")
        train, tuning = (cases.filter(split=SPLITS.index(own))["subject_id"].n_unique() for own in SPLITS[:2])
        if train < min_events or not tuning:
            continue
        code = codes[outcome]
        stem = as_file_name(code)
        stems[stem.lower()] += 1
        file = f"{stem}.parquet" if stems[stem.lower()] == 1 else f"{stem}.{stems[stem.lower()]}.parquet"
        own = {"task": code, "codes": [code], "description": descriptions.get(code)}
        write_labels(table.drop("split"), folder / file, facts | own | more)
        listed.append(
            {"code": code, "description": own["description"], "file": file, "cases_in_train": train}
        )
    if not listed:
        raise MotorError(
            f"{dataset.name}: none of the {len(codes):,} codes is the outcome of {min_events:,} training subjects and "
            "of one in tuning. Lower --min-events, or see the labels settings."
        )
    log.info(
        f"{len(listed):,} of the {len(codes):,} codes are the outcome of {min_events:,} training subjects or more."
    )
    outcomes = pl.DataFrame(listed, schema_overrides={"description": pl.String})
    tables.write_csv(outcomes, folder / LIST_FILE)
    return outcomes
