"""The list of metrics. docs/metrics.md defines each."""

from collections.abc import Callable
from typing import Any, NamedTuple

from motor_jax.evaluation import binary, survival
from motor_jax.evaluation.outcomes import Outcomes
from motor_jax.labels.file import Labels


class Metric(NamedTuple):
    title: str
    higher_is_better: bool | None  # or None, where the best lies in between
    decimals: int
    is_sum_of_squares: bool = False  # which needs another interval than percentiles


class Scorer(NamedTuple):
    # From the outcomes and the predictions, to a function that scores one weighting of the rows.
    prepare: Callable[[Any, Any], Callable[[Any], Any]]
    only_ranks: bool
    deciles: int = 0  # how many scores, each within a part of the event times, follow the whole


METRICS = {
    "time_dependent_c": Metric("Time-dependent C", True, 3),
    "harrell_c": Metric("Harrell's C", True, 3),
    "nd_calibration": Metric("ND calibration", False, 3, is_sum_of_squares=True),
    "integrated_brier": Metric("Integrated Brier", False, 4),
    "auroc": Metric("AUROC", True, 3),
    "auprc": Metric("AUPRC", True, 3),
    "brier": Metric("Brier", False, 4),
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
}
# at_horizon.py scores the rest together.
OF_CURVES = {
    "time_dependent_c": Scorer(survival.time_dependent_c, only_ranks=True, deciles=10),
    "harrell_c": Scorer(survival.harrell_c, only_ranks=True),
    "nd_calibration": Scorer(survival.nd_calibration, only_ranks=False),
    "integrated_brier": Scorer(survival.integrated_brier, only_ranks=False),
}
OF_CHANCES = {
    "auroc": Scorer(binary.auroc, only_ranks=True),
    "auprc": Scorer(binary.auprc, only_ranks=True),
    "brier": Scorer(binary.brier, only_ranks=False),
}

AnyOutcomes = Outcomes | binary.BinaryOutcomes


def scorers_of(outcomes: AnyOutcomes) -> dict[str, Scorer]:
    return OF_CURVES if isinstance(outcomes, Outcomes) else OF_CHANCES


def outcomes_of(labels: Labels, whole: AnyOutcomes | None = None) -> AnyOutcomes:
    if labels.is_binary:
        return binary.BinaryOutcomes(labels.observed, labels.weight)
    return Outcomes(*labels.outcomes, whole if isinstance(whole, Outcomes) else None)
