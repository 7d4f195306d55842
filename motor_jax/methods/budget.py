"""The threshold of risk that keeps a model's alerts within a budget."""

from bisect import bisect_left
from dataclasses import replace

import numpy as np

from motor_jax.config.durations import spell_horizon
from motor_jax.config.schema import AlertsConfig
from motor_jax.evaluation.alerts import alert_horizons, counter_of, risk_or_score
from motor_jax.labels.file import Labels
from motor_jax.messages import log
from motor_jax.metrics.alerts import AlertScores
from motor_jax.predictions.curves import Predicted

# Every risk of three figures from 0.001%, so that the threshold is no subject's own risk.
_THRESHOLDS = [*(figures / 10**places for places in range(7, 2, -1) for figures in range(100, 1_000)), 1.0]


def checked_budget(
    config: AlertsConfig, labels: Labels, usual_horizon_days: float | None = None
) -> AlertsConfig | None:
    """With its horizon and silence filled in. None if there is no budget."""
    if config.per_day is None:
        return None
    given = config.horizon_days or usual_horizon_days
    (days,) = alert_horizons(labels, [given] if given else [], "alerts.per_day")
    return replace(
        config, horizon_days=days, silence_days=days if config.silence_days is None else config.silence_days
    )


def chosen_threshold(budget: AlertsConfig, labels: Labels, predicted: Predicted) -> dict[str, float]:
    """The lowest whose alerts are within the budget. A higher threshold never raises more."""
    per_day, days, silence_days = budget.per_day, budget.horizon_days, budget.silence_days
    assert per_day is not None
    assert days is not None
    assert silence_days is not None
    counter = counter_of(labels, days, silence_days)
    risk = risk_or_score(predicted, days)

    def scores_at(threshold: float) -> AlertScores:
        return counter(risk, threshold).scores(labels.weight[counter.first_rows])

    index = bisect_left(
        _THRESHOLDS,
        True,
        hi=len(_THRESHOLDS) - 1,
        key=lambda level: scores_at(level).alerts_per_day <= per_day,
    )
    threshold = _THRESHOLDS[index]
    scores = scores_at(threshold)
    log.info(
        f"An alert is a risk of {100 * threshold:g}% or more {spell_horizon(days)}. In the {labels.subjects_among():,} "
        f"subjects that chose it, that gives {scores.alerts_per_day:.3g} alerts a subject a day, and alerts "
        f"{np.nan_to_num(scores.cases_alerted):.0%} of the cases."
    )
    if not index:
        log.warning(
            "alerts.per_day is so high that every moment may alert. Lower it, or alerts.silence_days."
        )
    return {"threshold": threshold, "per_day": per_day, "horizon_days": days, "silence_days": silence_days}
