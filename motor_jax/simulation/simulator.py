"""Simulated health records whose true hazards are known, for tests and the demo.

Each subject has a hidden state in eight organ systems: a lifelong trait, ageing, and a drift that
moves every quarter. The state sets the rates of visits, diagnoses, the six outcomes and death, and
the values of lab tests. Drugs follow diagnoses. Leaving observation is independent of all of it.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from motor_jax.predictions.curves import Curves
from motor_jax.records import meds
from motor_jax.records.clock import DAY, MINUTE

SYSTEMS = ("HEART", "VESSELS", "METABOLISM", "LIVER", "IMMUNITY", "GUT", "KIDNEY", "LUNG")
QUARTER_DAYS = 91
QUARTERS = 48
_YEARS_PER_QUARTER = QUARTER_DAYS / 365.25
_CATEGORIES = 5  # per system
_LEAVES = 4  # per category
_LABS = 2  # per system


class Outcome(NamedTuple):
    codes: tuple[str, ...]
    yearly_rate: float  # at age 55 with every system at 0
    log_ratios: dict[str, float]  # per unit of a system's state
    per_decade: float
    if_female: float

    @property
    def slopes(self) -> np.ndarray:
        return np.array([self.log_ratios.get(system, 0) for system in SYSTEMS])


# Rates are several times real ones, so that a few thousand subjects give enough cases to score.
OUTCOMES = {
    "celiac_disease": Outcome(("K90.0",), 0.012, {"GUT": 0.8, "IMMUNITY": 0.4}, -0.1, 0.4),
    "heart_attack": Outcome(("I21.0", "I21.4"), 0.025, {"HEART": 0.7, "METABOLISM": 0.4}, 0.2, -0.4),
    "lupus": Outcome(("M32.1", "M32.9"), 0.006, {"IMMUNITY": 0.9, "KIDNEY": 0.3}, -0.2, 1.0),
    "nafld": Outcome(("K76.0",), 0.030, {"LIVER": 0.7, "METABOLISM": 0.5}, 0.0, -0.1),
    "pancreatic_cancer": Outcome(("C25.0", "C25.9"), 0.009, {"GUT": 0.5, "METABOLISM": 0.4}, 0.3, -0.2),
    "stroke": Outcome(("I63.4", "I63.9"), 0.020, {"VESSELS": 0.8, "HEART": 0.3}, 0.3, -0.1),
}
DEATH = Outcome((), 0.006, dict.fromkeys(SYSTEMS, 0.12), 0.7, -0.3)

DIAGNOSES = [f"DX/{s}.{c}.{leaf}" for s in SYSTEMS for c in range(_CATEGORIES) for leaf in range(_LEAVES)]
DRUGS = [f"RX/{s}.{c}" for s in SYSTEMS for c in range(_CATEGORIES)]
TESTS = [f"LAB/{s}.{test}" for s in SYSTEMS for test in range(_LABS)]

# Standard deviations: of the trait that all systems share, that of each, the drift, and the habit of visiting.
SHARED_TRAIT = 0.45
SYSTEM_TRAIT = 0.7
DRIFT = 0.55
HABIT = 0.4
MEMORY = np.exp(-_YEARS_PER_QUARTER / 4)  # of the drift, over a quarter
AGEING = 0.15  # per decade
# Slopes are by the mean state.
VISITS_A_YEAR = 1.6
VISIT_SLOPE = 0.4
STAY_PROBABILITY = 0.04
STAY_SLOPE = 0.5
TEST_PROBABILITY = 0.08
TEST_SLOPE = 0.25
TEST_SPREAD = 0.2
FOUND_IN_A_STAY = 3
TEST_SIGNS = np.resize([1, -1], len(TESTS))
TEST_MEDIANS = 10 * np.arange(1, len(TESTS) + 1)

# Later categories of diagnosis are rarer and more telling, and each leans on one other system too.
_SYSTEM, _CATEGORY = np.divmod(np.arange(len(DRUGS)), _CATEGORIES)
_ONE = np.eye(len(SYSTEMS))
CATEGORY_RATES = 0.07 / (1 + _CATEGORY) ** 1.5
_OTHER_SYSTEM = (_SYSTEM + 1 + _CATEGORY) % len(SYSTEMS)
CATEGORY_SLOPES = (0.3 + 0.2 * _CATEGORY)[:, None] * _ONE[_SYSTEM] + 0.2 * _ONE[_OTHER_SYSTEM]


def code_table(used: Iterable[str]) -> pl.DataFrame:
    """Every code with its description and its parent, which is the code up to its last dot."""
    codes = {*used, *(f"ICD10CM/{c}" for o in OUTCOMES.values() for c in o.codes)}
    codes |= {code.rsplit(".", depth)[0] for code in codes for depth in (1, 2)}
    rows = [
        (code, f"Simulated {code}", [code.rsplit(".", 1)[0]] if "." in code else []) for code in sorted(codes)
    ]
    return pl.DataFrame(rows, pl.Schema(meds.CODES_SCHEMA), orient="row")


@dataclass(frozen=True)
class Population:
    """The hidden traits of some subjects. Days count from each subject's entry."""

    subject_ids: np.ndarray
    entry: np.ndarray  # midnight of the first day
    age_years: np.ndarray  # at entry
    female: np.ndarray
    state: np.ndarray  # [subjects, QUARTERS, systems]

    @classmethod
    def draw(cls, subject_ids: np.ndarray, rng: np.random.Generator) -> "Population":
        size = len(subject_ids)
        age_years = rng.uniform(25, 80, size)
        trait = SHARED_TRAIT * rng.normal(size=(size, 1)) + SYSTEM_TRAIT * rng.normal(
            size=(size, len(SYSTEMS))
        )
        drift = DRIFT * rng.normal(size=(size, QUARTERS, len(SYSTEMS)))
        for quarter in range(1, QUARTERS):
            drift[:, quarter] = MEMORY * drift[:, quarter - 1] + np.sqrt(1 - MEMORY**2) * drift[:, quarter]
        return cls(
            subject_ids=subject_ids,
            entry=rng.integers(12_784, 15_706, size) * DAY,  # 2005 to 2012
            age_years=age_years,
            female=rng.random(size) < 0.5,
            state=trait[:, None] + drift + AGEING * _decades_past_55(age_years)[..., None],
        )

    def hazards_per_day(self, outcome: Outcome) -> np.ndarray:
        """[subjects, QUARTERS]"""
        log_ratio = (
            self.state @ outcome.slopes
            + outcome.per_decade * _decades_past_55(self.age_years)
            + outcome.if_female * self.female[:, None]
        )
        return outcome.yearly_rate / 365.25 * np.exp(log_ratio)

    def true_curves(self, outcome: Outcome, subject_ids: np.ndarray, times: np.ndarray) -> Curves:
        """The hazard that each subject really had, averaged over each quarter after `times`.

        It knows the hidden state and how it will drift, so no model can expect to reach it.
        """
        subject = np.searchsorted(self.subject_ids, subject_ids)
        starts = np.arange(QUARTERS + 1.0) * QUARTER_DAYS
        lifelong = Curves(starts[:-1], self.hazards_per_day(outcome)[subject])
        now = (times - self.entry[subject]) / DAY
        cumulative = np.stack([lifelong.cumulative_hazard(now + start) for start in starts], axis=1)
        return Curves(starts[:-1], np.diff(cumulative) / QUARTER_DAYS)

    def events(self, rng: np.random.Generator) -> pl.DataFrame:
        """The subjects' records, as MEDS rows."""
        everyone = np.arange(len(self.subject_ids))
        stays_for = 400 + rng.exponential(3_500, len(everyone))
        leaves = np.floor(np.minimum(stays_for, QUARTERS * QUARTER_DAYS - 1))
        dies = self._first_day(DEATH, rng)
        parts = [
            self._rows(everyone, None, np.where(self.female, "SEX/F", "SEX/M")),
            self._rows(everyone, -np.round(self.age_years * 365.25), meds.BIRTH),
            self._rows(everyone, np.zeros(len(everyone)), meds.ENTRY),
            self._rows(everyone, np.minimum(leaves, np.floor(dies)), meds.EXIT),
            self._rows(everyone[dies < leaves + 1], np.floor(dies[dies < leaves + 1]), meds.DEATH),
        ]
        last_day = np.minimum(leaves + 1, dies)
        for outcome in OUTCOMES.values():
            day = self._first_day(outcome, rng)
            cases = np.flatnonzero(day < last_day)
            codes = rng.choice([f"ICD10CM/{code}" for code in outcome.codes], len(cases))
            parts.append(self._rows(cases, day[cases], codes))
        return pl.concat([*parts, *self._visits(last_day, rng)])

    def _first_day(self, outcome: Outcome, rng: np.random.Generator) -> np.ndarray:
        """Where the cumulative hazard first passes an exponential draw; infinite if it never does."""
        hazards = self.hazards_per_day(outcome)
        left = rng.exponential(size=(len(hazards), 1)) - QUARTER_DAYS * (np.cumsum(hazards, axis=1) - hazards)
        days = np.clip(left / hazards, 0, QUARTER_DAYS)
        return np.where(days[:, -1] < QUARTER_DAYS, days.sum(axis=1), np.inf)

    def _visits(self, last_day: np.ndarray, rng: np.random.Generator) -> list[pl.DataFrame]:
        habit = HABIT * rng.normal(size=(len(last_day), 1))
        log_ratio = habit + VISIT_SLOPE * self.state.mean(axis=2)
        visits = rng.poisson(VISITS_A_YEAR * _YEARS_PER_QUARTER * np.exp(log_ratio))
        subject, quarter = np.divmod(np.repeat(np.arange(visits.size), visits.ravel()), QUARTERS)
        day = quarter * QUARTER_DAYS + rng.integers(QUARTER_DAYS, size=len(subject))
        day = day + rng.uniform(8, 18, len(day)) / 24
        seen = day < last_day[subject]
        state = self.state[subject[seen], quarter[seen]]
        day = day[seen]
        subject = subject[seen]

        stay = rng.random(len(day)) < STAY_PROBABILITY * np.exp(STAY_SLOPE * state.mean(axis=1))
        discharge = np.minimum(day + rng.uniform(1, 7, len(day)), last_day[subject] - 0.001)
        parts = [
            self._rows(subject, day, np.where(stay, "HOSPITAL_ADMISSION", "VISIT/CLINIC")),
            self._rows(subject[stay], np.maximum(discharge, day)[stay], "HOSPITAL_DISCHARGE"),
        ]

        rate = CATEGORY_RATES * np.exp(state @ CATEGORY_SLOPES.T)
        rate *= np.where(stay, FOUND_IN_A_STAY, 1)[:, None]
        visit, found = np.nonzero(rng.random(rate.shape) < -np.expm1(-rate))
        leaf = rng.choice(_LEAVES, len(visit), p=[0.5, 0.25, 0.15, 0.1])
        coded = np.where(stay, np.maximum(discharge, day), np.floor(day))[visit]  # clinics give a date only
        parts.append(self._rows(subject[visit], coded, np.array(DIAGNOSES)[found * _LEAVES + leaf]))
        treated = rng.random(len(visit)) < 0.35
        parts.append(self._rows(subject[visit][treated], coded[treated], np.array(DRUGS)[found[treated]]))

        measured = np.repeat(state, _LABS, axis=1)
        visit, test = np.nonzero(
            rng.random(measured.shape) < TEST_PROBABILITY * np.exp(TEST_SLOPE * measured)
        )
        signal = TEST_SIGNS[test] * measured[visit, test] + rng.normal(size=len(test))
        values = np.round(TEST_MEDIANS[test] * np.exp(TEST_SPREAD * signal), 1)
        return [*parts, self._rows(subject[visit], day[visit], np.array(TESTS)[test], values)]

    def _rows(
        self,
        subject: np.ndarray,
        day: np.ndarray | None,
        code: np.ndarray | str,
        value: np.ndarray | None = None,
    ) -> pl.DataFrame:
        time = None if day is None else self.entry[subject] + (day * 1_440).astype(np.int64) * MINUTE
        return pl.DataFrame(
            {"subject_id": self.subject_ids[subject], "time": time, "code": code, "numeric_value": value}
        ).cast({"time": pl.Datetime("us"), "code": pl.String, "numeric_value": pl.Float32})


def _decades_past_55(age_at_entry: np.ndarray) -> np.ndarray:
    """[subjects, QUARTERS]"""
    return (age_at_entry[:, None] + _YEARS_PER_QUARTER * np.arange(QUARTERS) - 55) / 10
