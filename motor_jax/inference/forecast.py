"""The curves that a run already holds for its pretraining tasks. They need no labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
import pyarrow as pa

from motor_jax.config.arguments import public
from motor_jax.config.durations import Duration
from motor_jax.config.schema import Overrides
from motor_jax.inference.forecaster import (
    LEAST_SUBJECTS,
    Forecaster,
    as_predictor,
    competing_tasks,
    forecast_parts,
    is_learnt,
    is_listed,
)
from motor_jax.io.outputs import PathLike, optional_file, remedy_for
from motor_jax.io.tables import TableLike, as_arrow
from motor_jax.io.tables.form import TableFormat
from motor_jax.io.tables.write import write_parts
from motor_jax.labels.file import read_labels
from motor_jax.labels.splits import rows_to_predict
from motor_jax.messages import MotorError, log, nearest, reading
from motor_jax.predictions.curves import Curves
from motor_jax.predictions.file import checked_horizons
from motor_jax.records.dataset import Dataset, working_on
from motor_jax.records.maps import read_map
from motor_jax.records.ontology import Ontology
from motor_jax.runs.run import TASK_SCORES, Run, as_run


@public
def forecast(
    run: Run | PathLike,
    data: TableLike,
    labels: TableLike,
    predictions: PathLike | None = None,
    *,
    code: str | Sequence[str] = (),
    all_codes: bool = False,
    split: str | None = None,
    horizons: Duration | Sequence[Duration] = (),
    code_map: TableLike | None = None,
    overrides: Overrides | None = None,
    table_format: TableFormat | None = None,
    overwrite: bool = False,
) -> pa.Table | None:
    """Predicts the next occurrence of the run's own tasks, a first one or a repeat, with no labels.

    Parameters
    ----------
    run
        A run, or its folder.
    data
        A MEDS folder, or a table of events.
    labels
        A file or table with `subject_id` and `prediction_time`.
    predictions
        The file to write: Parquet, or CSV for the risks alone.
    code
        The task, or several.
    all_codes
        Whether to forecast every task that enough subjects had.
    split
        `held_out`, `tuning`, `train` or `all`. By default `held_out` if the labels have outcomes, and else
        `all`.
    horizons
        Days, or durations such as `6h`, by which to add the risk as a column.
    code_map
        A file or table of `code` and `to_code`, as `map` writes, to read the data through.
    overrides
        Records settings for another site's export.
    table_format
        How to read a CSV or Excel file that is ambiguous.
    overwrite
        Whether to replace an earlier output.

    Returns
    -------
    pyarrow.Table
        What `predict` gives. With several codes, a row for each prediction time and `code`, with its risks; or None
        if they were written to `predictions`, which is done a part at a time.

    Examples
    --------
    >>> motor_jax.forecast("run", "DATA", "today.csv", code="ICD10CM/I21", horizons=[365])
    """
    horizons_days = checked_horizons(predictions, horizons)
    codes = [code] if isinstance(code, str) else list(dict.fromkeys(code))
    if bool(codes) == all_codes:
        raise MotorError("Give either --code, once or more, or --all-codes.")
    if len(codes) != 1 and not horizons_days:
        raise MotorError("A forecast of several codes holds only risks by a day, so it needs --horizons.")
    with (
        optional_file(predictions, overwrite, [run, data, labels, code_map]) as scratch,
        working_on(data, predictions, None, "forecast", [labels, code_map]) as work,
    ):
        mapped = read_map(code_map, table_format)
        run = as_run(run, overrides, mapped)
        require_forecasts(run)
        heads = [TaskHead.of(run, code) for code in codes]
        rows = read_labels(labels, need_outcomes=False, form=table_format)
        dataset = run.open_data(data, work).checked_against(mapped)
        asked = rows_to_predict(dataset, rows, split, as_predictor(run, dataset))
        asked.predictor.coverage.require_followed(horizons_days, run.catalogue.piece_starts_days, run.path)
        log.info("This is the time to the next occurrence, whether or not the subject has had one before.")
        settings = {name: run.config.as_json()[name] for name in ("corpus", "model", "train")}
        facts = {
            "method": "forecast",
            "next": codes[0] if len(codes) == 1 else codes,
            "settings": settings,
            "unfinished_run": not run.is_finished,
            "imported_from": run.imported_from,
        }
        if len(codes) != 1:
            tasks = [head.task for head in heads] or np.flatnonzero(is_learnt(run) & is_listed(run)).tolist()
            parts = forecast_parts(run, dataset, asked, tasks, horizons_days)
            if scratch is None:
                return as_arrow(pl.concat(parts), facts | asked.facts)
            write_parts(parts, scratch, facts | asked.facts)
            return None
        (head,) = heads
        return asked.write(
            head.curves(head.forecaster(dataset).of_labels(asked.labels)), horizons_days, scratch, facts
        )


@dataclass(frozen=True)
class TaskHead:
    """One task's curves, with the competing events that are tasks too."""

    run: Run
    task: int

    @classmethod
    def of(cls, run: Run, code: str) -> Self:
        require_forecasts(run)
        listed = run.catalogue.tasks["code"].filter(is_listed(run))
        if code not in listed:
            raise MotorError(
                f"{run.path}: {code} is not one of its tasks{_why_not(run, code)}. The nearest: "
                f"{nearest(code, listed)}. `motor tasks` lists them all, and `motor fit probe` learns others."
            )
        task = run.tasks.index(code)
        if not is_learnt(run)[task]:
            raise MotorError(
                f"{run.path}: only {run.catalogue.tasks['subjects'][task]} training subjects had {code} as a target, "
                f"and a forecast needs {LEAST_SUBJECTS}. Forecast a broader code, or use `motor fit probe`."
            )
        return cls(run, task)

    def forecaster(self, dataset: Dataset) -> Forecaster:
        return Forecaster(self.run, dataset, np.array([self.task, *competing_tasks(self.run, self.task)]))

    def curves(self, hazards: np.ndarray) -> Curves:
        """From what its forecaster gave."""
        competing = hazards[:, 1:].sum(axis=1) if hazards.shape[1] > 1 else None
        return Curves(self.run.catalogue.piece_starts_days, hazards[:, 0], competing)


