"""Labels for the time to a code's first occurrence."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from motor_jax.config import SHIPPED, Config, Overrides, flatten, load_config, read_named_yaml
from motor_jax.curves import KEYS
from motor_jax.labels.file import write_labels
from motor_jax.labels.times import first_occurrence, prediction_times
from motor_jax.messages import MotorError, log, log_counts
from motor_jax.outputs import PathLike, new_file
from motor_jax.records.clock import DAY
from motor_jax.records.dataset import Dataset
from motor_jax.records.splits import SPLITS

TASKS = SHIPPED / "tasks"


def label(
    data: PathLike,
    labels: PathLike,
    *,
    task: PathLike | None = None,
    codes: Sequence[str] = (),
    config: PathLike | None = None,
    overrides: Overrides | None = None,
    overwrite: bool = False,
) -> pa.Table:
    """Writes, and returns, the days from each prediction time to an outcome or the end of follow-up.

    The outcome is a `task`, by name or as a file, or else the first of `codes`: globs that also cover
    the descendants of what they match.
    """
    codes = [codes] if isinstance(codes, str) else list(codes)
    if (task is None) == (not codes):
        raise MotorError("Give the outcome either as --task NAME|FILE or as --code PATTERN, and not as both.")
    name, settings = Path(labels).stem, load_config(config)
    if task is not None:
        name, codes, settings = read_task(task, settings)
    settings = settings.updated(overrides or {})

    with new_file(labels, overwrite) as scratch:
        dataset = Dataset(data, settings.records)
        if task is None:  # a task file may spell a code several ways, but each --code is meant to match
            for pattern in codes:
                dataset.ontology.require_match([pattern], data)
        dataset.ontology.require_match(codes, data)
        table, facts = label_dataset(dataset, name, codes, settings)
        if table.is_empty():
            reasons = "; ".join(
                f"{count:,} {reason}" for reason, count in facts["attrition"].items() if count
            )
            raise MotorError(f"{data}: no label is left ({reasons}). See the labels settings.")
        write_labels(table, scratch, facts)
    log_counts("Subjects whose follow-up ends", facts["follow_up"])
    log_counts("Cohort", facts["attrition"])
    split = dataset.split[dataset.find(table["subject_id"].to_numpy(), labels)]
    for number, part in enumerate(SPLITS):
        observed = table["observed"].to_numpy()[split == number]
        log.info(f"{len(observed):>14,}  in {part}, {observed.sum():,} with the outcome")
    return table.to_arrow()


def read_task(task: PathLike, settings: Config) -> tuple[str, list[str], Config]:
    """The task's name and code patterns, and `settings` with the task's own laid over them."""
    path, content = read_named_yaml(task, TASKS, "task")
    codes = content.pop("codes", None)
    codes = [codes] if isinstance(codes, str) else codes
    if not isinstance(codes, list) or not codes or not all(isinstance(code, str) for code in codes):
        raise MotorError(f"{path}: needs `codes`, a list of code patterns. Quote any that look like numbers.")
    if others := sorted(map(str, set(content) - {"labels"})):
        raise MotorError(f"{path}: unknown key {others[0]}. A task holds codes, and optionally labels.")
    return path.stem, codes, settings.updated(flatten(content), path)


def label_dataset(
    dataset: Dataset, task: str, codes: list[str], config: Config
) -> tuple[pl.DataFrame, dict[str, Any]]:
    """The labels, and the facts to store with them."""
    outcome_codes = dataset.ontology.matching(codes)
    at_codes = np.zeros(len(dataset.ontology), bool)
    if config.labels.at_codes:
        at_codes = dataset.ontology.require_match(config.labels.at_codes, dataset.path)
    parts = []
    attrition = Counter({"subjects in the data": len(dataset.subject_ids)})
    follow_up: Counter[str] = Counter()
    for shard in dataset.shards():
        subject, time, excluded = prediction_times(shard, config.labels, dataset.corrector.stays, at_codes)
        outcome = first_occurrence(shard, outcome_codes)[subject]
        end = shard.follow_up_end[subject]
        prevalent, observed = outcome <= time, outcome <= end
        columns = {
            "subject_id": shard.subject_ids[subject],
            "prediction_time": time.astype("datetime64[us]"),
            "days": (np.minimum(outcome, end) - time) / DAY,
            "observed": observed,
            "competing": ~observed & (shard.death[subject] == end),
        }
        parts.append(pl.DataFrame(columns).filter(~prevalent))
        follow_up.update(shard.follow_up_counts)
        attrition.update(excluded)
        attrition["prediction times"] += len(time)
        attrition["prediction times at or after the outcome"] += int(prevalent.sum())
        attrition["labels"] += len(parts[-1])
    sections = {section: config.as_json()[section] for section in ("records", "labels")}
    facts = {"task": task, "codes": codes, "attrition": attrition, "follow_up": follow_up, "config": sections}
    return pl.concat(parts).sort(KEYS), facts
