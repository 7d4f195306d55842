"""The probe on ever more censored labels (Appendix J.10)."""

from functools import partial

import polars as pl

from eval.paper.lab import Lab
from eval.paper.results import Claim, Result, by_task
from eval.paper.scores import gain

_PERCENTS, _DRAWS = (80, 90, 95, 98), 3


def study(lab: Lab) -> Result:
    """As in the paper, censored labels are dropped down to 80%, and then cases are. The scored labels stay whole."""
    percents, draws = (_PERCENTS[:2], 1) if lab.quick else (_PERCENTS, _DRAWS)
    points = lab.probes(
        {
            f"{percent}% censored": [
                lab.thinned(f"censored-{percent}", partial(shares_to_keep, percent), seed)
                for seed in range(draws)
            ]
            for percent in percents
        }
    )
    first, *_, last = points.values()
    return Result(
        [Claim(f"Labels {percents[-1]}% censored, for {percents[0]}%", "-1%", str(gain(last, first)))],
        [by_task(f"The probe's {lab.metric}", list(lab.labels()), points)],
    )


def shares_to_keep(percent: int, rows: pl.DataFrame) -> tuple[float, float]:
    """Of the cases and of the censored."""
    cases = len(rows.filter("is_case"))
    censored = min(len(rows) - cases, cases * _PERCENTS[0] / (100 - _PERCENTS[0]))
    return censored * (100 - percent) / percent / cases, censored / (len(rows) - cases)