def require_forecasts(run: Run) -> None:
    if not run.catalogue.names_tasks:
        raise MotorError(
            f"{run.path}: cannot forecast, as a checkpoint of {run.imported_from} does not name its tasks. "
            "Fit a probe on it, or pretrain it further with --start, which gives it tasks of your own."
        )
    if run.is_adapted:
        raise MotorError(
            f"{run.path}: was fine-tuned, so it no longer fits its tasks. Give the pretrained run."
        )
    if not run.gives_curves:
        raise MotorError(
            f"{run.path}: has no curves, as its objective is {run.config.train.objective}. Fit a probe on it."
        )


def _why_not(run: Run, code: str) -> str:
    ontology = Ontology(pl.Series([code]), run.vocabulary.links)
    number = int(ontology.index(pl.Series([code]))[0])
    if ontology.matching(run.manifest["withhold"])[number]:
        return ", as it was withheld"
    above = ontology.lineage_among(ontology.index(run.catalogue.tasks["code"]))[number]
    return f", but the broader {run.tasks[above[0]]} is" if len(above) else ""


@public
def list_tasks(run: Run | PathLike, search: str = "") -> pa.Table:
    """Lists a run's pretraining tasks.

    Parameters
    ----------
    run
        A run, or its folder.
    search
        Words that a task's code or description must all have.

    Returns
    -------
    pyarrow.Table
        `code`, `description`, the training `subjects` that had it, and `tuning_c`: its time-dependent C-index,
        or null with too few `tuning_events`.

    Examples
    --------
    >>> motor_jax.list_tasks("run", "infarction")
    """
    run = as_run(run)
    require_forecasts(run)
    scores = pl.DataFrame(schema={"tuning_c": pl.Float64, "tuning_events": pl.Int64}).clear(len(run.tasks))
    if (run.path / TASK_SCORES).exists():
        with reading(run.path, remedy_for("run")):
            scores = pl.read_parquet(run.path / TASK_SCORES, glob=False)
    else:
        log.warning(f"{run.path}: its tasks are scored once pretraining has finished.")
    table = (
        run.catalogue.tasks.select("code", "description", "subjects").hstack(scores).filter(is_listed(run))
    )
    text = pl.concat_str("code", "description", separator=" ", ignore_nulls=True).str.to_lowercase()
    return table.filter(
        True, *(text.str.contains(word, literal=True) for word in search.lower().split())
    ).to_arrow()
