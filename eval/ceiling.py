"""The best that the simulated records allow: a Bayesian filter that is given the simulator's own parameters.

    motor study paper DATA OUT --studies methods
    python -m eval.ceiling DATA OUT

It tracks each subject's hidden state from the events up to the prediction time, and so learns nothing and sees no
future. The posterior is approximated by a Gaussian in each quarter. DATA must have no drift, and be of the first site.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from motor_jax.io.outputs import new_file
from motor_jax.predictions.curves import KEYS, Curves
from motor_jax.predictions.file import predictions_table
from motor_jax.records import meds
from motor_jax.simulation import simulator as sim
from motor_jax.studies.paper.experiment import Experiment
from motor_jax.studies.paper.results import Claim, Result, by_task
from motor_jax.studies.paper.scores import best, gain, resampled

_SYSTEMS = len(sim.SYSTEMS)
_CAUSES = [*sim.OUTCOMES.values(), sim.DEATH]
_NEWTON_STEPS = 4
_ONE = np.eye(_SYSTEMS)
_QUARTER_YEARS = sim.QUARTER_DAYS / 365.25

# What is tracked: each system's trait, then its drift, then the habit of visiting.
STATE = np.hstack([_ONE, _ONE, np.zeros((_SYSTEMS, 1))])
_IS_DRIFT = np.repeat([False, True, False], [_SYSTEMS, _SYSTEMS, 1])
_PRIOR = np.diag(np.repeat([sim.SYSTEM_TRAIT, sim.DRIFT, sim.HABIT], [_SYSTEMS, _SYSTEMS, 1]) ** 2)
_PRIOR[:_SYSTEMS, :_SYSTEMS] += sim.SHARED_TRAIT**2

# What is counted: categories of diagnosis, tests, clinic visits and stays, and the outcomes with death.
_FOUND, _TESTED, _VISITED, _ENDED = np.split(
    np.arange(len(sim.DRUGS) + len(sim.TESTS) + 2 + len(_CAUSES)),
    np.cumsum([len(sim.DRUGS), len(sim.TESTS), 2]),
)
_MEASURES = np.repeat(_ONE, len(sim.TESTS) // _SYSTEMS, axis=0)
_SLOPES = np.vstack(
    [
        sim.CATEGORY_SLOPES,
        sim.TEST_SLOPE * _MEASURES,
        np.outer([sim.VISIT_SLOPE, sim.VISIT_SLOPE + sim.STAY_SLOPE], np.full(_SYSTEMS, 1 / _SYSTEMS)),
        [cause.slopes for cause in _CAUSES],
    ]
)
_KINDS = {
    **dict(zip(sim.DIAGNOSES, np.repeat(_FOUND, len(sim.DIAGNOSES) // len(_FOUND)), strict=True)),
    **dict(zip([*sim.TESTS, "VISIT/CLINIC", meds.ADMISSION], [*_TESTED, *_VISITED], strict=True)),
    **{f"ICD10CM/{code}": kind for kind, cause in zip(_ENDED, _CAUSES, strict=True) for code in cause.codes},
}


class Belief(NamedTuple):
    mean: np.ndarray  # [rows, tracked], at the prediction time, without ageing
    covariance: np.ndarray
    decades: np.ndarray  # past 55
    female: np.ndarray

    def curves(self, outcome: sim.Outcome) -> Curves:
        quarters = np.arange(0.0, sim.QUARTERS, 2)
        hazards = []
        for quarter in quarters + 1:
            slopes = outcome.slopes @ STATE * np.where(_IS_DRIFT, sim.MEMORY**quarter, 1)
            decades = self.decades + quarter * _QUARTER_YEARS / 10
            log_ratio = self.mean @ slopes + self.covariance @ slopes @ slopes / 2
            log_ratio += sim.AGEING * outcome.slopes.sum() * decades
            hazards.append(_yearly(outcome, decades, self.female) / 365.25 * np.exp(log_ratio))
        return Curves(quarters * sim.QUARTER_DAYS, np.stack(hazards, axis=1))


def _yearly(cause: sim.Outcome, decades: np.ndarray, female: np.ndarray) -> np.ndarray:
    return cause.yearly_rate * np.exp(cause.per_decade * decades + cause.if_female * female)


def believe(events: pl.DataFrame, keys: pl.DataFrame) -> Belief:
    code = pl.col("code")
    time = pl.col("time")
    entry = time.filter(code == meds.ENTRY).first()

    def days(length: pl.Expr) -> pl.Expr:
        return length.dt.total_minutes() / 1_440

    joined = keys.with_row_index("row").join(events, "subject_id")
    now, age_days, female = (
        joined.group_by("row")
        .agg(
            days(pl.first("prediction_time") - entry),
            days(entry - time.min()).alias("age"),
            (code == "SEX/F").any(),
        )
        .sort("row")
        .to_numpy()[:, 1:]
        .T
    )
    row, kind, quarter, value = (
        column.to_numpy()
        for column in joined.with_columns(quarter=days(time - entry.over("row")) // sim.QUARTER_DAYS)
        .filter(code.is_in(list(_KINDS)), time <= pl.col("prediction_time"))
        .select("row", code.replace_strict(_KINDS), "quarter", "numeric_value")
    )
    mean = np.zeros((len(keys), len(_PRIOR)))
    covariance = np.tile(_PRIOR, (len(keys), 1, 1))
    kept = np.where(_IS_DRIFT, sim.MEMORY, 1)
    spared = np.ones((len(keys), len(_CAUSES)))
    for number in range(int(now.max() // sim.QUARTER_DAYS) + 1):
        counts = np.zeros((len(keys), len(_SLOPES)))
        readings = np.zeros((len(keys), len(_TESTED)))
        np.add.at(counts, (row[quarter == number], kind[quarter == number]), 1)
        tests = (quarter == number) & np.isin(kind, _TESTED)
        test = kind[tests] - _TESTED[0]
        signal = sim.TEST_SIGNS[test] * np.log(value[tests] / sim.TEST_MEDIANS[test]) / sim.TEST_SPREAD
        np.add.at(readings, (row[tests], test), signal)

        at = np.flatnonzero(now > number * sim.QUARTER_DAYS)
        years = np.minimum(now[at] / 365.25 - number * _QUARTER_YEARS, _QUARTER_YEARS)[:, None]
        decades = (age_days[at] / 365.25 + number * _QUARTER_YEARS - 55) / 10
        visits = counts[at][:, _VISITED]
        rates = np.hstack(
            [
                np.outer(visits @ [1, sim.FOUND_IN_A_STAY], sim.CATEGORY_RATES),
                np.outer(visits.sum(axis=1), np.full(len(_TESTED), sim.TEST_PROBABILITY)),
                sim.VISITS_A_YEAR * years * [1 - sim.STAY_PROBABILITY, sim.STAY_PROBABILITY],
                years * spared[at] * np.stack([_yearly(cause, decades, female[at]) for cause in _CAUSES], 1),
            ]
        )
        spared -= counts[:, _ENDED]
        prior = covariance[at] * np.outer(kept, kept) + np.diag((1 - kept**2) * sim.DRIFT**2)
        mean[at], covariance[at] = _update(
            mean[at] * kept, prior, sim.AGEING * decades[:, None], rates, counts[at], readings[at]
        )
    return Belief(mean, covariance, ((age_days + now) / 365.25 - 55) / 10, female)


def _update(
    start: np.ndarray,
    covariance: np.ndarray,
    aged: np.ndarray,
    rates: np.ndarray,
    counts: np.ndarray,
    readings: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The Gaussian nearest to the posterior. `rates` are the counts expected with every system at 0."""
    slopes = _SLOPES @ STATE
    measures = _MEASURES @ STATE
    slopes[_VISITED, -1] = 1
    by_count, by_test = (
        np.einsum("ki,kj->kij", vectors, vectors).reshape(len(vectors), -1) for vectors in (slopes, measures)
    )
    mean = start
    precision = np.linalg.inv(covariance)
    tests = counts[:, _TESTED]
    visits = np.maximum(counts[:, _VISITED].sum(axis=1, keepdims=True), 1)
    for _ in range(_NEWTON_STEPS):
        spread = covariance.reshape(len(mean), -1) @ by_count.T
        expected = rates * np.exp(mean @ slopes.T + aged * _SLOPES.sum(axis=1) + spread / 2)
        expected[:, _FOUND] /= 1 + expected[:, _FOUND] / visits / 2  # a visit finds each at most once
        gradient = (counts - expected) @ slopes + (readings - tests * (mean @ measures.T + aged)) @ measures
        gradient -= np.einsum("rij,rj->ri", precision, mean - start)
        covariance = np.linalg.inv(
            precision + (expected @ by_count + tests @ by_test).reshape(precision.shape)
        )
        mean = mean + np.einsum("rij,rj->ri", covariance, gradient)
    return mean, covariance


