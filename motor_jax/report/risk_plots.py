"""The figures of risks by a day: calibration, net benefit, and incidence with the numbers at risk."""

import math

import numpy as np
from matplotlib.figure import Figure

from motor_jax.config.durations import TimeUnit, spell_horizon
from motor_jax.evaluation.calendar import can_be_followed, cases_by
from motor_jax.evaluation.measures import status_of
from motor_jax.evaluation.observed import calibration_curve, incidence_curve, risk_groups, shows_incidence
from motor_jax.evaluation.scoring import LEAST_EVENTS, ScoredTask
from motor_jax.io.disclosure import FEWEST_SUBJECTS, is_few, rough_days
from motor_jax.io.pages.figures import COLOURS, GREY, LINES, line_style, percent, shortened
from motor_jax.metrics.horizon import by_threshold, incidence
from motor_jax.metrics.outcomes import Outcomes
from motor_jax.predictions.risks import Risks, is_absolute, risk_by
from motor_jax.report.plots import THIRDS, TOO_FEW_TO_DRAW, WIDTH, few_ticks

_THRESHOLDS = 50
_CURVE_POINTS = 40


def _risks(task: ScoredTask, days: float) -> dict[str, np.ndarray]:
    return {
        method: risk
        for method, predicted in task.predicted.items()
        if (risk := risk_by(predicted, days)) is not None
    }


def _by(days: float) -> str:
    return f" {spell_horizon(days)}" if days else ""


def smooth_calibration_plot(task: ScoredTask) -> Figure | None:
    """A row of panels for each horizon."""
    curves = [
        [
            (f"{method} †" if shows_incidence(task.labels, task.predicted[method]) else method, days, curve)
            for method, risk in _risks(task, days).items()
            if (curve := calibration_curve(task.labels, risk, days, is_absolute(task.predicted[method])))
        ]
        for days in task.decisions.days_for(task.labels)
    ]
    rows = [panels[first : first + 4] for panels in curves for first in range(0, len(panels), 4)]
    if not rows:
        return None
    figure = Figure(figsize=(WIDTH, 0.5 + 2.4 * len(rows)))
    columns = max(map(len, rows))
    for number, row in enumerate(rows):
        top = 1.05 * max(max(curve.predicted.max(), curve.observed.max()) for *_, curve in row)
        for index, (method, days, curve) in enumerate(row, 1 + number * columns):
            axes = figure.add_subplot(len(rows), columns, index)
            axes.plot([0, top], [0, top], color=GREY, linewidth=1, linestyle="--")
            axes.fill_between(
                curve.predicted, curve.low, curve.high, color=COLOURS[5], alpha=0.35, linewidth=0
            )
            axes.plot(curve.predicted, curve.observed, color=COLOURS[0])
            axes.set(
                xlim=(0, top), ylim=(0, top), title=shortened(method, 26), xlabel=f"Predicted{_by(days)}"
            )
            axes.set_box_aspect(1)
            for axis in (axes.xaxis, axes.yaxis):
                axis.set(major_formatter=percent, major_locator=few_ticks())
    figure.supylabel("Observed", size=9)
    return figure


