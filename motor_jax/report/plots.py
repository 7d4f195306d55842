"""The report's figures. Each pools many subjects in every point."""

import math
from collections.abc import Iterator

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from motor_jax.config.durations import TimeUnit, spell_horizon
from motor_jax.evaluation.measures import METRICS, overall_metrics
from motor_jax.evaluation.observed import (
    calibration_points,
    incidence_curve,
    predicted_risk,
    risk_groups,
    shows_incidence,
)
from motor_jax.evaluation.scoring import ALL, LEAST_EVENTS, ScoredTask
from motor_jax.io.disclosure import rough_days
from motor_jax.io.pages.figures import COLOURS, GREY, percent, shortened
from motor_jax.metrics.outcomes import Outcomes
from motor_jax.predictions.curves import Predicted
from motor_jax.predictions.risks import Risks

WIDTH = 9
_LEAST_SUBJECTS_PER_GROUP = 10
_CURVE_POINTS = 25
TOO_FEW_TO_DRAW = " (too few cases to draw)"
THIRDS = [("lowest third", COLOURS[0]), ("middle", COLOURS[4]), ("highest third", COLOURS[1])]
_GROUP_STYLES = {1: [("all", GREY)], 2: [("lower", COLOURS[5]), ("higher", COLOURS[3])], 3: THIRDS}


def difference_plot(task: ScoredTask) -> Figure | None:
    """A forest plot of each method minus the reference."""
    others = task.scores.filter(pl.col("method") != pl.col("reference"), subgroup=ALL)
    if not others["difference"].count():
        return None
    methods = others["method"].unique(maintain_order=True)
    metrics = {name: METRICS[name] for name in overall_metrics(task.outcomes)}
    figure = Figure(figsize=(WIDTH, 1.1 + 0.25 * len(methods)))
    for axes, (name, metric) in zip(
        figure.subplots(1, len(metrics), sharey=True), metrics.items(), strict=True
    ):
        axes.axvline(0, color=GREY, linewidth=1)
        rows = others.filter(metric=name).select("difference", "difference_low", "difference_high").rows()
        for index, (value, low, high) in enumerate(rows):
            if low is not None:
                axes.plot([low, high], [index, index], color=COLOURS[0], linewidth=1.2)
            if value is not None and math.isfinite(value):
                face = None if low is not None and (low > 0 or high < 0) else "white"
                axes.plot(value, index, "o", color=COLOURS[0], markerfacecolor=face, markersize=5)
        axes.set(title=metric.title, xlabel="better →" if metric.higher_is_better else "← better")
        axes.set_yticks(range(len(methods)), map(shortened, methods))
        axes.set_ylim(len(methods) - 0.5, -0.5)
        axes.xaxis.set_major_locator(MaxNLocator(3))
    return figure


def calibration_plot(task: ScoredTask) -> Figure | None:
    groups = min(10, task.labels.subjects_among() // _LEAST_SUBJECTS_PER_GROUP)
    if groups < 2 or task.labels.cases < LEAST_EVENTS or not _with_curves(task):
        return None
    days = (
        rough_days(task.outcomes.median_days, task.labels.cases) if isinstance(task.outcomes, Outcomes) else 0
    )
    figure = _figure(task)
    top = 1e-6
    for axes, predicted in _panels(figure, task):
        points = calibration_points(task.labels, predicted, days, groups)
        top = max(top, 1.05 * points.max(initial=0))
        axes.axline((0, 0), slope=1, color=GREY, linewidth=1, linestyle="--")
        axes.plot(*points, marker="o", markersize=3.5, linewidth=1, color=COLOURS[0], clip_on=False)
        axes.set(xlim=(0, top), ylim=(0, top), box_aspect=1)
        axes.xaxis.set(major_formatter=percent, major_locator=few_ticks())
    figure.supxlabel(f"Predicted risk {spell_horizon(days)}" if days else "Predicted chance", size=9)
    figure.supylabel("Observed", size=9)
    return figure


def risk_group_plot(task: ScoredTask) -> Figure | None:
    """Observed and predicted curves in thirds of the predicted risk, on a grid that shows no one's own time."""
    has_few_subjects = task.labels.subjects_among() < len(THIRDS) * _LEAST_SUBJECTS_PER_GROUP
    if not isinstance(task.outcomes, Outcomes) or has_few_subjects:
        return None
    if task.labels.cases < LEAST_EVENTS or not _with_curves(task):
        return None
    figure = _figure(task)
    labels = task.labels
    days = np.linspace(0, rough_days(task.outcomes.tau_days, labels.cases), _CURVE_POINTS)
    unit = TimeUnit.suiting(days[-1])
    lines = {}
    is_any_hidden = False
    for axes, predicted in _panels(figure, task):
        risks = np.stack([predicted_risk(labels, predicted, day) for day in days], axis=1)
        groups = risk_groups(labels, risks[:, -1], len(THIRDS))
        for rows, (name, colour) in zip(groups, _GROUP_STYLES[len(groups)], strict=True):
            shown, observed = incidence_curve(labels[rows], days, shows_incidence(labels, predicted))
            (lines[name],) = axes.plot(
                shown * unit.per_day, observed, color=colour, linewidth=1.2, marker=".", markersize=4
            )
            is_any_hidden |= len(shown) == 1
            expected = np.average(risks[rows], 0, labels.weight[rows])
            axes.plot(days * unit.per_day, expected, color=colour, linewidth=1, linestyle=":")
        axes.xaxis.set_major_locator(few_ticks())
        axes.margins(0.03, 0.02)
    title = f"Observed, and dotted, predicted{' (some have too few cases to draw)' * is_any_hidden}"
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=len(lines), title=title)
    figure.supxlabel(unit.name.title(), size=9)
    figure.supylabel("Risk of the outcome", size=9)
    return figure


