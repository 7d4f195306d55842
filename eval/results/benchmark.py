"""The scores of methods on one real set, for each seed and each resample of the held-out groups."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from eval.results import hourly, intervals, runs
from eval.results.split import LINEAR, PREDICTIONS, REFERENCES, Split
from motor_jax.studies.paper.scores import resampled

OUR_BASELINES = ("ensemble", "trees", LINEAR)
BASELINES = (*OUR_BASELINES, *REFERENCES)
PRETRAINED = ("auto", "finetune", "probe")
RESAMPLES = 300
BEST = "the best baseline"
EACH_BEST = "each task's best baseline"

Scores = dict[str, np.ndarray]  # by method, each [seeds, 1 + resamples]


@dataclass(frozen=True)
class Benchmark:
    split: Split
    seeds: int = 3

    def columns(self, methods: Sequence[str], percent: int = 100) -> dict[str, Scores]:
        """The set's columns in a table: one, or for the hourly task one for each metric and hospital."""
        if not self.split.is_hourly:
            return {self.split.real.title: self.scores(methods, percent)}
        ((task, labels),) = self.split.labels().items()
        made = self._predictions([method for method in methods if method != "reference ridge"], percent)
        columns: dict[str, Scores] = {}
        for method, by_seed in made.items():
            each = [hourly.scores(self.split.data, labels, files[task], RESAMPLES) for files in by_seed]
            for title in each[0]:
                columns.setdefault(title, {})[method] = np.stack([scores[title][None] for scores in each])
        return {title: means_with_best(scores) for title, scores in columns.items()}

    def scores(self, methods: Sequence[str], percent: int = 100) -> Scores:
        made = self._predictions(methods, percent)
        return means_with_best(
            {method: by_task(self.split.labels(), files) for method, files in made.items()}
        )

    def _predictions(self, methods: Sequence[str], percent: int) -> dict[str, list[dict[str, Path]]]:
        """By method, seed and task. With fewer labels, each seed has its own draw of them, for the baselines too."""
        split = self.split
        fits = {
            (method, seed): split.fit_of(method, seed)
            for seed in range(self.seeds)
            for method in methods
            if not seed or percent < 100 or method in PRETRAINED
        }
        if percent == 100:
            split.make(list(fits.values()), list(split.labels().values()))
        else:
            for seed in range(self.seeds):
                split.make(
                    [fits[method, seed] for method in methods], list(split.labels(percent, seed).values())
                )
        made: dict[str, list[dict[str, Path]]] = {}
        for (method, seed), fit in fits.items():
            files = {
                task: split.folder(fit, file) / PREDICTIONS
                for task, file in split.labels(percent, seed).items()
            }
            made.setdefault(method, []).append(files)
        return made


def by_task(labels: Mapping[str, Path], by_seed: Sequence[Mapping[str, Path]]) -> np.ndarray:
    """[seeds, tasks, 1 + resamples]"""
    scores = []
    for predictions in by_seed:
        with runs.alone_in(next(iter(predictions.values())).parent):
            scores.append(resampled(labels, predictions, RESAMPLES).by_task)
        if not np.isfinite(scores[-1]).all():
            raise ValueError(f"Some of these are missing, or have too few events: {predictions}")
    return np.stack(scores)


def mean_over_tasks(labels: Mapping[str, Path], by_seed: Sequence[Mapping[str, Path]]) -> np.ndarray:
    return by_task(labels, by_seed).mean(axis=1)


def means_with_best(scores: Mapping[str, np.ndarray]) -> Scores:
    """From the scores `by_task`. Baselines are chosen on the scored subjects, which favours them."""
    means = {method: found.mean(axis=1) for method, found in scores.items()}
    if not (among := [method for method in BASELINES if method in scores]):
        return means
    each = np.stack([scores[method] for method in among])
    winners = each[..., 0].mean(axis=1).argmax(axis=0)
    best_of_each = np.mean([each[winner, :, task] for task, winner in enumerate(winners)], axis=0)
    return means | {BEST: means[intervals.best(means, among)], EACH_BEST: best_of_each}
