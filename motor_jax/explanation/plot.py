"""A subject's timeline, with each event's effect, beside the predicted curve."""

import datetime

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from motor_jax.io.pages.figures import COLOURS, GREY, as_svg, percent, shortened

_RAISES = COLOURS[1]
_LOWERS = COLOURS[0]
_LONGEST_IN_HOURS_DAYS = 4
_SPOTS_IN_A_ROW = 150  # for events with no effect, which would else hide each other


@as_svg
def explanation_plot(
    events: pl.DataFrame,
    codes: pl.DataFrame,
    now: datetime.datetime,
    curve: tuple[np.ndarray, np.ndarray] | None,
) -> Figure:
    """A row for each of `codes`, and one for the rest."""
    figure = Figure(figsize=(9, 1.6 + 0.25 * max(len(codes), 4)))
    widths = [5, 1.6] + ([2.4] if curve is not None else [])
    timeline, totals, *ahead = figure.subplots(1, len(widths), width_ratios=widths)
    _draw_timeline(timeline, events, codes, now)
    points = 100 * codes["code_effect"].to_numpy()
    totals.barh(range(len(codes)), points, 0.6, color=np.where(points > 0, _RAISES, _LOWERS).tolist())
    totals.axvline(0, color=GREY, linewidth=1)
    totals.set(ylim=timeline.get_ylim(), yticks=[], xlabel="Percentage points", title="The whole code")
    totals.spines["left"].set_visible(False)
    totals.xaxis.set_major_locator(MaxNLocator(3))
    if curve is not None:
        ahead[0].plot(*curve, color="black", linewidth=1.5)
        ahead[0].set(xlabel="Days ahead", title="Predicted risk", xlim=(0, curve[0][-1]), ylim=(0, None))
        ahead[0].yaxis.set_major_formatter(percent)
        ahead[0].xaxis.set_major_locator(MaxNLocator(4))
    return figure


def _draw_timeline(axes: Axes, events: pl.DataFrame, codes: pl.DataFrame, now: datetime.datetime) -> None:
    days = (events["time"] - now).dt.total_seconds().to_numpy() / 86_400
    span = -np.nanmin(np.append(days, -1 / 24))
    unit, scale = ("Hours", 24) if span <= _LONGEST_IN_HOURS_DAYS else ("Days", 1)
    row = events["code"].replace_strict(codes["code"], range(len(codes)), default=len(codes)).to_numpy()
    effect = events["effect"].fill_null(0).to_numpy()
    is_static = np.isnan(days)
    size = 8 + 130 * np.abs(effect) / np.abs(effect).max(initial=1e-12)
    colour = np.select([effect > 0, effect < 0], [_RAISES, _LOWERS], GREY)
    x = np.where(is_static, -1.06 * span, days) * scale
    spots = pl.DataFrame({"row": row, "x": np.round(x / (span * scale) * _SPOTS_IN_A_ROW)})
    shows = (effect != 0) | spots.select(pl.struct(pl.all()).is_first_distinct()).to_series().to_numpy()
    for drawn, marker in [(shows & ~is_static, "o"), (shows & is_static, "s")]:
        axes.scatter(
            x[drawn], row[drawn], size[drawn], colour[drawn].tolist(), marker=marker, alpha=0.7, linewidths=0
        )
    names = [shortened(description or code, 32) for code, description in codes["code", "description"].rows()]
    axes.set_yticks(range(len(codes) + 1), [*names, "other codes"])
    axes.set(xlim=(-1.11 * span * scale, 0.04 * span * scale), ylim=(len(codes) + 0.6, -0.6))
    axes.set(xlabel=f"{unit} from the prediction time", title="Each event")
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.grid(axis="y", color="#eeeeee")
    axes.set_axisbelow(True)
