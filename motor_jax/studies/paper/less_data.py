"""Fewer labels, and fewer subjects to pretrain on (Figure 4)."""

from motor_jax.studies.paper.experiment import Experiment
from motor_jax.studies.paper.results import Claim, Panel, Result, by_task, line_figure
from motor_jax.studies.paper.scores import Scores, best, difference, gain

_PERCENTS = (5, 10, 25)
_DRAWS = 5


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
            str(difference((own - baselines[name]).mean)),
        )
        for name in dict.fromkeys([strongest, *({"rsf"} & baselines.keys())])
        for percent, own in points.items()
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
        Claim(f"Pretraining on {percent}% of the subjects", "falls fast", str(gain(own, experiment.probe())))
        for percent, own in points.items()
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
    rows = {f"{percent}% of {what}": own for percent, own in points.items()}
    panel = Panel(f"Percent of {what}", points, level)
    return Result(claims, [by_task(title, list(experiment.labels()), rows)], line_figure(title, [panel]))
