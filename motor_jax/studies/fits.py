"""Fitting and predicting for `compare`. A fit is kept, and used again while its inputs stay the same."""

import time
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from motor_jax import __version__
from motor_jax.config.schema import Config
from motor_jax.io import layouts, tables
from motor_jax.io.outputs import new_folder
from motor_jax.io.tables.form import TableFormat
from motor_jax.labels.file import Labels
from motor_jax.messages import log, quietly
from motor_jax.methods import method_named
from motor_jax.methods.features.reader import Features
from motor_jax.methods.fit import fit_method, make_problem
from motor_jax.methods.fitted import Model
from motor_jax.methods.folder import load_model, save_model
from motor_jax.methods.predict import predict_rows
from motor_jax.parallel.journal import identity, resumable, source_checksum
from motor_jax.records import meds
from motor_jax.runs.run import Run
from motor_jax.studies.resuming import Stamp, made_once


def source_identity(source: tables.Source) -> str:
    if isinstance(source, tables.InMemory):
        return identity((source.table.schema, source.table.hash_rows().sum(), source.facts), [])
    return identity(
        None, meds.parts_of(source) if source.is_dir() and (source / "data").is_dir() else [source]
    )


@dataclass(frozen=True)
class Fitter:
    """For one data set under one split, and one run or none."""

    features: Features
    config: Config
    run: Run | None
    data_identity: str
    split: str
    form: TableFormat | None
    overwrite: bool

    def predictions(self, task: Labels, method: str, folder: Path) -> Path:
        stamp = Stamp(folder, self._inputs(task, method))
        started = time.monotonic()
        model = None if stamp.is_current else self._fit(task, method, stamp)

        def write(path: Path) -> None:
            predict_rows(model or load_model(folder), self.features, task, self.split, (), path)

        with quietly():
            path = made_once(folder / f"predictions-{self.split}.parquet", write)
        outcome = "already fitted" if model is None else f"fitted in {time.monotonic() - started:,.0f} s"
        log.info(f"{task.task}, {folder.name}: {outcome}")
        return path

    def require_free(self, task: Labels, method: str, folder: Path) -> None:
        if not self.overwrite:
            Stamp(folder, self._inputs(task, method)).refuse_other_inputs(
                f"{folder}: was fitted with other data, labels or settings, or another run or version of "
                "motor-jax. Pass --overwrite to fit it anew."
            )

    def _fit(self, task: Labels, method: str, stamp: Stamp) -> Model:
        with (
            quietly(),
            new_folder(stamp.folder, True, layouts.COMPARED_MODEL) as folder,
            resumable(stamp.folder, None, stamp.inputs, []) as work,
        ):
            problem = make_problem(self.features, task, self.config, self.run)
            model = fit_method(method, self.features, problem, work.scratch())
            save_model(model, folder)
            Stamp(folder, stamp.inputs).write()
        return model

    @cached_property
    def _run_identity(self) -> object:
        if self.run is None:
            return None
        checksums = [zlib.crc32(np.asarray(array).tobytes()) for array in self.run.parameters.values()]
        return self.run.manifest, checksums

    def _inputs(self, task: Labels, name: str) -> dict[str, object]:
        method = method_named(name)
        settings = self.config.as_json()
        sections = (
            "records",
            "corpus",
            "fit",
            "alerts",
            *method.sections,
            *(["train"] if method.train_settings else []),
        )
        dataset = self.features.dataset
        inputs = (
            self._run_identity,
            self.form,
            self.data_identity,
            dataset.fingerprint,
            dataset.learnt.code_map.rows(),
        )
        facts = {
            "motor_jax_version": __version__,
            "code": source_checksum(),
            "inputs": identity((inputs, source_identity(task.path)), []),
        }
        return facts | {section: settings[section] for section in sections}
