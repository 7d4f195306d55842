import numpy as np
import polars as pl
import pytest

import motor_jax
from motor_jax.predictions.curves import Curves
from motor_jax.predictions.file import predictions_table
from tests.builders import labels_of


def test_the_folds_own_baseline_hazards_do_not_count_against_time_dependent_c():
    rng = np.random.default_rng(0)
    hazard = 1e-3 * np.exp(rng.normal(size=4_000))
    days = rng.exponential(1 / hazard)
    labels = labels_of(days=np.minimum(days, 400), observed=days < 400)
    fold = np.arange(4_000) % 4
    starts = np.arange(0, 400, 50.0)
    baselines = np.exp(rng.normal(size=(4, len(starts))))

    def table(hazards):
        return predictions_table(labels.keys, Curves(starts, hazards))

    pooled = table(hazard[:, None] * baselines[fold])
    predictions = {
        "one model": table(hazard[:, None] * baselines[0]),
        "folds": pooled.with_columns(fold=fold),
        "not told": pooled,
    }
    scores = pl.DataFrame(motor_jax.evaluate(labels.table, predictions, bootstraps=0))
    one, folds, not_told = scores.filter(metric="time_dependent_c")["value"]
    assert folds == pytest.approx(one, abs=0.002)
    assert not_told < one - 0.03
