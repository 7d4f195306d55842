"""The figures of a run's page."""

import polars as pl
from matplotlib.figure import Figure

from motor_jax.io.pages.figures import COLOURS, GREY, as_svg, shortened
from motor_jax.pretraining.task_scores import Gains

_POINTS = 100


@as_svg
def curves(metrics: pl.DataFrame, steps: int, event_rates_loss: float | None) -> Figure:
    stretch = (pl.col("step") - 1) // max(steps // _POINTS, 1)
    means = metrics.group_by(stretch.alias("stretch"), maintain_order=True).mean()
    scores = metrics.drop_nulls("tuning_loss")
    figure = Figure(figsize=(8, 5))
    panels = figure.subplot_mosaic([["loss", "loss"], ["gradient_norm", "tokens_per_second"]], sharex=True)
    loss = panels["loss"]
    loss.plot(means["step"], means["loss"], color=GREY, label="training")
    loss.plot(scores["step"], scores["tuning_loss"], "o-", color=COLOURS[0], markersize=4, label="tuning")
    if event_rates_loss is not None:
        loss.axhline(event_rates_loss, color=COLOURS[1], linestyle="--", label="tuning, event rates alone")
    loss.set(title="Loss", xlim=(0, 1.02 * steps))
    loss.tick_params(labelbottom=True)
    figure.legend(loc="outside upper right", ncols=3)
    for name, title in [("gradient_norm", "Gradient norm"), ("tokens_per_second", "Tokens a second")]:
        panels[name].plot(means["step"], means[name], color=COLOURS[0])
        panels[name].set(title=title, xlabel="Step", ylim=(0, None))
    return figure


@as_svg
def gains(found: Gains) -> Figure | None:
    tables = {"By kind of task": found.by_kind, "By piece": found.by_piece}
    if not (rows := max(map(len, tables.values()))):
        return None
    figure = Figure(figsize=(8, 1 + 0.25 * rows))
    for axes, (title, table) in zip(figure.subplots(1, 2), tables.items(), strict=True):
        names = [f"{shortened(name, 32)} ({events:,})" for name, events, _ in table.rows()]
        colours = [COLOURS[gain < 0] for gain in table["gain"]]
        axes.barh(range(len(table)), table["gain"], color=colours, tick_label=names)
        axes.set(title=title, xlabel="Gain for each event", ylim=(rows - 0.5, -0.5))
    return figure
