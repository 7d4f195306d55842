"""Every method on every real set, and what pretraining is worth there."""

from collections.abc import Mapping, Sequence

import numpy as np

from eval.results import intervals
from eval.results.benchmark import BASELINES, BEST, EACH_BEST, PRETRAINED, Scores
from eval.results.study import Study
from motor_jax.io.pages.grids import Cell

METHODS = (*PRETRAINED, "scratch", *BASELINES)
# Where `auto` does not fine-tune, the network alone is the probe. To fine-tune too would take longer than all the rest.
WITHOUT_FINETUNE = tuple(method for method in METHODS if method != "finetune")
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
        method: [intervals.cell(scores[method]) for scores in each]
        for method in methods
        if all(method in scores for scores in each)
    }
    for method, other in _MARGINS:
        repeats = other == EACH_BEST and all(
            np.array_equal(scores.get(BEST), scores.get(other)) for scores in each
        )
        if all({method, other} <= scores.keys() for scores in each) and not repeats:
            rows[f"{method} minus {other}"] = [
                intervals.difference(scores[method] - scores[other]) for scores in each
            ]
    return rows


def write(study: Study) -> None:
    once = {
        title: scores
        for name in ("meps", "nafld", "physionet2012")
        for title, scores in study.benchmark(name).columns(WITHOUT_FINETUNE).items()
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
