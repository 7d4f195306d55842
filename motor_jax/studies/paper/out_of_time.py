"""Train on what was known by a date, and test on prediction times after it (Appendix J.6)."""

import datetime

import numpy as np
import polars as pl

from motor_jax import MotorError
from motor_jax.studies.paper.experiment import Experiment
from motor_jax.studies.paper.results import Claim, Result, by_task
from motor_jax.studies.paper.scores import Scores, best, difference, gain_over, resampled

_SHARE_BEFORE = 0.6  # of the prediction times, if no date is given


def study(experiment: Experiment) -> Result:
    """Both tests are on the same split's subjects. The one before the date has its follow-up cut there too."""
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
        group = (
            f"later-{is_later}",
            lambda rows: (rows.table["prediction_time"].to_numpy() >= midnight) == is_later,
        )
        return {method: resampled(labels, own, experiment.bootstraps, group) for method, own in made.items()}

    early = scores(False)
    late = scores(True)
    change = {method: late[method] - early[method] for method in methods}
    baseline = best(late, experiment.baselines)
    claims = [
        Claim(
            f"After {until}: the probe over the best baseline",
            "+10.2%",
            gain_over(late, "probe", experiment.baselines),
        ),
        *(
            Claim(f"The change in the C of {method}", "least for MOTOR", str(difference(change[method].mean)))
            for method in ("probe", baseline)
        ),
        Claim(
            "The first change minus the second",
            "above 0",
            str(difference((change["probe"] - change[baseline]).mean)),
        ),
    ]
    tasks = list(labels)
    return Result(
        claims,
        [
            by_task(f"Until {until}", tasks, early),
            by_task("After it", tasks, late),
            by_task("The change", tasks, change, "+.3f"),
        ],
    )


def _late_date(experiment: Experiment) -> datetime.date:
    times = pl.concat(
        experiment.rows(path).filter(split="train")["prediction_time"]
        for path in experiment.labels().values()
    )
    days = times.dt.date().sort()
    if (date := days[int(_SHARE_BEFORE * len(days))]) == days[-1]:
        raise MotorError(f"No prediction time is after {date}, so there is no later time to test on.")
    return date
