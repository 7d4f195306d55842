"""Time-dependent C (or AUROC) under resamples that all tasks and methods share.

Tasks have subjects in common, so a mean over them needs one resampling of the subjects. In each resample a subject
counts a Poisson number of times, which depends on its id alone.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from motor_jax.evaluation.measures import outcomes_of, overall_metrics, overall_scorer
from motor_jax.evaluation.scoring import LEAST_EVENTS
from motor_jax.io.arrays import read_array
from motor_jax.io.outputs import as_file_name
from motor_jax.io.pages.grids import Cell
from motor_jax.labels.file import Labels, read_labels
from motor_jax.metrics.bootstrap import bootstrap, estimate, poisson_times_drawn
from motor_jax.predictions.curves import KEYS
from motor_jax.predictions.file import read_predictions
from motor_jax.studies.resuming import made_once

DECILES = 10

Weigher = Callable[[Labels], np.ndarray]


@dataclass(frozen=True)
class Scores:
    # [tasks, 1 + resamples, 1 + DECILES]: first the rows as they are, and the metric over all event times.
    values: np.ndarray

    @classmethod
    def mean_of(cls, draws: Sequence[Self]) -> Self:
        return cls(np.mean([draw.values for draw in draws], axis=0))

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


def gain(scores: Scores, over: Scores) -> Cell:
    return cell(scores.mean / over.mean - 1, "+.1%")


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
    name, weigh = group or ("all", None)
    parts = []
    for task, path in predictions.items():
        kept = path.with_name(f"{path.stem}-{as_file_name(name)}-{resamples}.npy")
        if path.exists():
            made_once(kept, partial(_write_scores, labels[task], path, resamples, weigh))
        parts.append(read_array(kept) if kept.exists() else _undefined(resamples))
    return Scores(np.stack(parts))


def _undefined(resamples: int) -> np.ndarray:
    return np.full((1 + resamples, 1 + DECILES), np.nan)


def _write_scores(labels: Path, predictions: Path, resamples: int, weigh: Weigher | None, out: Path) -> None:
    every = read_labels(labels)
    if weigh is not None:
        every = replace(every, table=every.table.with_columns(weight=every.weight * weigh(every)))
    keys, predicted = read_predictions(predictions, every.is_binary)
    rows = every[keys.join(every.keys.with_row_index(), KEYS, maintain_order="left")["index"].to_numpy()]
    inside = np.flatnonzero(rows.weight)
    rows = rows[inside]
    scores = _undefined(resamples)
    if rows.cases >= LEAST_EVENTS:
        outcomes = outcomes_of(rows)
        prepare = partial(overall_scorer, outcomes, names=overall_metrics(outcomes)[:1])
        draw = partial(poisson_times_drawn, rows.group_ids[outcomes.order])
        ordered = {predictions.stem: predicted[inside[outcomes.order]]}
        (by_measure,) = bootstrap(prepare, ordered, outcomes.weight, draw, resamples).values()
        for measure, values in by_measure.items():
            scores[:, measure.decile] = values
    with out.open("wb") as file:
        np.save(file, scores)
