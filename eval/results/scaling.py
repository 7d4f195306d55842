"""How the tuning loss and the probe's score follow the number of subjects, the width and the learning rate.

It scores MEPS's `tuning` alone, as it is there to choose the defaults.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from eval.results import intervals, runs
from eval.results.benchmark import mean_over_tasks
from eval.results.split import PREDICTIONS, Fit, Split
from eval.results.study import Study
from motor_jax.corpus.folder import Corpus
from motor_jax.io.outputs import read_manifest
from motor_jax.io.pages.figures import line_style, percent
from motor_jax.io.pages.grids import Cell

DIVISORS = (16, 4, 1)  # of the training subjects
WIDTHS = (32, 64, 128)
RATE = 0.003
RATES = (0.001, RATE, 0.01)
_DEFAULT_WIDTH = 64
_LAYERS = 2


class Point(NamedTuple):
    subjects: int
    loss_saved: float  # the share of the event rates' tuning loss
    probe: np.ndarray


def point(split: Split, divisor: int, width: int = _DEFAULT_WIDTH, rate: float = RATE) -> Point:
    corpus = runs.with_fewer_subjects(split.corpus(), divisor)
    settings = {"model.width": width, "model.layers": _LAYERS, "train.learning_rate": rate}
    fit = Fit("probe", run := split.run(settings, corpus))
    labels = split.labels()
    split.make([fit], list(labels.values()))
    predictions = {task: split.folder(fit, file) / PREDICTIONS for task, file in labels.items()}
    lines = map(json.loads, (run / "metrics.jsonl").read_text("utf-8").splitlines())
    loss = min(line["tuning_loss"] for line in lines if "tuning_loss" in line)
    return Point(
        subjects=len(Corpus.open(corpus).train),
        loss_saved=1 - loss / read_manifest(run, "run")["event_rates_loss"],
        probe=mean_over_tasks(labels, [predictions]),
    )


def write(study: Study) -> None:
    split = replace(study.split("meps"), scored="tuning")
    sizes = {width: [point(split, divisor, width) for divisor in DIVISORS] for width in WIDTHS}
    rates = [point(split, 1, WIDTHS[-1], rate) for rate in RATES]
    rows = {}
    for place, default in enumerate(sizes[_DEFAULT_WIDTH]):
        for width, points in sizes.items():
            rows[f"{default.subjects:,}; {width}; {RATE}"] = _row(points[place], default)
    for rate, found in zip(RATES, rates, strict=True):
        rows[f"{found.subjects:,}; {WIDTHS[-1]}; {rate}"] = _row(found, sizes[_DEFAULT_WIDTH][-1])
    heading = [
        "Subjects; width; learning rate",
        "Loss saved",
        "Probe",
        f"Minus that of width {_DEFAULT_WIDTH}",
    ]
    study.table("scaling", heading, rows)
    study.figure("scaling", partial(_figure, sizes, rates))


def _row(found: Point, default: Point) -> list[Cell]:
    lead = Cell("") if found is default else intervals.difference(found.probe - default.probe)
    return [Cell(f"{found.loss_saved:.2%}"), intervals.mean_score(found.probe), lead]


def _figure(sizes: Mapping[int, list[Point]], rates: list[Point]) -> Figure:
    figure = Figure((7, 4.6))
    (loss, loss_by_rate), (probe, probe_by_rate) = figure.subplots(2, 2, sharex="col", sharey="row")
    subjects = [found.subjects for found in sizes[_DEFAULT_WIDTH]]
    _draw(loss, probe, "Subjects in pretraining", subjects, sizes)
    _draw(loss_by_rate, probe_by_rate, "Learning rate, with all subjects", list(RATES), {WIDTHS[-1]: rates})
    loss.set_ylabel("Tuning loss saved")
    loss.yaxis.set_major_formatter(percent)
    probe.set_ylabel("The probe's mean C-index")
    figure.legend(*loss.get_legend_handles_labels(), loc="outside upper center", ncols=len(WIDTHS))
    return figure


def _draw(loss: Axes, probe: Axes, label: str, ticks: list, lines: Mapping[int, list[Point]]) -> None:
    for width, points in lines.items():
        style = {"marker": "o", "markersize": 4, "label": f"Width {width}", **line_style(WIDTHS.index(width))}
        loss.plot(ticks, [found.loss_saved for found in points], **style)
        probe.plot(ticks, [found.probe[0, 0] for found in points], **style)
    probe.set(xscale="log", xlabel=label)
    probe.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    probe.margins(x=0.1)
    probe.minorticks_off()
