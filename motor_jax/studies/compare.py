"""Every method on every task, in one report."""

import json
import time
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from motor_jax import __version__
from motor_jax.config.arguments import public
from motor_jax.config.loading import load_config
from motor_jax.config.schema import Config, Overrides
from motor_jax.evaluation.evaluate import checked_reference
from motor_jax.evaluation.groups import groups_of
from motor_jax.evaluation.report import Report
from motor_jax.evaluation.scoring import score_task
from motor_jax.io import layouts
from motor_jax.io.outputs import PathLike, as_file_name, local_path, new_file, new_folder, optional_folder
from motor_jax.io.tables.form import TableFormat
from motor_jax.labels.file import Labels, read_labels
from motor_jax.labels.splits import rows_in
from motor_jax.messages import Interrupted, MotorError, log, quietly
from motor_jax.methods import METHODS, method_named, methods_for
from motor_jax.methods.features.cache import Features
from motor_jax.methods.fit import fit_method, make_problem, require_run, with_settings_of
from motor_jax.methods.fitted import Model
from motor_jax.methods.folder import load_model, save_model
from motor_jax.methods.predict import predict_rows
from motor_jax.parallel.journal import identity, resumable, source_checksum
from motor_jax.records import meds
from motor_jax.records.dataset import Dataset, working_on
from motor_jax.runs.run import Run, as_run

_STAMP = "inputs.json"


@public
def compare(
    data: PathLike,
    labels: PathLike | Sequence[PathLike],
    out: PathLike | None = None,
    *,
    run: Run | PathLike | None = None,
    methods: Sequence[str] | None = None,
    fits: PathLike | None = None,
    split: str = "held_out",
    bootstraps: int = 1_000,
    reference: str | None = None,
    by: Sequence[str] = (),
    config: PathLike | None = None,
    overrides: Overrides | None = None,
    table_format: TableFormat | None = None,
    overwrite: bool = False,
    scheduler: str | None = None,
) -> pa.Table:
    """Fits each method to each outcome, and scores them all in one report.

    A fit that was made from the same inputs is used again, so the same call resumes. A method that fails is
    left out.

    Parameters
    ----------
    data
        A MEDS folder.
    labels
        One labels file for each outcome.
    out
        The report's folder. Without one, `fits` must be given.
    run
        The pretrained run, for the methods that adapt one.
    methods
        By default all that suit the labels.
    fits
        Where models and predictions are kept. By default beside `out`, with -fits after its name.
    split
        Whose labels to score: `held_out`, or `tuning` while choosing settings.
    bootstraps
        Resamples of subjects for the intervals.
    reference
        The method that differences are taken from. By default the first.
    by
        Subgroups: columns of the labels, `sex`, `age`, `visits`, or patterns of static codes.
    config
        A preset's name, or a YAML file of settings.
    overrides
        Single settings, such as `{"train.steps": 500}`.
    table_format
        How to read a CSV or Excel file that is ambiguous.
    overwrite
        Whether to replace an earlier output.
    scheduler
        The address of a Dask cluster to do the work on.

    Returns
    -------
    pyarrow.Table
        The rows of metrics.csv.

    Examples
    --------
    >>> motor_jax.compare("DATA", "labels.parquet", "report", run="run", methods=["cox", "probe"])
    """
    paths = [Path(path) for path in ([labels] if isinstance(labels, str | Path) else labels)]
    by = [by] if isinstance(by, str) else by
    methods = [methods] if isinstance(methods, str) else methods
    tasks = _told_apart([read_labels(path, form=table_format, groups=by) for path in paths])
    suited = [name for name in METHODS if any(name in methods_for(task.is_binary) for task in tasks)]
    methods = suited if methods is None else list(dict.fromkeys(methods))
    for method in methods:
        require_run(method, run)
        if method not in suited:
            raise MotorError(f"{method} cannot fit this kind of labels. Choose from {', '.join(suited)}.")
    reference = checked_reference(methods, reference, bootstraps)
    run = None if run is None else as_run(run)
    settings = load_config(config, overrides, None if run is None else run.fitting_defaults())
    if run is not None:
        run, settings = with_settings_of(run, settings, overrides or {})
    kept = _fits_folder(fits, out)

    with (
        optional_folder(out, overwrite, layouts.REPORT, [data, *paths, run and run.path]) as folder,
        working_on(data, None, scheduler, None) as work,
    ):
        dataset = Dataset(data, settings.records, work=work, follows_up=False)
        # As in `fit`, a baseline reads the data by its own ontology alone.
        of_run = dataset if run is None else dataset.knowing(run.vocabulary.learnt)
        fitter = _Fitter(Features(dataset), Features(of_run), settings, run, split, table_format, overwrite)
        for task in tasks:  # a mistake should not cost the fits
            with quietly():
                list(groups_of(rows_in(dataset, task, split), by, dataset))
        scored = []
        failures = list[str]()
        for task in tasks:
            wanted = [method for method in methods if method in methods_for(task.is_binary)]
            if made := fitter.predictions(task, wanted, kept / as_file_name(task.task), failures):
                try:
                    scored.append(
                        score_task(
                            task,
                            made,
                            reference if reference in made else next(iter(made)),
                            bootstraps,
                            by,
                            dataset,
                            split,
                        )
                    )
                except MotorError as error:
                    _record(failures, f"{task.task} could not be scored", error)
        if not scored:
            raise MotorError(f"Nothing could be compared. {failures[0]}")
        return Report(scored, bootstraps, failures=failures).publish(folder)


