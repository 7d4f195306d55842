"""How well the run predicts its own tasks, against how common they are (Appendix J.9)."""

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

import motor_jax
from motor_jax import MotorError
from motor_jax.io.pages.figures import COLOURS, GREY, as_svg
from motor_jax.io.pages.grids import Cell
from motor_jax.studies.paper.experiment import Experiment
from motor_jax.studies.paper.results import Claim, Result, grid


def study(experiment: Experiment) -> Result:
    """These scores are on tuning subjects, who also chose the checkpoint. Brackets hold the quartiles over tasks."""
    tasks = pl.DataFrame(motor_jax.list_tasks(experiment.run())).drop_nulls("tuning_c").sort("tuning_events")
    if tasks.is_empty():
        raise MotorError("No pretraining task has enough events in tuning to be scored.")
    events = tasks["tuning_events"].to_numpy()
    scores = tasks["tuning_c"].to_numpy()
    parts = [np.arange(len(tasks)), *np.array_split(np.arange(len(tasks)), min(4, len(tasks)))]
    rows = {
        f"{events[own[0]]:,} to {events[own[-1]]:,}": [Cell(f"{len(own):,}"), _quartiles(scores[own])]
        for own in parts
    }
    return Result(
        [
            Claim(
                f"Median C (and quartiles) of {len(tasks):,} pretraining tasks",
                "0.81 to 0.84",
                str(_quartiles(scores)),
            )
        ],
        [grid(["Events in tuning", "Tasks", "Median C (quartiles)"], rows)],
        _figure(events, scores),
    )


def _quartiles(scores: np.ndarray) -> Cell:
    low, middle, high = np.quantile(scores, [0.25, 0.5, 0.75])
    return Cell(f"{middle:.3f}", f"({low:.3f}, {high:.3f})")


@as_svg
def _figure(events: np.ndarray, scores: np.ndarray) -> Figure:
    figure = Figure((4.1, 3))
    axes = figure.subplots()
    for level in np.quantile(scores, [0.25, 0.5, 0.75]):
        axes.axhline(level, color=GREY, linestyle=":")
    axes.scatter(events, scores, 8, COLOURS[0], alpha=0.6, linewidths=0, zorder=2)
    axes.set(
        xscale="log",
        xlabel="Events in tuning",
        ylabel="Time-dependent C",
        title="Each task, and the quartiles",
    )
    axes.xaxis.set(
        major_locator=LogLocator(subs=(1, 3)), major_formatter="{x:,.0f}", minor_locator=NullLocator()
    )
    return figure
