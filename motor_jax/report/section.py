"""What a report says of one task."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from motor_jax.config.durations import spell_duration, spell_horizon
from motor_jax.evaluation.calendar import can_be_followed, cases_by
from motor_jax.evaluation.measures import AT_THRESHOLDS, OF_ALERTS, OF_RISKS
from motor_jax.evaluation.observed import shows_incidence
from motor_jax.evaluation.scoring import ALL, FOLD, ScoredTask
from motor_jax.io.disclosure import is_few, rough_days, spell_count, without_differences
from motor_jax.io.pages.grids import Cell, Grid, as_text
from motor_jax.messages import spell_settings
from motor_jax.metrics.logistic import is_certain
from motor_jax.metrics.outcomes import Outcomes
from motor_jax.predictions.risks import risk_by
from motor_jax.report import result_tables
from motor_jax.report.alert_tables import AlertTables
from motor_jax.report.definition import competing_events, definition_of, population_of
from motor_jax.report.external import external_grids

_FEW_EVENTS = 30


class Section:
    """`scores` are the task's rows of metrics.csv."""

    def __init__(self, task: ScoredTask, scores: pl.DataFrame, among_many: bool, resamples: int) -> None:
        self.task = task
        self.labels = task.labels
        whole = scores.filter(subgroup=ALL)
        self.main = result_tables.score_grids(task.labels.task, result_tables.overall(whole), among_many)
        self.at_horizons: list[Grid] = []
        of_risks = whole.filter(pl.col("metric").is_in([*OF_RISKS, *AT_THRESHOLDS]))
        for at_horizon in of_risks.partition_by("horizon_days"):
            risks = at_horizon.filter(pl.col("metric").is_in(OF_RISKS))
            self.at_horizons += result_tables.score_grids(
                f"Risks{result_tables.by_day(at_horizon)}", risks, among_many
            )
            with_risks = at_horizon.filter(pl.col("note").ne_missing("only ranks"))
            self.at_horizons += filter(None, [result_tables.threshold_grid(with_risks, among_many)])
        of_alerts = whole.filter(pl.col("metric").is_in(OF_ALERTS)).partition_by("horizon_days")
        self.alerts = [AlertTables(task, at_horizon, among_many) for at_horizon in of_alerts]
        is_fold = pl.col("subgroup").str.starts_with(f"{FOLD}=")
        self.folds = result_tables.fold_grids(folds) if len(folds := scores.filter(is_fold)) else []
        groups = scores.filter(~is_fold)
        self.subgroups = result_tables.subgroup_grids(groups, among_many) if len(groups) > len(whole) else []
        self.external = external_grids(task, resamples)
        self.definition = definition_of(task.labels.facts)
        self.reference = whole["reference"][0]
        self.has_times = isinstance(task.outcomes, Outcomes)
        self.tau = None
        if isinstance(task.outcomes, Outcomes) and not is_few(task.labels.cases):
            self.tau = spell_duration(rough_days(task.outcomes.tau_days, task.labels.cases))
        self.has_incidence = any(shows_incidence(task.labels, curves) for curves in task.predicted.values())
        has_competing = task.labels.competing is not None and task.labels.competing.any()
        self.competing = competing_events(task.labels.facts) if has_competing else None
        self.choices = {
            method: _choice(facts) for method, facts in task.provenance.items() if "chosen" in facts
        }
        self.predictors = [
            _predictor_grid(method, facts["predictors"])
            for method, facts in task.provenance.items()
            if facts.get("predictors")
        ]

    @property
    def paragraphs(self) -> list[str]:
        """For the terminal."""
        details = [*self.at_horizons, *self.external, *self.folds, *self.subgroups]
        alerts = [as_text(*filter(None, [tables.values, tables.differences])) for tables in self.alerts]
        return [self.summary, as_text(*self.main), *map(as_text, details), *alerts]

    @property
    def scored(self) -> str:
        labels = self.labels
        cases = spell_count(labels.cases)
        return f"{len(labels):,} rows of {labels.subjects_among():,} subjects, {cases} with the outcome"

    @property
    def summary(self) -> str:
        sentences = [f"{self.scored}."]
        if self.labels.cases < _FEW_EVENTS:
            sentences.append("With so few events, these figures and their intervals are unreliable.")
        if population := population_of(self.labels):
            sentences.append(population)
        sentences += [
            f"{spell_count(count).capitalize()} more rows have no prediction, and are left out: {reason}."
            for reason, count in self.task.left_out.items()
        ]
        sentences += [f"{note[0].upper()}{note[1:]}." for note in self._certain_risks()]
        for days in [] if self.labels.is_binary else self.task.decisions.horizons_days:
            sentences += self._by_horizon(days)
        return " ".join(sentences)

    def _by_horizon(self, days: float) -> Iterator[str]:
        by = spell_horizon(days)
        if late := int(np.sum(~can_be_followed(self.labels, days))):
            yield f"The risks {by} are scored without {spell_count(late)} rows, for which the data ends sooner."
        if (cases := cases_by(self.labels, days)) < _FEW_EVENTS <= self.labels.cases:
            yield f"Only {spell_count(cases)} subjects have the outcome {by}, so those figures are unreliable."

    def _certain_risks(self) -> Iterator[str]:
        for method, predicted in self.task.predicted.items():
            risks = [risk_by(predicted, days) for days in self.task.decisions.days_for(self.labels)]
            if count := max((int(is_certain(risk).sum()) for risk in risks if risk is not None), default=0):
                yield f"{spell_count(count)} risks from {method} are exactly 0 or 1, and are left out of its slope"

    def _flow(self) -> dict[str, int | str]:
        """What `label` left out, and then the rows with no prediction."""
        attrition = self.labels.facts.get("attrition", {})
        left_out = {
            f"rows with no prediction: {reason}": count for reason, count in self.task.left_out.items()
        }
        if not attrition and (left_out or any(self._certain_risks())):
            attrition = {"labels": len(self.labels) + sum(left_out.values())}
        return without_differences([attrition | left_out, self.labels.facts.get("follow_up", {})])[0]

    @property
    def known_shares(self) -> dict[str, str]:
        """For each method, the share of the scored subjects' events whose code it knows."""
        shares = {}
        for method, facts in self.task.provenance.items():
            if facts.get("known_share") is not None:
                usual = facts["known_share_in_fitting"]
                shares[method] = f"{facts['known_share']:.0%}" + (
                    "" if usual is None else f" ({usual:.0%} in fitting)"
                )
        return shares

    def drawers(self) -> dict[str, Callable[[], Any]]:
        # Matplotlib takes a second to import.
        from motor_jax.report import plots, risk_plots, study_plots, threshold_plots

        drawers: dict[str, Callable[[ScoredTask], Any]] = {
            "alerts": threshold_plots.alert_plot,
            "lead_times": threshold_plots.lead_time_plot,
            "discrimination": threshold_plots.discrimination_plot,
            "differences": plots.difference_plot,
            "calibration": plots.calibration_plot,
            "smooth_calibration": risk_plots.smooth_calibration_plot,
            "decisions": risk_plots.decision_plot,
            "incidence": risk_plots.incidence_plot,
            "risk_groups": plots.risk_group_plot,
            "horizons": plots.horizon_plot,
        }
        if self.task.decisions.horizons_days and not self.labels.is_binary:
            drawers["calibration"] = lambda _: None  # which is at a day that nobody chose
        scored = "; ".join([f"Scored: {self.scored}", *self._certain_risks()])
        flow = partial(study_plots.flow_diagram, self._flow(), scored)
        return {"flow": flow} | {name: partial(draw, self.task) for name, draw in drawers.items()}

    def answers(self) -> set[str]:
        """What it has of what TRIPOD+AI asks for."""
        parts = {
            "definition": self.definition,
            "characteristics": self.task.characteristics,
            "choices": self.choices,
            "risks": self.at_horizons,
            "flow": self.labels.facts.get("attrition"),
            "subgroups": self.subgroups,
        }
        return {name for name, part in parts.items() if part}


def _choice(facts: Mapping[str, Any]) -> str:
    chosen = {name.replace("_", " "): value for name, value in facts["chosen"].items()}
    best = "In the first fold, the best" if "folds" in facts else "Best"
    return f"{best} of {facts['fits']}: {spell_settings(chosen)}"


def _predictor_grid(method: str, predictors: Mapping[str, Any]) -> Grid:
    rows = [
        [Cell(name, description or ""), Cell(f"{value:{predictors['form']}}")]
        for name, description, value in predictors["rows"]
    ]
    return [[Cell(f"What {method} leans on most"), Cell(predictors["measure"])], *rows]