def horizon_plot(task: ScoredTask) -> Figure | None:
    """Each cell has the method's C, and its colour the difference from the reference."""
    table = task.horizons
    methods = list(task.predicted)
    if table.is_empty() or not table["value"].count() or table["through_day"].has_nulls():
        return None
    values, differences = (
        table[name].to_numpy().reshape(len(methods), -1) for name in ("value", "difference")
    )
    most = max(np.abs(np.nan_to_num(differences)).max(), 0.02)
    figure = Figure(figsize=(WIDTH, 1.2 + 0.28 * len(methods)))
    axes = figure.subplots()
    cells = axes.pcolormesh(
        np.nan_to_num(differences), cmap="RdBu", vmin=-most, vmax=most, edgecolors="white"
    )
    for (row, column), value in np.ndenumerate(values):
        colour = "white" if abs(differences[row, column]) > 0.6 * most else "black"
        text = "too few" if np.isnan(value) else f"{value:.2f}"
        axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", color=colour, size=8)
    ends = table["through_day"][: values.shape[1] - 1].to_numpy()
    unit = TimeUnit.suiting(ends[-1])
    edges = [0, *ends * unit.per_day]
    axes.set_xticks(range(len(edges)), [f"{day:,.0f}" if day >= 10 else f"{day:.2g}" for day in edges])
    axes.set_yticks(np.arange(len(methods)) + 0.5, map(shortened, methods))
    axes.set(
        xlabel=f"{unit.name.title()}, at each decile of the event times",
        ylim=(len(methods), 0),
        title="Time-dependent C",
    )
    axes.spines[:].set_visible(False)
    if len(methods) > 1:
        figure.colorbar(
            cells, label=f"minus {shortened(table['reference'][0], 14)}", aspect=3 * len(methods), pad=0.02
        )
    return figure


def _with_curves(task: ScoredTask) -> dict[str, Predicted]:
    return {method: curves for method, curves in task.predicted.items() if not isinstance(curves, Risks)}


def _figure(task: ScoredTask) -> Figure:
    count = len(_with_curves(task))
    return Figure(figsize=(WIDTH, 0.7 + (2.35 if count > 3 else 2.7) * math.ceil(count / 4)))


def _panels(figure: Figure, task: ScoredTask) -> Iterator[tuple[Axes, Predicted]]:
    count = len(_with_curves(task))
    grid = figure.subplots(math.ceil(count / 4), min(count, 4), sharex=True, sharey=True, squeeze=False)
    for axes in grid.flat[count:]:
        axes.remove()
    for axes, (method, predicted) in zip(grid.flat, _with_curves(task).items(), strict=False):
        axes.set_title(shortened(method, 24) + (" †" if shows_incidence(task.labels, predicted) else ""))
        axes.yaxis.set(major_formatter=percent, major_locator=few_ticks())
        axes.tick_params(labelbottom=True)
        yield axes, predicted


def few_ticks(most: int = 4) -> MaxNLocator:
    return MaxNLocator(most, steps=[1, 2, 5, 10])
