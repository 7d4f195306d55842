"""Observed outcomes, and the Kaplan-Meier estimates that follow from them."""

from functools import cached_property

import numpy as np

from motor_jax.metrics.nonparametric import censoring_survival, kaplan_meier, risk_sets
from motor_jax.predictions.curves import weighted_quantile
from motor_jax.ragged import firsts


class Outcomes:
    """Rows from the latest to the earliest, and at one time the censored before the events.

    So the rows that an event is compared with are a prefix. `order` gives each row's index in the input.
    The three times that metrics are taken at are fixed here, and no resample moves them. A subgroup takes
    those of the `whole`, so that its figures can be compared with any other's.
    """

    early_days: float
    median_days: float
    tau_days: float

    def __init__(
        self, days: np.ndarray, observed: np.ndarray, weight: np.ndarray, whole: "Outcomes | None" = None
    ) -> None:
        self.order = np.lexsort((observed, -days))
        self.days = days[self.order]
        self.observed = observed[self.order]
        self.weight = weight[self.order] / min(1, weight.min())  # a row is at least one copy of itself
        self.events = np.flatnonzero(self.observed)
        self.early_days, self.median_days, self.tau_days = weighted_quantile(
            self.days[self.events], self.weight[self.events], np.array([0.1, 0.5, 0.9])
        )
        if whole is not None:
            self.early_days = whole.early_days
            self.median_days = whole.median_days
            self.tau_days = whole.tau_days
        new_time = firsts(self.days)
        self.times = self.days[new_time][::-1]  # the distinct ones, rising
        self.time_of = len(self.times) - np.cumsum(new_time)
        first_event = firsts(self.time_of[self.events])
        # For each event, the length of that prefix.
        self.compared_with = self.events[first_event][np.cumsum(first_event) - 1]
        deciles = weighted_quantile(self.days[self.events], self.weight[self.events], np.arange(1, 11) / 10)
        self.decile_edges_days = np.concatenate([[0], deciles])
        self.event_decile = np.searchsorted(deciles[:-1], self.days[self.events])


class Sample:
    """The outcomes under one weighting of their rows."""

    def __init__(self, outcomes: Outcomes, weight: np.ndarray) -> None:
        self.weight = weight
        # For each event: its weight, and that of the rows that it is compared with.
        self.cases = weight.take(outcomes.events)
        self.controls = np.concatenate([[0], np.cumsum(weight)])[outcomes.compared_with]
        # For each of the outcomes' times.
        self._ending = np.bincount(outcomes.time_of, weight)
        self._events = np.bincount(outcomes.time_of.take(outcomes.events), self.cases, len(outcomes.times))
        self.at_risk = risk_sets(self._ending)

    @cached_property
    def survival(self) -> np.ndarray:
        """Ŝ just before each time, and after the last."""
        return kaplan_meier(self._events, self.at_risk)

    @cached_property
    def uncensored(self) -> np.ndarray:
        """Ĝ just before each time, and after the last."""
        return censoring_survival(self._ending - self._events, self._events, self.at_risk)
