"""What a report says of one task."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import polars as pl

from motor_jax.evaluation import result_tables
from motor_jax.evaluation.at_horizon import OF_RISKS
from motor_jax.evaluation.definition import definition_of
from motor_jax.evaluation.external import external_grids
from motor_jax.evaluation.observed import shows_incidence
from motor_jax.evaluation.outcomes import Outcomes
from motor_jax.evaluation.scoring import ALL, FOLD, ScoredTask
from motor_jax.io.disclosure import FEW, is_few
from motor_jax.io.pages.grids import Cell, Grid
from motor_jax.messages import spell_days, spell_settings

_FEW_EVENTS = 30


class Section:
    """`scores` are the task's rows of metrics.csv."""

    def __init__(self, task: ScoredTask, scores: pl.DataFrame, among_many: bool, resamples: int) -> None:
        self.task = task
        self.labels = task.labels
        whole = scores.filter(subgroup=ALL)
        self.main = result_tables.score_grids(task.labels.task, result_tables.overall(whole), among_many)
        self.at_horizons: list[Grid] = []
        for own in whole.filter(
            pl.col("metric").is_in(result_tables.overall(whole)["metric"].implode()).not_()
        ).partition_by("horizon_days"):
            risks = own.filter(pl.col("metric").is_in(OF_RISKS))
            self.at_horizons += result_tables.score_grids(
                f"Risks{result_tables.by_day(own)}", risks, among_many
            )
            with_risks = own.filter(pl.col("note").ne_missing("only ranks"))
            self.at_horizons += filter(None, [result_tables.threshold_grid(with_risks, among_many)])
        is_fold = pl.col("subgroup").str.starts_with(f"{FOLD}=")
        self.folds = result_tables.fold_grids(folds) if len(folds := scores.filter(is_fold)) else []
        groups = scores.filter(~is_fold)
        self.subgroups = result_tables.subgroup_grids(groups, among_many) if len(groups) > len(whole) else []
        self.external = external_grids(task, resamples)
        self.definition = definition_of(task.labels.facts)
        self.reference = whole["reference"][0]
        self.tau_days = spell_days(task.outcomes.tau_days) if isinstance(task.outcomes, Outcomes) else None
        self.has_incidence = any(shows_incidence(task.labels, own) for own in task.predicted.values())
        self.has_deaths = task.labels.competing is not None and task.labels.competing.any()
        self.choices = {
            method: _choice(facts) for method, facts in task.provenance.items() if "chosen" in facts
        }
        self.predictors = [
            _predictor_grid(method, facts["predictors"])
            for method, facts in task.provenance.items()
            if facts.get("predictors")
        ]

    @property
    def grids(self) -> list[Grid]:
        every = [
            self.task.characteristics,
            *self.main,
            *self.at_horizons,
            *self.external,
            *self.folds,
            *self.subgroups,
        ]
        return [grid for grid in (*every, *self.predictors) if grid]

    @property
    def scored(self) -> str:
        subjects = self.labels.table["subject_id"].n_unique()
        return f"{len(self.labels):,} rows of {subjects:,} subjects, {self.labels.observed.sum():,} with the outcome"

    @property
    def summary(self) -> str:
        is_unreliable = self.labels.observed.sum() < _FEW_EVENTS
        caution = " With so few events, these figures and their intervals are unreliable." * bool(
            is_unreliable
        )
        return f"{self.scored}.{caution}" + "".join(
            f" {FEW.capitalize() if is_few(count) else f'{count:,}'} more rows have no prediction, and are "
            f"left out: {reason}."
            for reason, count in self.task.left_out.items()
        )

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
        from motor_jax.evaluation import plots, risk_plots, study_plots  # Matplotlib takes a second

        drawers: dict[str, Callable[[ScoredTask], Any]] = {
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
        flow = partial(
            study_plots.flow_diagram, self.labels.facts.get("attrition", {}), f"Scored: {self.scored}"
        )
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
    best = "In the first fold, the best" if "folds" in facts else "Best"
    return f"{best} of {facts['fits']}: {spell_settings(facts['chosen'])}"


def _predictor_grid(method: str, predictors: Mapping[str, Any]) -> Grid:
    rows = [
        [Cell(name, description or ""), Cell(f"{value:{predictors['form']}}")]
        for name, description, value in predictors["rows"]
    ]
    return [[Cell(f"What {method} leans on most"), Cell(predictors["measure"])], *rows]
