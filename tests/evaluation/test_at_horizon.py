import datetime

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sksurv.metrics import brier_score, cumulative_dynamic_auc
from sksurv.nonparametric import cumulative_incidence_competing_risks, kaplan_meier_estimator
from sksurv.util import Surv

import motor_jax
from motor_jax import MotorError
from motor_jax.evaluation.measures import OF_RISKS, risk_scorer
from motor_jax.evaluation.observed import calibration_curve
from motor_jax.labels.file import read_labels
from motor_jax.predictions.risks import Risks

DAY = 40.0


def cohort(rows=600, death_rate=0.0, seed=0):
    """In whole days, so that times tie. `risk` is the true cumulative incidence by DAY."""
    rng = np.random.default_rng(seed)
    rate = 0.006 * np.exp(rng.normal(size=rows))
    onset, death, leaving = np.ceil(
        rng.exponential(size=(3, rows)) / [rate, [death_rate + 1e-12] * rows, [0.01] * rows]
    )
    is_outcome = rng.random(rows) < rate / (rate + death_rate)
    first = np.minimum(onset, death)
    return pl.DataFrame(
        {
            "subject_id": np.arange(rows),
            "prediction_time": [datetime.datetime(2020, 1, 1, 12)] * rows,
            "days": np.minimum(first, leaving),
            "observed": (first <= leaving) & is_outcome,
            "competing": (first <= leaving) & ~is_outcome,
            "risk": rate / (rate + death_rate) * -np.expm1(-(rate + death_rate) * DAY),
        }
    )


def scores_of(labels, column="risk_40d", **options):
    predictions = labels.select("subject_id", pl.col("risk").alias(column))
    table = pl.DataFrame(
        motor_jax.evaluate(labels, predictions, **{"bootstraps": 0, "thresholds": [0.2]} | options)
    )
    return dict(table.select("metric", "value").rows())


def test_auc_brier_and_observed_over_expected_are_scikit_survivals():
    labels = cohort()
    # scikit-survival weighs a case by G(T). With each event just before its day's censorings, that is G(T−).
    survival = Surv.from_arrays(
        labels["observed"].to_numpy(), (labels["days"] - 1e-9 * labels["observed"]).to_numpy()
    )
    risk = labels["risk"].to_numpy()
    times, free = kaplan_meier_estimator(survival["event"], survival["time"])
    observed = 1 - free[times <= DAY][-1]
    brier, null = (
        brier_score(survival, survival, 1 - own, [DAY])[1][0] for own in (risk, 0 * risk + observed)
    )
    ours = scores_of(labels)
    assert ours["auc_at_horizon"] == pytest.approx(
        cumulative_dynamic_auc(survival, survival, risk, [DAY])[0][0]
    )
    assert ours["brier_at_horizon"] == pytest.approx(brier)
    assert ours["scaled_brier"] == pytest.approx(1 - brier / null)
    assert ours["observed_over_expected"] == pytest.approx(observed / risk.mean())


def test_events_and_censorings_on_one_day_leave_the_true_risk_calibrated():
    days, observed = [180.0] * 14 + [400.0] * 6, [True] * 8 + [False] * 12
    labels = cohort(20).with_columns(days=pl.Series(days), observed=pl.Series(observed), risk=0.4)
    ours = scores_of(labels, "risk_365d")
    names = ("brier_at_horizon", "calibration_intercept", "observed_over_expected")
    assert [ours[name] for name in names] == pytest.approx([0.24, 0, 1], abs=1e-9)


def test_a_risk_of_exactly_zero_does_not_bend_the_slope_and_blank_ones_are_counted(tmp_path):
    labels = cohort(3_000)
    case = (labels["observed"] & (labels["days"] < DAY)).arg_max()
    changed = labels.with_columns(labels["risk"].clone().scatter(case, 0.0).scatter(range(100, 196), None))
    slope = scores_of(changed, out=tmp_path / "report")["calibration_slope"]
    assert slope == pytest.approx(
        scores_of(changed.drop_nulls().filter(pl.col("risk") > 0))["calibration_slope"], 1e-2
    )
    page = (tmp_path / "report/report.html").read_text()
    assert "96 more rows have no prediction, and are left out: the risk is blank" in page
    assert "Fewer than 5 risks from predictions are exactly 0 or 1" in page
    assert next((tmp_path / "report/figures").glob("*flow.svg"))


@pytest.mark.parametrize("days_since_contact", [0, 7])
def test_the_date_does_not_predict_an_outcome_that_the_export_cuts_short(days_since_contact):
    rng = np.random.default_rng(0)
    start = rng.integers(0, 150, 20_000)
    onset = rng.exponential(300, len(start))
    followed = np.maximum(150 - start - rng.exponential(days_since_contact, len(start)), 0.5)
    labels = cohort(len(start)).with_columns(
        pl.col("prediction_time") + pl.duration(days=pl.Series(start)),
        days=np.minimum(onset, followed),
        observed=onset <= followed,
        risk=start,
    )
    assert scores_of(labels, "score", horizons=DAY)["auc_at_horizon"] == pytest.approx(0.5, abs=0.015)


def incidence(labels):
    kind = labels["observed"].to_numpy() + 2 * labels["competing"].to_numpy()
    times, curves = cumulative_incidence_competing_risks(kind, labels["days"].to_numpy())
    return curves[1][times <= DAY][-1]


