"""The time to fit a probe and a forest, from the records, against the number of labels (Appendix J.8)."""

import json
import time

import numpy as np
from matplotlib.figure import Figure

import motor_jax
from eval.paper.lab import Lab
from eval.paper.results import Claim, Result, grid
from motor_jax.outputs import new_file
from motor_jax.pages.figures import COLOURS, as_svg
from motor_jax.pages.grids import Cell

_METHODS, _PERCENTS, _REPEATS = ("probe", "rsf"), (10, 25, 100), 3
_ONE_FIT = {"rsf.node_sizes": 15, "fit.competing": False}  # the probe still follows its whole path


def study(lab: Lab) -> Result:
    """On the first task. Run it alone on the machine. Brackets hold the least and the greatest of the repeats."""
    kept = lab.work / "fit-seconds.json"
    if not kept.exists():
        with new_file(kept, False) as scratch:
            scratch.write_text(json.dumps(_measure(lab)), "utf-8")
    seconds = {int(size): np.array(own) for size, own in json.loads(kept.read_text("utf-8")).items()}
    rows = {
        f"{size:,}": [*map(_spread, own.T), _spread(own[:, 1] / own[:, 0])] for size, own in seconds.items()
    }
    size, cells = list(rows.items())[-1]
    return Result(
        [Claim(f"The forest's time over the probe's, on {size} labels", "10", str(cells[-1]))],
        [grid(["Training labels", *(f"{method}, seconds" for method in _METHODS), "Ratio"], rows)],
        _figure(seconds),
    )


def _measure(lab: Lab) -> dict[int, list[list[float]]]:
    run, seconds = motor_jax.load_run(lab.run()), {}
    for percent in _PERCENTS[1 if lab.quick else 0 :]:
        labels = next(iter(lab.thinned(f"{percent}", percent / 100).values()))
        repeats = []
        for _ in range(1 + (1 if lab.quick else _REPEATS)):
            marks = [time.perf_counter()]
            for method in _METHODS:
                motor_jax.fit(method, lab.data, labels, run=run, overrides=_ONE_FIT)
                marks.append(time.perf_counter())
            repeats.append(np.diff(marks).tolist())
        seconds[len(lab.rows(labels).filter(split="train"))] = repeats[1:]  # the first compiles
    return seconds


def _spread(values: np.ndarray) -> Cell:
    return Cell(f"{np.median(values):.1f}", f"({values.min():.1f}, {values.max():.1f})")


@as_svg
def _figure(seconds: dict[int, np.ndarray]) -> Figure:
    figure = Figure((4.1, 3))
    axes = figure.subplots()
    for place, method in enumerate(_METHODS):
        axes.plot(
            list(seconds),
            [np.median(own[:, place]) for own in seconds.values()],
            "o-",
            color=COLOURS[place],
            label=method,
        )
    axes.update_datalim([(0, 0)])  # so that the margins are a share of the whole range
    axes.set(xlabel="Training labels", ylabel="Seconds to fit", xlim=0, ylim=0)
    axes.legend()
    return figure
