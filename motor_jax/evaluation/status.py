"""What had become of each row by a horizon: the outcome, a death before it, neither, or not known."""

import numpy as np

from motor_jax.labels.file import Labels

_CENSORED, _CASE, _DEAD = range(3)


def _share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.divide(part, whole, out=np.zeros(part.shape), where=whole > 1e-12)


class Status:
    """Unless `death_competes`, a death censors. Yes/no labels are all known, whatever the horizon.

    Time is kept only as its order among the events, which is all that a product-limit estimate depends on.
    """

    def __init__(self, labels: Labels, horizon_days: float, death_competes: bool = True) -> None:
        days = np.where(labels.observed, horizon_days, np.inf) if labels.is_binary else labels.days
        died = (
            labels.competing if death_competes and labels.competing is not None else np.zeros(len(days), bool)
        )
        has_ended = labels.observed | died
        is_later = days > horizon_days
        stops_there = (days == horizon_days) & ~has_ended
        if stops_there.sum() > is_later.sum():  # the study ends at the horizon, and these saw it through
            is_later |= stops_there
        self.is_case = labels.observed & ~is_later
        self.is_known = has_ended | is_later
        self.is_defined = bool(is_later.any() and self.is_case.any())
        event_days = np.unique(days[has_ended & ~is_later])
        self._places = (
            2 * len(event_days) + 2
        )  # before each event, at it, after the last, and past the horizon
        before = np.searchsorted(event_days, days) + np.searchsorted(event_days, days, "right")
        self._place = np.where(is_later, self._places - 1, before)
        kind = np.select([self.is_case, died & ~is_later], [_CASE, _DEAD], _CENSORED)
        self._cell = kind * self._places + self._place

    def tally(self, weight: np.ndarray, stratum: np.ndarray | int = 0, strata: int = 1) -> np.ndarray:
        """[strata, kinds, places]: the weight that leaves at each place, of each kind."""
        cells = 3 * self._places
        return np.bincount(stratum * cells + self._cell, weight, strata * cells).reshape(strata, 3, -1)

    def inverse_weights(self, weight: np.ndarray, tally: np.ndarray) -> np.ndarray:
        """Each known row's weight over its Kaplan-Meier chance of being uncensored, and 0 for the others.

        That is G(T−) for a row that ends in an event, and G(t) for one that reaches the horizon (Gerds and Schumacher
        2006). Those who are censored on the day of an event were still there to have it.
        """
        censored = tally[_CENSORED, :-1]
        at_risk = np.cumsum(tally.sum(axis=0)[::-1])[::-1][1:] + censored  # events come first at a tie
        uncensored = np.cumprod(np.append(1, 1 - _share(censored, at_risk)))
        return weight * self.is_known * _share(np.ones(self._places), uncensored).take(self._place)


def incidence(tally: np.ndarray) -> np.ndarray:
    """The Aalen-Johansen estimate at the horizon, for each tally along the first axes."""
    at_risk = np.cumsum(tally.sum(axis=-2)[..., ::-1], axis=-1)[..., ::-1][..., 1:-1:2]
    cases, deaths = (_share(tally[..., kind, 1:-1:2], at_risk) for kind in (_CASE, _DEAD))
    free = np.cumprod(1 - cases - deaths, axis=-1)
    return cases[..., :1].sum(axis=-1) + (free[..., :-1] * cases[..., 1:]).sum(axis=-1)
