"""The studies that compare methods: on every task, in subgroups, and by the time that they take to fit."""

import json
import time
from functools import cache, partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import motor_jax
from motor_jax import MotorError
from motor_jax.evaluation.groups import BY_VISITS, groups_of
from motor_jax.io.pages.figures import COLOURS, as_svg
from motor_jax.io.pages.grids import Cell
from motor_jax.labels.file import Labels, read_labels, records_config_of
from motor_jax.labels.splits import in_split
from motor_jax.messages import log
from motor_jax.parallel.journal import temporary
from motor_jax.records.dataset import Dataset
from motor_jax.studies.paper.experiment import Experiment
from motor_jax.studies.paper.results import Claim, Result, by_task, grid
from motor_jax.studies.paper.scores import Scores, best, best_of_each, cell, difference, gain_over, resampled
from motor_jax.studies.resuming import Stamp, made_once

_TIMED_METHODS = ("probe", "rsf")
_TIMED_PERCENTS = (10, 25, 100)
_REPEATS = 3
_ONE_FIT = {"rsf.node_sizes": 15, "fit.competing": False}  # the probe still follows its whole path


def every_method(experiment: Experiment) -> Result:
    """Every method on every task (Table 1, and Appendices J.1 to J.3)."""
    labels = experiment.labels()
    run = experiment.run()
    scores = experiment.scores(experiment.suited_methods)
    baseline = best(scores, experiment.baselines)
    report = experiment.results / "report"
    stamp = Stamp(experiment.work / "reported", [experiment.split, experiment.bootstraps, *scores])
    if not (stamp.is_current and report.exists()):  # with every metric
        motor_jax.compare(
            experiment.data,
            list(labels.values()),
            report,
            run=run,
            methods=list(scores),
            fits=experiment.fits(run),
            split=experiment.split,
            bootstraps=experiment.bootstraps,
            reference=baseline,
            overwrite=True,
        )
        stamp.write()

    claims = [
        Claim(f"{method} over the best baseline", "+4.6%", gain_over(scores, method, experiment.baselines))
        for method in experiment.adapted
    ]
    lead = best_of_each(scores, experiment.adapted) - best_of_each(scores, experiment.baselines)
    leads = by_task(
        "Minus each task's best baseline", list(labels), {" or ".join(experiment.adapted): lead}, "+.3f"
    )
    return Result(claims, [by_task(experiment.metric, list(labels), scores), leads])


def subgroups(experiment: Experiment) -> Result:
    """Subjects weighted by their visits, and subgroups (Appendices J.11 and J.12)."""
    labels = experiment.labels()
    methods = experiment.suited_methods
    (made,) = experiment.predictions(experiment.run(), methods, labels)
    whole = experiment.scores(methods)
    adapted = best(whole, experiment.adapted)
    baseline = best(whole, experiment.baselines)
    with temporary(None) as work:
        dataset = Dataset(
            experiment.data, records_config_of(read_labels(next(iter(labels.values())))), work=work
        )
        weights = {path: _weights(dataset, path, experiment.split) for path in labels.values()}

    def weigh(group: str, rows: Labels) -> np.ndarray:
        return weights[Path(str(rows.path))].get(group, np.zeros(len(rows)))

    @cache
    def scores(group: str, method: str) -> Scores:
        return resampled(labels, made[method], experiment.bootstraps, (group, partial(weigh, group)))

    weighted = {method: scores(BY_VISITS, method) for method in methods}
    groups = sorted({group for found in weights.values() for group in found} - {BY_VISITS})
    leads = {group: (scores(group, adapted) - scores(group, baseline)).mean for group in groups}
    scored = [group for group in groups if not np.isnan(leads[group][0])]
    weighted_lead = difference((weighted[adapted] - weighted[baseline]).mean)
    ahead = sum(leads[group][0] > 0 for group in scored)
    claims = [
        Claim(f"Weighted by visits: {adapted} minus {baseline}", "the ranking holds", str(weighted_lead)),
        Claim(f"Subgroups in which {adapted} is ahead", "10 of 11", f"{ahead} of {len(scored)}"),
    ]
    by_method = {method: [cell(whole[method].mean), cell(weighted[method].mean)] for method in methods}
    by_group = {
        group: [cell(scores(group, baseline).mean), cell(scores(group, adapted).mean), difference(lead)]
        for group, lead in leads.items()
    }
    title = f"Mean {experiment.metric}"
    grids = [
        grid([title, "as they are", BY_VISITS], by_method),
        grid([title, baseline, adapted, "difference"], by_group),
    ]
    return Result(claims, grids)