def decision_plot(task: ScoredTask) -> Figure | None:
    """Net benefit (Vickers and Elkin, 2006), beside that of treating everyone and no one."""
    labels = task.labels
    horizons = [days for days in task.decisions.days_for(labels) if _risks(task, days)]
    kept = {
        days: can_be_followed(labels, days) for days in horizons if cases_by(labels, days) >= LEAST_EVENTS
    }
    statuses = {days: status for days in kept if (status := status_of(labels[kept[days]], days)).is_defined}
    if not statuses:
        return None
    columns = min(len(statuses), 2)
    rows = math.ceil(len(statuses) / columns)
    figure = Figure(figsize=(WIDTH, 0.3 + 3.2 * rows))
    lines = {}
    for index, (days, status) in enumerate(statuses.items(), 1):
        axes = figure.add_subplot(rows, columns, index)
        weight = labels.weight[kept[days]]
        share = float(incidence(status.tally(weight)))
        highest = min(max(4 * share, 1.25 * max(task.decisions.thresholds, default=0)), 0.99)
        thresholds = np.linspace(0, highest, _THRESHOLDS)
        everyone = share - (1 - share) * thresholds / (1 - thresholds)
        (lines["treat all"],) = axes.plot(thresholds, everyone, color=GREY)
        lines["treat none"] = axes.axhline(0, color="black", linewidth=0.8)
        for method, risk in _risks(task, days).items():
            stratum = np.searchsorted(thresholds, risk[kept[days]], "right")
            benefit = by_threshold(status.tallies(weight, stratum, _THRESHOLDS + 1), thresholds).net_benefit
            style = line_style(list(task.predicted).index(method))
            (lines[shortened(method, 26)],) = axes.plot(thresholds, benefit, **style)
        axes.set(xlim=(0, highest), ylim=(-0.15 * share, 1.05 * share), ylabel="Net benefit")
        axes.set_xlabel(f"Threshold of risk{_by(days)}")
        axes.xaxis.set_major_formatter(percent)
    figure.legend(lines.values(), lines, loc="outside right center")
    return figure


def incidence_plot(task: ScoredTask) -> Figure | None:
    """By thirds of the first method's risk, on a grid that shows no one's own time."""
    labels = task.labels
    if not isinstance(task.outcomes, Outcomes) or labels.cases < len(THIRDS) * LEAST_EVENTS:
        return None
    tau, longest = (rough_days(days, labels.cases) for days in (task.outcomes.tau_days, labels.days.max()))
    last = min(max(task.decisions.horizons_days, default=tau), longest)
    method, first = next(iter(task.predicted.items()))
    risk = first.score if isinstance(first, Risks) else risk_by(first, last)
    assert risk is not None
    groups = risk_groups(labels, risk, len(THIRDS))
    names = THIRDS if len(groups) == len(THIRDS) else [("lower", COLOURS[0]), ("higher", COLOURS[1])]
    if len(groups) < 2:
        return None
    figure = Figure(figsize=(WIDTH, 4.2))
    axes, table = figure.subplots(2, sharex=True, height_ratios=[4, 1])
    days = np.linspace(0, last, _CURVE_POINTS)
    unit = TimeUnit.suiting(last)
    width = last * unit.per_day
    ticks = [tick for tick in few_ticks(6).tick_values(0, width) if 0 <= tick <= width]
    for index, (rows, (name, colour)) in enumerate(zip(groups, names, strict=True)):
        shown, observed = incidence_curve(labels[rows], days, competing=True)
        axes.plot(
            shown * unit.per_day,
            observed,
            marker=".",
            color=colour,
            linestyle=LINES[index],
            label=name + TOO_FEW_TO_DRAW * (len(shown) == 1),
        )
        for tick in ticks:
            at_risk = labels.subjects_among(rows[labels.days[rows] >= tick / unit.per_day])
            text = f"<{FEWEST_SUBJECTS}" if is_few(at_risk) else f"{at_risk:,}"
            table.text(tick, index, text, ha="center", va="center")
    axes.legend(title=f"Risk by {shortened(method, 26)}", reverse=True, loc="upper left")
    axes.set(
        xlabel=unit.name.title(),
        ylabel="Cumulative incidence",
        xticks=ticks,
        xlim=(-0.04 * width, 1.03 * width),
        ylim=(0, None),
    )
    axes.yaxis.set_major_formatter(percent)
    axes.tick_params(labelbottom=True)
    table.set_yticks(range(len(groups)), [name for name, _ in names])
    table.set(ylim=(-0.5, len(groups) - 0.5))
    table.set_title("Subjects at risk", loc="left")
    table.tick_params(length=0, labelbottom=False)
    table.spines[:].set_visible(False)
    return figure
