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
    """A heading, then a row per method, with the best of each metric in bold."""
    return _grid(scores, "Method", ["value", "low", "high"])


def difference_grid(scores: pl.DataFrame) -> Grid:
    """Each method less the reference, in bold where the interval excludes 0."""
    others = scores.filter(pl.col("method") != pl.col("reference"))
    return _grid(
        others, f"Minus {scores['reference'][0]}", ["difference", "difference_low", "difference_high"]
    )


def _grid(scores: pl.DataFrame, corner: str, columns: list[str]) -> Grid:
    is_difference = columns[0] == "difference"
    rows = [[Cell(method)] for method in scores["method"].unique(maintain_order=True)]
    for name, metric in METRICS.items():
        numbers = scores.filter(metric=name).select(columns).rows()
        defined = [value for value, _, _ in numbers if value is not None]
        best = (max if metric.higher_is_better else min)(defined) if len(defined) > 1 else None
        form = f"{'+' * is_difference}.{3 if metric.higher_is_better else 4}f"
        for row, (value, low, high) in zip(rows, numbers, strict=True):
            if value is None or math.isinf(value):
                row.append(Cell("undefined" if value is None else "infinite"))
            elif low is None:
                row.append(Cell(f"{value:{form}}", bold=not is_difference and value == best))
            else:
                bold = (low > 0 or high < 0) if is_difference else value == best
                row.append(Cell(f"{value:{form}}", f"({low:{form}}, {high:{form}})", bold))
    return [[Cell(corner), *(Cell(metric.title) for metric in METRICS.values())], *rows]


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
