"""External validation: what a report adds for models that were fitted somewhere else."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from motor_jax.evaluation.measures import METRICS, Decisions
from motor_jax.evaluation.score_table import Resampling, resample, score_table
from motor_jax.evaluation.scoring import ScoredTask
from motor_jax.io.disclosure import rough_days
from motor_jax.io.pages.grids import Cell, Grid
from motor_jax.labels.case_mix import TRAITS
from motor_jax.predictions.recalibration import corrected
from motor_jax.predictions.risks import Risks
from motor_jax.report.result_tables import by_day, estimate_cell

_CALIBRATION = ("observed_over_expected", "calibration_slope", "scaled_brier")


def external_grids(task: ScoredTask, resamples: int) -> list[Grid]:
    """The case mix there and here, and calibration before and after a correction. None, if no model is such."""
    models = {
        method: facts
        for method, facts in task.provenance.items()
        if (facts.get("is_other_data") or facts.get("recalibration"))
        and not isinstance(task.predicted[method], Risks)
    }
    return [_case_mix(models), *_calibration(task, models, resamples)] if models else []


def _case_mix(models: Mapping[str, Mapping[str, Any]]) -> Grid:
    def quartiles(mix: Mapping[str, Any] | None) -> list[Cell]:
        found = [(mix or {}).get(trait) for trait in TRAITS]
        return [
            Cell(f"{values[1]:,.0f}", f"({values[0]:,.0f} to {values[2]:,.0f})")
            if values
            else Cell("not known")
            for values in found
        ]

    def unknown(share: float | None, mapped: int = 0) -> Cell:
        if share is None:
            return Cell("not known")
        return Cell(f"{1 - share:.1%}", f"({mapped:,} codes are mapped)" if mapped else "")

    grid = [list(map(Cell, ["Case mix: median (quartiles)", *TRAITS.values(), "Events with unknown codes"]))]
    for method, facts in models.items():
        there = [*quartiles(facts["case_mix_in_fitting"]), unknown(facts["known_share_in_fitting"])]
        here = [*quartiles(facts["case_mix"]), unknown(facts["known_share"], facts["mapped_codes"])]
        grid += [[Cell(f"{method}, where it was fitted"), *there], [Cell(f"{method}, here"), *here]]
    return grid


def _calibration(task: ScoredTask, models: Mapping[str, Mapping[str, Any]], resamples: int) -> list[Grid]:
    forms = {}
    for method, facts in models.items():
        predicted = task.predicted[method]
        assert not isinstance(predicted, Risks)
        if (done := facts["recalibration"]) is None:
            forms[f"{method}, as fitted"] = predicted
        else:
            forms[f"{method}, before recalibration"] = corrected(predicted, done["corrections"], undo=True)
            forms[f"{method}, after recalibration on {done['rows']:,} labels"] = predicted
    labels = task.labels
    days = task.decisions.horizons_days or (
        [] if labels.is_binary else [rough_days(np.median(labels.days[labels.observed]), labels.cases)]
    )
    resampled = resample(
        labels, task.outcomes, forms, Resampling(resamples, Decisions(days)), only_risks=True
    )
    scores = score_table(resampled, "").filter(pl.col("metric").is_in(_CALIBRATION))
    grids = []
    for at_horizon in scores.partition_by("horizon_days"):
        cells = {
            (row["method"], row["metric"]): estimate_cell(
                row, "value", f".{METRICS[row['metric']].decimals}f", False
            )
            for row in at_horizon.to_dicts()
        }
        heading = [f"Calibration{by_day(at_horizon)}", *(METRICS[metric].title for metric in _CALIBRATION)]
        rows = [[Cell(form), *(cells[form, metric] for metric in _CALIBRATION)] for form in forms]
        grids.append([list(map(Cell, heading)), *rows])
    return grids
