"""Intervals that cover both the seeds of pretraining and the sample of held-out subjects.

Scores are an array of [seeds, 1 + resamples], whose first column is of the subjects as they are. A method that is
trained once has one row. All methods share their resamples and seeds, so a difference of two arrays is paired.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import stats

from motor_jax.io.pages.grids import Cell
from motor_jax.metrics.bootstrap import Estimate


def estimate(scores: np.ndarray) -> Estimate:
    """The mean over the seeds, and its 95% interval.

    Its variance is that of the resamples plus that of a mean of so many seeds. Few seeds say little of the second, so
    the interval is Student's, with the degrees of freedom of Satterthwaite (1946).
    """
    seeds = len(scores)
    mean = scores.mean(axis=0)
    of_subjects = mean[1:].var(ddof=1)
    of_seeds = scores[:, 0].var(ddof=1) / seeds if seeds > 1 else 0
    variance = of_subjects + of_seeds
    freedom = (seeds - 1) * (variance / of_seeds) ** 2 if of_seeds else np.inf
    margin = stats.t.ppf(0.975, freedom) * variance**0.5
    return Estimate(mean[0], mean[0] - margin, mean[0] + margin)


def cell(scores: np.ndarray, form: str = ".3f") -> Cell:
    value, low, high = estimate(scores)
    return Cell(f"{value:{form}}", f"({low:{form}}, {high:{form}})")


def difference(scores: np.ndarray, form: str = "+.3f") -> Cell:
    """In bold if its interval excludes 0."""
    _, low, high = estimate(scores)
    return cell(scores, form)._replace(bold=low > 0 or high < 0)


def gain(scores: np.ndarray, over: np.ndarray) -> Cell:
    return difference(scores / over - 1, "+.1%")


def mean_score(scores: np.ndarray) -> Cell:
    return Cell(f"{scores[:, 0].mean():.3f}")


def best(scores: Mapping[str, np.ndarray], among: Sequence[str]) -> str:
    return max(among, key=lambda name: scores[name][:, 0].mean())
