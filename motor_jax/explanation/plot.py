"""The risk over the stay, above the values and events that drive it."""

from collections.abc import Mapping

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from motor_jax.config.durations import TimeUnit
from motor_jax.explanation.course import Course
from motor_jax.io.pages.figures import COLOURS, GREY, as_svg, percent, shortened
from motor_jax.methods.reasons.reasoner import IS_UNUSUAL
from motor_jax.records.clock import DAY

_RAISES = COLOURS[1]
_MOST_POINTS = 400  # of one code


@as_svg
def course_plot(
    course: Course, title: str, threshold: float | None, low: int | None, drivers: Mapping[str, pl.DataFrame]
) -> Figure:
    """`drivers` has the dated events of each code to draw, by its name."""
    now = course.times[-1]
    start = min(course.start, *(events["time"][-1] for events in drivers.values()), now - DAY // 24)
    unit = TimeUnit.suiting((now - start) / DAY)

    def before_now(time: np.ndarray) -> np.ndarray:
        return (time - now) / DAY * unit.per_day

    heights = [2.0] + [1.1 if events["usual"].count() else 0.55 for events in drivers.values()]
    figure = Figure(figsize=(9, sum(heights) + 0.5))
    top, *panels = every = figure.subplots(len(heights), sharex=True, height_ratios=heights, squeeze=False)[
        :, 0
    ]
    top.plot(before_now(course.times), course.risks, color="black", marker=".", markersize=4, clip_on=False)
    if threshold is not None:
        top.axhline(threshold, color=_RAISES, linestyle="--", linewidth=1, label="Threshold for an alert")
        top.legend(loc="upper left")
    top.set_title(title, loc="left", weight="bold")
    top.set_ylim(0, 1.25 * max(course.risks.max(), threshold or 0) or None)
    top.yaxis.set(major_formatter=percent, major_locator=MaxNLocator(4, steps=[1, 2, 5, 10]))
    for axes, (name, events) in zip(panels, drivers.items(), strict=True):
        events = events.filter(pl.col("time") >= start)
        events = events.reverse().gather_every(-(-len(events) // _MOST_POINTS)).reverse()
        _draw_code(axes, before_now(events["time"].to_numpy()), events)
        axes.set_title(shortened(name, 90), loc="left", weight="bold")
    if low is not None:
        for axes in every:
            axes.axvline(before_now(course.times[low]), color=COLOURS[0], linestyle=":", linewidth=1.2)
    earliest = float(before_now(np.array(start)))
    every[-1].set(xlabel=f"{unit.name.title()} before now", xlim=(1.02 * earliest, -0.02 * earliest))
    every[-1].xaxis.set_major_formatter(lambda value, _: f"{-value:g}" if value else "now")
    every[-1].xaxis.set_major_locator(MaxNLocator(8, steps=[1, 2, 3, 6, 10] if unit.per_day > 1 else None))
    return figure


def _draw_code(axes: Axes, x: np.ndarray, events: pl.DataFrame) -> None:
    if not events["usual"].count():
        axes.plot(x, np.zeros(len(x)), "o", color=_RAISES)
        axes.set_yticks([])
        return
    value, low, high = events["number"].to_numpy(), events["low"][0], events["high"][0]
    axes.axhspan(low, high, color=GREY, alpha=0.35, linewidth=0)
    axes.plot(x, value, color="black", linewidth=1, marker=".", markersize=4)
    is_unusual = events.select(IS_UNUSUAL).to_series().to_numpy()
    axes.plot(x[is_unusual], value[is_unusual], "o", color=_RAISES, markersize=4)
    axes.yaxis.set_major_locator(MaxNLocator(3))
    axes.margins(y=0.15)
