"""Yes/no outcomes, and their three metrics as scikit-learn defines them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from motor_jax.evaluation.outcomes import ratio
from motor_jax.predictions.curves import BinaryPredictions


class BinarySample(NamedTuple):
    """The outcomes under one weighting of their rows."""

    yes: np.ndarray
    no: np.ndarray


class BinaryOutcomes:
    def __init__(self, observed: np.ndarray, weight: np.ndarray) -> None:
        self.order = np.arange(len(observed))
        self.events = np.flatnonzero(observed)
        self.observed = observed
        self.weight = weight

    def sample(self, weight: np.ndarray) -> BinarySample:
        return BinarySample(weight * self.observed, weight * ~self.observed)


def by_threshold(chances: BinaryPredictions) -> Callable[[BinarySample], BinarySample]:
    """The weight of each answer at each distinct chance, from the highest down."""
    _, level = np.unique(-chances.probability, return_inverse=True)
    return lambda sample: BinarySample(*(np.bincount(level, weight) for weight in sample))


def auroc(_: BinaryOutcomes, chances: BinaryPredictions) -> Callable[[BinarySample], float]:
    levels = by_threshold(chances)

    def score(sample: BinarySample) -> float:
        yes, no = levels(sample)
        return no @ (np.cumsum(yes) - yes / 2) / (yes.sum() * no.sum()) if yes.any() and no.any() else np.nan

    return score


def auprc(_: BinaryOutcomes, chances: BinaryPredictions) -> Callable[[BinarySample], float]:
    """Average precision."""
    levels = by_threshold(chances)

    def score(sample: BinarySample) -> float:
        yes, no = levels(sample)
        return yes @ ratio(np.cumsum(yes), np.cumsum(yes + no)) / yes.sum() if yes.any() else np.nan

    return score


def brier(_: BinaryOutcomes, chances: BinaryPredictions) -> Callable[[BinarySample], float]:
    if_yes = (1 - chances.probability) ** 2
    if_no = chances.probability**2
    return lambda sample: (sample.yes @ if_yes + sample.no @ if_no) / (sample.yes.sum() + sample.no.sum())
