"""The table of results, as cells and then as text, Markdown or LaTeX."""

import math
import re
from typing import NamedTuple

import polars as pl

from motor_jax.evaluation.metrics import METRICS

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
} | {character: "\\" + character for character in "&%$#_{}"}


class Cell(NamedTuple):
    text: str
    interval: str = ""
    bold: bool = False

    def __str__(self) -> str:
        return f"{self.text} {self.interval}".strip()


Grid = list[list[Cell]]


def score_grid(scores: pl.DataFrame) -> Grid:
    """Of one task: a heading, then a row per method, with the best of each metric in bold."""
    columns = [_score_cells(scores.filter(metric=name)) for name in METRICS]
    return _by_method(scores["task"][0], scores, columns)


def difference_grid(scores: pl.DataFrame) -> Grid:
    """Of one task: each method less the reference, in bold where the interval excludes 0."""
    others = scores.filter(pl.col("method") != pl.col("reference"))
    columns = [_difference_cells(others.filter(metric=name)) for name in METRICS]
    return _by_method(f"minus {scores['reference'][0]}", others, columns)


def overview_grid(scores: pl.DataFrame) -> Grid:
    """The first metric, with a row per task and then their mean, and a column per method."""
    name, metric = next(iter(METRICS.items()))
    scores = scores.filter(metric=name)
    mean = pl.when(pl.col("value").null_count() == 0).then(pl.col("value").mean())
    means = (
        scores.group_by("method", "metric", maintain_order=True)
        .agg(value=mean)
        .with_columns(low=None, high=None)
    )
    rows = [[Cell(task), *_score_cells(own)] for (task,), own in scores.group_by("task", maintain_order=True)]
    return [[Cell(metric.title), *map(Cell, means["method"])], *rows, [Cell("mean"), *_score_cells(means)]]


def _by_method(corner: str, scores: pl.DataFrame, columns: list[list[Cell]]) -> Grid:
    methods = map(Cell, scores["method"].unique(maintain_order=True))
    heading = [Cell(corner), *(Cell(metric.title) for metric in METRICS.values())]
    return [heading, *map(list, zip(methods, *columns, strict=True))]


def _score_cells(scores: pl.DataFrame) -> list[Cell]:
    metric, values = METRICS[scores["metric"][0]], scores["value"].drop_nulls()
    best = (values.max() if metric.higher_is_better else values.min()) if len(values) > 1 else None
    rows = scores.select("value", "low", "high").rows()
    return [_cell(value, low, high, f".{metric.decimals}f", value == best) for value, low, high in rows]


def _difference_cells(scores: pl.DataFrame) -> list[Cell]:
    form = f"+.{METRICS[scores['metric'][0]].decimals}f"
    rows = scores.select("difference", "difference_low", "difference_high").rows()
    return [
        _cell(value, low, high, form, low is not None and (low > 0 or high < 0)) for value, low, high in rows
    ]


def _cell(value: float | None, low: float | None, high: float | None, form: str, bold: bool) -> Cell:
    if value is None or math.isinf(value):
        return Cell("undefined" if value is None else "infinite")
    return Cell(f"{value:{form}}", "" if low is None else f"({low:{form}}, {high:{form}})", bold)


def as_text(*grids: Grid) -> str:
    widths = [
        max(len(str(cell)) for cell in column) for column in zip(*(r for g in grids for r in g), strict=True)
    ]
    return "\n\n".join(
        "\n".join(
            "  ".join(str(c).ljust(width) for c, width in zip(row, widths, strict=True)).rstrip()
            for row in grid
        )
        for grid in grids
    )


def as_markdown(grid: Grid) -> str:
    def spell(cell: Cell) -> str:
        text = re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", " ".join(cell.text.split()))
        return str(cell._replace(text=f"**{text}**" if cell.bold else text))

    heading, *rows = ("| " + " | ".join(map(spell, row)) + " |" for row in grid)
    return "\n".join([heading, "|---" * len(grid[0]) + "|", *rows]) + "\n"


def as_latex(grid: Grid) -> str:
    """A tabular for the booktabs package."""

    def spell(cell: Cell) -> str:
        text = "".join(_LATEX.get(character, character) for character in " ".join(cell.text.split()))
        return str(cell._replace(text=rf"\textbf{{{text}}}" if cell.bold else text))

    heading, *rows = (" & ".join(map(spell, row)) + r" \\" for row in grid)
    begin = rf"\begin{{tabular}}{{l{'c' * (len(grid[0]) - 1)}}}"
    return (
        "\n".join([begin, r"\toprule", heading, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"]) + "\n"
    )
