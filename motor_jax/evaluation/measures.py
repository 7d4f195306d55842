"""The metrics that a report has, and their scorers for labels and predictions. docs/metrics.md defines each."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from motor_jax.evaluation.calendar import can_be_followed
from motor_jax.labels.file import Labels
from motor_jax.metrics import binary, survival
from motor_jax.metrics.alerts import AlertScores
from motor_jax.metrics.binary import BinaryOutcomes
from motor_jax.metrics.horizon import RiskScorer, RiskScores, Status, ThresholdScores
from motor_jax.metrics.outcomes import Outcomes, Sample
from motor_jax.predictions.curves import BinaryPredictions
from motor_jax.predictions.risks import Risks, Scorable, is_absolute, risk_by


class Metric(NamedTuple):
    title: str
    higher_is_better: bool | None  # or None, where the best lies in between
    decimals: int
    # From the outcomes and the predictions, to a function that scores one weighting of the rows.
    prepare: Callable | None = None
    only_ranks: bool = False  # so that a score with no risks has it too
    is_sum_of_squares: bool = False  # which needs another interval than percentiles


# The first of each kind of label is its main metric.
OF_CURVES = {
    "time_dependent_c": Metric("Time-dependent C", True, 3, survival.time_dependent_c, only_ranks=True),
    "harrell_c": Metric("Harrell's C", True, 3, survival.harrell_c, only_ranks=True),
    "nd_calibration": Metric("ND calibration", False, 3, survival.nd_calibration, is_sum_of_squares=True),
    "integrated_brier": Metric("Integrated Brier", False, 4, survival.integrated_brier),
}
OF_PROBABILITIES = {
    "auroc": Metric("AUROC", True, 3, binary.auroc, only_ranks=True),
    "auprc": Metric("AUPRC", True, 3, binary.auprc, only_ranks=True),
    "brier": Metric("Brier", False, 4, binary.brier),
}
OF_RISKS = RiskScores._fields
AT_THRESHOLDS = ThresholdScores._fields
OF_ALERTS = AlertScores._fields
METRICS = {
    **OF_CURVES,
    **OF_PROBABILITIES,
    "auc_at_horizon": Metric("AUC", True, 3),
    "brier_at_horizon": Metric("Brier", False, 4),
    "scaled_brier": Metric("Scaled Brier", True, 3),
    "observed_over_expected": Metric("Observed / expected", None, 2),
    "calibration_slope": Metric("Calibration slope", None, 2),
    "calibration_intercept": Metric("Calibration intercept", None, 2),
    "net_benefit": Metric("Net benefit", True, 4),
    "sensitivity": Metric("Sensitivity", None, 3),
    "specificity": Metric("Specificity", None, 3),
    "positive_predictive_value": Metric("PPV", None, 3),
    "negative_predictive_value": Metric("NPV", None, 3),
    "alerts_per_day": Metric("Alerts a subject a day", None, 2),
    "alert_precision": Metric("Alerts that are true", None, 3),
    "cases_alerted": Metric("Cases alerted", None, 3),
    "lead_time_days": Metric("Lead time in days", None, 2),
}
DEFAULT_THRESHOLDS: Sequence[float] = (0.05, 0.1, 0.2)


class Measure(NamedTuple):
    metric: str
    horizon_days: float | None = None
    threshold: float | None = None
    decile: int = 0  # of the event times, or 0 for the whole
    is_own: bool = False  # whether the threshold is the method's own, and not one that all share


class Decisions(NamedTuple):
    """Where risks are scored."""

    horizons_days: Sequence[float] = ()
    thresholds: Sequence[float] = DEFAULT_THRESHOLDS  # rising
    counts_alerts: bool = False
    silence_days: float | None = None  # after an alert, or none for the horizon

    def days_for(self, labels: Labels) -> Sequence[float]:
        return [0.0] if labels.is_binary else self.horizons_days


AnyOutcomes = Outcomes | BinaryOutcomes
Scorer = Callable[[np.ndarray], dict[Measure, float]]  # of the rows' weights


def outcomes_of(labels: Labels, whole: AnyOutcomes | None = None) -> AnyOutcomes:
    if labels.is_binary:
        return BinaryOutcomes(labels.observed, labels.weight)
    return Outcomes(*labels.outcomes, whole if isinstance(whole, Outcomes) else None)


def status_of(labels: Labels, horizon_days: float, events_compete: bool = True) -> Status:
    days = None if labels.is_binary else labels.days
    return Status(labels.observed, days, horizon_days, labels.competing if events_compete else None)


def overall_metrics(outcomes: AnyOutcomes) -> list[str]:
    """Those that need no horizon."""
    return list(OF_CURVES if isinstance(outcomes, Outcomes) else OF_PROBABILITIES)


def overall_scorer(outcomes: AnyOutcomes, predicted: Scorable, names: Sequence[str]) -> Scorer:
    """Of some of `overall_metrics`. The predictions and the weights are in the outcomes' order."""
    only_ranks = isinstance(predicted, Risks)
    if isinstance(predicted, Risks):
        predicted = predicted.ranked(isinstance(outcomes, BinaryOutcomes))
    inputs = (
        (outcomes.observed, predicted.probability)
        if isinstance(predicted, BinaryPredictions)
        else (outcomes, predicted)
    )
    prepared = {}
    for name in names:
        metric = METRICS[name]
        if metric.prepare is not None and (metric.only_ranks or not only_ranks):
            prepared[name] = metric.prepare(*inputs)

    def score(weight: np.ndarray) -> dict[Measure, float]:
        sample = Sample(outcomes, weight) if isinstance(outcomes, Outcomes) else weight
        scores: dict[Measure, float] = {}
        for name in names:
            value = prepared[name](sample) if name in prepared else np.nan
            values = [value.overall, *value.by_decile] if isinstance(value, survival.Concordance) else [value]
            scores |= {Measure(name, decile=decile): part for decile, part in enumerate(values)}
        return scores

    return score


