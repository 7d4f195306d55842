"""Simulated records with a known truth, in which care is uneven. Days count from the start of 2020."""

from typing import NamedTuple

import numpy as np
import polars as pl

YEAR = 365.25
DAYS = 2_190  # until the export

_DAY_ZERO = np.datetime64("2020-01-01", "us")


class Simulated(NamedTuple):
    events: pl.DataFrame  # as the export has them
    outcome_day: np.ndarray  # of each subject, even if it is later
    leaving_day: np.ndarray

    def risk_after_export(self, days: float) -> float:
        """The share of those still free of the outcome who then have it within so many days."""
        return float(np.mean(self.outcome_day[self.outcome_day > DAYS] <= DAYS + days))


def rows(
    subject: np.ndarray, day: np.ndarray, code: str | np.ndarray, value: float | np.ndarray = np.nan
) -> pl.DataFrame:
    table = pl.DataFrame({"subject_id": subject, "time": _times(day), "code": code, "numeric_value": value})
    return table.cast({"numeric_value": pl.Float32}).fill_nan(None)


def flares(subjects: int, seed: int = 0) -> Simulated:
    """Flares of 30 days, about one a year, bring twenty times the visits and twenty times the hazard of OUTCOME."""
    rng = np.random.default_rng(seed)
    entry = rng.uniform(0, 2 * YEAR, subjects)
    later = np.full(subjects, DAYS + 400.0)
    ill, onset = _poisson(rng, entry, later, 1 / YEAR)
    flare, day = _poisson(rng, onset, onset + 30, 38 / YEAR)
    parts = _visits(rng, *_poisson(rng, entry, later, 2 / YEAR), 0) + _visits(rng, ill[flare], day, 2)
    outcome = entry + rng.exponential(YEAR / 0.03, subjects)
    flare, day = _poisson(rng, onset, onset + 30, 0.57 / YEAR)
    np.minimum.at(outcome, ill[flare], day)
    parts.append(rows(np.arange(subjects), np.minimum(outcome, later), "OUTCOME"))
    end = np.full(subjects, DAYS - 0.001)
    return Simulated(_export(rng, parts, entry, end, is_stated=True), outcome, np.full(subjects, np.inf))


def episodes(
    subjects: int,
    days: int = DAYS,
    seed: int = 0,
    leaving_a_year: float = 0.0,
    a_year: float = 1.0,
    visits: float = 5.5,
    lasting: float = 60,
    shape: float | None = None,
) -> Simulated:
    """Care comes in episodes of so many `visits`, and nobody's end is stated. OUTCOME's hazard is 0.08 a year for all.

    With a `shape`, each subject's rate of episodes is drawn from that gamma distribution.
    """
    rng = np.random.default_rng(seed)
    entry = rng.uniform(0, 2 * YEAR, subjects)
    leaves = entry + rng.exponential(YEAR / (leaving_a_year or 1e-9), subjects)
    end = np.minimum(leaves, days)
    frailty = 1 if shape is None else rng.gamma(shape, 1 / shape, subjects)
    who, start = _poisson(rng, entry, end, frailty * a_year / YEAR)
    episode, day = _poisson(rng, start, start + lasting, (visits - 1) / lasting)
    parts = _visits(rng, who, start, 0) + _visits(rng, who[episode], day, 0)
    outcome = entry + rng.exponential(YEAR / 0.08, subjects)
    parts.append(rows(np.arange(subjects), np.minimum(outcome, days + 1), "OUTCOME"))
    return Simulated(_export(rng, parts, entry, end, is_stated=False), outcome, leaves)


def _times(day: np.ndarray) -> np.ndarray:
    return _DAY_ZERO + (day * 86_400e6).astype("timedelta64[us]")


def _poisson(
    rng: np.random.Generator, start: np.ndarray, stop: np.ndarray, per_day: float | np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The span and the day of each event of a Poisson process within each span."""
    span = np.repeat(np.arange(len(start)), rng.poisson(per_day * np.maximum(stop - start, 0)))
    return span, rng.uniform(start[span], stop[span])


def _visits(
    rng: np.random.Generator, subject: np.ndarray, day: np.ndarray, level: float
) -> list[pl.DataFrame]:
    measured = rng.random(len(day)) < 0.5
    diagnosed = rng.random(len(day)) < 0.4
    values = rng.normal(level, 1, len(day))[measured].round(1)
    diagnoses = np.char.add("DX/", rng.integers(6, size=diagnosed.sum()).astype(str))
    return [
        rows(subject, day, "VISIT"),
        rows(subject[measured], day[measured], "LAB/crp", values),
        rows(subject[diagnosed], day[diagnosed], diagnoses),
    ]


def _export(
    rng: np.random.Generator, parts: list[pl.DataFrame], entry: np.ndarray, end: np.ndarray, is_stated: bool
) -> pl.DataFrame:
    everyone = np.arange(len(entry))
    events = pl.concat([*parts, rows(everyone, entry, "VISIT")])
    events = events.filter(events["time"].to_numpy() <= _times(end)[events["subject_id"].to_numpy()])
    framing = [rows(everyone, entry - rng.uniform(30, 80, len(entry)) * YEAR, "MEDS_BIRTH")]
    if is_stated:
        framing += [rows(everyone, entry, "OBSERVATION_START"), rows(everyone, end, "OBSERVATION_END")]
    return pl.concat([events, *framing]).sort("subject_id", "time")
