"""The files of a report."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import jinja2
import polars as pl

from motor_jax import tables
from motor_jax.curves import Curves
from motor_jax.evaluation.outcomes import Outcomes
from motor_jax.evaluation.plots import calibration_plot
from motor_jax.evaluation.result_tables import (
    Grid,
    as_latex,
    as_markdown,
    as_text,
    difference_grid,
    overview_grid,
    score_grid,
)
from motor_jax.labels.file import Labels
from motor_jax.messages import log

REPORT_PAGE = "report.html"
_FEW_EVENTS = 30


@dataclass(frozen=True)
class ScoredTask:
    labels: Labels
    outcomes: Outcomes
    curves: Mapping[str, Curves]
    scores: pl.DataFrame

    @property
    def summary(self) -> str:
        subjects, events = self.labels.table["subject_id"].n_unique(), len(self.outcomes.events)
        caution = " With so few events, these figures and their intervals are unreliable." * (
            events < _FEW_EVENTS
        )
        return f"{len(self.labels):,} rows of {subjects:,} subjects, {events:,} with the outcome.{caution}"

    @property
    def grids(self) -> list[Grid]:
        return [score_grid(self.scores), *([difference_grid(self.scores)] if len(self.curves) > 1 else [])]

    @property
    def calibration(self) -> str:
        return base64.b64encode((calibration_plot(self.outcomes, self.curves) or "").encode()).decode()


def write_report(folder: Path, tasks: Sequence[ScoredTask], bootstraps: int, note: str = "") -> pl.DataFrame:
    """Writes the page and the tables, logs the main table, and returns what metrics.csv holds."""
    scores = pl.concat(task.scores for task in tasks)
    overview = [overview_grid(scores)] if len(tasks) > 1 else []
    grids = overview + [grid for task in tasks for grid in task.grids]
    tables.write_csv(scores, folder / "metrics.csv")
    (folder / "metrics.md").write_text("\n".join(map(as_markdown, grids)), "utf-8")
    (folder / "metrics.tex").write_text("\n".join(map(as_latex, grids)), "utf-8")
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("motor_jax.evaluation", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    page = pages.get_template(f"{REPORT_PAGE}.jinja").render(
        tasks=tasks, overview=overview, bootstraps=bootstraps, note=note, version=version("motor-jax")
    )
    (folder / REPORT_PAGE).write_text(page, "utf-8")
    log.info(as_text(*overview) if overview else f"{tasks[0].summary}\n\n{as_text(*grids)}")
    return scores
