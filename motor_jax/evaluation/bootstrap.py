"""The paired bootstrap: every method is scored on the same resamples of subjects."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial

import numpy as np
import polars as pl
from scipy import special
from threadpoolctl import threadpool_limits

from motor_jax.evaluation.metrics import AnyOutcomes, metrics_of
from motor_jax.evaluation.survival import CALIBRATION_BINS
from motor_jax.messages import show_progress
from motor_jax.parallel.executors import Local
from motor_jax.predictions.curves import Predicted
from motor_jax.ragged import keyed_uniform

_LEAST_DEFINED_SHARE = 0.9  # of resamples, for an interval to mean anything
_ROWS_WORTH_PROCESSES = 2 * 10**7  # over all resamples and methods
_PARTS = 4  # of one method's resamples, so that a few methods still use several cores
_POISSON_CDF = special.pdtr(np.arange(16), 1)
_ESTIMATES = ["value", "low", "high"]
_DIFFERENCES = ["difference", "difference_low", "difference_high"]


def times_drawn(subject: np.ndarray, number: int) -> np.ndarray:
    """How often each row is in that resample."""
    subjects = subject.max() + 1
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


def score_resamples(
    outcomes: AnyOutcomes, subject: np.ndarray, job: tuple[Predicted, np.ndarray]
) -> list[np.ndarray]:
    """For each metric, [resamples, 1 + its horizons].

    `job` has the predictions and the resamples' numbers. `subject` numbers the subjects from 0.
    """
    predicted, numbers = job
    scorers = [metric.scorer(outcomes, predicted) for metric in metrics_of(outcomes).values()]
    widths = [np.size(scorer(outcomes.sample(outcomes.weight))) for scorer in scorers]

    def score(copies: np.ndarray) -> np.ndarray:
        sample = outcomes.sample(outcomes.weight * copies)
        return np.hstack([scorer(sample) for scorer in scorers])

    scores = bootstrap(score, partial(times_drawn, subject), numbers.tolist())
    return np.split(scores, np.cumsum(widths)[:-1], axis=1)


def score_table(
    outcomes: AnyOutcomes,
    subject_ids: np.ndarray,
    predicted: Mapping[str, Predicted],
    reference: str,
    resamples: int,
) -> pl.DataFrame:
    """Each method's metrics, and their differences from the reference's, with 95% intervals.

    `horizon` is 0 for the whole metric. The subjects and predictions are in the outcomes' order.
    """
    _, subject = np.unique(subject_ids, return_inverse=True)
    is_large = len(subject) * resamples * len(predicted) > _ROWS_WORTH_PROCESSES
    numbers = np.array_split(np.arange(1 + resamples), min(_PARTS, 1 + resamples) if is_large else 1)
    jobs = [(method, part) for method in predicted for part in numbers]
    results = (Local().map if is_large else map)(
        partial(score_resamples, outcomes, subject), [(predicted[method], part) for method, part in jobs]
    )
    found: dict[str, list[list[np.ndarray]]] = {method: [] for method in predicted}
    for done, ((method, _), result) in enumerate(zip(jobs, results, strict=True), 1):
        found[method].append(result)
        show_progress("Resampling", done, len(jobs))
    scores = {method: list(map(np.concatenate, zip(*parts, strict=True))) for method, parts in found.items()}
    rows = []
    for method in predicted:
        for metric, own, theirs in zip(metrics_of(outcomes), scores[method], scores[reference], strict=True):
            with np.errstate(invalid="ignore"):  # infinite minus infinite
                differences = own - theirs if method != reference else np.full_like(own, np.nan)
            rows += [
                (
                    method,
                    metric,
                    horizon,
                    *estimate(own[:, horizon], metrics_of(outcomes)[metric].is_sum_of_squares),
                    reference,
                    *estimate(differences[:, horizon]),
                )
                for horizon in range(own.shape[1])
            ]
    names = ["method", "metric", "horizon", *_ESTIMATES, "reference", *_DIFFERENCES]
    return pl.DataFrame(rows, names, orient="row").fill_nan(None)


def without_estimates(scores: pl.DataFrame, where: pl.Expr) -> pl.DataFrame:
    return scores.with_columns(pl.when(~where).then(pl.col(*_ESTIMATES, *_DIFFERENCES)))


def estimate(scores: np.ndarray, is_sum_of_squares: bool = False) -> tuple[float, float, float]:
    """The first score, and the 2.5th and 97.5th percentiles of the rest."""
    resampled = scores[1:][np.isfinite(scores[1:])]
    if len(resampled) < max(2, _LEAST_DEFINED_SHARE * (len(scores) - 1)) or np.isnan(scores[0]):
        return float(scores[0]), np.nan, np.nan
    if is_sum_of_squares and np.isfinite(scores[0]):
        return float(scores[0]), *_squares_interval(float(scores[0]), float(resampled.var()))
    low, high = np.quantile(resampled, [0.025, 0.975]).tolist()
    return float(scores[0]), low, high


def _squares_interval(value: float, variance: float) -> tuple[float, float]:
    """Noise adds to every square, so percentiles would lie above the truth, and often above `value`.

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
    return float(low), max(float(high), value)
