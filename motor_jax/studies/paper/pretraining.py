"""The studies of pretraining: its objective, its settings, and how well it learns its tasks."""

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

import motor_jax
from motor_jax import MotorError
from motor_jax.io.pages.figures import COLOURS, GREY, as_svg
from motor_jax.io.pages.grids import Cell
from motor_jax.studies.paper.experiment import Experiment
from motor_jax.studies.paper.results import Claim, Panel, Result, by_task, grid, line_figure
from motor_jax.studies.paper.scores import DECILES, Scores, gain

_SETTINGS = {"corpus.pieces": "Pieces", "model.window": "Attention window", "corpus.tasks": "Tasks on codes"}
_DIVISORS = (2, 16)


def objective(experiment: Experiment) -> Result:
    """Time-to-event against next-code pretraining (Table 2 and Figure 2)."""
    timed = experiment.probe()
    next_code = experiment.probe(experiment.run("next_code", {"train.objective": "next_code"}))
    tasks = list(experiment.labels())
    lead = timed - next_code
    claim = Claim("Time-to-event over next-code pretraining", "+2.0%", str(gain(timed, next_code)))
    whole = by_task(
        f"The probe's {experiment.metric}", tasks, {"time to event": timed, "next code": next_code}
    )
    if np.isnan(lead.values[..., 1:]).all():  # yes/no labels have no event times
        return Result([claim], [whole])
    tenths = {tenth: Scores(lead.values[..., [tenth]]) for tenth in range(1, DECILES + 1)}
    rows = {"all": lead} | {f"tenth {tenth}": scores for tenth, scores in tenths.items()}
    panel = Panel("Tenth of the event times", tenths, ("no difference", 0), is_logarithmic=False)
    grids = [whole, by_task("The difference, by event time", tasks, rows, "+.3f")]
    return Result([claim], grids, line_figure("C of time to event, minus next code", [panel]))


def ablations(experiment: Experiment) -> Result:
    """Fewer pieces, a shorter attention window, and fewer pretraining tasks (Figure 3)."""
    main = experiment.probe()
    used = motor_jax.load_run(experiment.run()).config.as_json()
    panels = []
    claims = []
    rows = {"as set": main}
    settings = list(_SETTINGS.items())[:1] if experiment.quick else _SETTINGS.items()
    divisors = _DIVISORS[:1] if experiment.quick else _DIVISORS
    for name, label in settings:
        section, key = name.split(".")
        full = used[section][key]
        points = {full: main}
        for value in sorted({max(full // divisor, 1) for divisor in divisors} - {full}, reverse=True):
            points[value] = experiment.probe(experiment.run(f"{key}-{value}", {name: value}))
            rows[f"{name}={value}"] = points[value]
            paper = "little change" if len(points) == 2 else "worse"
            claims.append(Claim(f"{label}: {value:,} for {full:,}", paper, str(gain(points[value], main))))
        panels.append(Panel(label, points))
    title = f"The probe's {experiment.metric}"
    return Result(claims, [by_task(title, list(experiment.labels()), rows)], line_figure(title, panels))


def pretraining_tasks(experiment: Experiment) -> Result:
    """How well the run predicts its own tasks, against how common they are (Appendix J.9).

    These scores are on tuning subjects, who also chose the checkpoint. Brackets hold the quartiles over tasks.
    """
    tasks = pl.DataFrame(motor_jax.list_tasks(experiment.run())).drop_nulls("tuning_c").sort("tuning_events")
    if tasks.is_empty():
        raise MotorError("No pretraining task has enough events in tuning to be scored.")
    events = tasks["tuning_events"].to_numpy()
    scores = tasks["tuning_c"].to_numpy()
    parts = [np.arange(len(tasks)), *np.array_split(np.arange(len(tasks)), min(4, len(tasks)))]
    rows = {
        f"{events[part[0]]:,} to {events[part[-1]]:,}": [Cell(f"{len(part):,}"), _quartiles(scores[part])]
        for part in parts
    }
    claim = Claim(
        f"Median C (and quartiles) of {len(tasks):,} pretraining tasks",
        "0.81 to 0.84",
        str(_quartiles(scores)),
    )
    table = grid(["Events in tuning", "Tasks", "Median C (quartiles)"], rows)
    return Result([claim], [table], _task_figure(events, scores))


def _quartiles(scores: np.ndarray) -> Cell:
    low, middle, high = np.quantile(scores, [0.25, 0.5, 0.75])
    return Cell(f"{middle:.3f}", f"({low:.3f}, {high:.3f})")


@as_svg
def _task_figure(events: np.ndarray, scores: np.ndarray) -> Figure:
    figure = Figure((4.1, 3))
    axes = figure.subplots()
    for level in np.quantile(scores, [0.25, 0.5, 0.75]):
        axes.axhline(level, color=GREY, linestyle=":")
    axes.scatter(events, scores, 8, COLOURS[0], alpha=0.6, linewidths=0, zorder=2)
    axes.set(xscale="log", xlabel="Events in tuning", ylabel="Time-dependent C")
    axes.set_title("Each task, and the quartiles")
    axes.xaxis.set(
        major_locator=LogLocator(subs=(1, 3)), major_formatter="{x:,.0f}", minor_locator=NullLocator()
    )
    return figure
