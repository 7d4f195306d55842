"""How long a silent subject was still observed, where the data does not say.

Each subject has visits at a rate λ of their own, drawn from a gamma distribution with shape r and rate α, until
leaving unannounced at the rate μ. A subject with x visits in the t days after the first is silent for s more days,
while still there, with the chance

    quiet(s) = ((α + t) / (α + t + s))^(r + x)

So after a silence of w days that lasts to the end of the data, they left s days into it with a density in proportion
to μ e^(−μs) quiet(s), or are still there with a weight of e^(−μw) quiet(w). Their follow-up ends at the mean of that.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import scipy  # it loads scipy.optimize only if that is used
from scipy import special

from motor_jax.ragged import firsts
from motor_jax.records.clock import ALWAYS, DAY, NEVER
from motor_jax.records.shard import Events

_VISIT_DAYS = 7  # events of one week are one visit, so that a stay does not count as many
_GRID = np.append(0, np.geomspace(1e-5, 1, 60))  # shares of a silence, to integrate over
_LEAST_GAIN = 3.0  # in log likelihood, to believe that anyone leaves
_SHAPES = (0.3, 30)
_UNLIKELY = 0.03  # the chance of a silence before a death, below which the subject had left
_USUAL_LATE_SHARE = 0.04  # of deaths, after such a silence


class Visits(NamedTuple):
    """For each subject. Days are those of the events, deaths apart."""

    later: np.ndarray  # x
    span_days: np.ndarray  # t
    silent_days: np.ndarray  # w: until the end of the data, or the death
    died: np.ndarray

    @classmethod
    def of(cls, history: Events, entry: np.ndarray, death: np.ndarray, data_end: int) -> Self:
        dated = history.where(history.time != ALWAYS).in_order()
        size = len(death)
        first = np.minimum(dated.first_time(size), entry)
        last = np.maximum(*(np.where(own == NEVER, ALWAYS, own) for own in (dated.last_time(size), entry)))
        week = (dated.time - first[dated.subject]) // (_VISIT_DAYS * DAY)
        later = np.bincount(dated.subject[firsts(dated.subject, week) & (week > 0)], minlength=size)
        silence = np.where(last == ALWAYS, 0, np.minimum(death, data_end) - last)
        return cls(later, np.maximum(last - first, 0) / DAY, np.maximum(silence, 0) / DAY, death <= data_end)

    def where(self, rows: np.ndarray) -> "Visits":
        return Visits(*(column[rows] for column in self))


@dataclass(frozen=True)
class Leaving:
    """By default, nobody leaves."""

    per_day: float = 0.0  # μ
    shape: float = 1.0  # r
    scale_days: float = 1.0  # α
    # Where deaths are known after subjects have left: the least chance of still being there for a death to count.
    least_presence: float | None = None
    # To ask who is there at the end of the data, and not for how long they were: the least chance that counts.
    present_from: float | None = None

    @property
    def late_deaths(self) -> bool:
        return self.least_presence is not None

    @classmethod
    def fit(cls, visits: Visits) -> "Leaving":
        """By maximum likelihood, on those who did not die."""
        alive = visits.where(~visits.died & (visits.span_days + visits.silent_days > 0))
        if not alive.later.any():
            return cls()
        gap_days = alive.span_days.sum() / alive.later.sum()

        def best(rates: list[float], bounds: list[tuple[float, float]]) -> tuple[float, "Leaving"]:
            def model(logs: np.ndarray) -> "Leaving":
                shape, gap, *per_day = np.exp(logs).tolist()
                return cls(sum(per_day), shape, shape * gap)

            found = scipy.optimize.minimize(
                lambda logs: -model(logs)._log_likelihood(alive).mean(),
                np.log([2, gap_days, *rates]),
                bounds=np.log([_SHAPES, (0.1, 1e5), *bounds]),
            )
            return -found.fun * len(alive.later), model(found.x.round(2))

        staying, _ = best([], [])
        leaving, fitted = best([0.1 / gap_days], [(1e-7, 1)])
        return cls() if leaving - staying < _LEAST_GAIN else fitted._with_deaths(visits)

    def observed_days(self, visits: Visits) -> np.ndarray:
        """How much of each silence was observed: all of it, if it ends in a death that came soon enough."""
        if not self.per_day:
            return visits.silent_days
        mean_days, presence = self._expected(visits)
        if self.present_from is not None:
            return np.where(presence >= self.present_from, visits.silent_days, mean_days)
        if self.least_presence is None:
            is_soon = self._quiet(visits, visits.silent_days) >= _UNLIKELY
        else:
            is_soon = presence >= self.least_presence
        return np.where(visits.died & is_soon, visits.silent_days, mean_days)

    def _with_deaths(self, visits: Visits) -> "Leaving":
        """If deaths are known after subjects have left, only as many count as are expected among those still there."""
        mean_days, presence = self._expected(visits)
        deaths = visits.where(visits.died)
        presence = np.sort(presence[visits.died])[::-1]
        if not len(presence):
            return self
        # Either sign will do: many deaths after unlikely silences, or a better fit of a constant hazard of death.
        late = np.count_nonzero(self._quiet(deaths, deaths.silent_days) < _UNLIKELY)
        are_many = special.bdtrc(late - 1, len(presence), _USUAL_LATE_SHARE) < 0.01
        whole = (visits.span_days + visits.silent_days).sum()
        there = (visits.span_days + np.where(visits.died, visits.silent_days, mean_days)).sum()
        gain = -np.log(np.maximum(presence, 1e-3)).sum() - len(presence) * np.log(whole / there)
        if not are_many and gain < _LEAST_GAIN:
            return self
        return replace(self, least_presence=float(presence[max(round(presence.sum()) - 1, 0)]))

    def _expected(self, visits: Visits) -> tuple[np.ndarray, np.ndarray]:
        """The mean days of each silence that were observed, and the chance that all were."""
        days, density, stayed = self._fates(visits)
        total = np.trapezoid(density, days, axis=0) + stayed
        return (
            np.trapezoid(days * density, days, axis=0) + visits.silent_days * stayed
        ) / total, stayed / total

    def _quiet(self, visits: Visits, days: np.ndarray) -> np.ndarray:
        return np.exp(-(self.shape + visits.later) * np.log1p(days / (self.scale_days + visits.span_days)))

    def _fates(self, visits: Visits) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Days into each silence, [grid, subjects]; the density of leaving then; and the weight of staying."""
        days = _GRID[:, None] * visits.silent_days
        there = np.exp(-self.per_day * days) * self._quiet(visits, days)
        return days, self.per_day * there, there[-1]

    def _log_likelihood(self, visits: Visits) -> np.ndarray:
        shape = self.shape + visits.later
        of_visits = (
            special.gammaln(shape) - special.gammaln(self.shape) + self.shape * np.log(self.scale_days)
        )
        of_visits -= shape * np.log(self.scale_days + visits.span_days) + self.per_day * visits.span_days
        days, density, stayed = self._fates(visits)
        return of_visits + np.log(np.trapezoid(density, days, axis=0) + stayed + 1e-300)
