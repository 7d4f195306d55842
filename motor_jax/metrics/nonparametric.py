"""The Kaplan-Meier and Aalen-Johansen estimates, from the weight of the rows that end at each distinct time.

Times rise along the last axis. An estimate has one more entry than there are times: entry i is its value just before
time i, and the last is its value after them all.
"""

import numpy as np


def ratio(numerator: np.ndarray | float, denominator: np.ndarray) -> np.ndarray:
    """The quotient, or 0 where the denominator is 0."""
    return np.divide(numerator, denominator, out=np.zeros(denominator.shape), where=denominator > 1e-12)


def risk_sets(ending: np.ndarray) -> np.ndarray:
    """The weight at risk at each time: that of the rows which end then or later."""
    return ending[..., ::-1].cumsum(axis=-1)[..., ::-1]


def kaplan_meier(events: np.ndarray, at_risk: np.ndarray) -> np.ndarray:
    """S = Π (1 − events / at risk)."""
    survival = np.ones((*at_risk.shape[:-1], at_risk.shape[-1] + 1))
    (1 - ratio(events, at_risk)).cumprod(axis=-1, out=survival[..., 1:])
    return survival


def censoring_survival(censored: np.ndarray, events: np.ndarray, at_risk: np.ndarray) -> np.ndarray:
    """G, the probability of not yet being censored. At a tie the events come first, and so escape censoring."""
    return kaplan_meier(censored, at_risk - events)


def cumulative_incidence(cases: np.ndarray, competing: np.ndarray, at_risk: np.ndarray) -> np.ndarray:
    """F = Σ S(t−) · cases / at risk, with S surviving both kinds of event (Aalen and Johansen)."""
    incidence = kaplan_meier(cases + competing, at_risk)
    incidence[..., 1:] = (incidence[..., :-1] * ratio(cases, at_risk)).cumsum(axis=-1)
    incidence[..., 0] = 0
    return incidence


def incidence_by(
    observed: np.ndarray,
    days: np.ndarray,
    by_days: np.ndarray,
    competing: np.ndarray | None,
    weight: np.ndarray,
) -> np.ndarray:
    """F at each of `by_days`, from one row for each subject or prediction time."""
    times, time = np.unique(days, return_inverse=True)
    cases = np.bincount(time, weight * observed)
    deaths = np.zeros(len(times)) if competing is None else np.bincount(time, weight * competing)
    incidence = cumulative_incidence(cases, deaths, risk_sets(np.bincount(time, weight)))
    return incidence[np.searchsorted(times, by_days, "right")]
