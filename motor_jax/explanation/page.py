"""The page that explains one risk."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from motor_jax.config.durations import spell_period
from motor_jax.explanation.course import Course
from motor_jax.io.pages.grids import Cell, Grid
from motor_jax.io.pages.html import write_page
from motor_jax.methods.reasons.reasoner import LEAST_SHARE, Reasoner, spell_ago, spell_number
from motor_jax.records.clock import ALWAYS
from motor_jax.records.shard import Shard

_MOST_ROWS = 6
_MOST_PANELS = 4
_MOST_CHANGES_TRIED = 200


def spell_risk(risk: float) -> str:
    return f"{risk:.1%}" if risk >= 0.00095 else f"{risk:.2%}"


@dataclass(frozen=True)
class Explanation:
    reasoner: Reasoner
    record: Shard
    time: np.ndarray  # these two have one item
    risk: np.ndarray
    reasons: pl.DataFrame  # as `Reasoner.of_codes` gives them
    names: Mapping[int, Cell]  # of the record's codes

    def grid(self, sign: int) -> Grid:
        """Of what raises the risk, or with a `sign` of -1 lowers it."""
        rows = [
            [
                self.names[reason["code"]],
                Cell("recorded" if reason["usual"] is None else spell_number(reason["number"])),
                Cell(spell_ago(reason) or "always"),
                _usual_cell(reason),
                Cell(spell_risk(self.risk[0] - reason["effect"])),
            ]
            for reason in self._strongest(self.reasons, sign).to_dicts()
        ]
        heading = ["Reason", "Value", "When", "Usual (range)", "Risk if usual or absent"]
        return [list(map(Cell, heading)), *rows] if rows else []

    def write(self, page: Path, course: Course, title: str, threshold: float | None, **values: Any) -> None:
        from motor_jax.explanation.plot import course_plot  # Matplotlib takes a second

        low = course.last_low(threshold)
        was_low = None
        if low is not None:
            ago = spell_ago({"time": course.times[low], "ago": self.time[0] - course.times[low]})
            unchanged = self.reasoner.with_no_change(
                self.record, self.time, self.risk, int(course.times[low])
            )
            was_low = (
                f"The risk was last low {ago}, at {spell_risk(course.risks[low])}. Had every value stayed as it was, "
                f"with no new event, time alone would have brought it to {spell_risk(unchanged)}."
            )
        all_usual = self.reasoner.with_all_usual(self.record, self.time, self.risk)
        write_page(
            page,
            "explanation/page.html.jinja",
            now=np.datetime64(int(self.time[0]), "us").item(),
            raising=self.grid(1),
            lowering=self.grid(-1),
            all_usual=None if all_usual is None else spell_risk(all_usual),
            plot=course_plot(course, title, threshold, low, self._drivers()),
            low=was_low,
            changes=[] if low is None else self._changes(int(course.times[low])),
            has_threshold=threshold is not None,
            recent=spell_period(self.reasoner.recent_days),
            **values,
        )

    def _strongest(self, found: pl.DataFrame, sign: int) -> pl.DataFrame:
        effect = sign * pl.col("effect")
        return found.filter(effect > LEAST_SHARE * self.risk[0]).sort(-effect, "code").head(_MOST_ROWS)

    def _drivers(self) -> dict[str, pl.DataFrame]:
        events = self.reasoner.events(self.record, self.time).filter(pl.col("time") != ALWAYS)
        events = events.filter(pl.col("usual").is_null() | pl.col("number").is_not_null())
        codes = self._strongest(self.reasons, 1).filter(pl.col("time") != ALWAYS)["code"].head(_MOST_PANELS)
        return {str(self.names[code]): events.filter(code=code) for code in codes}

    def _changes(self, then: int) -> Grid:
        found = self.reasoner.since(self.record, self.time, self.risk, then, _MOST_CHANGES_TRIED)
        rows = []
        for change in self._strongest(found, 1).to_dicts():
            before, now = "", "recorded"
            if change["usual"] is not None:
                before = "not measured" if change["before"] is None else spell_number(change["before"])
                now = spell_number(change["number"])
            unchanged = spell_risk(self.risk[0] - change["effect"])
            rows.append(
                [
                    self.names[change["code"]],
                    Cell(before),
                    Cell(now),
                    Cell(spell_ago(change)),
                    Cell(unchanged),
                ]
            )
        return (
            [list(map(Cell, ["Change", "Then", "Latest", "When", "Risk without the change"])), *rows]
            if rows
            else []
        )


def _usual_cell(reason: Mapping[str, Any]) -> Cell:
    if reason["usual"] is None:
        return Cell("")
    return Cell(
        f"{spell_number(reason['usual'])} ({spell_number(reason['low'])} to {spell_number(reason['high'])})"
    )
