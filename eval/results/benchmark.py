"""The scores of methods on one real set, for each seed and each resample of the held-out groups."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from eval.results import hourly
from eval.results.sets import FIRST_ID_AT_B
from eval.results.split import LINEAR, PREDICTIONS, REFERENCES, Split
from motor_jax.studies.paper.scores import Weigher, resampled

OUR_BASELINES = ("ensemble", "trees", LINEAR)
BASELINES = (*OUR_BASELINES, *REFERENCES)
PRETRAINED = ("auto", "finetune", "probe")
RESAMPLES = 300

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
                columns.setdefault(title, {})[method] = np.stack([scores[title] for scores in each])
        return columns

    def scores(
        self, methods: Sequence[str], percent: int = 100, group: tuple[str, Weigher] | None = None
    ) -> Scores:
        if self.split.real.source == "physionet2019":
            group = ("B", lambda labels: labels.subject_ids >= FIRST_ID_AT_B)
        made = self._predictions(methods, percent)
        return {
            method: mean_over_tasks(self.split.labels(), by_seed, group) for method, by_seed in made.items()
        }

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


def mean_over_tasks(
    labels: Mapping[str, Path],
    by_seed: Sequence[Mapping[str, Path]],
    group: tuple[str, Weigher] | None = None,
) -> np.ndarray:
    return np.stack([resampled(labels, predictions, RESAMPLES, group).mean for predictions in by_seed])
