"""The files of a report on notes."""

import json
import platform
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from motor_jax.io import tables
from motor_jax.io.pages.figures import COLOURS, as_svg, shortened
from motor_jax.io.pages.grids import Cell, Grid, as_latex, as_markdown, as_text
from motor_jax.io.pages.html import write_page
from motor_jax.messages import log, spell_settings
from motor_jax.notes.precision import EACH, MACRO
from motor_jax.report.files import REPORT_PAGE
from motor_jax.report.result_tables import estimate_cell

_LIBRARIES = ("motor-jax", "jax", "flax", "numpy", "scikit-learn")
_FEW_POSITIVES = 10


@dataclass(frozen=True)
class NotesReport:
    scores: pl.DataFrame  # as in metrics.csv
    split: str
    subjects: int
    bootstraps: int
    made: Mapping[str, Mapping[str, Any]]  # what each method's file says of itself

    def publish(self, folder: Path | None) -> None:
        main = self._main()
        by_label = self._by_label()
        cautions = self._cautions()
        log.info(f"{self._summary()}\n\n{as_text(main)}")
        for caution in cautions:
            log.warning(caution)
        if folder is None:
            return
        tables.write_csv(self.scores, folder / "metrics.csv")
        (folder / "metrics.md").write_text("\n".join(map(as_markdown, (main, by_label))), "utf-8")
        (folder / "metrics.tex").write_text("\n".join(map(as_latex, (main, by_label))), "utf-8")
        (folder / "figures").mkdir()
        (folder / "figures/precision.svg").write_text(
            figure := _plot(self.scores.filter(metric=MACRO)), "utf-8"
        )
        versions = {"Python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}
        settings = {
            "versions": versions,
            "bootstraps": self.bootstraps,
            "split": self.split,
            "methods": self.made,
        }
        (folder / "settings.json").write_text(json.dumps(settings, indent=2) + "\n", "utf-8")
        write_page(
            folder / REPORT_PAGE,
            "notes/report.html.jinja",
            task=self.scores["task"][0],
            summary=self._summary(),
            cautions=cautions,
            bootstraps=self.bootstraps,
            main=main,
            by_label=by_label,
            figure=figure,
            made={method: _spelt(facts) for method, facts in self.made.items() if facts}
            | {"versions": [spell_settings(versions)]},
        )

    @property
    def _positives(self) -> pl.DataFrame:
        return self.scores.filter(metric=EACH).select("label", "events").unique(maintain_order=True)

    def _summary(self) -> str:
        counted = (self._positives["events"] > 0).sum()
        notes = f"{self.scores['rows'][0]:,} {self.split} notes of {self.subjects:,} subjects"
        return f"{notes}. The mean is over {counted:,} labels."

    def _cautions(self) -> list[str]:
        events = pl.col("events")
        cautions = []
        if absent := self._positives.filter(events == 0)["label"].to_list():
            cautions.append(
                f"Left out of the mean, as no {self.split} note has them: {', '.join(absent)[:300]}."
            )
        if few := len(self._positives.filter(events > 0, events < _FEW_POSITIVES)):
            cautions.append(
                f"Labels with fewer than {_FEW_POSITIVES} positive notes: {few:,}. Their average precision is "
                "noisy and runs high, and intervals that rest on them are rough."
            )
        if self.split == "tuning":
            cautions.append(
                "Settings were chosen on these notes, so the scores are too high. Publish held_out's."
            )
        elif exposed := [name for name, facts in self.made.items() if facts.get("may_have_read_held_out")]:
            cautions.append(f"These notes were not left out of the pretraining behind {', '.join(exposed)}.")
        return cautions

    def _main(self) -> Grid:
        macro = self.scores.filter(metric=MACRO)
        reference = macro["reference"][0]
        others = {
            title: dict(zip(own["method"], value_cells(own), strict=True))
            for title, metric in (("Macro AUROC", "macro_auroc"), ("Macro F1", "macro_f1"))
            if len(own := self.scores.filter(metric=metric))
        }
        rows = [
            [
                Cell(row["method"]),
                cell,
                Cell("") if row["method"] == reference else estimate_cell(row, "difference", "+.3f", False),
                *(cells.get(row["method"], Cell("")) for cells in others.values()),
            ]
            for row, cell in zip(macro.to_dicts(), value_cells(macro), strict=True)
        ]
        return [
            list(map(Cell, [macro["task"][0], "Macro average precision", f"minus {reference}", *others])),
            *rows,
        ]

    def _by_label(self) -> Grid:
        each = self.scores.filter(metric=EACH)
        rows = [
            [Cell(own["label"][0], f"({own['events'][0]:,} of {own['rows'][0]:,})"), *value_cells(own)]
            for own in each.partition_by("label")
        ]
        return [list(map(Cell, ["Average precision", *each["method"].unique(maintain_order=True)])), *rows]


def value_cells(scores: pl.DataFrame) -> list[Cell]:
    """With the best in bold."""
    best = scores["value"].max() if len(scores) > 1 else None
    return [estimate_cell(row, "value", ".3f", row["value"] == best) for row in scores.to_dicts()]


def draw_bars(axes: Axes, macro: pl.DataFrame) -> None:
    for place, (value, low, high) in enumerate(macro.select("value", "low", "high").rows()):
        axes.barh(place, value, 0.6, color=COLOURS[place % len(COLOURS)], alpha=0.75)
        if low is not None:
            axes.plot([low, high], [place, place], color="black", linewidth=1.2)
    axes.set_yticks(range(len(macro)), map(shortened, macro["method"]))
    axes.set(xlabel="Macro average precision", ylim=(len(macro) - 0.5, -0.5))


@as_svg
def _plot(macro: pl.DataFrame) -> Figure:
    figure = Figure(figsize=(9, 0.8 + 0.35 * len(macro)))
    draw_bars(figure.subplots(), macro)
    return figure


def _spelt(facts: Mapping[str, Any]) -> list[str]:
    names = {
        "base_model": "base model:",
        "start": "started from",
        "epochs": "epochs chosen:",
        "cut_short": "notes cut short:",
        "C": "C chosen:",
    }
    if facts.get("start") == facts.get("base_model"):
        del names["start"]
    own = spell_settings({name: facts[key] for key, name in names.items() if key in facts})
    settings = facts.get("settings", {})
    if (method := settings.get("notes_fit", {}).get("method", "finetune")) != "finetune":
        settings = {"notes_fit": {"method": method}}  # the rest are fine-tuning's
    return [own, *(f"{name}: {spell_settings(values)}" for name, values in settings.items())]
