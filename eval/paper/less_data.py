"""Fewer labels, and fewer subjects to pretrain on (Figure 4)."""

from eval.paper.lab import Lab
from eval.paper.results import Claim, Panel, Result, by_task, line_figure
from eval.paper.scores import Scores, best, difference, gain

_PERCENTS, _DRAWS = (5, 10, 25), 5


def fewer_labels(lab: Lab) -> Result:
    """Train and tuning labels are both thinned. Each figure is the mean over several draws."""
    percents, draws = (_PERCENTS[-1:], 2) if lab.quick else (_PERCENTS, _DRAWS)
    points = lab.probes({p: [lab.thinned(f"{p}", p / 100, seed) for seed in range(draws)] for p in percents})
    baselines = lab.scores(lab.baselines)
    strongest = best(baselines, lab.baselines)
    claims = [
        Claim(
            f"The probe on {percent}% of the labels, less {name} on all",
            "5% match the forest",
            str(difference((own - baselines[name]).mean)),
        )
        for name in dict.fromkeys([strongest, *({"rsf"} & baselines.keys())])
        for percent, own in points.items()
    ]
    return _result(lab, claims, "labels", points, (f"{strongest}, on all", baselines[strongest].mean[0]))


def fewer_subjects(lab: Lab) -> Result:
    """The probe keeps all its labels."""
    points = {
        percent: lab.probe(lab.run(f"subjects-{percent}", share=percent / 100))
        for percent in (_PERCENTS[-1:] if lab.quick else _PERCENTS)
    }
    claims = [
        Claim(f"Pretraining on {percent}% of the subjects", "falls fast", str(gain(own, lab.probe())))
        for percent, own in points.items()
    ]
    return _result(lab, claims, "pretraining subjects", points, None)


def _result(
    lab: Lab, claims: list[Claim], what: str, points: dict[int, Scores], level: tuple[str, float] | None
) -> Result:
    points, title = points | {100: lab.probe()}, f"The probe's {lab.metric}"
    rows = {f"{percent}% of {what}": own for percent, own in points.items()}
    panel = Panel(f"Percent of {what}", points, level)
    return Result(claims, [by_task(title, list(lab.labels()), rows)], line_figure(title, [panel]))
