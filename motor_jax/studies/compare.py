"""Every method on every task, in one report."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from motor_jax.config.arguments import public
from motor_jax.config.durations import Duration
from motor_jax.config.loading import load_config
from motor_jax.config.schema import AlertsConfig, Overrides
from motor_jax.evaluation.measures import DEFAULT_THRESHOLDS, Decisions
from motor_jax.evaluation.over_tasks import MEAN
from motor_jax.evaluation.score_table import Resampling
from motor_jax.io import layouts
from motor_jax.io.outputs import PathLike, as_file_name, local_path, optional_folder
from motor_jax.io.tables import TableLike
from motor_jax.io.tables.form import TableFormat
from motor_jax.labels.file import Labels, read_labels
from motor_jax.labels.label import LIST_FILE
from motor_jax.limits import MOST_OUTCOMES
from motor_jax.messages import MotorError
from motor_jax.methods import METHODS, methods_for
from motor_jax.methods.fit import require_run
from motor_jax.records.dataset import working_on
from motor_jax.records.maps import overlaid, read_map
from motor_jax.report.evaluate import checked_decisions, checked_reference, named_sources
from motor_jax.report.tasks import publish
from motor_jax.runs.run import as_run
from motor_jax.studies import sweeps
from motor_jax.studies.comparison import Comparison, compared_methods
from motor_jax.studies.folds import MOST_FOLDS

_PAPER_BASELINES = ("rsf", "deepsurv", "deephit", "dsm")


@public
def compare(
    data: TableLike,
    labels: TableLike | Sequence[TableLike] | Mapping[str, TableLike],
    out: PathLike | None = None,
    *,
    run: sweeps.Runs | None = None,
    methods: Sequence[str] | None = None,
    scores: TableLike | Sequence[TableLike] | Mapping[str, TableLike] = (),
    folds: int | None = None,
    fits: PathLike | None = None,
    split: str = "held_out",
    horizons: Duration | Sequence[Duration] = (),
    thresholds: float | Sequence[float] = DEFAULT_THRESHOLDS,
    alerts: bool = False,
    silence: Duration | None = None,
    bootstraps: int = 1_000,
    reference: str | None = None,
    by: Sequence[str] = (),
    describe: Sequence[str] = (),
    code_map: TableLike | None = None,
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
        A MEDS folder, or a table of events.
    labels
        A file or table for each outcome, or the folder that `label` wrote with `each`. A mapping names them.
    out
        The report's folder. Without one, `fits` must be given.
    run
        The pretrained run, for the methods that adapt one. With several, each such method is fitted on each, and
        named like `probe (run)`.
    methods
        By default all that suit the labels, but the paper's `rsf`, `deepsurv`, `deephit` and `dsm` only under `paper`.
    scores
        Predictions from elsewhere, to score on the same rows, as `evaluate` takes them. Or a clinical score, such as
        `sirs` or a YAML file of points.
    folds
        Cross-validates over all subjects in place of the splits. With no `run`, each fold pretrains its own.
    fits
        Where models and predictions are kept. By default beside `out`, with -fits after its name.
    split
        Whose labels to score: `held_out`, or `tuning` while choosing settings.
    horizons
        Days, or durations such as `6h`, by which to score risks too.
    thresholds
        Risks from which a prediction counts as positive.
    alerts
        Whether to count the alerts that each threshold would raise, and the cases that they would catch.
    silence
        How long after an alert a subject can have no other. By default the horizon.
    bootstraps
        Resamples of subjects for the intervals.
    reference
        The method that differences are taken from. By default the first.
    by
        Subgroups: columns of the labels, `sex`, `age`, `visits`, or patterns of static codes.
    describe
        Code patterns, each a row of the table of participants. By default the commonest codes.
    code_map
        A file or table of `code` and `to_code`, as `map` writes, to read the data through.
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
    by, describe = ([given] if isinstance(given, str) else given for given in (by, describe))
    tasks = _told_apart(_read_tasks(labels, table_format, by))
    if folds is not None and (not 2 <= folds <= MOST_FOLDS or split != "held_out"):
        raise MotorError(
            f"--folds must be from 2 to {MOST_FOLDS}. It scores every subject, so it takes no --split."
        )
    mapped = read_map(code_map, table_format)
    runs = {name: as_run(given, code_map=mapped) for name, given in sweeps.named_runs(run).items()}
    settings = load_config(config, overrides, next((run.fitting_defaults() for run in runs.values()), None))
    if folds and settings.alerts.per_day is not None:
        raise MotorError(
            "alerts.per_day chooses a threshold on subjects that --folds would score. Give --thresholds."
        )
    chosen = _checked_methods(methods, tasks, runs or folds or None, settings.fit.paper_baselines)
    compared = compared_methods(chosen, list(runs))
    outside = named_sources(scores)
    if twice := compared.keys() & outside.keys():
        raise MotorError(f"The scores named {min(twice)} have the name of a method. Give their file another.")
    reference = checked_reference([*compared, *outside], reference, bootstraps)
    resampling = Resampling(bootstraps, checked_decisions(horizons, thresholds, alerts, silence))
    if settings.alerts.per_day is not None:
        overrides = _budget_as_scored(settings.alerts, resampling.decisions) | dict(overrides or {})
    inputs = [data, code_map, *(task.path for task in tasks), *runs.values(), *outside.values()]
    with (
        optional_folder(out, overwrite, layouts.REPORT, inputs) as folder,
        working_on(data, None, scheduler, None) as work,
    ):
        comparison = Comparison(
            data=data,
            tasks=tasks,
            methods=compared,
            runs=runs,
            outside=outside,
            code_map=overlaid(mapped),
            folds=folds,
            kept=_fits_folder(fits, out),
            split=split,
            by=by,
            describe=describe,
            config=config,
            overrides=overrides or {},
            form=table_format,
            overwrite=overwrite,
            work=work,
        )
        scored = comparison.scored(reference, resampling, describes=folder is not None)
        if not scored:
            raise MotorError(f"Nothing could be compared. {comparison.failures[0]}")
        return publish(
            scored, folder, bootstraps, failures=comparison.failures, run_differences=sweeps.differences(runs)
        )


def _read_tasks(labels: TableLike, form: TableFormat | None, by: Sequence[str]) -> list[Labels]:
    if isinstance(labels, Mapping):
        tasks = {str(name): read_labels(source, form=form, groups=by) for name, source in labels.items()}
        return [replace(task, facts=task.facts | {"task": name}) for name, task in tasks.items()]
    sources = []
    for source in labels if isinstance(labels, list | tuple) else [labels]:
        has_each = isinstance(source, str | Path) and (Path(source) / LIST_FILE).is_file()
        sources += sorted(Path(source).glob("*.parquet")) if has_each else [source]
    if len(sources) > MOST_OUTCOMES:
        raise MotorError(
            f"There are {len(sources):,} labels files, and the limit is {MOST_OUTCOMES:,}. Give fewer."
        )
    return [read_labels(source, form=form, groups=by) for source in sources]


def _checked_methods(
    methods: Sequence[str] | None, tasks: Sequence[Labels], run: object, has_paper_baselines: bool
) -> list[str]:
    kinds = {task.is_binary for task in tasks}
    suited = [name for name in METHODS if any(name in methods_for(kind) for kind in kinds)]
    usual = [name for name in suited if has_paper_baselines or name not in _PAPER_BASELINES]
    chosen = (
        usual if methods is None else list(dict.fromkeys([methods] if isinstance(methods, str) else methods))
    )
    for method in chosen:
        require_run(method, run)
        if method not in suited:
            raise MotorError(f"{method} cannot fit this kind of labels. Choose from {', '.join(suited)}.")
    return chosen


def _budget_as_scored(budget: AlertsConfig, decisions: Decisions) -> dict[str, float]:
    """Unless its own settings say otherwise, a threshold is chosen for the alerts that the report will count."""
    settings = {}
    if budget.horizon_days is None and len(decisions.horizons_days) == 1:
        settings["alerts.horizon_days"] = decisions.horizons_days[0]
    if budget.silence_days is None and decisions.silence_days is not None:
        settings["alerts.silence_days"] = float(decisions.silence_days)
    return settings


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
        names = {as_file_name(task.task).lower() for task in named}
        if 0 < len(tasks) == len(names) and (len(tasks) == 1 or MEAN not in names):
            return named
    raise MotorError("Give labels files with different names, as these name the tasks, and none named mean.")
