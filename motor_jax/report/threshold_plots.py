"""The figures that run over all thresholds: ROC and precision-recall curves, alerts, and their lead times."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from motor_jax.config.durations import TimeUnit, spell_horizon
from motor_jax.evaluation.alerts import counter_of, only_ranks, risk_or_score
from motor_jax.evaluation.calendar import can_be_followed, cases_by
from motor_jax.evaluation.measures import status_of
from motor_jax.evaluation.observed import discrimination_curve
from motor_jax.evaluation.scoring import LEAST_EVENTS, ScoredTask
from motor_jax.io.disclosure import FEWEST_SUBJECTS, pooled_ends
from motor_jax.io.pages.figures import GREY, line_style, percent, shortened
from motor_jax.report.plots import WIDTH

_MOST_HORIZONS = 4
_THRESHOLDS = 60
_FEW_LEVELS = 25  # of a score, which are then drawn as points
_LEAD_TIMES = 24


def discrimination_plot(task: ScoredTask) -> Figure | None:
    """A row of panels for each horizon."""
    labels = task.labels
    horizons = [days for days in task.decisions.days_for(labels) if cases_by(labels, days) >= LEAST_EVENTS]
    kept = {days: np.flatnonzero(can_be_followed(labels, days)) for days in horizons[:_MOST_HORIZONS]}
    statuses = {days: status for days in kept if (status := status_of(labels[kept[days]], days)).is_defined}
    if not statuses:
        return None
    figure = Figure(figsize=(WIDTH, 3.5 * len(statuses)))
    for (roc, recall), (days, status) in zip(
        figure.subplots(len(statuses), 2, squeeze=False), statuses.items(), strict=True
    ):
        rows = labels[kept[days]]
        for number, (method, predicted) in enumerate(task.predicted.items()):
            curve = discrimination_curve(rows, status, risk_or_score(predicted, days)[kept[days]])
            style = line_style(number) | {"marker": "." if only_ranks(predicted) else ""}
            roc.plot(
                [0, *curve.false_positive_rate], [0, *curve.sensitivity], label=shortened(method, 26), **style
            )
            recall.plot(curve.sensitivity, curve.precision, **style)
        roc.plot([0, 1], [0, 1], color=GREY, linewidth=1)
        recall.axhline(curve.precision[-1], color=GREY, linewidth=1)
        of_horizon = f", for the outcome {spell_horizon(days)}" if days else ""
        roc.set(title=f"ROC{of_horizon}", xlabel="1 - specificity", ylabel="Sensitivity", ylim=(0, 1))
        recall.set(
            title="Precision and recall",
            xlabel="Sensitivity (recall)",
            ylabel="PPV (precision)",
            ylim=(0, None),
        )
        for axes in (roc, recall):
            axes.set_xlim(0, 1)
            axes.xaxis.set_major_formatter(percent)
            axes.yaxis.set_major_formatter(percent)
    figure.axes[0].legend(loc="lower right")
    return figure


def alert_plot(task: ScoredTask) -> Figure | None:
    """Cases alerted against alerts a day. Each method's own thresholds are marked."""
    if (figure := _alert_figure(task)) is None:
        return None
    for axes, days in _panels(figure, task):
        counter = counter_of(task.labels, days, task.decisions.silence_days)
        copies = task.labels.weight[counter.first_rows]
        for number, (method, predicted) in enumerate(task.predicted.items()):
            risk = risk_or_score(predicted, days)
            own = task.own_thresholds[method][days]
            thresholds = np.union1d(_spread_thresholds(risk), own)
            rate, _, alerted, _ = np.array([counter(risk, level).scores(copies) for level in thresholds]).T
            shown = alerted * task.labels.cases >= FEWEST_SUBJECTS - 0.5
            style = line_style(number)
            axes.plot([*rate[shown], 0], [*alerted[shown], 0], label=shortened(method, 26), **style)
            for index in np.flatnonzero(np.isin(thresholds, own) & shown):
                name = f"≥{thresholds[index]:g}" if only_ranks(predicted) else f"{100 * thresholds[index]:g}%"
                point = rate[index], alerted[index]
                axes.plot(*point, "o", color=style["color"])
                place = (
                    {"xytext": (5, -11)}
                    if number % 2 or only_ranks(predicted)
                    else {"xytext": (-5, 5), "ha": "right"}
                )
                axes.annotate(name, point, textcoords="offset points", color=style["color"], **place)
        axes.set(
            xlabel="Alerts for each subject, a day", ylabel="Cases alerted", xlim=(0, None), ylim=(0, 1.02)
        )
        axes.grid(color="#eeeeee")
    figure.axes[0].legend(loc="lower right")
    return figure


def lead_time_plot(task: ScoredTask) -> Figure | None:
    """The share of cases that had been alerted by each time before the outcome."""
    if (figure := _alert_figure(task)) is None:
        return None
    for axes, days in _panels(figure, task):
        counter = counter_of(task.labels, days, task.decisions.silence_days)
        copies = task.labels.weight[counter.first_rows]
        unit = TimeUnit.suiting(days)
        before = days * np.arange(_LEAD_TIMES, -1, -1) / _LEAD_TIMES
        for number, (method, predicted) in enumerate(task.predicted.items()):
            own = task.own_thresholds[method][days]
            if len(own) > 1 or (only_ranks(predicted) and not own):
                continue
            threshold = (own or task.decisions.thresholds)[0]
            counts = counter(risk_or_score(predicted, days), threshold)
            by_then = counts.lead_days >= before[:, None] * (1 - 1e-9)
            if len(shown := pooled_ends(np.diff(by_then.sum(axis=1), prepend=0))):
                at = f"{threshold:g} or more" if only_ranks(predicted) else f"from {100 * threshold:g}%"
                share = by_then[shown] @ copies / (copies @ counts.is_case)
                name = f"{shortened(method, 26)}, {at}"
                axes.plot(before[shown] * unit.per_day, share, marker=".", label=name, **line_style(number))
        axes.set(xlabel=f"{unit.name.title()} before the outcome", ylabel="Cases alerted by then")
        axes.set(xlim=(1.02 * days * unit.per_day, -0.02 * days * unit.per_day), ylim=(0, None))
        if axes.lines:
            axes.legend(loc="best")
    return figure if any(axes.lines for axes in figure.axes) else None


def _spread_thresholds(risk: np.ndarray) -> np.ndarray:
    """Closest together at high risks, where alerts are affordable."""
    if len(levels := np.unique(risk)) <= _FEW_LEVELS:
        return levels
    return np.quantile(risk, 1 - np.linspace(0.02, 1, _THRESHOLDS) ** 2, method="lower")


def _alert_figure(task: ScoredTask) -> Figure | None:
    if not task.decisions.counts_alerts or task.labels.cases < LEAST_EVENTS:
        return None
    return Figure(figsize=(WIDTH, 3.6 * len(task.decisions.horizons_days[:_MOST_HORIZONS])))


def _panels(figure: Figure, task: ScoredTask) -> Iterator[tuple[Axes, float]]:
    horizons = task.decisions.horizons_days[:_MOST_HORIZONS]
    for index, days in enumerate(horizons, 1):
        axes = figure.add_subplot(
            len(horizons), 1, index, title=f"Alerts for the outcome {spell_horizon(days)}"
        )
        axes.yaxis.set_major_formatter(percent)
        yield axes, days
