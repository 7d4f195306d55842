"""Fewer pieces, a shorter attention window, and fewer pretraining tasks (Figure 3)."""

import motor_jax
from motor_jax.studies.paper.experiment import Experiment
from motor_jax.studies.paper.results import Claim, Panel, Result, by_task, line_figure
from motor_jax.studies.paper.scores import gain

_SETTINGS = {"corpus.pieces": "Pieces", "model.window": "Attention window", "corpus.tasks": "Tasks on codes"}
_DIVISORS = (2, 16)


def study(experiment: Experiment) -> Result:
    main = experiment.probe()
    used = motor_jax.load_run(experiment.run()).config.as_json()
    panels = []
    claims = []
    rows = {"as set": main}
    for name, label in list(_SETTINGS.items())[: 1 if experiment.quick else None]:
        section, key = name.split(".")
        full = used[section][key]
        points = {full: main}
        for value in sorted(
            {max(full // by, 1) for by in _DIVISORS[: 1 if experiment.quick else None]} - {full}, reverse=True
        ):
            points[value] = rows[f"{name}={value}"] = experiment.probe(
                experiment.run(f"{key}-{value}", {name: value})
            )
            paper = "little change" if len(points) == 2 else "worse"
            claims.append(Claim(f"{label}: {value:,} for {full:,}", paper, str(gain(points[value], main))))
        panels.append(Panel(label, points))
    title = f"The probe's {experiment.metric}"
    return Result(claims, [by_task(title, list(experiment.labels()), rows)], line_figure(title, panels))
