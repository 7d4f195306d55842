"""One look for all figures, and their SVG."""

import io
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec

import matplotlib as mpl
from matplotlib.figure import Figure

P = ParamSpec("P")

_STYLE: Any = {
    "text.parse_math": False,  # a name is text, dollar signs and all
    "svg.hashsalt": "motor-jax",
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}
# Okabe and Ito's, which colour-blind readers can tell apart.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"]
GREY = "#bbbbbb"


def as_svg(draw: Callable[P, Figure | None]) -> Callable[P, str]:
    """Makes a function that draws a figure give its SVG, or an empty text where it has nothing to draw."""

    @wraps(draw)
    def drawn(*arguments: P.args, **keywords: P.kwargs) -> str:
        svg = io.StringIO()
        with mpl.rc_context(_STYLE):
            if (figure := draw(*arguments, **keywords)) is not None:
                figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
        return svg.getvalue()

    return drawn


def percent(share: float, _: object) -> str:
    """A formatter of ticks."""
    return f"{100 * share:g}%"


def shortened(text: str, most: int = 40) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"
