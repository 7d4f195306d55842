"""The piecewise exponential and logistic likelihoods in NumPy. objectives/time_to_event.py has the first in JAX."""

import numpy as np
from scipy.special import expit


def exposure_days(follow_up_days: np.ndarray, piece_starts_days: np.ndarray) -> np.ndarray:
    """U: the days at risk in each piece, as a new last axis."""
    widths = np.diff(piece_starts_days, append=np.inf)  # the last piece never ends
    return np.clip(follow_up_days[..., None] - piece_starts_days, 0, widths)


def piece_of(days: np.ndarray, piece_starts_days: np.ndarray) -> np.ndarray:
    """The piece that each day falls in. A piece has its start, and not its end."""
    return np.searchsorted(piece_starts_days, days, side="right") - 1


def event_indicators(days: np.ndarray, observed: np.ndarray, piece_starts_days: np.ndarray) -> np.ndarray:
    """δ, as [rows, pieces]: whether the row's outcome fell in that piece."""
    return observed[:, None] & (
        piece_of(days, piece_starts_days)[:, None] == np.arange(len(piece_starts_days))
    )


def likelihood_term(
    log_hazard: np.ndarray, event: np.ndarray, exposure: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """λU − δ log λ, and the expected number of events λU, from which its derivatives follow."""
    expected = np.exp(log_hazard) * exposure
    return expected - event * log_hazard, expected


def logistic_term(
    log_odds: np.ndarray, events: np.ndarray, trials: np.ndarray | float = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    """The same two for yes/no labels: n log(1 + e^z) − k z for k events in n trials, and n / (1 + e^−z)."""
    return np.logaddexp(0, log_odds) * trials - events * log_odds, expit(log_odds) * trials
