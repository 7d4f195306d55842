"""What a study finds, as files that hold no patient data."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from motor_jax.io.pages.figures import COLOURS, GREY, as_svg
from motor_jax.io.pages.grids import Cell, Grid, as_latex, as_markdown
from motor_jax.metrics.bootstrap import estimate
from motor_jax.studies.paper.scores import Scores, cell


class Claim(NamedTuple):
    what: str
    paper: str
    here: str


@dataclass(frozen=True)
class Result:
    claims: Sequence[Claim]
    tables: Sequence[Grid]
    figure: str = ""  # SVG

    def write(self, folder: Path, name: str, title: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        parts = [f"# {title}\n", *map(as_markdown, self.tables)]
        if self.figure:
            (folder / f"{name}.svg").write_text(self.figure, "utf-8")
            parts.append(f"![{title}]({name}.svg)\n")
        (folder / f"{name}.md").write_text("\n".join(parts), "utf-8")
        (folder / f"{name}.tex").write_text("\n".join(map(as_latex, self.tables)), "utf-8")
        (folder / f"{name}.json").write_text(json.dumps(self.claims, indent=2) + "\n", "utf-8")


def grid(heading: Sequence[str], rows: Mapping[str, Sequence[Cell]]) -> Grid:
    return [list(map(Cell, heading)), *([Cell(name), *cells] for name, cells in rows.items())]


def by_task(corner: str, tasks: Sequence[str], rows: Mapping[str, Scores], form: str = ".3f") -> Grid:
    has_mean = len(tasks) > 1
    cells = {}
    for name, scores in rows.items():
        columns = [*scores.by_task, scores.mean] if has_mean else scores.by_task
        cells[name] = [cell(values, form) for values in columns]
    return grid([corner, *tasks, "mean"] if has_mean else [corner, *tasks], cells)


class Panel(NamedTuple):
    label: str
    points: Mapping[int, Scores]
    level: tuple[str, float] | None = None  # to compare with
    is_logarithmic: bool = True


@as_svg
def line_figure(label: str, panels: Sequence[Panel]) -> Figure:
    figure = Figure((1.5 + 2.6 * len(panels), 3))
    row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, panel in zip(row, panels, strict=True):
        ticks, points = zip(*sorted(panel.points.items()), strict=True)
        mean, low, high = np.transpose([estimate(point.mean) for point in points])
        each = axes.plot(ticks, [point.by_task[:, 0] for point in points], color=GREY, linewidth=0.8)
        axes.fill_between(ticks, low, high, color=COLOURS[0], alpha=0.2, linewidth=0)
        lines = {"mean, with 95% interval": axes.plot(ticks, mean, "o-", color=COLOURS[0])[0]}
        lines |= {"each task": each[0]} if len(each) > 1 else {}
        if panel.level:
            lines[panel.level[0]] = axes.axhline(panel.level[1], color=COLOURS[1], linestyle="--")
        axes.set(xlabel=panel.label, xscale="log" if panel.is_logarithmic else "linear")
        axes.set_xticks(ticks, [f"{tick:,g}" for tick in ticks])
        axes.minorticks_off()
    row[0].set_ylabel(label)
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=3 if len(panels) > 1 else 2)
    return figure
