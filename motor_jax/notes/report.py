"""The report on notes: its tables, its figure and its cautions."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from motor_jax.io.pages.figures import COLOURS, as_svg, shortened
from motor_jax.io.pages.grids import Cell, Grid, as_text
from motor_jax.messages import log, spell_settings
from motor_jax.notes.precision import EACH, MACRO
from motor_jax.report.files import Report
from motor_jax.report.result_tables import estimate_cell
from motor_jax.report.words import SPLIT_WORDS

_LIBRARIES = ("motor-jax", "jax", "flax", "numpy", "scikit-learn")
_FEW_POSITIVES = 10


def publish(
    scores: pl.DataFrame,
    folder: Path | None,
    bootstraps: int,
    split: str,
    subjects: int,
    provenance: Mapping[str, Mapping[str, Any]],
) -> None:
    """`scores` are the rows of metrics.csv, and `provenance` is what each method's file says of itself."""
    positives = scores.filter(metric=EACH).select("label", "events").unique(maintain_order=True)
    counted = (positives["events"] > 0).sum()
    summary = (
        f"{scores['rows'][0]:,} {SPLIT_WORDS.get(split, split)} notes of {subjects:,} subjects. "
        f"The mean is over {counted:,} labels."
    )
    grids = [_main_grid(scores), _label_grid(scores)]
    cautions = _cautions(positives, split, provenance)
    log.info(f"{summary}\n\n{as_text(grids[0])}")
    for caution in cautions:
        log.warning(caution)
    if folder is None:
        return
    figure = _plot(scores.filter(metric=MACRO))
    (folder / "figures").mkdir()
    (folder / "figures/precision.svg").write_text(figure, "utf-8")
    settings = {method: _spelt(facts) for method, facts in provenance.items() if facts}
    report = Report(scores, bootstraps, _LIBRARIES, {"split": split, "methods": provenance}, settings)
    report.write(
        folder,
        "notes/report.html.jinja",
        task=scores["task"][0],
        grids=grids,
        summary=summary,
        cautions=cautions,
        figure=figure,
    )


def _cautions(positives: pl.DataFrame, split: str, provenance: Mapping[str, Mapping[str, Any]]) -> list[str]:
    events = pl.col("events")
    cautions = []
    if absent := positives.filter(events == 0)["label"].to_list():
        cautions.append(f"Left out of the mean, as no {split} note has them: {', '.join(absent)[:300]}.")
    if few := len(positives.filter(events > 0, events < _FEW_POSITIVES)):
        cautions.append(
            f"Labels with fewer than {_FEW_POSITIVES} positive notes: {few:,}. Their average precision is "
            "noisy and runs high, and intervals that rest on them are rough."
        )
    if split == "tuning":
        cautions.append(
            "Settings were chosen on these notes, so the scores are too high. Publish held_out's."
        )
    elif exposed := [name for name, facts in provenance.items() if facts.get("may_have_read_held_out")]:
        cautions.append(f"These notes were not left out of the pretraining behind {', '.join(exposed)}.")
    return cautions


def _main_grid(scores: pl.DataFrame) -> Grid:
    macro = scores.filter(metric=MACRO)
    reference = macro["reference"][0]
    others = {
        title: dict(zip(of_metric["method"], value_cells(of_metric), strict=True))
        for title, metric in (("Macro AUROC", "macro_auroc"), ("Macro F1", "macro_f1"))
        if len(of_metric := scores.filter(metric=metric))
    }
    grid = [list(map(Cell, [macro["task"][0], "Macro average precision", f"minus {reference}", *others]))]
    for row, value in zip(macro.to_dicts(), value_cells(macro), strict=True):
        method = row["method"]
        lead = Cell("") if method == reference else estimate_cell(row, "difference", "+.3f", False)
        grid.append([Cell(method), value, lead, *(cells.get(method, Cell("")) for cells in others.values())])
    return grid


def _label_grid(scores: pl.DataFrame) -> Grid:
    each = scores.filter(metric=EACH)
    rows = [
        [Cell(part["label"][0], f"({part['events'][0]:,} of {part['rows'][0]:,})"), *value_cells(part)]
        for part in each.partition_by("label")
    ]
    return [list(map(Cell, ["Average precision", *each["method"].unique(maintain_order=True)])), *rows]


def value_cells(scores: pl.DataFrame) -> list[Cell]:
    """With the best in bold."""
    best = scores["value"].max() if len(scores) > 1 else None
    return [estimate_cell(row, "value", ".3f", row["value"] == best) for row in scores.to_dicts()]


def draw_bars(axes: Axes, macro: pl.DataFrame) -> None:
    for index, (value, low, high) in enumerate(macro.select("value", "low", "high").rows()):
        axes.barh(index, value, 0.6, color=COLOURS[index % len(COLOURS)], alpha=0.75)
        if low is not None:
            axes.plot([low, high], [index, index], color="black", linewidth=1.2)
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
    choices = spell_settings({name: facts[key] for key, name in names.items() if key in facts})
    settings = facts.get("settings", {})
    if (method := settings.get("notes_fit", {}).get("method", "finetune")) != "finetune":
        settings = {"notes_fit": {"method": method}}  # the rest are fine-tuning's
    return [choices, *(f"{name}: {spell_settings(values)}" for name, values in settings.items())]
