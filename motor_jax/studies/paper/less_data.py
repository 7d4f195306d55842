"""The studies with less to learn from: fewer labels or subjects (Figure 4), and more censoring."""

from functools import partial

import polars as pl

from motor_jax.studies.paper.experiment import Experiment
from motor_jax.studies.paper.results import Claim, Panel, Result, by_task, line_figure
from motor_jax.studies.paper.scores import Scores, best, difference, gain

_PERCENTS = (5, 10, 25)
_DRAWS = 5
_CENSORED_PERCENTS = (80, 90, 95, 98)
_CENSORED_DRAWS = 3


def fewer_labels(experiment: Experiment) -> Result:
    """Train and tuning labels are both thinned. Each figure is the mean over several draws."""
    percents, draws = (_PERCENTS[-1:], 2) if experiment.quick else (_PERCENTS, _DRAWS)
    points = experiment.probes(
        {p: [experiment.thinned(f"{p}", p / 100, seed) for seed in range(draws)] for p in percents}
    )
    baselines = experiment.scores(experiment.baselines)
    strongest = best(baselines, experiment.baselines)
    claims = [
        Claim(
            f"The probe on {percent}% of the labels, minus {name} on all",
            "5% match the forest",
            str(difference((scores - baselines[name]).mean)),
        )
        for name in dict.fromkeys([strongest, *({"rsf"} & baselines.keys())])
        for percent, scores in points.items()
    ]
    return _result(
        experiment, claims, "labels", points, (f"{strongest}, on all", baselines[strongest].mean[0])
    )


def fewer_subjects(experiment: Experiment) -> Result:
    """The probe keeps all its labels."""
    points = {
        percent: experiment.probe(experiment.run(f"subjects-{percent}", share=percent / 100))
        for percent in (_PERCENTS[-1:] if experiment.quick else _PERCENTS)
    }
    claims = [
        Claim(
            f"Pretraining on {percent}% of the subjects", "falls fast", str(gain(scores, experiment.probe()))
        )
        for percent, scores in points.items()
    ]
    return _result(experiment, claims, "pretraining subjects", points, None)


def _result(
    experiment: Experiment,
    claims: list[Claim],
    what: str,
    points: dict[int, Scores],
    level: tuple[str, float] | None,
) -> Result:
    points = points | {100: experiment.probe()}
    title = f"The probe's {experiment.metric}"
    rows = {f"{percent}% of {what}": scores for percent, scores in points.items()}
    panel = Panel(f"Percent of {what}", points, level)
    return Result(claims, [by_task(title, list(experiment.labels()), rows)], line_figure(title, [panel]))


def censoring(experiment: Experiment) -> Result:
    """The probe on ever more censored labels (Appendix J.10).

    As in the paper, censored labels are dropped down to 80%, and then cases are. The scored labels stay whole.
    """
    percents, draws = (
        (_CENSORED_PERCENTS[:2], 1) if experiment.quick else (_CENSORED_PERCENTS, _CENSORED_DRAWS)
    )
    variants = {}
    for percent in percents:
        thinned = partial(experiment.thinned, f"censored-{percent}", partial(shares_to_keep, percent))
        variants[f"{percent}% censored"] = list(map(thinned, range(draws)))
    points = experiment.probes(variants)
    first, *_, last = points.values()
    return Result(
        [Claim(f"Labels {percents[-1]}% censored, for {percents[0]}%", "-1%", str(gain(last, first)))],
        [by_task(f"The probe's {experiment.metric}", list(experiment.labels()), points)],
    )


def shares_to_keep(percent: int, rows: pl.DataFrame) -> tuple[float, float]:
    """Of the cases and of the censored."""
    cases = len(rows.filter("is_case"))
    censored = min(len(rows) - cases, cases * _CENSORED_PERCENTS[0] / (100 - _CENSORED_PERCENTS[0]))
    return censored * (100 - percent) / percent / cases, censored / (len(rows) - cases)
