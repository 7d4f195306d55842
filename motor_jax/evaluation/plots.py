"""The report's figures, as SVG."""

import io
from collections.abc import Mapping

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from motor_jax.curves import Curves
from motor_jax.evaluation.metrics import calibration_bins
from motor_jax.evaluation.outcomes import Outcomes, Sample

_STYLE = {
    "text.parse_math": False,  # a method's name is text, dollar signs and all
    "svg.hashsalt": "motor-jax",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"]
_MARKERS = "osD^vPX*h"


def calibration_plot(outcomes: Outcomes, curves: Mapping[str, Curves]) -> str | None:
    """Observed against predicted risk at the median event time. None if there are too few rows."""
    sample = Sample(outcomes, outcomes.weight)
    risks = np.array([calibration_bins(outcomes, own)(sample) for own in curves.values()])
    if np.isnan(risks).any():
        return None
    risks = 1 - risks
    with mpl.rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(4.8, 4.4), layout="constrained")
        axes = figure.subplots()
        top = 1.05 * max(risks.max(), 1e-6)
        axes.plot([0, top], [0, top], color="#bbbbbb", linewidth=1, linestyle="--")
        lines = [
            axes.plot(
                *points,
                marker=_MARKERS[i % 9],
                color=_COLOURS[i % 8],
                markersize=4,
                linewidth=1,
                clip_on=False,
            )[0]
            for i, points in enumerate(risks)
        ]
        axes.set(xlim=(0, top), ylim=(0, top), aspect="equal")
        axes.set(
            xlabel=f"Predicted risk by day {outcomes.median_days:,.5g}", ylabel="Observed risk (Kaplan-Meier)"
        )
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(PercentFormatter(1))
        axes.legend(lines, list(curves), frameon=False, loc="upper left")
        svg = io.StringIO()
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return svg.getvalue()