def test_with_death_competing_thresholds_follow_the_aalen_johansen_estimate():
    labels = cohort(death_rate=0.01)
    ours = scores_of(labels, "absolute_risk_40d")
    positive = (labels["risk"] >= 0.2).mean()
    found = positive * incidence(labels.filter(pl.col("risk") >= 0.2))
    missed = (1 - positive) * incidence(labels.filter(pl.col("risk") < 0.2))
    assert ours["observed_over_expected"] == pytest.approx(incidence(labels) / labels["risk"].mean())
    assert ours["net_benefit"] == pytest.approx(found - (positive - found) / 4)
    assert ours["sensitivity"] == pytest.approx(found / (found + missed))
    assert ours["specificity"] == pytest.approx(1 - (positive - found) / (1 - found - missed))
    assert ours["positive_predictive_value"] == pytest.approx(found / positive)
    assert ours["negative_predictive_value"] == pytest.approx(1 - missed / (1 - positive))


def test_net_benefit_is_that_of_the_dcurves_package():
    assert scores_of(cohort())["net_benefit"] == pytest.approx(0.162441256096, abs=1e-9)  # from dcurves 1.1


def test_a_true_absolute_risk_is_calibrated_and_the_same_taken_as_a_net_risk_is_too_low():
    labels = cohort(40_000, death_rate=0.02)
    ours = scores_of(labels, "absolute_risk_40d")
    assert [ours[name] for name in OF_RISKS[3:]] == pytest.approx([1, 1, 0], abs=0.05)
    assert scores_of(labels)["observed_over_expected"] > 1.25
    rows = read_labels(labels)
    curve = calibration_curve(rows, labels["risk"].to_numpy(), DAY, True)
    assert np.abs(curve.observed - curve.predicted).max() < 0.03
    assert ((curve.low < curve.observed) & (curve.observed < curve.high)).all()


def test_a_study_that_ends_at_the_horizon_scores_as_one_that_goes_on():
    labels = cohort().filter(pl.col("days") != DAY)
    cut = labels.with_columns(
        pl.col("observed") & (pl.col("days") < DAY), days=pl.col("days").clip(None, DAY)
    )
    whole, ended = scores_of(labels), scores_of(cut)
    assert [ended[name] for name in OF_RISKS] == pytest.approx([whole[name] for name in OF_RISKS])
    assert scores_of(cut, "risk_41d")["auc_at_horizon"] is None


def test_a_weight_is_so_many_copies():
    labels = cohort(200, death_rate=0.01).with_columns(weight=1 + pl.col("subject_id") % 3)
    copies = (
        labels[np.repeat(np.arange(200), labels["weight"])]
        .drop("weight")
        .with_columns(subject_id=pl.int_range(pl.len()))
    )
    assert scores_of(labels) == pytest.approx(scores_of(copies))


def test_a_resamples_one_newton_step_is_near_the_whole_fit():
    labels = read_labels(table := cohort(2_000))
    predicted = Risks(table["risk"].to_numpy(), {DAY: table["risk"].to_numpy()})
    weight = np.random.default_rng(1).poisson(1, 2_000) + 1e-9
    refitted = risk_scorer(read_labels(table.with_columns(weight=weight)), predicted, DAY, [0.2])(weight)
    stepped = risk_scorer(labels, predicted, DAY, [0.2])(weight)
    assert stepped == pytest.approx(refitted, abs=0.005)
    assert stepped != pytest.approx(risk_scorer(labels, predicted, DAY, [0.2])(labels.weight), abs=0.005)


def test_yes_no_labels_get_calibration_and_thresholds():
    rng = np.random.default_rng(0)
    chance = expit(rng.normal(-1, 1, 500))
    yes = rng.random(500) < expit(0.5 * logit(chance))
    keys = cohort(500).select("subject_id", "prediction_time")
    predictions = keys.with_columns(predicted_boolean_probability=chance)
    table = motor_jax.evaluate(
        keys.with_columns(boolean_value=yes), predictions, thresholds=0.3, bootstraps=0
    )
    ours = dict(pl.DataFrame(table).select("metric", "value").rows())
    slope = LogisticRegression(C=1e12, tol=1e-10).fit(logit(chance)[:, None], yes).coef_.item()
    assert ours["calibration_slope"] == pytest.approx(slope, abs=1e-5)
    assert expit(logit(chance) + ours["calibration_intercept"]).sum() == pytest.approx(yes.sum())
    assert ours["sensitivity"] == pytest.approx((chance[yes] >= 0.3).mean())
    assert ours["observed_over_expected"] == pytest.approx(yes.mean() / chance.mean())


def test_a_score_only_ranks_and_has_paired_intervals(tmp_path):
    labels = cohort()
    labels.select("subject_id", prediction_time=pl.lit("2020-01-01"), score=pl.col("risk").log()).write_csv(
        tmp_path / "s.csv"
    )
    risks = labels.select("subject_id", risk_40d="risk")
    table = pl.DataFrame(
        motor_jax.evaluate(labels, {"risks": risks, "score": tmp_path / "s.csv"}, bootstraps=20)
    )
    own = table.filter(method="score")
    assert own.drop_nulls("value")["metric"].to_list() == ["time_dependent_c", "harrell_c", "auc_at_horizon"]
    assert own.drop_nulls("value").select("difference_low", "difference_high").unique().rows() == [(0, 0)]
    assert own.filter(metric="brier_at_horizon").select("note", "horizon_days").row(0) == ("only ranks", DAY)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (pl.col("risk_40d") * 100, {}, "Give 0.12 for 12%"),
        (pl.col("risk_40d"), {"horizons": 30}, "no risk by day 30, only by day 40"),
        (pl.col("prediction_time") + pl.duration(hours=1), {}, "rows are not in"),
        (pl.col("risk_40d"), {"thresholds": [5]}, "between 0 and 1"),
    ],
)
def test_risks_that_cannot_be_scored_are_refused(change, options, message):
    labels = cohort(50)
    risks = labels.select("subject_id", "prediction_time", risk_40d="risk").with_columns(change)
    with pytest.raises(MotorError, match=message):
        motor_jax.evaluate(labels, risks, **options)
