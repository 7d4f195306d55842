"""Every method on every real set, and what pretraining is worth there."""

from collections.abc import Mapping, Sequence

import numpy as np

from eval.results import intervals
from eval.results.benchmark import BASELINES, BEST, EACH_BEST, OUR_BASELINES, PRETRAINED, Scores
from eval.results.study import Study
from motor_jax.io.pages.grids import Cell

METHODS = (*PRETRAINED, "scratch", *BASELINES)
# Fine-tuning, which `auto` does only on the hourly task, and the references are left out where they take longest.
METHODS_ON = {
    "meps": ("auto", "probe", "scratch", *OUR_BASELINES),
    "nafld": ("auto", "probe", "scratch", *BASELINES),
    "physionet2012": METHODS,
}
_MARGINS = [
    ("auto", BEST),
    ("auto", EACH_BEST),
    ("auto", "ensemble"),
    ("finetune", BEST),
    ("probe", BEST),
    ("finetune", "probe"),
    ("finetune", "scratch"),
    ("probe", "scratch"),
]


def rows_of(columns: Mapping[str, Scores], methods: Sequence[str] = METHODS) -> dict[str, list[Cell]]:
    """Each method's score, and then the differences among them."""
    each = list(columns.values())
    rows = {
        method: [intervals.cell(scores[method]) if method in scores else Cell("") for scores in each]
        for method in methods
    }
    for method, other in _MARGINS:
        rows[f"{method} minus {other}"] = [_margin(scores, method, other) for scores in each]
    return {name: cells for name, cells in rows.items() if any(cell.text for cell in cells)}


def _margin(scores: Scores, method: str, other: str) -> Cell:
    if not {method, other} <= scores.keys() or (
        other == EACH_BEST and np.allclose(scores[other], scores[BEST])
    ):
        return Cell("")
    return intervals.difference(scores[method] - scores[other])


def write(study: Study) -> None:
    once = {
        title: scores
        for name, methods in METHODS_ON.items()
        for title, scores in study.benchmark(name).columns(methods).items()
    }
    hourly = study.benchmark("hourly").columns(METHODS)
    study.table("headline", ["Mean C-index, or AUROC", *once], rows_of(once))
    study.table("hourly", ["", *hourly], rows_of(hourly))
    shown = {
        "MEPS, a US survey: six outcomes": _summary(once["MEPS"], "probe"),
        "NAFLD, a liver cohort: three outcomes": _summary(once["NAFLD"], "probe"),
        "PhysioNet 2012: death in hospital": _summary(once["PhysioNet 2012"], "probe"),
        "PhysioNet 2019: sepsis, every hour": _summary(hourly["AUROC at A"], "finetune"),
        "The same at another hospital": _summary(hourly["AUROC at B"], "finetune"),
    }
    heading = [
        "Real records",
        "auto",
        "Its network alone",
        "Not pretrained",
        "Best baseline",
        "auto minus that",
    ]
    study.table("summary", heading, shown)


def _summary(scores: Scores, network: str) -> list[Cell]:
    means = [intervals.mean_score(scores[method]) for method in ("auto", network, "scratch", BEST)]
    return [*means, intervals.difference(scores["auto"] - scores[BEST])]
