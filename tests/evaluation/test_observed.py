import numpy as np
from numpy.testing import assert_allclose
from sksurv.nonparametric import cumulative_incidence_competing_risks

from motor_jax.evaluation.observed import aalen_johansen
from motor_jax.predictions.curves import Curves
from motor_jax.simulation.simulator import DEATH, OUTCOMES, Population
from tests.builders import labels_of


def test_aalen_johansen_is_scikit_survivals_on_repeated_rows():
    rng = np.random.default_rng(0)
    days = rng.integers(1, 30, 300)
    cause = rng.integers(0, 3, 300)
    weight = rng.integers(1, 4, 300)
    times, theirs = cumulative_incidence_competing_risks(cause.repeat(weight), days.repeat(weight))
    labels = labels_of(days=days, observed=cause == 1, competing=cause == 2, weight=weight)
    assert_allclose(aalen_johansen(labels, times, competing=True), theirs[1])


def test_the_closed_form_is_the_incidence_of_draws_from_the_same_hazards():
    rng = np.random.default_rng(0)
    starts = np.array([0.0, 100])
    curves = Curves(starts, np.array([[0.004, 0.001]]), np.array([[0.001, 0.008]]))
    event, death = (
        np.where(
            (draw := rng.exponential(size=200_000)) < 100 * early,
            draw / early,
            100 + (draw - 100 * early) / late,
        )
        for early, late in (curves.hazards_per_day[0], curves.competing_hazards_per_day[0])
    )
    for days in (50, 100, 400):
        assert_allclose(curves.absolute_risk(days), np.mean(event < np.minimum(death, days)), atol=0.003)
    assert curves.risk(400) > curves.absolute_risk(400) + 0.1


def test_the_simulators_true_hazards_give_the_incidence_in_its_records():
    rng = np.random.default_rng(0)
    cohort = Population.draw(np.arange(8_000), rng)
    outcome, death = (
        cohort.true_curves(own, cohort.subject_ids, cohort.entry) for own in (OUTCOMES["stroke"], DEATH)
    )
    events = cohort.events(rng)

    def first_day(code):
        own = events.filter(events["code"].str.starts_with(code))
        days = np.full(8_000, np.inf)
        subject = own["subject_id"].to_numpy()
        days[subject] = (own["time"].to_numpy().astype(int) - cohort.entry[subject]) / 86_400e6
        return days

    stroke = first_day("ICD10CM/I63")
    died = first_day("MEDS_DEATH") + 1
    left = first_day("OBSERVATION_END") + 1
    labels = labels_of(
        days=np.minimum(stroke, left) + 1e-3,
        observed=stroke < left,
        competing=(died <= left) & (stroke >= left),
    )
    observed = aalen_johansen(labels, np.array([4_000.0]), competing=True)[0]
    assert abs(outcome.with_competing(death).absolute_risk(4_000).mean() - observed) < 0.012
    assert outcome.risk(4_000).mean() > observed + 0.015
