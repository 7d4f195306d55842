"""The probe on ever more censored labels (Appendix J.10)."""

from functools import partial

import polars as pl

from motor_jax.studies.paper.experiment import Experiment
from motor_jax.studies.paper.results import Claim, Result, by_task
from motor_jax.studies.paper.scores import gain

_PERCENTS = (80, 90, 95, 98)
_DRAWS = 3


def study(experiment: Experiment) -> Result:
    """As in the paper, censored labels are dropped down to 80%, and then cases are. The scored labels stay whole."""
    percents, draws = (_PERCENTS[:2], 1) if experiment.quick else (_PERCENTS, _DRAWS)
    points = experiment.probes(
        {
            f"{percent}% censored": [
                experiment.thinned(f"censored-{percent}", partial(shares_to_keep, percent), seed)
                for seed in range(draws)
            ]
            for percent in percents
        }
    )
    first, *_, last = points.values()
    return Result(
        [Claim(f"Labels {percents[-1]}% censored, for {percents[0]}%", "-1%", str(gain(last, first)))],
        [by_task(f"The probe's {experiment.metric}", list(experiment.labels()), points)],
    )


def shares_to_keep(percent: int, rows: pl.DataFrame) -> tuple[float, float]:
    """Of the cases and of the censored."""
    cases = len(rows.filter("is_case"))
    censored = min(len(rows) - cases, cases * _PERCENTS[0] / (100 - _PERCENTS[0]))
    return censored * (100 - percent) / percent / cases, censored / (len(rows) - cases)
