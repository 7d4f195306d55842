"""The studies of validation on other records: those of a later time, and those of another site."""

import datetime
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import motor_jax
from motor_jax import MotorError
from motor_jax.io.outputs import as_file_name
from motor_jax.io.pages.grids import Cell
from motor_jax.labels.file import Labels, read_labels
from motor_jax.messages import Interrupted, log, quietly
from motor_jax.parallel.journal import identity
from motor_jax.report.result_tables import estimate_cell
from motor_jax.studies.paper.experiment import Experiment, Files
from motor_jax.studies.paper.results import Claim, Result, by_task, grid
from motor_jax.studies.paper.scores import Scores, best, difference, gain_over, resampled

_SHARE_BEFORE = 0.6  # of the prediction times, if no date is given
_LOCAL = "probe, fitted there"
_MOVED = "probe, fitted here"
_RECALIBRATED = "probe, fitted here and recalibrated there"
_RECALIBRATION_LABELS = 1_000


def out_of_time(experiment: Experiment) -> Result:
    """Train on what was known by a date, and test on prediction times after it (Appendix J.6).

    Both tests are on the same split's subjects. The one before the date has its follow-up cut there too.
    """
    if experiment.split != "held_out":
        raise MotorError("It scores held_out alone, as later labels of tuning would steer the fits.")
    until = experiment.until or _late_date(experiment)
    before = experiment.labels(until=until)
    after = experiment.labels(after=until)
    midnight = np.datetime64(until) + 1
    labels = {
        task: experiment.write_labels(
            path.with_stem(f"{task}-and-later"),
            path,
            pl.concat([experiment.rows(path), experiment.rows(after[task]).filter(split="held_out")]),
        )
        for task, path in before.items()
    }
    methods = experiment.suited_methods
    (made,) = experiment.predictions(experiment.run(f"until-{until}", until=until), methods, labels)

    def scores(is_later: bool) -> dict[str, Scores]:
        def weigh(rows: Labels) -> np.ndarray:
            return (rows.table["prediction_time"].to_numpy() >= midnight) == is_later

        group = (f"later-{is_later}", weigh)
        return {
            method: resampled(labels, files, experiment.bootstraps, group) for method, files in made.items()
        }

    early = scores(False)
    late = scores(True)
    change = {method: late[method] - early[method] for method in methods}
    baseline = best(late, experiment.baselines)
    margin = gain_over(late, "probe", experiment.baselines)
    claims = [Claim(f"After {until}: the probe over the best baseline", "+10.2%", margin)]
    for method in ("probe", baseline):
        claims.append(
            Claim(f"The change in the C of {method}", "least for MOTOR", str(difference(change[method].mean)))
        )
    lead = difference((change["probe"] - change[baseline]).mean)
    claims.append(Claim("The first change minus the second", "above 0", str(lead)))
    tasks = list(labels)
    grids = [by_task(f"Until {until}", tasks, early), by_task("After it", tasks, late)]
    return Result(claims, [*grids, by_task("The change", tasks, change, "+.3f")])


def _late_date(experiment: Experiment) -> datetime.date:
    times = pl.concat(
        experiment.rows(path).filter(split="train")["prediction_time"]
        for path in experiment.labels().values()
    )
    days = times.dt.date().sort()
    if (date := days[int(_SHARE_BEFORE * len(days))]) == days[-1]:
        raise MotorError(f"No prediction time is after {date}, so there is no later time to test on.")
    return date


def other_site(experiment: Experiment) -> Result:
    """The run and its probes at another site, against baselines that the site fits for itself (Appendix J.7)."""
    if experiment.other_site is None or len(experiment.defined_tasks) < len(experiment.tasks):
        raise MotorError("It needs --other-site, and each task as a name or a YAML file.")
    there = experiment.at(experiment.other_site, f"site-{identity(experiment.other_site.resolve(), [])}")
    run = experiment.run()
    labels = there.labels()
    code_map = experiment.code_map or there.work / "map.csv"
    if not code_map.exists() and experiment.code_map is None:
        motor_jax.map(run, there.data, code_map)
    folder = there.work / f"mapped-{identity(None, [code_map])}"
    made = _predictions(experiment, there, code_map, folder)
    scores = {method: resampled(labels, files, there.bootstraps) for method, files in made.items()}
    scores |= there.scores(experiment.baselines, run)
    over = partial(gain_over, scores, baselines=experiment.baselines)
    calibration = {
        method: [_observed_over_expected(there, labels[task], path) for task, path in made[method].items()]
        for method in (_MOVED, _RECALIBRATED)
    }
    claims = [
        Claim("At another site: the probe over the best local baseline", "+7.1%", over(_LOCAL)),
        Claim("The same with no local labels", "Not tried", over(_MOVED)),
    ]
    grids = [
        by_task(experiment.metric, list(labels), scores),
        grid(["Observed / expected", *labels], calibration),
    ]
    return Result(claims, grids)


def _predictions(here: Experiment, there: Experiment, code_map: Path, folder: Path) -> Mapping[str, Files]:
    """By method. A file that could not be made is not there."""
    run = here.run()
    labels = there.labels()
    (at_home,) = here.predictions(run, ["probe"], here.labels())
    local = {
        task: folder / "fits" / as_file_name(path.stem) / f"probe/predictions-{there.split}.parquet"
        for task, path in labels.items()
    }
    if due := [labels[task] for task, path in local.items() if not path.exists()]:
        motor_jax.compare(
            there.data,
            due,
            run=run,
            methods=["probe"],
            fits=folder / "fits",
            split=there.split,
            bootstraps=0,
            code_map=code_map,
        )
    moved, recalibrated = (
        {task: folder / f"{task}-{kind}.parquet" for task in labels} for kind in ("moved", "recalibrated")
    )
    for task, path in labels.items():
        model = at_home["probe"][task].parent
        try:
            with quietly():
                if not moved[task].exists():
                    motor_jax.predict(
                        model, there.data, path, moved[task], split=there.split, code_map=code_map
                    )
                if not recalibrated[task].exists():
                    few = there.rows(path).filter(split="train").drop("split", "is_case")
                    few = few.sample(min(len(few), _RECALIBRATION_LABELS), seed=0)
                    few_path = there.write_labels(folder / f"{task}-few.parquet", path, few)
                    corrected = motor_jax.recalibrate(model, there.data, few_path, code_map=code_map)
                    motor_jax.predict(corrected, there.data, path, recalibrated[task], split=there.split)
        except Interrupted:
            raise
        except MotorError as error:
            log.warning(f"{task}: {error}")
    return {_LOCAL: local, _MOVED: moved, _RECALIBRATED: recalibrated}


def _observed_over_expected(there: Experiment, labels: Path, predictions: Path) -> Cell:
    """By the median time to the outcome."""
    if not predictions.exists():
        return Cell("not made")
    rows = read_labels(labels)
    days = [] if rows.is_binary else [float(np.median(rows.days[rows.observed]))]
    with quietly():
        scores = motor_jax.evaluate(labels, predictions, horizons=days, bootstraps=there.bootstraps)
    found = pl.DataFrame(scores).filter(metric="observed_over_expected")
    return estimate_cell(found.row(0, named=True), "value", ".2f", False)
