"""Each method on features in hand, where the truth is known."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit
from sksurv.metrics import concordance_index_censored

from motor_jax.config.loading import load_config
from motor_jax.methods import method_named
from motor_jax.methods.adaptation.probe import fit_linear
from motor_jax.methods.features.counts import Matrix
from motor_jax.methods.problem import Problem
from tests.builders import labels_of

pytestmark = pytest.mark.usefixtures("_optimised")

SETTINGS = {
    "counts.quantiles": [16],
    "rsf.trees": 20,
    "rsf.node_sizes": [100],
    "networks.learning_rates": [0.001],
    "networks.epochs": 15,
    "probe.quantiles": 8,
    "probe.penalties": 10,
    "trees.rounds": 100,
}
# enough that a curve for each of the 16 kinds of row is within 0.02
ROWS = 24_000
TRAIN_ROWS = 20_000
each_method = pytest.mark.parametrize(
    "method", ["probe", "cox", "rsf", "deepsurv", "deephit", "dsm", "trees"]
)


@cache
def cohort():
    """A Weibull hazard that falls with time, and that two of four features scale."""
    rng = np.random.default_rng(0)
    x = rng.integers(0, 2, (ROWS, 4)).astype(float)
    ratio = np.exp(x @ [1.0, -0.5, 0, 0])
    event = 400 * (rng.exponential(size=ROWS) / ratio) ** (1 / 0.7)
    censoring = rng.uniform(0, 900, ROWS)
    return x, ratio, labels_of(days=np.minimum(event, censoring), observed=event < censoring)


def fitted(method, x, labels, is_train, **settings):
    """A function from features to predictions."""
    problem = Problem(labels, is_train, load_config("tiny", SETTINGS | settings))
    if method == "probe":
        return fit_linear(x, problem, np.tile(np.eye(x.shape[1]), (2, 1, 1)), np.array([0.0, 700])).best
    head = method_named(method).fit.fit_head(Matrix(sparse.csr_array(x), x.shape[1]), problem).best
    return lambda x: head(Matrix(sparse.csr_array(x), x.shape[1]))


@each_method
def test_a_method_recovers_a_known_hazard_that_falls_with_time(method):
    x, ratio, labels = cohort()
    curves = fitted(method, x, labels, np.arange(ROWS) < TRAIN_ROWS)(x)
    for days in (30, 150, 500):  # to ignore the features would be off by 0.16 on average at day 150
        error = np.abs(curves.survival(days) - np.exp(-ratio * (days / 400) ** 0.7))
        assert error.mean() < 0.025
        assert error.max() < (0.035 if method in ("probe", "cox") else 0.08)


@each_method
def test_the_risk_of_an_acute_outcome_stops_rising_once_its_time_is_past(method):
    rng = np.random.default_rng(4)
    rows = 3_000
    observed = rng.random(rows) < 0.2
    days = np.where(observed, rng.uniform(1, 90, rows), rng.uniform(90, 5_000, rows))
    x = cohort()[0][:rows]
    labels = labels_of(days=days, observed=observed)
    curves = fitted(method, x, labels, np.arange(rows) < 2_500, **{"networks.learning_rates": [0.005]})(x)
    assert curves.risk(2_000).mean() == pytest.approx(0.2, abs=0.04)


@each_method
def test_shuffled_outcomes_cannot_be_predicted(method):
    x, _, labels = cohort()
    labels = labels[np.random.default_rng(1).permutation(ROWS)]
    seen = np.arange(3_000)
    unseen = np.arange(3_000, 8_000)
    risk = fitted(method, x[seen], labels[seen], seen < 2_500)(x[unseen]).cumulative_hazard(300)
    c = concordance_index_censored(labels.observed[unseen], labels.days[unseen], risk)[0]
    assert c == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("method", ["probe", "cox", "rsf", "deepsurv", "deephit", "dsm", "trees", "logistic"])
def test_a_weight_acts_as_copies_of_a_row(method):
    """Networks take every row in one batch here, as copies would otherwise be dealt into other batches."""
    x, _, labels = cohort()
    rows = np.arange(150)
    weight = np.random.default_rng(2).integers(1, 3, 150)
    outcomes = {"days": labels.days[rows], "observed": labels.observed[rows]}
    outcomes = {"boolean_value": labels.days[rows] < 100} if method in ("trees", "logistic") else outcomes
    copies = np.repeat(rows, weight)
    settings = {"rsf.node_sizes": [15], "networks.epochs": 5, "networks.learning_rates": [0.005]}
    weighted = fitted(method, x[rows], labels_of(**outcomes, weight=weight), rows < 110, **settings)(x[rows])
    repeated = fitted(method, x[copies], labels_of(**outcomes)[copies], copies < 110, **settings)(x[rows])
    unweighted = fitted(method, x[rows], labels_of(**outcomes), rows < 110, **settings)(x[rows])
    risks = [
        predicted.probability if "boolean_value" in outcomes else predicted.risk(200)
        for predicted in (weighted, repeated, unweighted)
    ]
    assert_allclose(risks[0], risks[1], atol=5e-4)
    assert np.abs(risks[0] - risks[2]).max() > 5e-3


@pytest.mark.parametrize("method", ["probe", "trees", "logistic"])
def test_a_method_recovers_a_known_probability(method):
    x = cohort()[0]
    probability = expit(x @ [1.5, -1, 0, 0] - 1)
    labels = labels_of(boolean_value=np.random.default_rng(3).random(ROWS) < probability)
    assert (
        np.abs(fitted(method, x, labels, np.arange(ROWS) < TRAIN_ROWS)(x).probability - probability).max()
        < 0.05
    )
