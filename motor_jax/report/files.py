"""The files of a report."""

import json
import platform
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from motor_jax.evaluation.over_tasks import FALSE_DISCOVERY_RATE, all_scores
from motor_jax.evaluation.scoring import ALL, LEAST_EVENTS, ScoredTask
from motor_jax.io import tables
from motor_jax.io.disclosure import without_differences
from motor_jax.io.outputs import as_file_name
from motor_jax.io.pages.grids import Cell, Grid, as_latex, as_markdown, as_text
from motor_jax.io.pages.html import write_page
from motor_jax.messages import log, spell_settings
from motor_jax.records.groups import GROUP
from motor_jax.report import overview
from motor_jax.report.definition import definition_of, outcome_name
from motor_jax.report.section import Section
from motor_jax.report.tripod import checklist

REPORT_PAGE = "report.html"
MOST_SECTIONS = 12  # with more tasks, none has one
CROSS_VALIDATED = "cross-validated"
_LIBRARIES = ("motor-jax", "jax", "flax", "numpy", "scipy", "scikit-survival", "lightgbm")


@dataclass(frozen=True)
class Report:
    tasks: Sequence[ScoredTask]
    bootstraps: int
    note: str = ""
    failures: Sequence[str] = ()
    runs: Sequence[list[Cell]] = ()  # the settings in which they differ

    @property
    def notes(self) -> list[str]:
        """What a reader must know before any figure."""
        notes = [self.note] if self.note else []
        for split in dict.fromkeys(task.split for task in self.tasks):
            if split is None:
                notes.append(
                    "The predictions do not say which subjects were held out, so all their rows are scored."
                )
            elif split == CROSS_VALIDATED:
                notes.append(
                    "The subjects scored: all, by cross-validation. Each was predicted by models that were pretrained, "
                    "fitted and tuned without them. The folds are pooled."
                )
            elif split == "held_out":
                notes.append("The subjects scored: held_out.")
            else:
                notes.append(
                    f"The subjects scored: {split}. The methods were fitted or chosen on them, so expect less "
                    "on others."
                )
        if len(self.tasks) > 1 and any(task.was_pretraining_task for task in self.tasks):
            notes.append(
                "† A code of this outcome was a pretraining task, so the run has learnt from it in the training "
                "subjects."
            )
        made = [(method, facts) for task in self.tasks for method, facts in task.provenance.items()]
        if unfinished := dict.fromkeys(method for method, facts in made if facts.get("unfinished_run")):
            notes.append(
                f"The pretraining behind {', '.join(unfinished)} had not finished, or was only a trial."
            )
        notes += dict.fromkeys(
            f"A member of {method} failed, and it was fitted without it: {facts['chosen']['failed']}."
            for method, facts in made
            if "failed" in facts.get("chosen", {})
        )
        return notes

    @property
    def resampled(self) -> str:
        return "groups of subjects" if any(GROUP in task.labels.table for task in self.tasks) else "subjects"

    def publish(self, folder: Path | None) -> pa.Table:
        """Logs the main table, writes the files into `folder`, and returns what metrics.csv holds."""
        scores = all_scores(self.tasks)
        measures = overview.leading(scores.filter(subgroup=ALL))
        names = {task.labels.task: _name_of(task) for task in self.tasks}
        overviews = [grid for own in measures for grid in overview.overview_grids(own, names)]
        has_many = len(self.tasks) > overview.MOST_COLUMNS
        tallies = [overview.tally_grid(own) for own in measures] if has_many else []
        sections = [
            Section(task, scores.filter(task=task.labels.task), len(self.tasks) > 1, self.bootstraps)
            for task in (self.tasks if len(self.tasks) <= MOST_SECTIONS else [])
        ]
        shown = list(map(as_text, tallies or overviews))
        if not shown:
            first = sections[0]
            shown = [
                first.summary,
                as_text(*first.main),
                *map(as_text, first.at_horizons + first.external + first.folds + first.subgroups),
            ]
        log.info("\n\n".join([*shown, *([as_text(list(self.runs))] if self.runs else []), *self.notes]))
        if folder is not None:
            grids = [*tallies, *overviews, list(self.runs), *(grid for own in sections for grid in own.grids)]
            self._write_tables(folder, scores, [grid for grid in grids if grid])
            self._write_page(folder, measures, tallies, overviews, sections)
        return scores.to_arrow()

    @property
    def _versions(self) -> dict[str, str]:
        return {"Python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}

    def _write_tables(self, folder: Path, scores: pl.DataFrame, grids: list[Grid]) -> None:
        tables.write_csv(scores, folder / "metrics.csv")
        if horizons := [task.horizons for task in self.tasks if len(task.horizons)]:
            tables.write_csv(pl.concat(horizons), folder / "horizons.csv")
        notes = [f"{note}\n" for note in self.notes]
        (folder / "metrics.md").write_text("\n".join([*notes, *map(as_markdown, grids)]), "utf-8")
        (folder / "metrics.tex").write_text("\n".join(map(as_latex, grids)), "utf-8")
        made = {
            task.labels.task: {
                "labels": _shareable(task.labels.facts),
                "was_pretraining_task": task.was_pretraining_task,
                "methods": task.provenance,
            }
            for task in self.tasks
        }
        settings = {
            "note": " ".join(self.notes),
            "versions": self._versions,
            "bootstraps": self.bootstraps,
            "tasks": made,
        }
        (folder / "settings.json").write_text(json.dumps(settings, indent=2) + "\n", "utf-8")

    def _write_page(
        self,
        folder: Path,
        measures: list[pl.DataFrame],
        tallies: list[Grid],
        overviews: list[Grid],
        sections: list[Section],
    ) -> None:
        from motor_jax.io.pages.figures import published
        from motor_jax.report.study_plots import every_difference_plot  # Matplotlib takes a second

        (kept := folder / "figures").mkdir()
        differences = [
            published(
                partial(every_difference_plot, own),
                kept / f"0-differences-{as_file_name(overview.title_of(own))}",
            )
            for own in measures
        ]
        figures = [
            {
                name: published(draw, kept / f"{number}-{as_file_name(own.labels.task)}-{name}")
                for name, draw in own.drawers().items()
            }
            for number, own in enumerate(sections, 1)
        ]
        answers = set.intersection(*(own.answers() for own in sections)) if sections else set()
        write_page(
            folder / REPORT_PAGE,
            "report/report.html.jinja",
            report=self,
            tallies=tallies,
            differences=differences,
            overviews=overviews,
            cohort={} if sections else self._shared_definition(),
            sections=list(zip(sections, figures, strict=True)),
            tripod=checklist(answers | {"always"} | ({"intervals"} if self.bootstraps else set())),
            settings=self._settings(),
            versions=spell_settings(self._versions),
            least_events=LEAST_EVENTS,
            false_discovery_rate=f"{FALSE_DISCOVERY_RATE:.0%}",
        )

    def _shared_definition(self) -> dict[str, str]:
        first, *others = (definition_of(task.labels.facts) for task in self.tasks)
        return {name: text for name, text in first.items() if all(own.get(name) == text for own in others)}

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


def _name_of(task: ScoredTask) -> Cell:
    return Cell(task.labels.task + " †" * task.was_pretraining_task, outcome_name(task.labels.facts) or "")


def _shareable(facts: dict[str, Any]) -> dict[str, Any]:
    names = [name for name in ("attrition", "follow_up") if name in facts]
    return facts | dict(zip(names, without_differences([facts[name] for name in names]), strict=True))