def main_score(labels: Labels, predicted: Scorable) -> float:
    """Time-dependent C, or of yes/no labels AUROC."""
    outcomes = outcomes_of(labels)
    name = overall_metrics(outcomes)[0]
    return overall_scorer(outcomes, predicted[outcomes.order], [name])(outcomes.weight)[Measure(name)]


def risk_scorer(labels: Labels, predicted: Scorable, days: float, thresholds: Sequence[float]) -> Scorer:
    """All methods are judged by what became of people, so a competing event first is no outcome.

    Only the calibration of a risk that leaves such events out is judged as if they censored.
    """
    rows = np.flatnonzero(can_be_followed(labels, days))
    labels = labels[rows]
    predicted = predicted[rows]
    status = status_of(labels, days)
    if (risk := risk_by(predicted, days)) is None:
        assert isinstance(predicted, Risks)
        scorer = RiskScorer(status, predicted.score, labels.weight, thresholds, only_ranks=True)
    else:
        ignores_competing = (
            labels.competing is not None and labels.competing.any() and not is_absolute(predicted)
        )
        calibration_status = status_of(labels, days, events_compete=False) if ignores_competing else None
        scorer = RiskScorer(status, risk, labels.weight, thresholds, calibration_status=calibration_status)
    # Yes/no labels have these two already, as auroc and brier.
    repeated = ("auc_at_horizon", "brier_at_horizon") if labels.is_binary else ()
    of_risks = [Measure(name, days or None) for name in OF_RISKS if name not in repeated]
    at_thresholds = [
        Measure(name, days or None, threshold) for name in AT_THRESHOLDS for threshold in thresholds
    ]

    def score(weight: np.ndarray) -> dict[Measure, float]:
        risk_scores, threshold_scores = scorer(weight.take(rows))
        scores = {measure: getattr(risk_scores, measure.metric) for measure in of_risks}
        return scores | dict(zip(at_thresholds, np.concatenate(threshold_scores).tolist(), strict=True))

    return score
