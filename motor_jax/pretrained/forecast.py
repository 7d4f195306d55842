"""The curves that a run already holds for its pretraining tasks. They need no labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
import pyarrow as pa

from motor_jax.config import Overrides
from motor_jax.curves import Curves
from motor_jax.labels.file import read_labels
from motor_jax.labels.splits import rows_to_predict
from motor_jax.messages import MotorError, log, nearest, reading
from motor_jax.outputs import PathLike, optional_file, remedy_for
from motor_jax.predictions import checked_horizons
from motor_jax.pretrained.embed import states_at
from motor_jax.pretrained.run import TASK_SCORES, Run, as_run, open_data, predictor_of
from motor_jax.public import public
from motor_jax.records.dataset import working_on
from motor_jax.records.ontology import Ontology
from motor_jax.tables import TableLike
from motor_jax.tables.form import TableFormat

_LEAST_SUBJECTS = 10


@public
def forecast(
    run: Run | PathLike,
    data: TableLike,
    labels: TableLike,
    predictions: PathLike | None = None,
    *,
    code: str,
    split: str | None = None,
    horizons: float | Sequence[float] = (),
    overrides: Overrides | None = None,
    table_format: TableFormat | None = None,
    overwrite: bool = False,
) -> pa.Table:
    """What `predict` gives, for the next occurrence of one of the run's tasks: a first one or a repeat."""
    horizons = checked_horizons(predictions, horizons)
    with (
        optional_file(predictions, overwrite, [run, data, labels]) as scratch,
        working_on(data, predictions, None, "forecast", [labels]) as work,
    ):
        run = as_run(run, overrides)
        head = TaskHead.of(run, code)
        rows, dataset = (
            read_labels(labels, need_outcomes=False, form=table_format),
            open_data(run, data, work),
        )
        asked = rows_to_predict(dataset, rows, split, predictor_of(run, dataset))
        log.info(f"This is the time to the next {code}, whether or not the subject has had it before.")
        settings = {name: run.config.as_json()[name] for name in ("corpus", "model", "train")}
        facts = {
            "method": "forecast",
            "next": code,
            "settings": settings,
            "unfinished_run": not run.is_finished,
        }
        return asked.write(head(states_at(run, dataset, asked.labels)), horizons, scratch, facts)


@dataclass(frozen=True)
class TaskHead:
    """From states to one task's curves, with death competing if that is a task too."""

    run: Run
    task: int

    @classmethod
    def of(cls, run: Run, code: str) -> Self:
        require_forecasts(run)
        if code not in run.tasks:
            raise MotorError(
                f"{run.path}: {code} is not one of its tasks{_why_not(run, code)}. The nearest: "
                f"{nearest(code, run.tasks)}. `motor tasks` lists them all, and `motor fit probe` learns others."
            )
        task = run.tasks.index(code)
        if not is_learnt(run)[task]:
            raise MotorError(
                f"{run.path}: only {run._catalogue.tasks['subjects'][task]} training subjects had {code} as a target, "
                f"and a forecast needs {_LEAST_SUBJECTS}. Forecast a broader code, or use `motor fit probe`."
            )
        return cls(run, task)

    def __call__(self, states: np.ndarray) -> Curves:
        causes = np.array([self.task, *death_task(self.run, self.task)])
        hazards = self.run._model.head.hazards_per_day(states, causes)
        return Curves(self.run._catalogue.piece_starts_days, *hazards.swapaxes(0, 1))


def is_learnt(run: Run) -> np.ndarray:
    """Marks the tasks that enough subjects had. Any other's hazard could be anything."""
    return (run._catalogue.tasks["subjects"] >= _LEAST_SUBJECTS).to_numpy()


def death_task(run: Run, other_than: int = -1) -> list[int]:
    return [task for task in (run._catalogue.tasks["kind"] == "death").arg_true() if task != other_than]


def require_forecasts(run: Run) -> None:
    if run.is_adapted:
        raise MotorError(
            f"{run.path}: was fine-tuned, so it no longer fits its tasks. Give the pretrained run."
        )
    if run.config.train.objective != "time_to_event":
        raise MotorError(
            f"{run.path}: was pretrained on the next code, so it has no curves. Fit a probe on it."
        )


def _why_not(run: Run, code: str) -> str:
    ontology = Ontology(pl.Series([code]), run._catalogue.vocabulary.links)
    number = int(ontology.index(pl.Series([code]))[0])
    if ontology.matching(run._manifest["withhold"])[number]:
        return ", as it was withheld"
    above = ontology.lineage_among(ontology.index(run._catalogue.tasks["code"]))[number]
    return f", but the broader {run.tasks[above[0]]} is" if len(above) else ""


@public
def list_tasks(run: Run | PathLike, search: str = "") -> pa.Table:
    """The run's tasks that have every word of `search` in their code or description.

    `subjects` is how many training subjects had each. `tuning_c` is its time-dependent C, or null with too few
    `tuning_events`.
    """
    run = as_run(run)
    require_forecasts(run)
    scores = pl.DataFrame(schema={"tuning_c": pl.Float64, "tuning_events": pl.Int64}).clear(len(run.tasks))
    if (run.path / TASK_SCORES).exists():
        with reading(run.path, remedy_for("run")):
            scores = pl.read_parquet(run.path / TASK_SCORES, glob=False)
    else:
        log.warning(f"{run.path}: its tasks are scored once pretraining has finished.")
    table = run._catalogue.tasks.select("code", "description", "subjects").hstack(scores)
    text = pl.concat_str("code", "description", separator=" ", ignore_nulls=True).str.to_lowercase()
    return table.filter(
        True, *(text.str.contains(word, literal=True) for word in search.lower().split())
    ).to_arrow()
