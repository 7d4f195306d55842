"""The tables of results, as cells."""

import math

import polars as pl

from motor_jax.evaluation.metrics import ALL_METRICS
from motor_jax.evaluation.scoring import LEAST_EVENTS
from motor_jax.io.pages.grids import Cell, Grid


def score_grid(scores: pl.DataFrame) -> Grid:
    """Of one task: a row per method, with the best of each metric in bold."""
    return _by_method(scores["task"][0], scores, [score_cells(own) for own in scores.partition_by("metric")])


def difference_grid(scores: pl.DataFrame) -> Grid:
    """Of one task: each method minus the reference."""
    others = scores.filter(pl.col("method") != pl.col("reference"))
    columns = [
        [
            estimate_cell(row, "difference", f"+.{ALL_METRICS[row['metric']].decimals}f", False)
            for row in own.to_dicts()
        ]
        for own in others.partition_by("metric")
    ]
    return _by_method(f"minus {scores['reference'][0]}", others, columns)


def overview_grids(scores: pl.DataFrame) -> list[Grid]:
    """The paper's Table 1, for each kind of label that several tasks have: the first metric, and its mean."""
    first = scores.filter(pl.col("metric") == pl.col("metric").first().over("task"))
    grids = []
    for own in first.partition_by("metric"):
        if own["task"].n_unique() == 1:
            continue
        is_enough = pl.col("events") >= LEAST_EVENTS
        tasks = own.filter(is_enough)["task"].n_unique()
        value = pl.col("value").filter(is_enough)
        means = (
            own.group_by("method", "metric", maintain_order=True)
            .agg(value=pl.when(value.count() == tasks).then(value.mean()))
            .with_columns(task=pl.lit("mean"))
        )
        mean = (
            "mean"
            if tasks == own["task"].n_unique()
            else f"mean of the {tasks} with {LEAST_EVENTS} events or more"
        )
        methods = means["method"].to_list()
        rows = [[Cell(method)] for method in methods]
        for column in [*own.partition_by("task"), means]:
            cells = dict(zip(column["method"], score_cells(column), strict=True))
            for row, method in zip(rows, methods, strict=True):
                row.append(cells.get(method, Cell("failed")))
        heading = [ALL_METRICS[own["metric"][0]].title, *own["task"].unique(maintain_order=True), mean]
        grids.append([list(map(Cell, heading)), *rows])
    return grids


def subgroup_grid(scores: pl.DataFrame) -> Grid:
    """Of one task: the first metric, with a row per subgroup."""
    scores = scores.filter(metric=scores["metric"][0])
    heading = [ALL_METRICS[scores["metric"][0]].title, *scores["method"].unique(maintain_order=True)]
    rows = [
        [Cell(own["subgroup"][0], _counts(own)), *score_cells(own)] for own in scores.partition_by("subgroup")
    ]
    return [list(map(Cell, heading)), *rows]


def _counts(scores: pl.DataFrame) -> str:
    events = scores["events"][0]
    rows = scores["rows"][0]
    return "(counts hidden)" if rows is None else f"({events:,} of {rows:,})"


def score_cells(scores: pl.DataFrame) -> list[Cell]:
    """Of one metric. With few events, none is called the best."""
    counted = scores.filter(pl.col("events") >= LEAST_EVENTS) if "events" in scores else scores
    metric = ALL_METRICS[scores["metric"][0]]
    values = counted["value"].drop_nulls()
    best = (values.max() if metric.higher_is_better else values.min()) if len(values) > 1 else None
    return [
        estimate_cell(row, "value", f".{metric.decimals}f", best is not None and row["value"] == best)
        for row in scores.to_dicts()
    ]


def _by_method(corner: str, scores: pl.DataFrame, columns: list[list[Cell]]) -> Grid:
    methods = map(Cell, scores["method"].unique(maintain_order=True))
    heading = [
        Cell(corner),
        *(Cell(ALL_METRICS[name].title) for name in scores["metric"].unique(maintain_order=True)),
    ]
    return [heading, *map(list, zip(methods, *columns, strict=True))]


def estimate_cell(row: dict, name: str, form: str, bold: bool) -> Cell:
    value = row[name]
    prefix = "difference_" if name == "difference" else ""
    if value is None or math.isinf(value):
        return Cell("infinite" if value else row.get("note") or "undefined")
    low = row.get(f"{prefix}low")
    high = row.get(f"{prefix}high")
    marked = row.get("difference_low") is not None and (
        row["difference_low"] > 0 or row["difference_high"] < 0
    )
    return Cell(f"{value:{form}}", "" if low is None else f"({low:{form}}, {high:{form}})", bold, marked)
