"""Yes/no outcomes, and their three metrics as scikit-learn defines them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from motor_jax.curves import Chances
from motor_jax.evaluation.outcomes import ratio


class Answers(NamedTuple):
    """The outcomes under one weighting of their rows."""

    yes: np.ndarray
    no: np.ndarray


class BinaryOutcomes:
    def __init__(self, observed: np.ndarray, weight: np.ndarray) -> None:
        self.order, self.events = np.arange(len(observed)), np.flatnonzero(observed)
        self.observed, self.weight = observed, weight

    def sample(self, weight: np.ndarray) -> Answers:
        return Answers(weight * self.observed, weight * ~self.observed)


def by_threshold(chances: Chances) -> Callable[[Answers], Answers]:
    """The weight of each answer at each distinct chance, from the highest down."""
    _, level = np.unique(-chances.probability, return_inverse=True)
    return lambda sample: Answers(*(np.bincount(level, weight) for weight in sample))


def auroc(_: BinaryOutcomes, chances: Chances) -> Callable[[Answers], float]:
    levels = by_threshold(chances)

    def score(sample: Answers) -> float:
        yes, no = levels(sample)
        return no @ (np.cumsum(yes) - yes / 2) / (yes.sum() * no.sum()) if yes.any() and no.any() else np.nan

    return score


def auprc(_: BinaryOutcomes, chances: Chances) -> Callable[[Answers], float]:
    """Average precision."""
    levels = by_threshold(chances)

    def score(sample: Answers) -> float:
        yes, no = levels(sample)
        return yes @ ratio(np.cumsum(yes), np.cumsum(yes + no)) / yes.sum() if yes.any() else np.nan

    return score


def brier(_: BinaryOutcomes, chances: Chances) -> Callable[[Answers], float]:
    if_yes, if_no = (1 - chances.probability) ** 2, chances.probability**2
    return lambda sample: (sample.yes @ if_yes + sample.no @ if_no) / (sample.yes.sum() + sample.no.sum())
