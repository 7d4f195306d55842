"""What a ward asks of a model: how many alerts, and how many patients caught?"""

from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from motor_jax.config.durations import TimeUnit, spell_duration, spell_horizon
from motor_jax.evaluation.alerts import only_ranks
from motor_jax.evaluation.measures import METRICS, OF_ALERTS
from motor_jax.evaluation.score_table import DIFFERENCES, ESTIMATES
from motor_jax.evaluation.scoring import ScoredTask
from motor_jax.io.disclosure import spell_count
from motor_jax.io.pages.grids import Cell, Grid
from motor_jax.report.result_tables import estimate_cell


class AlertTables:
    """Of one horizon. `scores` are its rows of metrics.csv that are of alerts."""

    def __init__(self, task: ScoredTask, scores: pl.DataFrame, among_many: bool) -> None:
        self._task = task
        self._among_many = among_many
        self._days = scores["horizon_days"][0]
        self._unit = TimeUnit.suiting(self._days)
        self._reference = scores["reference"][0]
        points = scores.partition_by("method", "threshold")
        self._own = [point for point in points if self._is_own(point)]
        shared = sorted(
            (point for point in points if not self._is_own(point)), key=lambda point: point["threshold"][0]
        )
        self.horizon = spell_horizon(self._days)
        silence_days = task.decisions.silence_days
        self.silence = spell_duration(self._days if silence_days is None else silence_days)
        self.values = self._grid(f"Outcome {self.horizon}", [*self._own, *shared], "value")
        compared = [point for point in [*self._own, *shared] if point["difference"].count()]
        self.differences = self._grid(f"minus {self._reference}", compared, "difference")

    def _is_own(self, point: pl.DataFrame) -> bool:
        return point["threshold"][0] in self._task.own_thresholds[point["method"][0]][self._days]

    def _name(self, point: pl.DataFrame) -> str:
        method, threshold = point["method"][0], point["threshold"][0]
        if only_ranks(self._task.predicted[method]):
            return f"{method}, {threshold:g} or more"
        return f"{method}, from a risk of {100 * threshold:g}%"

    def _grid(self, corner: str, points: list[pl.DataFrame], column: str) -> Grid:
        if not points:
            return []
        titles = [METRICS[name].title for name in OF_ALERTS[:-1]] + [f"Lead time in {self._unit.name}"]
        rows = []
        for point in points:
            budget = self._is_own(point) and self._task.provenance[point["method"][0]].get("alerts")
            name = Cell(self._name(point), self._spelt(budget) if budget else "")
            rows.append([name, *(self._cell(row, column) for row in point.to_dicts())])
        return [list(map(Cell, [corner, *titles])), *rows]

    def _spelt(self, budget: Mapping[str, float]) -> str:
        silence = spell_duration(budget["silence_days"])
        other_silence = "" if silence == self.silence else f", with {silence} of silence"
        return f"(chosen for {budget['per_day']:g} a day{other_silence})"

    def _cell(self, row: dict[str, Any], column: str) -> Cell:
        form = {"alerts_per_day": ".2f", "lead_time_days": ".1f"}.get(row["metric"], ".1%")
        if row["metric"] == "lead_time_days":
            row = _scaled(row, self._unit.per_day)
        cell = estimate_cell(row, column, form if column == "value" else f"+{form}", False, self._among_many)
        return cell._replace(marked=cell.marked and column == "difference")

    def sentences(self) -> Iterator[str]:
        """For each method that has one threshold of its own."""
        methods = [point["method"][0] for point in self._own]
        cases = self._task.labels.cases
        for point in self._own:
            value = dict(point.select("metric", "value").rows())
            if methods.count(point["method"][0]) == 1 and value["alert_precision"]:
                lead = spell_duration(
                    float(f"{value['lead_time_days'] * self._unit.per_day:.2g}") / self._unit.per_day
                )
                rate = float(f"{100 * value['alerts_per_day']:.2g}")
                yield (
                    f"{self._name(point)}, raises {rate:,g} alerts a day for every 100 "
                    f"subjects at risk, and {value['alert_precision']:.1%} of them are true. It alerts "
                    f"{value['cases_alerted']:.0%} of the {spell_count(cases)} cases, a median of {lead} before "
                    "the outcome."
                )


def _scaled(row: Mapping[str, Any], factor: float) -> dict[str, Any]:
    return {
        name: value and value * factor if name in (*ESTIMATES, *DIFFERENCES) else value
        for name, value in row.items()
    }
