"""The files of a report."""

import json
import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from motor_jax.evaluation import result_tables
from motor_jax.evaluation.observed import shows_incidence
from motor_jax.evaluation.outcomes import Outcomes
from motor_jax.evaluation.scoring import ALL, LEAST_EVENTS, ScoredTask
from motor_jax.io import tables
from motor_jax.io.disclosure import FEW, is_few, without_few
from motor_jax.io.outputs import as_file_name
from motor_jax.io.pages.grids import Grid, as_latex, as_markdown, as_text
from motor_jax.io.pages.html import write_page
from motor_jax.messages import log, spell_days, spell_settings

REPORT_PAGE = "report.html"
_FEW_EVENTS = 30
_LIBRARIES = ("motor-jax", "jax", "flax", "numpy", "scipy", "scikit-survival", "lightgbm")


@dataclass(frozen=True)
class Report:
    tasks: Sequence[ScoredTask]
    bootstraps: int
    note: str = ""
    failures: Sequence[str] = ()

    @property
    def notes(self) -> list[str]:
        """What a reader must know before any figure."""
        notes = [self.note] if self.note else []
        for split in dict.fromkeys(task.split for task in self.tasks):
            if split is None:
                notes.append(
                    "The predictions do not say which subjects were held out, so all their rows are scored."
                )
            elif split == "held_out":
                notes.append("The subjects scored: held_out.")
            else:
                notes.append(
                    f"The subjects scored: {split}. The methods were fitted or chosen on them, so expect less "
                    "on others."
                )
        made = [(method, facts) for task in self.tasks for method, facts in task.provenance.items()]
        if unfinished := dict.fromkeys(method for method, facts in made if facts.get("unfinished_run")):
            notes.append(
                f"The pretraining behind {', '.join(unfinished)} had not finished, or was only a trial."
            )
        return notes

    def publish(self, folder: Path | None) -> pa.Table:
        """Logs the main table, writes the files into `folder`, and returns what metrics.csv holds."""
        scores = pl.concat(task.scores for task in self.tasks)
        overview = result_tables.overview_grids(scores.filter(subgroup=ALL))
        sections = [_Section(task) for task in self.tasks]
        shown = [as_text(grid) for grid in overview] or [sections[0].summary, as_text(*sections[0].main)]
        log.info(
            "\n\n".join(
                [
                    *shown,
                    *(as_text(own.subgroups) for own in sections if own.subgroups and not overview),
                    *self.notes,
                ]
            )
        )
        if folder is not None:
            self._write(folder, scores, overview, sections)
        return scores.to_arrow()

    def _write(
        self, folder: Path, scores: pl.DataFrame, overview: list[Grid], sections: list["_Section"]
    ) -> None:
        grids = overview + [grid for own in sections for grid in (*own.main, own.subgroups) if grid]
        tables.write_csv(scores, folder / "metrics.csv")
        if horizons := [task.horizons for task in self.tasks if len(task.horizons)]:
            tables.write_csv(pl.concat(horizons), folder / "horizons.csv")
        notes = [f"{note}\n" for note in self.notes]
        (folder / "metrics.md").write_text("\n".join([*notes, *map(as_markdown, grids)]), "utf-8")
        (folder / "metrics.tex").write_text("\n".join(map(as_latex, grids)), "utf-8")
        (folder / "figures").mkdir()
        figures = [own.figures() for own in sections]
        for number, (task, drawn) in enumerate(zip(self.tasks, figures, strict=True), 1):
            stem = as_file_name(task.labels.task)
            for name, svg in drawn.items():
                if svg:
                    (folder / "figures" / f"{number}-{stem}-{name}.svg").write_text(svg, "utf-8")
        versions = {"Python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}
        made = {
            task.labels.task: {"labels": own.facts, "methods": task.provenance}
            for task, own in zip(self.tasks, sections, strict=True)
        }
        settings = {
            "note": " ".join(self.notes),
            "versions": versions,
            "bootstraps": self.bootstraps,
            "tasks": made,
        }
        (folder / "settings.json").write_text(json.dumps(settings, indent=2) + "\n", "utf-8")
        write_page(
            folder / REPORT_PAGE,
            "evaluation/report.html.jinja",
            report=self,
            overview=overview,
            sections=list(zip(sections, figures, strict=True)),
            settings=self._settings(),
            versions=spell_settings(versions),
            least_events=LEAST_EVENTS,
        )

    def _settings(self) -> dict[str, list[str]]:
        """Each section of the settings, with each different way in which it was set."""
        found: dict[str, dict[str, None]] = {}
        for task in self.tasks:
            for sections in (
                task.labels.facts.get("config", {}),
                *(own.get("settings", {}) for own in task.provenance.values()),
            ):
                for name, values in sections.items():
                    found.setdefault(name, {})[spell_settings(values)] = None
        return {name: list(ways) for name, ways in found.items()}


class _Section:
    """What the page says of one task."""

    def __init__(self, task: ScoredTask) -> None:
        self._task = task
        self.labels = task.labels
        scores = task.scores.filter(subgroup=ALL)
        self.main = [
            result_tables.score_grid(scores),
            *([result_tables.difference_grid(scores)] if len(task.predicted) > 1 else []),
        ]
        self.subgroups = result_tables.subgroup_grid(task.scores) if len(task.scores) > len(scores) else []
        self.facts = task.labels.facts | {
            name: without_few(counts)
            for name, counts in task.labels.facts.items()
            if name in ("attrition", "follow_up")
        }
        self.reference = scores["reference"][0]
        self.tau_days = spell_days(task.outcomes.tau_days) if isinstance(task.outcomes, Outcomes) else None
        self.has_incidence = any(shows_incidence(task.labels, own) for own in task.predicted.values())
        self.choices = {
            method: _choice(facts) for method, facts in task.provenance.items() if "chosen" in facts
        }

    @property
    def summary(self) -> str:
        subjects = self.labels.table["subject_id"].n_unique()
        events = self.labels.observed.sum()
        caution = (
            " With so few events, these figures and their intervals are unreliable."
            if events < _FEW_EVENTS
            else ""
        )
        return (
            f"{len(self.labels):,} rows of {subjects:,} subjects, {events:,} with the outcome.{caution}"
            + "".join(
                f" {FEW.capitalize() if is_few(count) else f'{count:,}'} more rows have no prediction, and are "
                f"left out: {reason}."
                for reason, count in self._task.left_out.items()
            )
        )

    @property
    def known_shares(self) -> dict[str, str]:
        """For each method, the share of the scored subjects' events whose code it knows."""
        shares = {}
        for method, facts in self._task.provenance.items():
            if facts.get("known_share") is not None:
                usual = facts["known_share_in_fitting"]
                shares[method] = f"{facts['known_share']:.0%}" + (
                    "" if usual is None else f" ({usual:.0%} in fitting)"
                )
        return shares

    def figures(self) -> dict[str, str]:
        from motor_jax.evaluation import plots  # Matplotlib takes a second

        drawers = {
            "differences": plots.difference_plot,
            "calibration": plots.calibration_plot,
            "risk_groups": plots.risk_group_plot,
            "horizons": plots.horizon_plot,
        }
        return {name: draw(self._task) for name, draw in drawers.items()}


def _choice(facts: Mapping[str, Any]) -> str:
    return f"Best of {facts['fits']}: {spell_settings(facts['chosen'])}"
