"""The time to fit a probe and a forest, from the records, against the number of labels (Appendix J.8)."""

import json
import time

import numpy as np
from matplotlib.figure import Figure

import motor_jax
from motor_jax.io.outputs import new_file
from motor_jax.io.pages.figures import COLOURS, as_svg
from motor_jax.io.pages.grids import Cell
from motor_jax.studies.paper.experiment import Experiment
from motor_jax.studies.paper.results import Claim, Result, grid

_METHODS = ("probe", "rsf")
_PERCENTS = (10, 25, 100)
_REPEATS = 3
_ONE_FIT = {"rsf.node_sizes": 15, "fit.competing": False}  # the probe still follows its whole path


def study(experiment: Experiment) -> Result:
    """On the first task. Run it alone on the machine. Brackets hold the least and the greatest of the repeats."""
    kept = experiment.work / "fit-seconds.json"
    if not kept.exists():
        with new_file(kept, False) as scratch:
            scratch.write_text(json.dumps(_measure(experiment)), "utf-8")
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


def _measure(experiment: Experiment) -> dict[int, list[list[float]]]:
    run = motor_jax.load_run(experiment.run())
    seconds = {}
    for percent in _PERCENTS[1 if experiment.quick else 0 :]:
        labels = next(iter(experiment.thinned(f"{percent}", percent / 100).values()))
        repeats = []
        for _ in range(1 + (1 if experiment.quick else _REPEATS)):
            marks = [time.perf_counter()]
            for method in _METHODS:
                motor_jax.fit(method, experiment.data, labels, run=run, overrides=_ONE_FIT)
                marks.append(time.perf_counter())
            repeats.append(np.diff(marks).tolist())
        seconds[len(experiment.rows(labels).filter(split="train"))] = repeats[1:]  # the first compiles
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
