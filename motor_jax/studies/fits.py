"""Fitting and predicting for `compare`. A fit is kept, and used again while its inputs stay the same."""

import json
import time
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from motor_jax import __version__
from motor_jax.config.schema import Config
from motor_jax.io import layouts, tables
from motor_jax.io.outputs import new_file, new_folder
from motor_jax.io.tables.form import TableFormat
from motor_jax.labels.file import Labels
from motor_jax.messages import MotorError, log, quietly
from motor_jax.methods import method_named
from motor_jax.methods.features.reader import Features
from motor_jax.methods.fit import fit_method, make_problem
from motor_jax.methods.fitted import Model
from motor_jax.methods.folder import load_model, save_model
from motor_jax.methods.predict import predict_rows
from motor_jax.parallel.journal import identity, resumable, source_checksum
from motor_jax.records import meds
from motor_jax.runs.run import Run

_STAMP = "inputs.json"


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
        stamp = self._stamp(task, method)
        started = time.monotonic()
        is_fitted = self._stored(folder) == stamp
        model = None if is_fitted else self._fit(task, method, folder, stamp)
        path = folder / f"predictions-{self.split}.parquet"
        if not path.exists():
            with quietly(), new_file(path, False) as scratch:
                predict_rows(model or load_model(folder), self.features, task, self.split, (), scratch)
        outcome = "already fitted" if is_fitted else f"fitted in {time.monotonic() - started:,.0f} s"
        log.info(f"{task.task}, {folder.name}: {outcome}")
        return path

    def require_free(self, task: Labels, method: str, folder: Path) -> None:
        if not self.overwrite and self._stored(folder) not in (None, self._stamp(task, method)):
            raise MotorError(
                f"{folder}: was fitted with other data, labels or settings, or another run or version of "
                "motor-jax. Pass --overwrite to fit it anew."
            )

    def _stored(self, folder: Path) -> str | None:
        return (folder / _STAMP).read_text("utf-8") if (folder / _STAMP).exists() else None

    def _fit(self, task: Labels, method: str, path: Path, stamp: str) -> Model:
        with (
            quietly(),
            new_folder(path, True, layouts.COMPARED_MODEL) as folder,
            resumable(path, None, stamp, []) as work,
        ):
            problem = make_problem(self.features, task, self.config, self.run)
            model = fit_method(method, self.features, problem, work.scratch())
            save_model(model, folder)
            (folder / _STAMP).write_text(stamp, "utf-8")
        return model

    @cached_property
    def _run_identity(self) -> object:
        if self.run is None:
            return None
        return self.run.manifest, [
            zlib.crc32(np.asarray(own).tobytes()) for own in self.run.parameters.values()
        ]

    def _stamp(self, task: Labels, name: str) -> str:
        method = method_named(name)
        settings = self.config.as_json()
        sections = (
            "records",
            "corpus",
            "fit",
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
        return json.dumps(facts | {section: settings[section] for section in sections}, indent=2)
