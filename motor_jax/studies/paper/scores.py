"""Time-dependent C (or AUROC) under resamples that all tasks and methods share.

Tasks have subjects in common, so a mean over them needs one resampling of the subjects. In each resample a subject
counts a Poisson number of times, which depends on its id alone.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from motor_jax.evaluation.binary import BinaryOutcomes
from motor_jax.evaluation.bootstrap import bootstrap, estimate, poisson_times_drawn
from motor_jax.evaluation.metrics import AnyOutcomes, scorers_of
from motor_jax.evaluation.outcomes import Outcomes
from motor_jax.evaluation.scoring import LEAST_EVENTS
from motor_jax.io.arrays import read_array
from motor_jax.io.outputs import as_file_name, new_file
from motor_jax.io.pages.grids import Cell
from motor_jax.labels.file import Labels, read_labels
from motor_jax.predictions.curves import KEYS
from motor_jax.predictions.file import read_predictions

HORIZONS = 10

Weigher = Callable[[Labels], np.ndarray]


@dataclass(frozen=True)
class Scores:
    values: (
        np.ndarray
    )  # [tasks, 1 + resamples, 1 + HORIZONS]: first the rows as they are, and the whole metric

    @classmethod
    def mean_of(cls, draws: Sequence[Self]) -> Self:
        return cls(np.mean([own.values for own in draws], axis=0))

    def __sub__(self, other: Self) -> "Scores":
        return Scores(self.values - other.values)

    @property
    def by_task(self) -> np.ndarray:
        return self.values[..., 0]

    @property
    def mean(self) -> np.ndarray:
        """Over tasks, for each resample."""
        return self.by_task.mean(axis=0)


def cell(resamples: np.ndarray, form: str = ".3f") -> Cell:
    value, low, high = estimate(resamples)
    if np.isnan(value):
        return Cell("too few events")
    return Cell(f"{value:{form}}", "" if np.isnan(low) else f"({low:{form}}, {high:{form}})")


def difference(resamples: np.ndarray) -> Cell:
    return cell(resamples, "+.3f")


def gain(own: Scores, over: Scores) -> Cell:
    return cell(own.mean / over.mean - 1, "+.1%")


def gain_over(scores: Mapping[str, Scores], method: str, baselines: Sequence[str]) -> str:
    """Over the best of them on each task."""
    return str(gain(scores[method], best_of_each(scores, baselines)))


def best(scores: Mapping[str, Scores], among: Sequence[str]) -> str:
    return max(among, key=lambda name: np.nan_to_num(scores[name].mean[0]))


def best_of_each(scores: Mapping[str, Scores], among: Sequence[str]) -> Scores:
    """For each task, the scores of the method that is best on it."""
    values = np.stack([scores[name].values for name in among])
    return Scores(values[np.nan_to_num(values[:, :, 0, 0]).argmax(axis=0), np.arange(values.shape[1])])


def resampled(
    labels: Mapping[str, Path],
    predictions: Mapping[str, Path],
    resamples: int,
    group: tuple[str, Weigher] | None = None,
) -> Scores:
    """A `group` has a name, and weighs the rows of a labels file. Each task's result is kept beside its predictions."""
    parts = []
    for task, path in predictions.items():
        kept = path.with_name(f"{path.stem}-{as_file_name(group[0]) if group else 'all'}-{resamples}.npy")
        if path.exists() and not kept.exists():
            with new_file(kept, False) as scratch, scratch.open("wb") as file:
                np.save(file, _score(labels[task], path, resamples, group and group[1]))
        parts.append(read_array(kept) if kept.exists() else _undefined(resamples))
    return Scores(np.stack(parts))


def _undefined(resamples: int) -> np.ndarray:
    return np.full((1 + resamples, 1 + HORIZONS), np.nan)


def _score(labels: Path, predictions: Path, resamples: int, weigh: Weigher | None) -> np.ndarray:
    every = read_labels(labels)
    keys, predicted = read_predictions(predictions, every.is_binary)
    place = keys.join(every.keys.with_row_index(), KEYS, maintain_order="left")["index"].to_numpy()
    rows = every[place]
    weight = (every.weight * (1 if weigh is None else weigh(every)))[place]
    inside = np.flatnonzero(weight)
    scores = _undefined(resamples)
    rows = rows[inside]
    weight = weight[inside]
    if rows.cases < LEAST_EVENTS:
        return scores
    outcomes: AnyOutcomes = (
        BinaryOutcomes(rows.observed, weight)
        if rows.is_binary
        else Outcomes(rows.days, rows.observed, weight)
    )
    scorer = next(iter(scorers_of(outcomes).values())).prepare(outcomes, predicted[inside[outcomes.order]])

    def score(copies: np.ndarray) -> np.ndarray:
        return np.atleast_1d(scorer(outcomes.sample(outcomes.weight * copies)))

    found = bootstrap(
        score, partial(poisson_times_drawn, rows.group_ids[outcomes.order]), range(1 + resamples)
    )
    scores[:, : found.shape[1]] = found
    return scores
