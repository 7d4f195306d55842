"""The work of `compare`: each method's predictions for each task, in one split or in folds, and their scores."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from motor_jax.config.loading import load_config
from motor_jax.config.schema import Config, Overrides
from motor_jax.corpus.prepare import prepare
from motor_jax.evaluation.alerts import alert_horizons
from motor_jax.evaluation.groups import groups_of
from motor_jax.evaluation.pairing import pair, require_covered
from motor_jax.evaluation.score_table import Resampling
from motor_jax.evaluation.scoring import FOLD, ScoredTask, score_task
from motor_jax.io import tables
from motor_jax.io.layouts import add_to_list, is_as_written
from motor_jax.io.outputs import PathLike, as_file_name, new_file
from motor_jax.io.tables.form import TableFormat
from motor_jax.labels.file import Labels, group_column
from motor_jax.labels.splits import rows_in
from motor_jax.messages import Interrupted, MotorError, log, quietly
from motor_jax.methods import method_named, methods_for
from motor_jax.methods.features.reader import Features
from motor_jax.methods.fit import with_settings_of
from motor_jax.methods.points import PointsScore, read_points
from motor_jax.parallel.journal import Work, identity
from motor_jax.predictions.curves import KEYS
from motor_jax.predictions.file import SPLIT
from motor_jax.pretraining.pretrain import pretrain
from motor_jax.records.dataset import CodeMetadata, Dataset
from motor_jax.records.splits import SPLITS, split_table
from motor_jax.report.characteristics import characteristics, require_described
from motor_jax.report.tasks import CROSS_VALIDATED, has_sections
from motor_jax.runs.run import TASK_SCORES, Run, load_run
from motor_jax.studies import folds
from motor_jax.studies.fits import Fitter, source_identity
from motor_jax.studies.resuming import Stamp
from motor_jax.studies.sweeps import PRETRAINING_SECTIONS, was_pretraining_task

_FOLD_RUN = ""  # the name of the run that a fold pretrains
# From so many tasks, one pass over the records checks and embeds the rows of them all.
_LEAST_TASKS_TO_SHARE_ROWS = 13


class ComparedMethod(NamedTuple):
    method: str
    run: str | None  # its name, if the method needs one


def compared_methods(methods: Sequence[str], runs: Sequence[str]) -> dict[str, ComparedMethod]:
    """By the names that the report gives them."""
    compared = {}
    for method in methods:
        if not method_named(method).needs_run:
            compared[method] = ComparedMethod(method, None)
            continue
        for run in runs or [_FOLD_RUN]:
            compared[f"{method} ({run})" if len(runs) > 1 else method] = ComparedMethod(method, run)
    return compared


def _folder_name(method: str) -> str:
    return as_file_name(method.replace(" (", "-").removesuffix(")"))


@dataclass(frozen=True)
class Comparison:
    data: tables.TableLike
    tasks: Sequence[Labels]
    methods: Mapping[str, ComparedMethod]
    runs: Mapping[str, Run]
    outside: Mapping[str, tables.Source]
    code_map: pl.DataFrame
    folds: int | None
    kept: Path
    split: str
    by: Sequence[str]
    describe: Sequence[str]
    config: PathLike | None
    overrides: Overrides
    form: TableFormat | None
    overwrite: bool
    work: Work
    failures: list[str] = field(default_factory=list)
    _pretraining_tasks: set[str] = field(default_factory=set)

    def scored(self, reference: str, resampling: Resampling, describes: bool) -> list[ScoredTask]:
        scored_rows = [self._checked(task) for task in self.tasks]  # a mistake should not cost the fits
        require_described(self._dataset, self.describe)
        if resampling.decisions.counts_alerts:
            budgeted = self._settings.alerts.horizon_days
            for task in self.tasks:
                alert_horizons(task, resampling.decisions.horizons_days or list(filter(None, [budgeted])))
        if len(self.tasks) > 1:
            resampling = replace(resampling, group_ids=np.unique(np.concatenate(scored_rows)))
        scored = []
        for task, made in zip(self.tasks, self._predictions(), strict=True):
            if not made:
                continue
            with self._recording(f"{task.task} could not be scored"):
                result = self._score(task, {**made, **self._outside}, reference, resampling)
                if not has_sections(len(self.tasks)):  # no figure needs them, and they could fill the memory
                    result = replace(result, predicted={})
                elif describes:
                    table = characteristics(self._dataset, task, self.describe, by_split=not self.folds)
                    result = replace(result, characteristics=table)
                scored.append(result)
        return scored

    def _checked(self, task: Labels) -> np.ndarray:
        """The groups to score, or else the subjects."""
        rows = task if self.folds else rows_in(self._dataset, task, self.split)
        with quietly():
            list(groups_of(rows, self.by, self._dataset))
        for source in self._outside.values():
            require_covered(task, rows, source, self.form)
        return np.unique(rows.with_groups_of(self._dataset).group_ids)

    def _score(
        self, task: Labels, sources: Mapping[str, tables.Source], reference: str, resampling: Resampling
    ) -> ScoredTask:
        by = self.by
        if self.folds:
            held_out = np.argmax(np.array(self._splits) == SPLITS.index("held_out"), axis=0)
            fold = pl.Series(
                group_column(FOLD), 1 + held_out[self._dataset.find(task.subject_ids, task.path)]
            )
            task = replace(task, table=task.table.drop(SPLIT, strict=False).with_columns(fold))
            by = [*by, FOLD]
        paired = pair(task.with_groups_of(self._dataset), sources, self.split, self.form)
        paired = paired._replace(split=CROSS_VALIDATED) if self.folds else paired
        if reference not in sources:  # it failed on this task
            reference = next(iter(sources))
        result = score_task(paired, reference, resampling, by, self._dataset)
        return replace(result, was_pretraining_task=task.task in self._pretraining_tasks)

    def _predictions(self) -> Iterator[dict[str, Path]]:
        """For each task, a file for each method that did not fail, named after it."""
        if not self.folds:
            fitted = self._fitted(self._dataset, self.tasks, self.kept)
            for task, made in zip(self.tasks, fitted, strict=True):
                for name, path in made.items():
                    with self._naming(task, name) as scratch:
                        shutil.copyfile(path, scratch)
                yield made
            return
        folds.require_mixable(self._dataset, self.tasks)
        for run in self.runs.values():
            folds.require_unseen(run, self._dataset.view(learnt=run.vocabulary.learnt), self.tasks)
        tasks = [replace(task, table=task.table.drop(SPLIT, strict=False)) for task in self.tasks]
        by_fold = [
            list(self._fitted(self._dataset.view(split=split), tasks, self.kept / f"fold-{number}"))
            for number, split in enumerate(self._splits, 1)
        ]
        for task, *of_folds in zip(tasks, *by_fold, strict=True):
            whole = [name for name in self.methods if all(name in files for files in of_folds)]
            for name in whole:
                with self._naming(task, name) as scratch:
                    folds.write_pooled([files[name] for files in of_folds], scratch)
            yield {name: self._named_file(task, name) for name in whole}

    @contextmanager
    def _naming(self, task: Labels, method: str) -> Iterator[Path]:
        """Without `overwrite`, it replaces only what an earlier comparison left there."""
        path = self._named_file(task, method)
        with new_file(path, self.overwrite or is_as_written(path.parent, Path(path.name))) as scratch:
            yield scratch
        add_to_list(path.parent, [Path(path.name)])

    def _named_file(self, task: Labels, method: str) -> Path:
        kind = "" if self.split == "held_out" else f"-{self.split}"
        if self.folds:
            kind = f"-{self.folds}-folds"
        return self.kept / as_file_name(task.task) / f"{_folder_name(method)}{kind}.parquet"

    def _fitted(self, dataset: Dataset, tasks: Sequence[Labels], kept: Path) -> Iterator[dict[str, Path]]:
        fitters = {
            name: self._fitter(dataset, name, kept) for name in {run for _, run in self.methods.values()}
        }
        for task in tasks:
            made = {}
            for name, (method, run) in self.methods.items():
                if method in methods_for(task.is_binary):
                    folder = kept / as_file_name(task.task) / _folder_name(name)
                    fitters[run].require_free(task, method, folder)
                    with self._recording(f"{name} failed on {task.task}"):
                        made[name] = fitters[run].predictions(task, method, folder)
            for fitter in fitters.values():
                fitter.features.end_task()
                if fitter.run is not None and was_pretraining_task(task, fitter.run, fitter.features.dataset):
                    self._pretraining_tasks.add(task.task)
            yield made

    def _fitter(self, dataset: Dataset, name: str | None, kept: Path) -> Fitter:
        """As in `fit`, a baseline reads the data by its own ontology alone."""
        run = None
        settings = self._settings
        if len(self.code_map):
            dataset = dataset.view(learnt=CodeMetadata(code_map=self.code_map))
        if name is not None:
            run = self.runs.get(name) or self._pretrained(dataset, kept / "pretraining")
            run, settings = self._with_settings(run)
            if settings.records != dataset.config:
                reread = Dataset(dataset.path, settings.records, work=self.work, follows_up=False)
                dataset = reread.view(split=dataset.split)
            dataset = dataset.view(learnt=run.vocabulary.learnt)
        features = Features(dataset, self.tasks if len(self.tasks) >= _LEAST_TASKS_TO_SHARE_ROWS else ())
        return Fitter(features, settings, run, self._data_identity, self.split, self.form, self.overwrite)

    def _pretrained(self, dataset: Dataset, folder: Path) -> Run:
        """A run on a fold's train and tuning subjects."""
        until = min((task.until for task in self.tasks if task.until), default=None)
        settings = load_config(self.config, self.overrides).as_json()
        sections = [settings[name] for name in PRETRAINING_SECTIONS]
        code_map = dataset.learnt.code_map
        inputs = (self._data_identity, dataset.fingerprint, until, sections, code_map.rows())
        stamp = Stamp(folder, identity(inputs, []))
        run = folder / "run"
        if not self.overwrite:
            stamp.refuse_other_inputs(
                f"{run}: was pretrained with other data, folds or settings. Pass --overwrite to start anew."
            )
        if stamp.is_current and (run / TASK_SCORES).exists():
            return load_run(run)
        log.info(f"Pretraining for {folder.parent.name.replace('-', ' ')}")
        with quietly():
            if not stamp.is_current:
                prepare(
                    dataset.path,
                    folder / "corpus",
                    splits=split_table(dataset.subject_ids, dataset.split),
                    until=until,
                    code_map=code_map if len(code_map) else None,
                    config=self.config,
                    overrides=self.overrides,
                    overwrite=True,
                )
                if run.exists():
                    shutil.rmtree(run)
                stamp.write()
            pretrain(folder / "corpus", run)
        return load_run(run)

    def _with_settings(self, run: Run) -> tuple[Run, Config]:
        return with_settings_of(
            run, load_config(self.config, self.overrides, run.fitting_defaults()), self.overrides
        )

    @cached_property
    def _settings(self) -> Config:
        """Of the baselines, which follow the first run."""
        first = next(iter(self.runs.values()), None)
        return load_config(self.config, self.overrides) if first is None else self._with_settings(first)[1]

    @cached_property
    def _dataset(self) -> Dataset:
        dataset = Dataset(self.data, self._settings.records, work=self.work, follows_up=False)
        return dataset.checked_against(self.code_map)

    @cached_property
    def _outside(self) -> dict[str, tables.Source]:
        """With each clinical score worked out, for the rows of every task."""
        return {
            name: self._points(name, score) if (score := read_points(source)) else source
            for name, source in self.outside.items()
        }

    def _points(self, name: str, score: PointsScore) -> tables.Source:
        dataset = self._dataset.view(learnt=CodeMetadata(code_map=self.code_map))
        rows = pl.concat(
            task.table.select(KEYS).with_columns(score.of_labels(dataset, task)) for task in self.tasks
        )
        return tables.InMemory(name, rows.unique(KEYS), score.facts)

    @cached_property
    def _data_identity(self) -> str:
        return source_identity(tables.source_of(self.data, "events"))

    @cached_property
    def _splits(self) -> list[np.ndarray]:
        return folds.fold_splits(self._dataset, self.tasks, self.folds or 1, self._settings.fit.seed)

    @contextmanager
    def _recording(self, what: str) -> Iterator[None]:
        """The cause of a failure can name a path or a subject, so it stays off the page."""
        try:
            yield
        except (Interrupted, OSError):
            raise
        except Exception as error:
            log.warning(f"{what}: {error if isinstance(error, MotorError) else repr(error)}")
            if (failure := f"{what}, and is left out. The log gives the cause.") not in self.failures:
                self.failures.append(failure)