def _weights(dataset: Dataset, path: Path, split: str) -> dict[str, np.ndarray]:
    """For each group, a weight for every row of the labels."""
    labels = read_labels(path)
    weights = {}
    scored = np.flatnonzero(in_split(dataset, labels, split))
    for by in ("visits", "sex", "age"):
        try:
            for group in groups_of(labels[scored], [by], dataset):
                weights[group.name] = np.zeros(len(labels))
                weights[group.name][scored[group.rows]] = group.weight
        except MotorError as error:
            log.warning(f"There are no subgroups by {by}. {error}")
    return weights


def fit_time(experiment: Experiment) -> Result:
    """The time to fit a probe and a forest, from the records, against the number of labels (Appendix J.8).

    On the first task. Run it alone on the machine. Brackets hold the least and the greatest of the repeats.
    """
    kept = made_once(experiment.work / "fit-seconds.json", partial(_write_seconds, experiment))
    seconds = {int(size): np.array(repeats) for size, repeats in json.loads(kept.read_text("utf-8")).items()}
    rows = {
        f"{size:,}": [*map(_spread, repeats.T), _spread(repeats[:, 1] / repeats[:, 0])]
        for size, repeats in seconds.items()
    }
    size, cells = list(rows.items())[-1]
    return Result(
        [Claim(f"The forest's time over the probe's, on {size} labels", "10", str(cells[-1]))],
        [grid(["Training labels", *(f"{method}, seconds" for method in _TIMED_METHODS), "Ratio"], rows)],
        _time_figure(seconds),
    )


def _write_seconds(experiment: Experiment, path: Path) -> None:
    run = motor_jax.load_run(experiment.run())
    seconds = {}
    for percent in _TIMED_PERCENTS[1 if experiment.quick else 0 :]:
        labels = next(iter(experiment.thinned(f"{percent}", percent / 100).values()))
        repeats = []
        for _ in range(1 + (1 if experiment.quick else _REPEATS)):
            clock = [time.perf_counter()]
            for method in _TIMED_METHODS:
                motor_jax.fit(method, experiment.data, labels, run=run, overrides=_ONE_FIT)
                clock.append(time.perf_counter())
            repeats.append(np.diff(clock).tolist())
        seconds[len(experiment.rows(labels).filter(split="train"))] = repeats[1:]  # the first compiles
    path.write_text(json.dumps(seconds), "utf-8")


def _spread(values: np.ndarray) -> Cell:
    return Cell(f"{np.median(values):.1f}", f"({values.min():.1f}, {values.max():.1f})")


@as_svg
def _time_figure(seconds: dict[int, np.ndarray]) -> Figure:
    figure = Figure((4.1, 3))
    axes = figure.subplots()
    for index, method in enumerate(_TIMED_METHODS):
        medians = [np.median(repeats[:, index]) for repeats in seconds.values()]
        axes.plot(list(seconds), medians, "o-", color=COLOURS[index], label=method)
    axes.update_datalim([(0, 0)])  # so that the margins are a share of the whole range
    axes.set(xlabel="Training labels", ylabel="Seconds to fit", xlim=0, ylim=0)
    axes.legend()
    return figure
