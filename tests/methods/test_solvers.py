import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse
from sklearn.linear_model import LogisticRegression
from sksurv.linear_model import CoxnetSurvivalAnalysis, CoxPHSurvivalAnalysis
from sksurv.util import Surv

from motor_jax.methods.adaptation.probe_solver import ProbeProblem
from motor_jax.methods.baselines.solvers import CoxProblem, ridge_path
from motor_jax.predictions.curves import Curves
from motor_jax.predictions.likelihood import piece_of
from tests.builders import labels_of


def survival_data(rows=400, ties=False):
    rng = np.random.default_rng(0)
    features = rng.poisson(0.4, (rows, 15)).astype(float)
    event = rng.exponential(100 * np.exp(-features[:, :4] @ [0.8, -0.6, 0.4, 0.2]))
    censoring = rng.uniform(0, 250, rows)
    days = np.minimum(event, censoring)
    return features, np.ceil(days / 10) * 10 if ties else days, event < censoring, rng.integers(1, 4, rows)


@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize("l1_ratio", [1.0, 0.3])
def test_weighted_sparse_cox_equals_coxnet_on_repeated_dense_rows(ties, l1_ratio):
    features, days, observed, weight = survival_data(ties=ties)
    copies = np.repeat(np.arange(len(days)), weight)
    reference = CoxnetSurvivalAnalysis(l1_ratio=l1_ratio, n_alphas=12, alpha_min_ratio=0.01, tol=1e-13)
    reference.fit(features[copies], Surv.from_arrays(observed[copies], days[copies]))
    problem = CoxProblem(days, observed, weight)
    matrix = sparse.csc_array(features)
    assert problem.largest_penalty(matrix, l1_ratio) == pytest.approx(reference.alphas_[0], rel=1e-6)
    assert_allclose(
        np.array(list(problem.path(matrix, l1_ratio, reference.alphas_))).T, reference.coef_, atol=2e-4
    )


def test_the_ridge_path_equals_scikit_survivals_ridge():
    features, days, observed, _ = survival_data()
    labels = labels_of(days=days, observed=observed)
    for penalty, beta, _ in ridge_path(
        CoxProblem(*labels.outcomes).loss_and_slope, sparse.csr_array(features), labels, 4
    ):
        reference = CoxPHSurvivalAnalysis(alpha=penalty * len(days)).fit(
            features, Surv.from_arrays(observed, days)
        )
        assert_allclose(beta, reference.coef_, atol=1e-3)


def test_the_baseline_hazard_is_breslows():
    features, days, observed, _ = survival_data(ties=True)
    reference = CoxPHSurvivalAnalysis().fit(features, Surv.from_arrays(observed, days))
    problem = CoxProblem(days, observed, np.ones(len(days)))
    ours = np.cumsum(problem.baseline_hazard(features @ reference.coef_))
    assert_allclose(ours, reference.cum_baseline_hazard_(problem.event_days), rtol=1e-6)


@pytest.mark.parametrize("chunk_rows", [32, 2_048])
def test_the_probe_reaches_the_minimum_of_its_stated_objective(chunk_rows, monkeypatch):
    monkeypatch.setattr("motor_jax.methods.adaptation.probe_solver._CHUNK_ROWS", chunk_rows)
    states, days, observed, weight = survival_data(200)
    maps = np.random.default_rng(1).normal(size=(2, 15, 4)) * 0.3
    run_starts = np.array([0.0, 50])
    starts = np.array([0.0, 20, 50, 90, 5_000])
    problem = ProbeProblem.of(
        states, maps, run_starts, starts, labels_of(days=days, observed=observed, weight=weight)
    )

    def objective(theta):
        beta = theta[:4]
        intercepts = theta[4:]
        log_hazard = (
            np.stack([states @ maps[p] @ beta for p in piece_of(starts, run_starts)], axis=1) + intercepts
        )
        loss = Curves(starts, np.exp(log_hazard)).loss(days, observed, weight) * weight.sum()
        return loss + 2.0 * beta @ beta / 2 + 5.0 * np.sum(np.diff(intercepts) ** 2) / 2

    plain = optimize.minimize(objective, problem.start()).x
    assert_allclose(problem.solve(2.0, 5.0, problem.start()), plain, atol=1e-4)
    assert_allclose(problem.solve(2.0, 5.0, problem.solve(1e4, 0.1, problem.start())), plain, atol=1e-4)


def test_the_yes_no_probe_is_scikit_learns_logistic_regression():
    states, _, answers, weight = survival_data(200)
    problem = ProbeProblem.of(
        states, np.eye(15)[None], None, np.zeros(0), labels_of(boolean_value=answers, weight=weight)
    )
    reference = LogisticRegression(C=1 / 2.0, tol=1e-10).fit(states, answers, sample_weight=weight)
    assert_allclose(
        problem.solve(2.0, 0.0, problem.start()), [*reference.coef_[0], *reference.intercept_], atol=1e-5
    )
