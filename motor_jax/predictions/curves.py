"""What a method predicts: piecewise-constant hazards, or the probability of a yes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import scipy  # it loads scipy.stats, which takes a second, only if that is used
from scipy.special import expit, logit

from motor_jax.predictions.likelihood import event_indicators, exposure_days, likelihood_term, piece_of

KEYS = ["subject_id", "prediction_time"]


def weighted_quantile(values: np.ndarray, weights: np.ndarray, q: np.ndarray | float) -> np.ndarray:
    """`np.quantile` of the values, each repeated `weights` times. Weights below 1 are first scaled up."""
    order = np.argsort(values)
    copies = np.cumsum(weights[order] / min(1, weights.min()))
    position = (copies[-1] - 1) * np.asarray(q)
    below, above = (
        values[order][np.minimum(np.searchsorted(copies, np.floor(position) + i, "right"), len(values) - 1)]
        for i in (0, 1)
    )
    return below + (above - below) * (position - np.floor(position))


@dataclass(frozen=True)
class Curves:
    """One hazard curve per row. The pieces start at 0, and the last never ends."""

    piece_starts_days: np.ndarray  # [pieces]
    hazards_per_day: np.ndarray  # [rows, pieces]
    competing_hazards_per_day: np.ndarray | None = None  # the same, of a competing event, such as death
    fold: np.ndarray | None = None  # [rows], if they were pooled from several folds' models

    def __getitem__(self, rows: np.ndarray) -> "Curves":
        fold = None if self.fold is None else self.fold[rows]
        return Curves(self.piece_starts_days, *self._each_hazard(lambda hazards: hazards[rows]), fold)

    def _each_hazard(
        self, change: Callable[[np.ndarray], np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray | None]:
        competing = self.competing_hazards_per_day
        return change(self.hazards_per_day), None if competing is None else change(competing)

    @property
    def order_by_hazard(self) -> np.ndarray:
        """[rows, pieces]: the hazards, or if they are of several folds, each one's quantile within its own.

        A fold with many events in some piece leaves few to train on, so its model's hazard there is low for everyone.
        """
        if self.fold is None:
            return self.hazards_per_day
        quantiles = np.empty(self.hazards_per_day.shape)
        for fold in np.unique(self.fold):
            rows = self.fold == fold
            quantiles[rows] = (scipy.stats.rankdata(self.hazards_per_day[rows], axis=0) - 0.5) / rows.sum()
        return quantiles

    def with_competing(self, other: "Curves") -> "Curves":
        """These hazards beside the other's, on the pieces of both."""
        starts = np.union1d(self.piece_starts_days, other.piece_starts_days)
        return Curves(starts, self.on_pieces(starts), other.on_pieces(starts))

    def on_pieces(self, starts_days: np.ndarray) -> np.ndarray:
        """The hazards on finer pieces."""
        return self.hazards_per_day[:, piece_of(starts_days, self.piece_starts_days)]

    def delayed(self, days: float) -> "Curves":
        """These curves as they are seen from that much earlier, with no hazard until then."""
        starts = np.append(0, self.piece_starts_days + days)
        return Curves(starts, *self._each_hazard(lambda hazards: np.pad(hazards, [(0, 0), (1, 0)])))

    def from_day(self, days: float) -> "Curves":
        """For curves that were fitted to rows with no event before that day: the same, counted from it.

        The piece that it falls in has spread its events over its whole width, and they are moved back.
        """
        first = int(piece_of(np.array(days), self.piece_starts_days))
        starts = self.piece_starts_days[first:]
        scale = np.ones(len(starts))
        if len(starts) > 1:
            scale[0] = (starts[1] - starts[0]) / (starts[1] - days)
        return Curves(
            np.maximum(starts - days, 0), *self._each_hazard(lambda hazards: hazards[:, first:] * scale)
        )

    def cumulative_hazard(self, days: np.ndarray | float) -> np.ndarray:
        """Each row's hazard integrated up to `days`: one day for all rows, or one for each."""
        # Not a matrix product, whose rounding depends on a row's position and would break ties.
        return (self.hazards_per_day * exposure_days(np.asarray(days), self.piece_starts_days)).sum(axis=1)

    def survival(self, days: float) -> np.ndarray:
        return np.exp(-self.cumulative_hazard(days))

    def risk(self, days: float) -> np.ndarray:
        """The probability of the outcome by `days` if no competing event came first."""
        return -np.expm1(-self.cumulative_hazard(days))

    def absolute_risk(self, days: float) -> np.ndarray:
        """The cumulative incidence: Σ_p S(S_p) · λ/(λ + μ) · (1 − e^(−(λ + μ)U)), with S surviving both."""
        assert self.competing_hazards_per_day is not None
        either = self.hazards_per_day.astype(float) + self.competing_hazards_per_day
        passed = either * exposure_days(np.asarray(days), self.piece_starts_days)
        share = np.divide(self.hazards_per_day, either, out=np.zeros_like(either), where=either > 0)
        return (np.exp(passed - np.cumsum(passed, axis=1)) * share * -np.expm1(-passed)).sum(axis=1)

    def loss(self, days: np.ndarray, observed: np.ndarray, weight: np.ndarray) -> float:
        """The mean negative log likelihood of the outcomes."""
        starts = self.piece_starts_days
        log_hazard = np.log(np.maximum(self.hazards_per_day.astype(float), np.finfo(np.float32).tiny))
        terms, _ = likelihood_term(
            log_hazard, event_indicators(days, observed, starts), exposure_days(days, starts)
        )
        return float(np.average(terms.sum(axis=1), weights=weight))


