"""The report of one or more tasks: what is logged, and the tables and figures of its page."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from motor_jax.evaluation.over_tasks import FALSE_DISCOVERY_RATE, all_scores
from motor_jax.evaluation.scoring import ALL, LEAST_EVENTS, ScoredTask
from motor_jax.io import tables
from motor_jax.io.disclosure import without_differences
from motor_jax.io.outputs import as_file_name
from motor_jax.io.pages.grids import Cell, Grid, as_text
from motor_jax.messages import log, spell_settings
from motor_jax.records.groups import GROUP
from motor_jax.report import overview
from motor_jax.report.definition import definition_of, outcome_name
from motor_jax.report.files import Report
from motor_jax.report.section import Section
from motor_jax.report.tripod import checklist
from motor_jax.report.words import SPLIT_WORDS

CROSS_VALIDATED = "cross-validated"
_MOST_SECTIONS = 12
_LIBRARIES = ("motor-jax", "jax", "flax", "numpy", "scipy", "scikit-survival", "lightgbm")
_SPLIT_NOTES = {
    None: "The predictions do not say which subjects were held out, so all their rows are scored.",
    "held_out": "The subjects scored: the held-out ones.",
    CROSS_VALIDATED: "The subjects scored: all, by cross-validation. Each was predicted by models that were "
    "pretrained, fitted and tuned without them. The folds are pooled.",
}
_SEEN_SPLIT_NOTE = (
    "The subjects scored: {}. The methods were fitted or chosen on them, so expect less on others."
)


def has_sections(task_count: int) -> bool:
    """Whether the page gives each task a section, which draws on its predictions and characteristics."""
    return task_count <= _MOST_SECTIONS


def publish(
    tasks: Sequence[ScoredTask],
    folder: Path | None,
    bootstraps: int,
    note: str = "",
    failures: Sequence[str] = (),
    run_differences: Grid | None = None,
) -> pa.Table:
    """Logs the main table, writes the report into `folder`, and returns what metrics.csv holds."""
    scores = all_scores(tasks)
    notes = _notes(tasks, note)
    runs = [run_differences] if run_differences else []
    measures = overview.leading(scores.filter(subgroup=ALL))
    names = {task.labels.task: _name_of(task) for task in tasks}
    overviews = [grid for measure in measures for grid in overview.overview_grids(measure, names)]
    tallies = list(map(overview.tally_grid, measures)) if len(tasks) > overview.MOST_COLUMNS else []
    sections = [
        Section(task, scores.filter(task=task.labels.task), len(tasks) > 1, bootstraps)
        for task in (tasks if has_sections(len(tasks)) else [])
    ]
    shown = list(map(as_text, tallies or overviews)) or sections[0].paragraphs
    log.info("\n\n".join([*shown, *map(as_text, runs), *notes]))
    if folder is None:
        return scores.to_arrow()

    if horizons := [task.horizons for task in tasks if len(task.horizons)]:
        tables.write_csv(pl.concat(horizons), folder / "horizons.csv")
    differences, figures = _write_figures(folder / "figures", measures, sections)
    answers = set.intersection(*(section.answers() for section in sections)) if sections else set()
    provenance = {"note": " ".join(notes), "tasks": {task.labels.task: _provenance(task) for task in tasks}}
    Report(scores, bootstraps, _LIBRARIES, provenance, _settings(tasks), notes).write(
        folder,
        "report/tasks.html.jinja",
        tasks=tasks,
        failures=failures,
        resampled="groups of subjects" if any(GROUP in task.labels.table for task in tasks) else "subjects",
        runs=run_differences,
        tallies=tallies,
        differences=differences,
        overviews=overviews,
        cohort={} if sections else _shared_definition(tasks),
        sections=list(zip(sections, figures, strict=True)),
        tripod=checklist(answers | {"always"} | ({"intervals"} if bootstraps else set())),
        least_events=LEAST_EVENTS,
        false_discovery_rate=f"{FALSE_DISCOVERY_RATE:.0%}",
    )
    return scores.to_arrow()


def _notes(tasks: Sequence[ScoredTask], note: str) -> list[str]:
    notes = [note] if note else []
    for split in dict.fromkeys(task.split for task in tasks):
        notes.append(
            _SPLIT_NOTES.get(
                split,
                _SEEN_SPLIT_NOTE.format(f"the {SPLIT_WORDS[split]} ones" if split in SPLIT_WORDS else split),
            )
        )
    if len(tasks) > 1 and any(task.was_pretraining_task for task in tasks):
        notes.append(
            "† A code of this outcome was a pretraining task, so the run has learnt from it in the training subjects."
        )
    made = [(method, facts) for task in tasks for method, facts in task.provenance.items()]
    if unfinished := dict.fromkeys(method for method, facts in made if facts.get("unfinished_run")):
        notes.append(f"The pretraining behind {', '.join(unfinished)} had not finished, or was only a trial.")
    if imported := dict.fromkeys(method for method, facts in made if facts.get("imported_from")):
        notes.append(
            f"The network behind {', '.join(imported)} was imported, and whom it learnt from is not known. If any of "
            "these subjects were among them, it has seen their outcomes, and its scores are too high."
        )
    notes += dict.fromkeys(
        f"A member of {method} failed, and it was fitted without it: {facts['chosen']['failed']}."
        for method, facts in made
        if "failed" in facts.get("chosen", {})
    )
    return notes


def _write_figures(
    folder: Path, measures: list[pl.DataFrame], sections: list[Section]
) -> tuple[list[str], list[dict[str, str]]]:
    """Returns the SVG of each measure's differences, and of each section's figures by name."""
    from motor_jax.io.pages.figures import published
    from motor_jax.report.study_plots import every_difference_plot  # Matplotlib takes a second

    folder.mkdir()
    differences = []
    for measure in measures:
        stem = f"0-differences-{as_file_name(overview.title_of(measure))}"
        differences.append(published(partial(every_difference_plot, measure), folder / stem))
    figures = []
    for number, section in enumerate(sections, 1):
        stem = f"{number}-{as_file_name(section.labels.task)}"
        figures.append(
            {name: published(draw, folder / f"{stem}-{name}") for name, draw in section.drawers().items()}
        )
    return differences, figures


def _shared_definition(tasks: Sequence[ScoredTask]) -> dict[str, str]:
    first, *others = (definition_of(task.labels.facts) for task in tasks)
    return {name: text for name, text in first.items() if all(other.get(name) == text for other in others)}


def _settings(tasks: Sequence[ScoredTask]) -> dict[str, list[str]]:
    """Each section of the settings, with each different way in which it was set."""
    found: dict[str, dict[str, None]] = {}
    for task in tasks:
        of_methods = [facts.get("settings", {}) for facts in task.provenance.values()]
        for sections in (task.labels.facts.get("config", {}), *of_methods):
            for name, values in sections.items():
                found.setdefault(name, {})[spell_settings(values)] = None
    return {name: list(ways) for name, ways in found.items()}


def _name_of(task: ScoredTask) -> Cell:
    name = f"{task.labels.task} †" if task.was_pretraining_task else task.labels.task
    return Cell(name, outcome_name(task.labels.facts) or "")


def _provenance(task: ScoredTask) -> dict[str, Any]:
    """With no count that could give a subject away."""
    facts = task.labels.facts
    names = [name for name in ("attrition", "follow_up") if name in facts]
    counts = dict(zip(names, without_differences([facts[name] for name in names]), strict=True))
    return {
        "labels": facts | counts,
        "was_pretraining_task": task.was_pretraining_task,
        "methods": task.provenance,
    }
