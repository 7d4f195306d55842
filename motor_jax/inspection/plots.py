"""The figures of a data set's page."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, NullLocator, StrMethodFormatter

from motor_jax.config.durations import TimeUnit
from motor_jax.inspection.survey import Survey
from motor_jax.io.pages.figures import COLOURS, as_svg
from motor_jax.records.clock import DAY

_BINS = 30


@as_svg
def survey_plot(survey: Survey) -> Figure:
    figure = Figure(figsize=(9, 5))
    calendar, sizes, lengths, ages = figure.subplots(2, 2).flat
    if len(survey.months):
        months = survey.months["month"].to_numpy().astype("datetime64[M]").astype(int)
        edges = np.arange(months[0], months[-1] + 2)
        events = np.bincount(months - months[0], survey.months["events"].to_numpy())
        calendar.stairs(events, 1970 + edges / 12, fill=True, color=COLOURS[0])
        calendar.ticklabel_format(axis="x", useOffset=False)
    calendar.set(xlabel="Year", ylabel="Events a month")
    calendar.yaxis.set_major_formatter(EngFormatter(sep=""))
    _on_log_scale(sizes, survey.subjects["events"].to_numpy(), "Events in a record")
    unit = TimeUnit.suiting(float(np.median(survey.record_days)) if len(survey.record_days) else np.inf)
    _on_log_scale(
        lengths, survey.record_days * unit.per_day, f"{unit.name.title()} from the first event to the last"
    )
    age = (survey.subjects["last"] - survey.subjects["birth"]).drop_nulls().to_numpy() / (365.25 * DAY)
    ages.hist(age, _BINS, color=COLOURS[0])
    ages.set(xlabel="Age at the last event", ylabel="Subjects")
    for axes in (sizes, lengths, ages):
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    return figure


def _on_log_scale(axes: Axes, values: np.ndarray, title: str) -> None:
    """Bins have whole edges, and their heights are evened out for the widths that rounding gives them."""
    values = np.maximum(values, 1)
    edges = np.unique(np.ceil(np.geomspace(1, max(values.max(initial=1), 10) + 1, _BINS)))
    widths = np.diff(np.log(edges))
    axes.stairs(np.histogram(values, edges)[0] * widths[-1] / widths, edges, fill=True, color=COLOURS[0])
    axes.set(xscale="log", xlabel=title, ylabel="Subjects")
    axes.xaxis.set(major_formatter=StrMethodFormatter("{x:,.0f}"), minor_locator=NullLocator())