def _fits_folder(fits: PathLike | None, out: PathLike | None) -> Path:
    if fits is None:
        if out is None:
            raise MotorError("Give a folder for the report, or one for the fits.")
        return Path(out).resolve().with_name(f"{Path(out).resolve().name}-fits")
    if out is not None and Path(fits).resolve().is_relative_to(Path(out).resolve()):
        raise MotorError(f"--fits {fits}: predictions are patient data, so keep them outside the report.")
    return local_path(fits)


def _told_apart(tasks: list[Labels]) -> list[Labels]:
    """Tasks of one name, such as one outcome at two prediction times, take their files' names."""
    for named in (tasks, [replace(task, facts=task.facts | {"task": task.path.stem}) for task in tasks]):
        if 0 < len(tasks) == len({as_file_name(task.task).lower() for task in named}):
            return named
    raise MotorError("Give labels files with different names, as these name the tasks.")


@dataclass(frozen=True)
class _Fitter:
    counts: Features
    states: Features
    config: Config
    run: Run | None
    split: str
    form: TableFormat | None
    overwrite: bool

    def predictions(
        self, task: Labels, methods: Sequence[str], folder: Path, failures: list[str]
    ) -> dict[str, Path]:
        made = {}
        for method in methods:
            stamp = self._stamp(task, method)
            path = folder / method
            stored = (path / _STAMP).read_text("utf-8") if (path / _STAMP).exists() else None
            if stored not in (None, stamp) and not self.overwrite:
                raise MotorError(
                    f"{path}: was fitted with other data, labels or settings, or another run or version of "
                    "motor-jax. Pass --overwrite to fit it anew."
                )
            try:
                started = time.monotonic()
                made[method] = self._predict(
                    task, path, None if stored == stamp else self._fit(task, method, path, stamp)
                )
                outcome = (
                    "already fitted" if stored == stamp else f"fitted in {time.monotonic() - started:,.0f} s"
                )
                log.info(f"{task.task}, {method}: {outcome}")
            except Exception as error:
                _record(failures, f"{method} failed on {task.task}", error)
        self.counts.end_task()
        return made

    def _fit(self, task: Labels, method: str, path: Path, stamp: str) -> Model:
        with (
            quietly(),
            new_folder(path, True, layouts.COMPARED_MODEL) as folder,
            resumable(path, None, stamp, []) as work,
        ):
            features = self._features(method)
            run = self._run(method)
            problem = make_problem(features.dataset, task, self.config, run)
            model = fit_method(method, features, problem, work.scratch())
            save_model(model, folder)
            (folder / _STAMP).write_text(stamp, "utf-8")
        return model

    def _predict(self, task: Labels, folder: Path, model: Model | None) -> Path:
        path = folder / f"predictions-{self.split}.parquet"
        if not path.exists():
            with quietly(), new_file(path, False) as scratch:
                model = model or load_model(folder)
                predict_rows(model, self._features(model.method), task, self.split, (), scratch)
        return path

    def _run(self, method: str) -> Run | None:
        return self.run if method_named(method).needs_run else None

    def _features(self, method: str) -> Features:
        return self.counts if self._run(method) is None else self.states

    @cached_property
    def _weights_checksum(self) -> int:
        assert self.run is not None
        return zlib.crc32(
            repr([zlib.crc32(np.asarray(own).tobytes()) for own in self.run.parameters.values()]).encode()
        )

    def _stamp(self, task: Labels, name: str) -> str:
        method = method_named(name)
        settings = self.config.as_json()
        sections = ("records", "corpus", "fit", *method.sections, *(["train"] if method.adapt else []))
        files = [*meds.parts_of(self.counts.dataset.path), Path(str(task.path))]
        run = self.run and self._run(name) and (self.run.manifest, self._weights_checksum)
        facts = {
            "motor_jax_version": __version__,
            "code": source_checksum(),
            "inputs": identity((run, self.form), files),
        }
        return json.dumps(facts | {section: settings[section] for section in sections}, indent=2)


def _record(failures: list[str], what: str, error: Exception) -> None:
    """The cause can name a path or a subject, so it stays off the page."""
    if isinstance(error, Interrupted | OSError):
        raise error
    log.warning(f"{what}: {error if isinstance(error, MotorError) else repr(error)}")
    failures.append(f"{what}, and is left out. The log gives the cause.")
