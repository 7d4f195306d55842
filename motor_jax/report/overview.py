"""Several tasks in one table: the paper's Table 1, or with more than a few, a row for each."""

from collections.abc import Callable, Mapping

import polars as pl

from motor_jax.evaluation.measures import METRICS
from motor_jax.evaluation.over_tasks import MEAN, is_clear
from motor_jax.evaluation.score_table import MEASURE
from motor_jax.evaluation.scoring import LEAST_EVENTS
from motor_jax.io.disclosure import spell_count
from motor_jax.io.pages.grids import Cell, Grid
from motor_jax.report.result_tables import by_day, difference_cells, score_cells

MOST_COLUMNS = 6  # of tasks
_MOST_METHODS = 3  # side by side, with a row for each task


def leading(scores: pl.DataFrame) -> list[pl.DataFrame]:
    """The measures that several tasks are compared by: the first of each kind of label, and AUC at each horizon."""
    is_leading = pl.col("metric").is_in(["time_dependent_c", "auroc", "auc_at_horizon"])
    return [part for part in scores.filter(is_leading).partition_by(MEASURE) if part["task"].n_unique() > 1]


def title_of(scores: pl.DataFrame) -> str:
    return METRICS[scores["metric"][0]].title + by_day(scores)


def overview_grids(scores: pl.DataFrame, names: Mapping[str, Cell] | None = None) -> list[Grid]:
    """Of one measure. `names` has how to show a task."""
    methods = scores["method"].unique(maintain_order=True).to_list()
    tasks = scores.partition_by("task")
    real = scores.filter(pl.col("task") != MEAN).unique("task")
    counted = (real["events"] >= LEAST_EVENTS).sum()
    mean = MEAN if counted == len(real) else f"mean of the {counted} with {LEAST_EVENTS} events or more"
    names = {MEAN: Cell(mean), **(names or {})}

    def name_of(task: pl.DataFrame) -> Cell:
        return names.get(task["task"][0], Cell(task["task"][0]))

    def cells(
        task: pl.DataFrame, make: Callable[[pl.DataFrame, bool], list[Cell]], shown: list[str]
    ) -> list[Cell]:
        made = dict(zip(task["method"], make(task, True), strict=True))
        return [made.get(method, Cell("failed")) for method in shown]

    if len(real) <= MOST_COLUMNS:
        columns = [[Cell(name_of(task).text), *cells(task, score_cells, methods)] for task in tasks]
        return [list(map(list, zip(map(Cell, [title_of(scores), *methods]), *columns, strict=True)))]
    reference = scores["reference"].mode().sort()[0]
    others = [method for method in methods if method != reference]
    tasks.sort(key=lambda task: task["task"][0] != MEAN)
    kinds = [(title_of(scores), score_cells, methods), (f"minus {reference}", difference_cells, others)]
    return [
        [
            list(map(Cell, [corner, "Events", *shown])),
            *([name_of(task), _events(task), *cells(task, make, shown)] for task in tasks),
        ]
        for corner, make, every in kinds
        for shown in (every[first : first + _MOST_METHODS] for first in range(0, len(every), _MOST_METHODS))
    ]


def _events(task: pl.DataFrame) -> Cell:
    events = task["events"][0]
    return Cell("" if events is None else spell_count(events))


def tally_grid(scores: pl.DataFrame) -> Grid:
    """Of one measure: on how many tasks each method is ahead of the reference, and on how many behind."""
    reference = scores["reference"].mode().sort()[0]
    heading = [
        f"{title_of(scores)}, against {reference}",
        "Mean",
        "Difference",
        "Ahead",
        "Clearly",
        "Behind",
        "Clearly",
    ]
    rows = []
    for of_method in scores.filter(reference=reference).partition_by("method"):
        mean = of_method.filter(task=MEAN)
        tasks = of_method.filter(pl.col("events") >= LEAST_EVENTS).drop_nulls("difference").to_dicts()
        sides = [[row for row in tasks if sign * row["difference"] > 0] for sign in (1, -1)]
        counts = [count for side in sides for count in (len(side), sum(is_clear(row, True) for row in side))]
        means = (
            score_cells(mean) + difference_cells(mean, True) if len(mean) else [Cell("too few events")] * 2
        )
        rest = (
            [Cell("")] * 5
            if of_method["method"][0] == reference
            else [means[1], *map(Cell, map(str, counts))]
        )
        rows.append([Cell(of_method["method"][0]), means[0], *rest])
    return [list(map(Cell, heading)), *rows]
