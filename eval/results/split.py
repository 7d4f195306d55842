"""Runs and fits on one real set. Each is made once, and every part shares them."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

import motor_jax
from eval.results import hourly_reference, reference, runs
from eval.results.sets import RealSet
from motor_jax.config.loading import load_config
from motor_jax.config.schema import Config
from motor_jax.config.sizes import with_sizes_of
from motor_jax.corpus.folder import Corpus
from motor_jax.io.layouts import MODEL
from motor_jax.io.outputs import new_folder
from motor_jax.labels.file import Labels, read_labels
from motor_jax.labels.splits import in_split
from motor_jax.messages import log, quietly
from motor_jax.methods import method_named
from motor_jax.methods.features.reader import Features
from motor_jax.methods.fit import fit_method, make_problem, with_settings_of
from motor_jax.methods.folder import save_model
from motor_jax.methods.predict import predict_rows
from motor_jax.parallel.journal import identity
from motor_jax.records.dataset import Dataset
from motor_jax.records.splits import SPLITS, read_splits
from motor_jax.runs.run import Run
from motor_jax.studies.resuming import made_once

LINEAR = "cox or logistic"
REFERENCES = {"reference LightGBM": reference.boosted_trees, "reference ridge": reference.ridge}
PREDICTIONS = "predictions.parquet"
_FITTING = ("fit.", "probe.", "finetune.")  # the settings that need no new run


class Fit(NamedTuple):
    method: str
    run: Path | None = None


@dataclass(frozen=True)
class Split:
    """One set under one split of its subjects."""

    real: RealSet
    data: Path
    overrides: Mapping[str, Any] = field(default_factory=dict)  # for all but the baselines
    scored: str = "held_out"
    _opened: dict[Path, Run] = field(default_factory=dict, init=False)

    @property
    def work(self) -> Path:
        return self.data.parent / "work" / self.data.name

    @cached_property
    def task_files(self) -> list[Path]:
        return sorted(self.data.glob(self.real.tasks))

    @property
    def withheld(self) -> list[Path]:
        return [
            *self.data.glob("withheld.yaml"),
            *(file for file in self.task_files if file.suffix == ".yaml"),
        ]

    @cached_property
    def is_hourly(self) -> bool:
        return self.task_files[0].stem.startswith("hourly")

    def labels(self, percent: int = 100, draw: int = 0) -> dict[str, Path]:
        """With that share of the cases and of the others, in train and in tuning alike."""
        paths = {}
        with runs.alone_in(self.work / "labels"):
            for task in self.task_files:
                path = task if task.suffix == ".parquet" else self.work / f"labels/{task.stem}.parquet"
                if not path.exists():
                    motor_jax.label(self.data, path, task=task)
                paths[task.stem] = path if percent == 100 else self._thinned(path, percent, draw)
        return paths

    def _thinned(self, whole: Path, percent: int, draw: int) -> Path:
        def write(path: Path) -> None:
            labels = read_labels(whole)
            rows = labels.table.with_columns(
                part=read_splits(self.data, labels.subject_ids), is_case=labels.observed
            )
            place = pl.int_range(pl.len()).shuffle(draw).over("part", "is_case")
            is_drawn = place < pl.len().over("part", "is_case") * percent / 100
            kept = rows.filter(is_drawn | (pl.col("part") == SPLITS.index("held_out")))
            kept.drop("part", "is_case").write_parquet(path)

        return made_once(self.work / f"labels/{whole.stem}-{percent}-{draw}.parquet", write)

    def corpus(self) -> Path:
        overrides = {
            name: value for name, value in self.overrides.items() if name.startswith(("corpus.", "records."))
        }
        return runs.prepared(self.data, self.work / "corpora", self.withheld, self.real.config, overrides)

    def run(self, changes: Mapping[str, Any] | None = None, corpus: Path | None = None) -> Path:
        settings = {name: value for name, value in self.overrides.items() if not name.startswith(_FITTING)}
        return runs.pretrained(corpus or self.corpus(), settings | dict(changes or {}), self.work / "runs")

    def fit_of(self, method: str, seed: int = 0) -> Fit:
        if method == LINEAR:
            is_binary = read_labels(next(iter(self.labels().values()))).is_binary
            return Fit("logistic" if is_binary else "cox")
        needs_run = method not in REFERENCES and method_named(method).needs_run
        return Fit(method, self.run({"train.seed": seed}) if needs_run else None)

    def folder(self, fit: Fit, labels: Path) -> Path:
        """It has the fit's `model`, and its predictions."""
        fits = (
            self.work / "fits"
            if fit.run is None
            else fit.run.with_name(f"fits-{identity(self._fitting, [])}")
        )
        return fits / self.scored / labels.stem / fit.method

    def make(self, fits: Sequence[Fit], files: Sequence[Path]) -> None:
        """One task's fits share their members. `ensemble` is first, so that its seconds are those of both baselines."""
        for labels in files:
            for fit in sorted(fits, key=lambda fit: fit.method != "ensemble"):
                folder = self.folder(fit, labels)
                with runs.alone_in(folder):
                    if not runs.is_done(folder):
                        with runs.timed(folder), quietly():
                            self._make(fit, labels, folder)
                        log.info(
                            f"{self.real.title}, {labels.stem}, {fit.method}: {runs.seconds_of(folder):.0f} s"
                        )
            if "_features" in vars(self):
                self._features.end_task()

    def _make(self, fit: Fit, file: Path, folder: Path) -> None:
        labels = read_labels(file)
        if fit.method in REFERENCES:
            self._reference(fit.method, file, labels).write_parquet(folder / PREDICTIONS)
            return
        run = None
        config = self._of_baselines
        if fit.run is not None:
            if fit.run not in self._opened:  # a run's states are kept for the same object
                self._opened[fit.run] = motor_jax.load_run(fit.run)
            run = self._opened[fit.run]
            config = with_settings_of(
                run, load_config(None, dict(self._fitting), run.fitting_defaults()), {}
            )[1]
        with tempfile.TemporaryDirectory() as scratch:
            model = fit_method(
                fit.method, self._features, make_problem(self._features, labels, config, run), Path(scratch)
            )
        if "failed" in model.chosen:
            raise RuntimeError(f"{folder}: a member failed: {model.chosen['failed']}")
        with new_folder(folder / "model", True, MODEL) as scratch:
            save_model(model, scratch)
        predict_rows(model, self._features, self._asked(labels), "all", (), folder / PREDICTIONS)

    def _reference(self, method: str, file: Path, labels: Labels) -> pl.DataFrame:
        if self.is_hourly:
            return hourly_reference.boosted_trees(self.data, file, self._asked(labels).keys)
        inputs = self._features.once(
            file, lambda: reference.inputs_of(self.data, file, self.real.windows_days)
        )
        return REFERENCES[method](inputs)

    def _asked(self, labels: Labels) -> Labels:
        """The hourly task needs tuning too, for its threshold."""
        splits = [self.scored, "tuning"] if self.is_hourly else [self.scored]
        return labels[np.any([in_split(self._features.dataset, labels, split) for split in splits], axis=0)]

    @property
    def _fitting(self) -> list[tuple[str, Any]]:
        return sorted(item for item in self.overrides.items() if item[0].startswith(_FITTING))

    @cached_property
    def _of_baselines(self) -> Config:
        """With the corpus's sizes, as `auto` has them, so that it finds its members fitted."""
        corpus = Corpus.open(replace(self, overrides={}).corpus())
        return with_sizes_of(load_config(self.real.config), corpus.config, "corpus")

    @cached_property
    def _features(self) -> Features:
        return Features(Dataset(self.data, load_config(self.real.config).records, follows_up=False))
