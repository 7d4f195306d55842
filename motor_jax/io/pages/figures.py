"""One look for all figures, and their SVG."""

import io
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec

import matplotlib as mpl
from matplotlib.figure import Figure

P = ParamSpec("P")

_STYLE: Any = {
    "text.parse_math": False,  # a name is text, dollar signs and all
    "pdf.fonttype": 42,  # journals refuse Type 3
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
# So that print without colour tells them apart too.
LINES: Any = ["-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1))]
FOR_PRINT = {"pdf": {"CreationDate": None, "Creator": None}, "png": {"Software": None}}  # with their metadata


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


def published(draw: Callable[[], Figure | None], stem: Path) -> str:
    """Writes the figure as SVG, PDF and PNG at 300 dpi. Returns the SVG, or an empty text if there is no figure."""
    with mpl.rc_context(_STYLE):
        if (figure := draw()) is None:
            return ""
        svg = as_svg(lambda: figure)()
        Path(f"{stem}.svg").write_text(svg, "utf-8")
        figure.set_layout_engine("none")  # it is laid out now, which is most of the work
        for kind, metadata in FOR_PRINT.items():
            figure.savefig(f"{stem}.{kind}", dpi=300, metadata=metadata)
    return svg


def line_style(number: int) -> dict[str, Any]:
    """Of that method, the same in every figure."""
    return {"color": COLOURS[number % len(COLOURS)], "linestyle": LINES[number % len(LINES)]}


def percent(share: float, _: object) -> str:
    """A formatter of ticks."""
    return f"{100 * share:g}%"


def shortened(text: str, most: int = 40) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"
