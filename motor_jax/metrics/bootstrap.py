"""The paired bootstrap: every method is scored on the same resamples of subjects."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special
from threadpoolctl import threadpool_limits

from motor_jax.messages import show_progress
from motor_jax.metrics.survival import CALIBRATION_BINS
from motor_jax.parallel.executors import Local
from motor_jax.ragged import keyed_uniform

_LEAST_DEFINED_SHARE = 0.9  # of resamples, for an interval to mean anything
_POISSON_CDF = special.pdtr(np.arange(16), 1)
_ROWS_WORTH_PROCESSES = 2 * 10**7  # over all resamples and methods
_PARTS = 4  # of one method's resamples, so that a few methods still use several cores

# From one method's predictions, to a function that gives the named scores of any weighting of the rows.
Prepare = Callable[[Any], Callable[[np.ndarray], Mapping[Any, float]]]
Draw = Callable[[int], np.ndarray]  # how often each row is in the resample of that number
Resampled = dict[str, dict[Any, np.ndarray]]  # by method and name. The first score is of the rows as they are


class Estimate(NamedTuple):
    value: float
    low: float = np.nan
    high: float = np.nan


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


def bootstrap(
    prepare: Prepare, predicted: Mapping[str, Any], weight: np.ndarray, draw: Draw, resamples: int
) -> Resampled:
    """Scores the rows as they are, which is resample 0, and then each resample. Large jobs use every core."""
    is_large = len(weight) * resamples * len(predicted) > _ROWS_WORTH_PROCESSES
    parts = np.array_split(np.arange(1 + resamples), min(_PARTS, 1 + resamples) if is_large else 1)
    jobs = [(method, numbers) for method in predicted for numbers in parts]
    results = (Local().map if is_large else map)(
        partial(_score_part, prepare, weight, draw),
        [(predicted[method], numbers) for method, numbers in jobs],
    )
    resampled: Resampled = {method: {} for method in predicted}
    for done, ((method, numbers), result) in enumerate(zip(jobs, results, strict=True), 1):
        for name, scores in result.items():
            resampled[method].setdefault(name, np.full(1 + resamples, np.nan))[numbers] = scores
        show_progress("Resampling", done, len(jobs))
    return resampled


def _score_part(
    prepare: Prepare, weight: np.ndarray, draw: Draw, job: tuple[Any, np.ndarray]
) -> dict[Any, np.ndarray]:
    predicted, numbers = job
    score = prepare(predicted)
    scores: dict[Any, np.ndarray] = defaultdict(lambda: np.full(len(numbers), np.nan))
    with threadpool_limits(1, "blas"):
        for index, number in enumerate(numbers.tolist()):
            drawn = weight * draw(number)
            if drawn.any():
                for name, value in score(drawn).items():
                    scores[name][index] = value
    return dict(scores)


@np.errstate(invalid="ignore")  # infinite minus infinite
def differences(resampled: Resampled, method: str, reference: str, name: object) -> np.ndarray:
    """NaN for the reference itself, and where the reference has no such score."""
    of_reference = {} if method == reference else resampled.get(reference, {})
    return resampled[method][name] - of_reference.get(name, np.nan)


def estimate(scores: np.ndarray, is_sum_of_squares: bool = False) -> Estimate:
    """The first score, and the 2.5th and 97.5th percentiles of the rest."""
    value = float(scores[0])
    resampled = scores[1:][np.isfinite(scores[1:])]
    if len(resampled) < max(2, _LEAST_DEFINED_SHARE * (len(scores) - 1)) or np.isnan(value):
        return Estimate(value)
    low, high = np.quantile(resampled, [0.025, 0.975]).tolist()
    if is_sum_of_squares and np.isfinite(value):
        low, chi_squared_high = _squares_interval(value, float(resampled.var()))
        high = max(high, chi_squared_high)
    return Estimate(value, low, high)


def p_value(leads: np.ndarray) -> float:
    """Two-sided, of the first against 0, taking the rest to be normal. Their own tails end at 1 in as many."""
    resampled = leads[1:][np.isfinite(leads[1:])]
    if np.isnan(estimate(leads).low):
        return np.nan
    return float(2 * special.ndtr(-abs(leads[0]) / max(resampled.std(), np.finfo(float).tiny ** 0.5)))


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
