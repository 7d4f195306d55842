"""The tables of one task's results, as cells."""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl

from motor_jax.config.durations import spell_horizon
from motor_jax.evaluation.measures import AT_THRESHOLDS, METRICS, OF_ALERTS, OF_RISKS
from motor_jax.evaluation.over_tasks import is_clear
from motor_jax.evaluation.score_table import MEASURE
from motor_jax.evaluation.scoring import LEAST_EVENTS
from motor_jax.io.pages.grids import Cell, Grid
from motor_jax.report.words import subgroup_in_words


def overall(scores: pl.DataFrame) -> pl.DataFrame:
    """Those that need no horizon or threshold."""
    return scores.filter(~pl.col("metric").is_in([*OF_RISKS, *AT_THRESHOLDS, *OF_ALERTS]))


def score_grids(corner: str, scores: pl.DataFrame, among_many: bool) -> list[Grid]:
    """A row per method, with the best of each metric in bold. Then each other method minus the reference."""
    grids = [
        _by_method(corner, scores, [score_cells(part, among_many) for part in scores.partition_by("metric")])
    ]
    if len(others := scores.filter(pl.col("method") != pl.col("reference"))):
        columns = [difference_cells(part, among_many) for part in others.partition_by("metric")]
        grids.append(_by_method(f"minus {scores['reference'][0]}", others, columns))
    return grids


def threshold_grid(scores: pl.DataFrame, among_many: bool) -> Grid:
    """Of one horizon: a row for each threshold and method."""
    scores = scores.filter(pl.col("metric").is_in(AT_THRESHOLDS))
    grid: Grid = []
    for at_threshold in scores.partition_by("threshold"):
        columns = [score_cells(part, among_many) for part in at_threshold.partition_by("metric")]
        heading, *rows = _by_method(f"Thresholds{by_day(scores)}", at_threshold, columns)
        grid = grid or [heading]
        grid += [[Cell(f"{100 * at_threshold['threshold'][0]:g}%: {row[0].text}"), *row[1:]] for row in rows]
    return grid


def by_day(scores: pl.DataFrame) -> str:
    days = scores["horizon_days"][0]
    return "" if days is None else f" {spell_horizon(days)}"


def subgroup_grids(scores: pl.DataFrame, among_many: bool) -> list[Grid]:
    """A row per subgroup: for the first metric, and for calibration."""
    calibration = ["observed_over_expected", "calibration_slope"]
    if not scores["metric"].is_in(calibration).any():
        calibration = ["nd_calibration"]
    grids = []
    for measure in _measures(scores, [scores["metric"][0], "auc_at_horizon", *calibration]):
        rows = [
            [Cell(subgroup_in_words(group["subgroup"][0]), _counts(group)), *score_cells(group, among_many)]
            for group in measure.partition_by("subgroup")
        ]
        grids.append([_heading_by_method(measure), *rows])
    return grids


def fold_grids(folds: pl.DataFrame) -> list[Grid]:
    """A row per fold, and their spread."""
    grids = []
    for measure in _measures(folds, [folds["metric"][0], "auc_at_horizon"]):
        rows = [
            [Cell(fold["subgroup"][0].replace("=", " "), _counts(fold)), *score_cells(fold)]
            for fold in measure.partition_by("subgroup")
        ]
        spread = [_spread(part["value"].drop_nulls().to_numpy()) for part in measure.partition_by("method")]
        grids.append([_heading_by_method(measure), *rows, [Cell("mean", "(standard deviation)"), *spread]])
    return grids


def _spread(values: np.ndarray) -> Cell:
    if len(values) < 2:
        return Cell("too few events")
    return Cell(f"{values.mean():.3f}", f"({values.std(ddof=1):.3f})")


def _measures(scores: pl.DataFrame, metrics: Sequence[str]) -> list[pl.DataFrame]:
    return scores.filter(pl.col("metric").is_in(metrics)).partition_by(MEASURE)


def _heading_by_method(scores: pl.DataFrame) -> list[Cell]:
    title = METRICS[scores["metric"][0]].title + by_day(scores)
    return list(map(Cell, [title, *scores["method"].unique(maintain_order=True)]))


def _counts(scores: pl.DataFrame) -> str:
    events = scores["events"][0]
    subjects = scores["subjects"][0]
    return "(counts hidden)" if subjects is None else f"({events:,} of {subjects:,})"


def score_cells(scores: pl.DataFrame, among_many: bool = False) -> list[Cell]:
    """Of one metric. With few events, none is called the best."""
    metric = METRICS[scores["metric"][0]]
    values = scores.filter(pl.col("events").fill_null(LEAST_EVENTS) >= LEAST_EVENTS)["value"].drop_nulls()
    has_best = len(values) > 1 and metric.higher_is_better is not None
    best = (values.max() if metric.higher_is_better else values.min()) if has_best else None
    cells = [
        estimate_cell(
            row, "value", f".{metric.decimals}f", best is not None and row["value"] == best, among_many
        )
        for row in scores.to_dicts()
    ]
    # Beside a calibration, a star would be taken for a departure from the ideal.
    return [cell._replace(marked=cell.marked and metric.higher_is_better is not None) for cell in cells]


def difference_cells(scores: pl.DataFrame, among_many: bool) -> list[Cell]:
    return [
        estimate_cell(row, "difference", f"+.{METRICS[row['metric']].decimals}f", False, among_many)
        for row in scores.to_dicts()
    ]


def _by_method(corner: str, scores: pl.DataFrame, columns: list[list[Cell]]) -> Grid:
    methods = map(Cell, scores["method"].unique(maintain_order=True))
    heading = [
        Cell(corner),
        *(Cell(METRICS[name].title) for name in scores["metric"].unique(maintain_order=True)),
    ]
    return [heading, *map(list, zip(methods, *columns, strict=True))]


def estimate_cell(row: dict, name: str, form: str, bold: bool, among_many: bool = False) -> Cell:
    value = row[name]
    prefix = "difference_" if name == "difference" else ""
    if value is None or math.isinf(value):
        return Cell("infinite" if value else row.get("note") or "undefined")
    low = row.get(f"{prefix}low")
    high = row.get(f"{prefix}high")
    interval = "" if low is None else f"({low:{form}}, {high:{form}})"
    return Cell(f"{value:{form}}", interval, bold, is_clear(row, among_many))
