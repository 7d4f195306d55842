"""A model of dropout: when a silent subject left, where the data does not say.

Subjects leave unannounced at one rate μ. Until then, the hazard of the next visit depends on the days s since the last:
it is z·h(s), where h is constant on each of a few pieces. Care comes in episodes, so a subject has two frailties z:
one for the first 90 days of a silence, and one for the rest, in which new episodes begin. Each is gamma with mean 1 and
shape r. A subject whose past has x visits and the cumulative hazard H in such a part stays silent through a further ΔH
of it, while still there, with the probability

    ((r + H) / (r + H + ΔH))^(r + x)

and quiet(s) is the product of that over both parts. So after a silence of w days that lasts to the end of the data,
they left s days into it with a density in proportion to μ e^(−μs) quiet(s), or are still there with a weight of
e^(−μw) quiet(w). This is the Pareto/NBD model (Schmittlein, Morrison and Colombo 1987), with episodes.

Follow-up ends at a draw from that distribution. Its mean would give the right total time at risk, but the wrong time
at risk after any given length of silence.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import scipy  # it loads scipy.optimize only if that is used
from scipy import special

from motor_jax.predictions.likelihood import exposure_days
from motor_jax.ragged import firsts, keyed_uniform
from motor_jax.records.clock import ALWAYS, DAY, NEVER
from motor_jax.records.shard import Events

_PIECE_STARTS_DAYS = np.array([0.0, 7, 30, 90])
_PARTS = np.array([[1, 1, 1, 0], [0, 0, 0, 1]]).T  # [pieces, frailties]
# Between these days of a silence, the weight of still being there is taken to fall exponentially.
_GRID_DAYS = np.array(
    [0, 2, 7, 15, 30, 55, 90, 150, 250, 400, 650, 1_000, 1_600, 2_500, 4_000, 8_000, np.inf]
)
_LEAST_GAIN = 3.0  # in log likelihood, to believe that anyone leaves
_SHAPES = (0.3, 100)
_UNLIKELY = 0.01  # the probability of a silence before a death, below which the subject had left
_USUAL_LATE_SHARE = 0.02  # of deaths, after such a silence


class Visits(NamedTuple):
    """For each subject. A visit is a day with events, deaths apart. The start counts as the first."""

    returns: np.ndarray  # [subjects, pieces]: the visits that ended a silence in that piece
    waited_days: np.ndarray  # [subjects, pieces]: the days of those silences
    silent_days: np.ndarray  # w: from the last visit until the end of the data, or the death
    died: np.ndarray

    @classmethod
    def of(cls, history: Events, start: np.ndarray, death: np.ndarray, data_end: int) -> Self:
        """`start` is when each subject was first observed, or NEVER."""
        size = len(death)
        since = np.where(start == NEVER, ALWAYS, start)
        dated = history.where(history.time > start[history.subject]).in_order()
        last = since.copy()
        np.maximum.at(last, dated.subject, dated.time)
        visits = dated.where(firsts(dated.subject, dated.time // DAY))
        before = np.where(firsts(visits.subject), since[visits.subject], np.roll(visits.time, 1))
        gap_days = visits.time // DAY - before // DAY
        piece = np.searchsorted(_PIECE_STARTS_DAYS, gap_days) - 1
        waited = exposure_days(gap_days, _PIECE_STARTS_DAYS)
        pieces = range(len(_PIECE_STARTS_DAYS))
        silence = np.where(last == ALWAYS, 0, np.minimum(death, data_end) - last)
        return cls(
            np.column_stack([np.bincount(visits.subject[piece == at], minlength=size) for at in pieces]),
            np.column_stack([np.bincount(visits.subject, waited[:, at], size) for at in pieces]),
            np.maximum(silence, 0) / DAY,
            death <= data_end,
        )

    @property
    def span_days(self) -> np.ndarray:
        return self.waited_days.sum(axis=1)

    def where(self, rows: np.ndarray) -> "Visits":
        return Visits(*(column[rows] for column in self))


@dataclass(frozen=True)
class DropoutModel:
    """Pareto/NBD (Schmittlein, Morrison and Colombo 1987), with episodes of care. By default, nobody leaves."""

    per_day: float = 0.0  # μ
    visits_per_day: tuple[float, ...] = ()  # h, in each piece
    shapes: tuple[float, ...] = ()  # r, of each frailty
    late_deaths: bool = False  # whether deaths are known after subjects have left

    @classmethod
    def fit(cls, visits: Visits) -> "DropoutModel":
        """By maximum likelihood, on those who did not die."""
        alive = visits.where(~visits.died & (visits.span_days + visits.silent_days > 0))
        if not alive.returns.any():
            return cls()
        # With no floor under the rate of visits, whoever has left could be taken for someone who never comes.
        floor = 1 / max((alive.span_days + alive.silent_days).max(), 1)
        crude = (alive.returns.sum(axis=0) + 1) / (alive.waited_days.sum(axis=0) + 1 / floor)
        pieces = len(crude)

        def model(logs: np.ndarray) -> "DropoutModel":
            values = np.exp(logs).tolist()
            return cls(sum(values[pieces + 2 :]), tuple(values[:pieces]), tuple(values[pieces : pieces + 2]))

        def best(start: list[float]) -> tuple[float, "DropoutModel"]:
            bounds = [(floor, 2)] * pieces + [_SHAPES] * 2 + [(1e-7, 1)]
            found = scipy.optimize.minimize(
                lambda logs: -model(logs)._log_likelihood(alive).mean(),
                np.log(start),
                bounds=np.log(bounds[: len(start)]),
            )
            return -found.fun * len(alive.died), model(found.x.round(2))

        start = [*np.clip(crude, floor, 1), 2, 2]
        without_dropout, _ = best(start)
        with_dropout, fitted = best([*start, 0.5 / (alive.span_days + alive.silent_days).mean()])
        return cls() if with_dropout - without_dropout < _LEAST_GAIN else fitted._with_deaths(visits)

    def drawn(self, visits: Visits, subject_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The days of each silence that were observed, and the probability that all of them were.

        The draw depends on the subject's id, so it is the same each time.
        """
        if not self.per_day:
            return visits.silent_days, np.ones(len(subject_ids))
        days, left, presence = self._posterior(visits)
        draw = keyed_uniform(subject_ids, 3)
        is_there = draw >= 1 - presence
        if not self.late_deaths:  # a death is then a sign of having been there
            is_there = np.where(visits.died, self._quiet(visits) >= _UNLIKELY, is_there)
        draw = np.where(draw < 1 - presence, draw, draw * (1 - presence))
        through = np.cumsum(left, axis=0)
        step = np.minimum((through < draw).sum(axis=0), len(left) - 1)
        subject = np.arange(len(step))
        share = 1 - (through[step, subject] - draw) / np.maximum(left[step, subject], 1e-300)
        drawn = days[step, subject] + np.clip(share, 0, 1) * np.diff(days, axis=0)[step, subject]
        return np.where(is_there, visits.silent_days, drawn), presence

    def _with_deaths(self, visits: Visits) -> "DropoutModel":
        """Finds whether deaths are known after subjects have left. They then count only as far as they were there."""
        if not (deaths := np.count_nonzero(visits.died)):
            return self
        # Either sign will do: many deaths after unlikely silences, or a better fit of a constant hazard of death.
        late = np.count_nonzero(visits.died & (self._quiet(visits) < _UNLIKELY))
        are_many = special.bdtrc(late - 1, deaths, _USUAL_LATE_SHARE) < 0.01
        days, left, presence = self._posterior(visits)
        mean_days = (left * (days[1:] + days[:-1]) / 2).sum(axis=0) + presence * visits.silent_days
        whole = (visits.span_days + visits.silent_days).sum()
        there = (visits.span_days + np.where(visits.died, visits.silent_days, mean_days)).sum()
        gain = -np.log(np.maximum(presence[visits.died], 1e-3)).sum() - deaths * np.log(whole / there)
        return replace(self, late_deaths=bool(are_many or gain >= _LEAST_GAIN))

    def _log_quiet(self, visits: Visits, days: np.ndarray) -> np.ndarray:
        hazards = np.array(self.visits_per_day)[:, None] * _PARTS
        further = exposure_days(days, _PIECE_STARTS_DAYS) @ hazards
        shape = self.shapes + visits.returns @ _PARTS
        terms = shape * np.log1p(further / (self.shapes + visits.waited_days @ hazards))
        return -(terms[..., 0] + terms[..., 1])

    def _quiet(self, visits: Visits) -> np.ndarray:
        return np.exp(self._log_quiet(visits, visits.silent_days))

    def _fates(self, visits: Visits) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Days into each silence, as [grid, subjects]; the weight of leaving between them; and that of staying."""
        points = np.searchsorted(_GRID_DAYS, visits.silent_days.max(initial=0)) + 2
        days = np.minimum(_GRID_DAYS[:points, None], visits.silent_days)
        log_there = self._log_quiet(visits, days) - self.per_day * days
        there = np.exp(log_there)
        left = self.per_day * np.diff(days, axis=0) * there[:-1] * special.exprel(np.diff(log_there, axis=0))
        return days, left, there[-1]

    def _posterior(self, visits: Visits) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`_fates`, as probabilities."""
        days, left, stayed = self._fates(visits)
        total = left.sum(axis=0) + stayed
        return days, left / total, stayed / total

    def _log_likelihood(self, visits: Visits) -> np.ndarray:
        rates = np.array(self.visits_per_day)
        shape = self.shapes + visits.returns @ _PARTS
        of_frailties = special.gammaln(shape) - special.gammaln(self.shapes)
        of_frailties += self.shapes * np.log(self.shapes)
        of_frailties -= shape * np.log(self.shapes + visits.waited_days @ (rates[:, None] * _PARTS))
        of_visits = of_frailties.sum(axis=1) + visits.returns @ np.log(rates)
        if not self.per_day:
            return of_visits + self._log_quiet(visits, visits.silent_days)
        _, left, stayed = self._fates(visits)
        return of_visits - self.per_day * visits.span_days + np.log(left.sum(axis=0) + stayed + 1e-300)
