"""The files of a report."""

import base64
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path

import jinja2
import polars as pl

from motor_jax import tables
from motor_jax.curves import Curves
from motor_jax.evaluation.outcomes import Outcomes
from motor_jax.evaluation.plots import calibration_plot
from motor_jax.evaluation.result_tables import as_latex, as_markdown, as_text, difference_grid, score_grid
from motor_jax.labels.file import Labels

REPORT_PAGE = "report.html"
_FEW_EVENTS = 30


def write_report(
    folder: Path,
    scores: pl.DataFrame,
    labels: Labels,
    outcomes: Outcomes,
    curves: Mapping[str, Curves],
    bootstraps: int,
) -> str:
    """Writes the page and the tables, and returns the tables as text."""
    events = len(outcomes.events)
    subjects = labels.table["subject_id"].n_unique()
    summary = f"{len(labels):,} rows of {subjects:,} subjects, {events:,} with the outcome."
    warnings = ["With so few events, these figures and their intervals are unreliable."] * (
        events < _FEW_EVENTS
    )
    main, differences = score_grid(scores), difference_grid(scores)
    grids = [main, differences] if len(curves) > 1 else [main]
    tables.write_csv(scores, folder / "metrics.csv")
    (folder / "metrics.md").write_text("\n".join(map(as_markdown, grids)), "utf-8")
    (folder / "metrics.tex").write_text("\n".join(map(as_latex, grids)), "utf-8")
    calibration = calibration_plot(outcomes, curves)
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("motor_jax.evaluation", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    page = pages.get_template(f"{REPORT_PAGE}.jinja").render(
        task=labels.task,
        summary=summary,
        warnings=warnings,
        scores=main,
        differences=differences,
        bootstraps=bootstraps,
        tau_days=outcomes.tau_days,
        calibration=calibration and base64.b64encode(calibration.encode()).decode(),
        attrition=labels.facts.get("attrition"),
        version=version("motor-jax"),
    )
    (folder / REPORT_PAGE).write_text(page, "utf-8")
    return "\n".join([f"{labels.task}: {summary}", *warnings, "", as_text(*grids)])
