"""The first pass of `prepare`: counting the training subjects' codes, and choosing tokens and tasks by that."""

import datetime
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from motor_jax.config.schema import CorpusConfig
from motor_jax.corpus.catalogue import Catalogue
from motor_jax.corpus.chart import choose_variables
from motor_jax.corpus.extension import extended, recorded
from motor_jax.corpus.folder import STORED_SPLITS
from motor_jax.corpus.onsets import onset_tasks
from motor_jax.corpus.statistics import CodeCounts, count_codes
from motor_jax.corpus.tasks import TaskCounts, choose_extra_tasks, count_targets, dying
from motor_jax.corpus.vocabulary import Vocabulary
from motor_jax.io.outputs import whole_folder
from motor_jax.messages import MotorError
from motor_jax.parallel.journal import Parts
from motor_jax.records import meds
from motor_jax.records.clock import ALWAYS
from motor_jax.records.dataset import Dataset
from motor_jax.records.guard import Guard
from motor_jax.records.ontology import Ontology
from motor_jax.records.shard import Shard
from motor_jax.records.splits import SPLITS
from motor_jax.records.values import ValueRule


class Counted(NamedTuple):
    codes: CodeCounts
    tasks: TaskCounts
    deaths: int
    guard: Guard
    shards: list[Path]  # where those of train and tuning were kept on the way


def count_subjects(
    dataset: Dataset, withheld: np.ndarray, config: CorpusConfig, until: datetime.date | None
) -> Counted:
    scratch = dataset.work.scratch()
    (train, tuning) = map(dataset.subjects_in, STORED_SPLITS)
    code_counts = CodeCounts(dataset.ontology, scratch)
    task_counts = TaskCounts(dataset.ontology)
    is_train = dataset.split == SPLITS.index("train")
    mark = partial(dataset.hasher.sample, split=dataset.split, until=until)
    count = partial(_keep_and_count, dataset.ontology, is_train, withheld, config.longest_text, mark, scratch)
    shards = []
    marks = []
    deaths = 0
    for parts in dataset.map("Counting codes", count, np.concatenate([train, tuning])):
        code_counts.add(parts)
        task_counts.add(parts)
        shards.append(scratch / parts["name"])
        marks.append(parts["marks"])
        deaths += parts["deaths"]
    return Counted(code_counts, task_counts, deaths, Guard.of(marks), shards)


def choose_vocabulary(
    dataset: Dataset, counted: Counted, withheld: np.ndarray, config: CorpusConfig
) -> Vocabulary:
    vocabulary = Vocabulary.choose(counted.codes, config, dataset, for_sharing=True)
    variables = choose_variables(
        vocabulary.table, counted.tasks.everyone, config.variables, dataset.ontology.codes.filter(withheld)
    )
    return replace(vocabulary, variables=variables)


def choose_tasks(
    dataset: Dataset, counted: Counted, withheld: np.ndarray, config: CorpusConfig
) -> pl.DataFrame:
    codes = counted.tasks.choose(config).select("code", "entropy", kind=pl.lit("code"))
    extra = choose_extra_tasks(dataset, counted.codes, counted.deaths, withheld, config)
    tasks = pl.concat([codes, extra], how="diagonal")
    if tasks.is_empty():
        raise MotorError(
            f"{dataset.name}: there is no task, as no code that is not withheld occurs during follow-up in "
            f"{config.min_subjects} training subjects. Lower corpus.min_subjects, or give more data."
        )
    described = pl.Series(
        [
            ValueRule.named(name).pattern if kind == "value" else name
            for name, kind in tasks["code", "kind"].rows()
        ]
    ).replace_strict(*meds.read_descriptions(dataset.path), default=None, return_dtype=pl.String)
    tasks = tasks.with_columns(description=described)
    if config.first_occurrences:
        tasks = pl.concat([tasks, onset_tasks(tasks.filter(kind="code"))])
    return tasks


def inherit(
    earlier: Catalogue,
    dataset: Dataset,
    counted: Counted,
    withheld: np.ndarray,
    config: CorpusConfig,
    add_codes: bool,
) -> tuple[Vocabulary, pl.DataFrame]:
    vocabulary = earlier.vocabulary
    if add_codes:
        vocabulary = extended(vocabulary, Vocabulary.choose(counted.codes, config, dataset, for_sharing=True))
    if not earlier.names_tasks:
        here = Vocabulary.choose(counted.codes, config, dataset)
        return vocabulary.reading_as(here), choose_tasks(dataset, counted, withheld, config)
    measured = counted.codes.subjects_with_number
    tasks = recorded(earlier.tasks, dataset.ontology, counted.tasks.subjects, measured, counted.deaths)
    if tasks.is_empty():
        raise MotorError(
            f"{dataset.name}: records none of the run's tasks. `motor map` proposes a map for --map."
        )
    return vocabulary, tasks


def _keep_and_count(
    ontology: Ontology,
    is_train: np.ndarray,
    withheld: np.ndarray,
    longest_text: int,
    mark: Callable[[Shard], np.ndarray],
    scratch: Path,
    shard: Shard,
) -> Parts:
    name = str(shard.subjects[0])
    with whole_folder(scratch / name) as folder:
        shard.save(folder)
    train = shard.of_subjects(is_train[shard.subjects])
    return {
        "name": name,
        "marks": mark(shard),
        "everyone": int((is_train[shard.subjects] & (shard.follow_up_end != ALWAYS)).sum()),
        "deaths": int(is_train[shard.subjects[dying(shard)]].sum()),
        **count_codes(train, ontology, longest_text),
        **count_targets(train, ontology, withheld),
    }
