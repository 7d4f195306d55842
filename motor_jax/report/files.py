"""The files that every report has, whether it is of outcomes in records or of labels on notes."""

import json
import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import polars as pl

from motor_jax.io import tables
from motor_jax.io.pages.grids import Grid, as_latex, as_markdown
from motor_jax.io.pages.html import write_page
from motor_jax.messages import spell_settings

REPORT_PAGE = "report.html"


@dataclass(frozen=True)
class Report:
    scores: pl.DataFrame  # the rows of metrics.csv
    grids: Sequence[Grid]  # the tables of metrics.md and metrics.tex
    bootstraps: int
    libraries: Sequence[str]  # whose versions are recorded
    provenance: Mapping[str, Any]  # the rest of settings.json
    settings: Mapping[str, Sequence[str]]  # lines for the foot of the page
    notes: Sequence[str] = ()  # what a reader must know before any figure

    def write(self, folder: Path, template: str, **values: Any) -> None:
        """`template` extends report/report.html.jinja, and is filled with `values`."""
        tables.write_csv(self.scores, folder / "metrics.csv")
        markdown = [*(f"{note}\n" for note in self.notes), *map(as_markdown, self.grids)]
        (folder / "metrics.md").write_text("\n".join(markdown), "utf-8")
        (folder / "metrics.tex").write_text("\n".join(map(as_latex, self.grids)), "utf-8")
        versions = {"Python": platform.python_version()} | {name: version(name) for name in self.libraries}
        stored = {"versions": versions, "bootstraps": self.bootstraps, **self.provenance}
        (folder / "settings.json").write_text(json.dumps(stored, indent=2) + "\n", "utf-8")
        write_page(folder / REPORT_PAGE, template, report=self, versions=spell_settings(versions), **values)
