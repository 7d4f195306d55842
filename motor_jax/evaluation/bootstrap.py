"""The paired bootstrap: every method is scored on the same resamples of subjects."""

from collections.abc import Callable, Iterable

import numpy as np
from scipy import special
from threadpoolctl import threadpool_limits

from motor_jax.evaluation.survival import CALIBRATION_BINS
from motor_jax.ragged import keyed_uniform

_LEAST_DEFINED_SHARE = 0.9  # of resamples, for an interval to mean anything
_POISSON_CDF = special.pdtr(np.arange(16), 1)


def times_drawn(subject: np.ndarray, number: int, subjects: int | None = None) -> np.ndarray:
    """How often each row is in that resample. `subject` numbers them from 0, among that many."""
    subjects = subjects or subject.max() + 1
    drawn = np.random.default_rng(number).integers(subjects, size=subjects) if number else np.arange(subjects)
    return np.bincount(drawn, minlength=subjects).take(subject)


def poisson_times_drawn(subject_ids: np.ndarray, number: int) -> np.ndarray:
    """The same from each row's id alone, so that tasks with different subjects can share a resample."""
    if not number:
        return np.ones(len(subject_ids))
    return np.searchsorted(_POISSON_CDF, keyed_uniform(number, subject_ids))


@threadpool_limits.wrap(1, "blas")
def bootstrap(
    score: Callable[[np.ndarray], np.ndarray], draw: Callable[[int], np.ndarray], numbers: Iterable[int]
) -> np.ndarray:
    """[resamples, scores]. `draw` gives how often each row is in a resample. Number 0 is the rows as they are."""
    return np.array([score(draw(number)) for number in numbers])


def estimate(scores: np.ndarray, is_sum_of_squares: bool = False) -> tuple[float, float, float]:
    """The first score, and the 2.5th and 97.5th percentiles of the rest."""
    resampled = scores[1:][np.isfinite(scores[1:])]
    if len(resampled) < max(2, _LEAST_DEFINED_SHARE * (len(scores) - 1)) or np.isnan(scores[0]):
        return float(scores[0]), np.nan, np.nan
    low, high = np.quantile(resampled, [0.025, 0.975]).tolist()
    if is_sum_of_squares and np.isfinite(scores[0]):
        low, own_high = _squares_interval(float(scores[0]), float(resampled.var()))
        high = max(high, own_high)
    return float(scores[0]), low, high


def p_value(differences: np.ndarray) -> float:
    """Two-sided, of the first against 0, taking the rest to be normal. Their own tails end at 1 in as many."""
    resampled = differences[1:][np.isfinite(differences[1:])]
    if np.isnan(estimate(differences)[1]):
        return np.nan
    return float(2 * special.ndtr(-abs(differences[0]) / max(resampled.std(), np.finfo(float).tiny ** 0.5)))


def _squares_interval(value: float, variance: float) -> tuple[float, float]:
    """Noise adds to every square, so the lower percentile would lie above the truth, and often above `value`.

    Such a sum is about c·χ²(k, λ). The resamples' variance, 2kc² + 4c·value, gives c, and the limits are the
    c·λ under which `value` is just in a 2.5% tail.
    """
    k = CALIBRATION_BINS
    scale = (np.sqrt(value**2 + k * variance / 2) - value) / k
    if scale <= 1e-6 * value:  # normal by now, and the χ² would lose its digits
        return value - 1.96 * variance**0.5, value + 1.96 * variance**0.5
    central = special.chdtr(k, value / scale)
    low, high = (
        scale * special.chndtrinc(value / scale, k, p) if p < central else 0.0 for p in (0.975, 0.025)
    )
    return float(low), float(high)