def study(experiment: Experiment) -> Result:
    labels = experiment.labels()
    scores = experiment.scores(experiment.suited_methods)
    paths = {task: experiment.work / "ceiling" / f"{task}.parquet" for task in labels}
    if not all(path.exists() for path in paths.values()):
        rows = {
            task: experiment.rows(path).filter(split="held_out").select(KEYS) for task, path in labels.items()
        }
        keys = pl.concat(rows.values()).unique().sort(KEYS)
        belief = believe(meds.read_events(experiment.data), keys)
        for task, path in paths.items():
            with new_file(path, True) as scratch:
                table = predictions_table(keys, belief.curves(sim.OUTCOMES[task]))
                table.join(rows[task], KEYS, "semi").write_parquet(scratch)
    baseline = best(scores, experiment.baselines)
    ceiling = resampled(labels, paths, experiment.bootstraps)
    return Result(
        [Claim(f"The filter over {baseline}", "+4.6%", str(gain(ceiling, scores[baseline])))],
        [
            by_task(
                experiment.metric,
                list(labels),
                {"filter": ceiling, "probe": scores["probe"], baseline: scores[baseline]},
            )
        ],
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--bootstraps", type=int, default=1_000)
    experiment = Experiment(**vars(parser.parse_args()))
    result = study(experiment)
    result.write(experiment.results, "ceiling", "The best that the records allow")
    print(
        (experiment.results / "ceiling.md").read_text("utf-8"),
        *(f"{c.what}: {c.here}" for c in result.claims),
        sep="\n",
    )
