"""The alerts that a risk would raise, counted as a ward hears them: a subject's alert silences the next ones."""

from typing import NamedTuple

import numpy as np

from motor_jax.ragged import Ragged, firsts, lasts

_MICROSECONDS_PER_DAY = 86_400_000_000


class AlertScores(NamedTuple):
    alerts_per_day: float
    alert_precision: float
    cases_alerted: float
    lead_time_days: float


class AlertCounts(NamedTuple):
    """Of each subject."""

    alerts: np.ndarray
    true_alerts: np.ndarray
    lead_days: np.ndarray  # from the first true alert to the outcome, or NaN
    days: np.ndarray  # at risk
    is_case: np.ndarray

    @np.errstate(divide="ignore", invalid="ignore")
    def scores(self, copies: np.ndarray) -> AlertScores:
        """With so many copies of each subject."""
        is_alerted = self.true_alerts > 0
        return AlertScores(
            alerts_per_day=copies @ self.alerts / (copies @ self.days),
            alert_precision=copies @ self.true_alerts / (copies @ self.alerts),
            cases_alerted=copies @ is_alerted / (copies @ self.is_case),
            lead_time_days=_median(self.lead_days[is_alerted], copies[is_alerted]),
        )


class AlertCounter:
    """For rows in any order. `time` is in microseconds, and `has_ended` marks the outcome or a competing event."""

    def __init__(
        self,
        subject: np.ndarray,
        time: np.ndarray,
        days: np.ndarray,
        observed: np.ndarray,
        has_ended: np.ndarray,
        horizon_days: float,
        silence_days: float,
    ) -> None:
        self._order = order = np.lexsort((time, subject))
        is_first = firsts(subject[order])
        self._subject = np.cumsum(is_first) - 1
        self.first_rows = order[is_first]  # one of each subject
        time, self._days = time[order], days[order]
        self._is_true = observed[order] & (self._days <= horizon_days)
        times = Ragged.from_owners(self._subject, len(self.first_rows), time)
        silence = max(round(silence_days * _MICROSECONDS_PER_DAY), 1)
        self._audible_from = times.index_after(
            self._subject, time + silence - 1
        )  # after an alert in each row
        self._is_case = self._by_subject(observed[order]) > 0
        # The time between one stay's end and the next one's first row is no time at risk.
        to_next = np.where(lasts(self._subject), np.inf, np.diff(time, append=0) / _MICROSECONDS_PER_DAY)
        stops = has_ended[order] | lasts(self._subject)
        self._days_at_risk = self._by_subject(np.where(stops, np.minimum(self._days, to_next), to_next))

    def __call__(self, risk: np.ndarray, threshold: float) -> AlertCounts:
        rows = self._fired(np.flatnonzero(risk[self._order] >= threshold))
        true_rows = rows[self._is_true[rows]]
        first_true = true_rows[firsts(self._subject[true_rows])]
        lead_days = np.full(len(self.first_rows), np.nan)
        lead_days[self._subject[first_true]] = self._days[first_true]
        alerts, true_alerts = (
            np.bincount(self._subject[part], minlength=len(lead_days)) for part in (rows, true_rows)
        )
        return AlertCounts(alerts, true_alerts, lead_days, self._days_at_risk, self._is_case)

    def _fired(self, high: np.ndarray) -> np.ndarray:
        """Those of the rows at or above the threshold that are not silenced. Each turn finds every subject's next."""
        subject = np.append(self._subject[high], -1)
        following = np.searchsorted(high, self._audible_from[high])
        if np.array_equal(following, np.arange(len(high)) + 1):
            return high
        has_fired = np.zeros(len(high), bool)
        current = np.flatnonzero(firsts(subject[:-1]))
        while len(current):
            has_fired[current] = True
            later = following[current]
            current = later[subject[later] == subject[current]]
        return high[has_fired]

    def _by_subject(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._subject, values)


def _median(values: np.ndarray, copies: np.ndarray) -> float:
    order = np.argsort(values)
    through = np.cumsum(copies[order])
    if not len(values) or not through[-1]:
        return np.nan
    middle = [np.searchsorted(through, through[-1] / 2, side) for side in ("left", "right")]
    return float(values[order][middle].mean())
