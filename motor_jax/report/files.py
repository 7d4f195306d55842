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
from motor_jax.io.pages.grids import Grid, as_latex, as_markdown, escaped_markdown
from motor_jax.io.pages.html import write_page
from motor_jax.messages import spell_settings

REPORT_PAGE = "report.html"


class Captions:
    """Numbers tables and figures as a page shows them. Its tables are also those of metrics.md and metrics.tex."""

    def __init__(self) -> None:
        self.tables: list[tuple[str, Grid]] = []
        self._figures = 0

    def table(self, grid: Grid, title: str) -> str:
        self.tables.append((f"Table {len(self.tables) + 1}. {title}.", grid))
        return self.tables[-1][0]

    def figure(self, title: str) -> str:
        self._figures += 1
        return f"Figure {self._figures}. {title}."


@dataclass(frozen=True)
class Report:
    scores: pl.DataFrame  # the rows of metrics.csv
    bootstraps: int
    libraries: Sequence[str]  # whose versions are recorded
    provenance: Mapping[str, Any]  # the rest of settings.json
    settings: Mapping[str, Sequence[str]]  # lines for the foot of the page
    notes: Sequence[str] = ()  # what a reader must know before any figure

    def write(self, folder: Path, template: str, **values: Any) -> None:
        """`template` extends report/report.html.jinja, and is filled with `values`."""
        tables.write_csv(self.scores, folder / "metrics.csv")
        versions = {"Python": platform.python_version()} | {name: version(name) for name in self.libraries}
        stored = {"versions": versions, "bootstraps": self.bootstraps, **self.provenance}
        (folder / "settings.json").write_text(json.dumps(stored, indent=2) + "\n", "utf-8")
        captions = Captions()
        write_page(
            folder / REPORT_PAGE,
            template,
            report=self,
            captions=captions,
            versions=spell_settings(versions),
            **values,
        )
        markdown = [
            f"{escaped_markdown(caption)}\n\n{as_markdown(grid)}" for caption, grid in captions.tables
        ]
        (folder / "metrics.md").write_text(
            "\n".join([*(f"{note}\n" for note in self.notes), *markdown]), "utf-8"
        )
        latex = [f"% {' '.join(caption.split())}\n{as_latex(grid)}" for caption, grid in captions.tables]
        (folder / "metrics.tex").write_text("\n".join(latex), "utf-8")