@dataclass(frozen=True)
class BinaryPredictions:
    probability: np.ndarray  # [rows]

    def __getitem__(self, rows: np.ndarray) -> "BinaryPredictions":
        return BinaryPredictions(self.probability[rows])

    def loss(self, observed: np.ndarray, weight: np.ndarray) -> float:
        """The mean negative log likelihood of the outcomes."""
        likelihood = np.where(observed, self.probability, 1 - self.probability)
        return float(-np.average(np.log(np.maximum(likelihood, np.finfo(np.float32).tiny)), weights=weight))


Predicted = Curves | BinaryPredictions


def list_column(name: str, rows: np.ndarray) -> pl.Series:
    return pl.Series(name, np.ascontiguousarray(rows)).arr.to_list()


def stacked(parts: Sequence[Predicted]) -> Predicted:
    """One model's predictions for some rows after others."""
    curves = [part for part in parts if isinstance(part, Curves)]
    if not curves:
        return BinaryPredictions(
            np.concatenate([part.probability for part in parts if isinstance(part, BinaryPredictions)])
        )
    competing = [
        part.competing_hazards_per_day for part in curves if part.competing_hazards_per_day is not None
    ]
    hazards = np.concatenate([part.hazards_per_day for part in curves])
    return Curves(curves[0].piece_starts_days, hazards, np.concatenate(competing) if competing else None)


def combined(members: Sequence[Predicted], weights: Sequence[float]) -> Predicted:
    """The weighted mean of log hazards, on the pieces of all, or of log odds."""
    if len(members) == 1:
        return members[0]
    curves = [member for member in members if isinstance(member, Curves)]
    if not curves:
        probabilities = [member.probability for member in members if isinstance(member, BinaryPredictions)]
        log_odds = logit(np.clip(probabilities, 1e-15, 1 - 1e-15))
        return BinaryPredictions(expit(np.average(log_odds, axis=0, weights=weights)))
    starts = np.unique(np.concatenate([member.piece_starts_days for member in curves]))
    hazards = [member.on_pieces(starts) for member in curves]
    log_hazards = np.log(np.maximum(hazards, np.finfo(np.float32).tiny))
    return Curves(starts, np.exp(np.average(log_hazards, axis=0, weights=weights)))
