"""What a model keeps of how it did on tuning, so that one subject's risk can be set beside it."""

from typing import Any

import numpy as np

from motor_jax.evaluation.measures import main_score
from motor_jax.evaluation.scoring import LEAST_EVENTS
from motor_jax.labels.file import Labels
from motor_jax.predictions.curves import Predicted
from motor_jax.predictions.risks import risk_by

_DAYS = [0, *np.geomspace(1 / 24, 36_500, 40).tolist()]


def on_tuning(tuning: Labels, predicted: Predicted) -> dict[str, Any]:
    """Its time-dependent C or AUROC, if there are enough events, and its mean risk by each of some days."""
    score = main_score(tuning, predicted) if tuning.cases >= LEAST_EVENTS else np.nan
    some = np.arange(0, len(tuning), max(len(tuning) // 1_000, 1))
    days = _DAYS[:1] if tuning.is_binary else _DAYS
    risks = [np.average(np.array(risk_by(predicted[some], day)), weights=tuning.weight[some]) for day in days]
    return {
        "score": None if np.isnan(score) else float(score),
        "days": days,
        "mean_risk": list(map(float, risks)),
    }
