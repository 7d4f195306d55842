"""Subjects weighted by their visits, and subgroups (Appendices J.11 and J.12)."""

from functools import cache, partial
from pathlib import Path

import numpy as np

from motor_jax import MotorError
from motor_jax.evaluation.groups import BY_VISITS, groups_of
from motor_jax.labels.file import Labels, read_labels, records_config_of
from motor_jax.labels.splits import in_split
from motor_jax.messages import log
from motor_jax.parallel.journal import temporary
from motor_jax.records.dataset import Dataset
from motor_jax.studies.paper.experiment import Experiment
from motor_jax.studies.paper.results import Claim, Result, grid
from motor_jax.studies.paper.scores import Scores, best, cell, difference, resampled


def study(experiment: Experiment) -> Result:
    labels = experiment.labels()
    methods = experiment.suited_methods
    (made,) = experiment.predictions(experiment.run(), methods, labels)
    whole = experiment.scores(methods)
    own = best(whole, experiment.adapted)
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
    leads = {group: (scores(group, own) - scores(group, baseline)).mean for group in groups}
    scored = [group for group in groups if not np.isnan(leads[group][0])]
    claims = [
        Claim(
            f"Weighted by visits: {own} minus {baseline}",
            "the ranking holds",
            str(difference((weighted[own] - weighted[baseline]).mean)),
        ),
        Claim(
            f"Subgroups in which {own} is ahead",
            "10 of 11",
            f"{sum(leads[group][0] > 0 for group in scored)} of {len(scored)}",
        ),
    ]
    by_method = {method: [cell(whole[method].mean), cell(weighted[method].mean)] for method in methods}
    by_group = {
        group: [cell(scores(group, baseline).mean), cell(scores(group, own).mean), difference(lead)]
        for group, lead in leads.items()
    }
    title = f"Mean {experiment.metric}"
    return Result(
        claims,
        [
            grid([title, "as they are", BY_VISITS], by_method),
            grid([title, baseline, own, "difference"], by_group),
        ],
    )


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
