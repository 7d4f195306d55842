"""The score against the number of labels. Each seed has its own draw of them, and its own pretraining."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from eval.results import intervals
from eval.results.benchmark import BEST, OUR_BASELINES, Benchmark, Scores
from eval.results.study import Study
from motor_jax.io.pages.figures import line_style
from motor_jax.io.pages.grids import Cell
from motor_jax.labels.file import read_labels
from motor_jax.records.splits import SPLITS, read_splits

PERCENTS = (5, 25, 100)
METHODS = ("auto", "probe", *OUR_BASELINES)
METRICS = {"meps": "Mean C-index", "physionet2012": "AUROC"}
_LINES = {
    "auto": "auto",
    BEST: "The best baseline, with no pretraining",
    "probe": "The pretrained network alone (probe)",
}


class Curve(NamedTuple):
    metric: str
    scores: dict[int, Scores]  # by the number of labels


def curve(benchmark: Benchmark, metric: str) -> Curve:
    scores = {_labels(benchmark, percent): benchmark.scores(METHODS, percent) for percent in PERCENTS}
    return Curve(metric, scores)


def _labels(benchmark: Benchmark, percent: int) -> int:
    """Those of train and tuning, as a mean over the tasks, to two figures."""
    split = benchmark.split
    counts = [
        np.sum(read_splits(split.data, read_labels(file).subject_ids) != SPLITS.index("held_out"))
        for file in split.labels(percent).values()
    ]
    return int(float(f"{np.mean(counts):.2g}"))


def write(study: Study) -> None:
    benchmarks = {name: study.benchmark(name) for name in METRICS}
    curves = {each.split.real.title: curve(each, METRICS[name]) for name, each in benchmarks.items()}
    rows = {
        f"{title}, {labels:,} labels ({percent}%)": _row(scores)
        for title, found in curves.items()
        for percent, (labels, scores) in zip(PERCENTS[:-1], found.scores.items(), strict=False)
    }
    study.table(
        "few-labels", ["", "auto", "probe", "Best baseline", "auto minus that", "probe minus that"], rows
    )
    study.figure("few-labels", partial(_figure, curves))


def _row(scores: Scores) -> list[Cell]:
    means = [intervals.mean_score(scores[method]) for method in ("auto", "probe", BEST)]
    return [*means, *(intervals.difference(scores[method] - scores[BEST]) for method in ("auto", "probe"))]


def _figure(curves: Mapping[str, Curve]) -> Figure:
    figure = Figure((7, 2.7))
    for axes, (title, found) in zip(figure.subplots(1, len(curves)), curves.items(), strict=True):
        labels = list(found.scores)
        for number, (method, name) in enumerate(_LINES.items()):
            mean, low, high = np.transpose(
                [intervals.estimate(scores[method]) for scores in found.scores.values()]
            )
            style = line_style(number)
            axes.plot(labels, mean, marker="o", markersize=4, label=name, **style)
            if method != "probe":
                axes.fill_between(labels, low, high, color=style["color"], alpha=0.12, linewidth=0)
        axes.set(title=title, xscale="log", xlabel="Labelled patients", ylabel=found.metric)
        axes.set_xticks(labels, [f"{count:,}" for count in labels])
        axes.minorticks_off()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=len(_LINES))
    return figure
