"""The metrics of yes/no outcomes. Each does the work that no weighting changes, and returns a function of weights."""

from collections.abc import Callable

import numpy as np

from motor_jax.metrics.nonparametric import ratio

WeightedScore = Callable[[np.ndarray], float]  # NaN where the metric is undefined


class BinaryOutcomes:
    def __init__(self, observed: np.ndarray, weight: np.ndarray) -> None:
        self.order = np.arange(len(observed))
        self.observed = observed
        self.weight = weight


def auroc(observed: np.ndarray, predicted: np.ndarray) -> WeightedScore:
    levels = np.unique(predicted[observed])
    ranks = 2 * len(levels) + 1  # an odd rank equals a case's prediction, and an even one lies between
    cell = np.searchsorted(levels, predicted) + np.searchsorted(levels, predicted, "right") + ranks * observed

    def score(weight: np.ndarray) -> float:
        controls, cases = np.bincount(cell, weight, 2 * ranks).reshape(2, -1)
        pairs = cases.sum() * controls.sum()
        return cases @ (np.cumsum(controls) - controls / 2) / pairs if pairs else np.nan

    return score


def auprc(observed: np.ndarray, predicted: np.ndarray) -> WeightedScore:
    """Average precision."""
    _, level = np.unique(-predicted, return_inverse=True)

    def score(weight: np.ndarray) -> float:
        cases = np.bincount(level, weight * observed)
        controls = np.bincount(level, weight * ~observed)
        precision = ratio(np.cumsum(cases), np.cumsum(cases + controls))
        return cases @ precision / cases.sum() if cases.any() else np.nan

    return score


def brier(observed: np.ndarray, probability: np.ndarray) -> WeightedScore:
    squared_errors = (observed - probability) ** 2
    return lambda weight: weight @ squared_errors / weight.sum()


def f1(observed: np.ndarray, is_positive: np.ndarray) -> WeightedScore:
    def score(weight: np.ndarray) -> float:
        cases = weight * observed
        return 2 * (cases @ is_positive) / (cases.sum() + weight @ is_positive) if cases.any() else np.nan

    return score
