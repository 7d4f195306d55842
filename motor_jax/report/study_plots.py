"""The figures of a whole study: the flow of participants, and every task's paired difference."""

import math
import textwrap
from collections.abc import Mapping

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from motor_jax.evaluation.over_tasks import MEAN, is_clear
from motor_jax.evaluation.scoring import LEAST_EVENTS
from motor_jax.io.pages.figures import COLOURS, GREY, shortened
from motor_jax.labels.times import CANDIDATES
from motor_jax.report.overview import title_of
from motor_jax.report.plots import WIDTH

_TOTALS = ("subjects in the data", CANDIDATES, "prediction times", "labels")
_LINE_INCHES = 0.17
_MOST_NAMED = 40


def flow_diagram(attrition: Mapping[str, int | str], scored: str) -> Figure | None:
    """Totals run down the left, with what was left out between them on the right."""
    boxes: list[tuple[bool, list[str]]] = []
    for name, count in attrition.items():
        is_total = name in _TOTALS
        line = f"{count if isinstance(count, str) else f'{count:,}'} {name}"
        if is_total:
            boxes.append((True, [line]))
        elif count and boxes:
            if boxes[-1][0]:
                boxes.append((False, ["Left out:"]))
            boxes[-1][1].extend(textwrap.wrap(line, 72, subsequent_indent="    "))
    if not boxes:
        return None
    boxes.append((True, textwrap.wrap(scored, 40)))
    tops = np.cumsum([0, *(len(lines) + 2 for _, lines in boxes)])
    figure = Figure(figsize=(WIDTH, _LINE_INCHES * tops[-1]))
    axes = figure.subplots()
    axes.set(xlim=(0, 1), ylim=(tops[-1] - 1, -1))
    axes.set_axis_off()
    frame = {"boxstyle": "square,pad=0.45", "facecolor": "white", "edgecolor": "black", "linewidth": 0.8}
    arrow = {"arrowstyle": "-|>", "color": "black", "linewidth": 0.8, "shrinkA": 0, "shrinkB": 5}
    above = None
    for top, (is_total, lines) in zip(tops, boxes, strict=False):
        middle = top + len(lines) / 2
        if not is_total:
            axes.annotate("", (0.38, middle), (0.18, middle), arrowprops=arrow)
        elif above is not None:
            axes.annotate("", (0.18, top), (0.18, above), arrowprops=arrow)
        above = top + len(lines) if is_total else above
        side = "center" if is_total else "left"
        axes.text(
            0.18 if is_total else 0.38, middle, "\n".join(lines), ha=side, va="center", bbox=frame, zorder=4
        )
    return figure


def every_difference_plot(scores: pl.DataFrame) -> Figure | None:
    """Of one measure: a panel for each method. Few tasks are named, and many are sorted by their difference."""
    scores = scores.filter(pl.col("task") != MEAN, pl.col("events") >= LEAST_EVENTS).drop_nulls("difference")
    if scores.is_empty():
        return None
    methods = scores.partition_by("method")
    tasks = scores.group_by("task").agg(pl.mean("difference")).sort("difference", "task")["task"].to_list()
    are_named = len(tasks) <= _MOST_NAMED
    columns = min(len(methods), 4)
    rows = math.ceil(len(methods) / columns)
    figure = Figure(figsize=(WIDTH, rows * (1.1 + (0.2 * len(tasks) if are_named else 5))))
    grid = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False)
    for axes in grid.flat[len(methods) :]:
        axes.remove()
    for axes, part in zip(grid.flat, methods, strict=False):
        part = part.sort("difference")
        heights = [tasks.index(task) for task in part["task"]] if are_named else np.arange(len(part))
        clear = np.array([is_clear(row, True) for row in part.to_dicts()])
        colours = np.where(clear, np.where(part["difference"] > 0, COLOURS[0], COLOURS[1]), GREY).tolist()
        axes.axvline(0, color="black", linewidth=0.8)
        axes.hlines(heights, part["difference_low"], part["difference_high"], colours, linewidth=1)
        faces = np.where(clear, colours, "white").tolist()
        size = 16 if are_named else 7
        axes.scatter(part["difference"], heights, size, faces, edgecolors="#555555", linewidths=0.5, zorder=3)
        axes.set_title(shortened(part["method"][0], 30))
        axes.set_yticks(*((range(len(tasks)), list(map(shortened, tasks))) if are_named else ([],)))
    figure.supxlabel(f"{title_of(scores)}, minus {shortened(scores['reference'][0], 30)}", size=9)
    if not are_named:
        figure.supylabel(f"{len(tasks):,} outcomes, in the order of their difference", size=9)
    return figure
