"""The list of metrics. docs/metrics.md defines each."""

from collections.abc import Callable
from typing import Any, NamedTuple

from motor_jax.evaluation import binary, survival
from motor_jax.evaluation.outcomes import Outcomes


class Metric(NamedTuple):
    title: str
    higher_is_better: bool
    decimals: int
    # From the outcomes and the predictions, to a function that scores one weighting of the rows.
    scorer: Callable[[Any, Any], Callable[[Any], Any]]
    is_sum_of_squares: bool = False  # which needs another interval than percentiles


METRICS = {
    "time_dependent_c": Metric("Time-dependent C", True, 3, survival.time_dependent_c),
    "harrell_c": Metric("Harrell's C", True, 3, survival.harrell_c),
    "nd_calibration": Metric("ND calibration", False, 3, survival.nd_calibration, is_sum_of_squares=True),
    "integrated_brier": Metric("Integrated Brier", False, 4, survival.integrated_brier),
}
BINARY_METRICS = {
    "auroc": Metric("AUROC", True, 3, binary.auroc),
    "auprc": Metric("AUPRC", True, 3, binary.auprc),
    "brier": Metric("Brier", False, 4, binary.brier),
}
ALL_METRICS = METRICS | BINARY_METRICS

AnyOutcomes = Outcomes | binary.BinaryOutcomes


def metrics_of(outcomes: AnyOutcomes) -> dict[str, Metric]:
    return METRICS if isinstance(outcomes, Outcomes) else BINARY_METRICS
