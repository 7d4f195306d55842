"""Random labels with a known hazard, and predictions of it with more or less noise."""

import datetime

import numpy as np
import polars as pl

from motor_jax.predictions.curves import KEYS, Curves
from motor_jax.predictions.file import predictions_table

_RATE_PER_DAY = 3e-4
_LONGEST_DAYS = 2_000


def cohort(
    rng: np.random.Generator, subjects: int, rows_each: int, noises: list[float], pieces: int = 1
) -> tuple[pl.DataFrame, dict[str, pl.DataFrame]]:
    """About three in ten rows have the outcome. A subject's rows are a day apart and share it, as real ones do."""
    risk = rng.normal(size=subjects)
    event = rng.exponential(np.exp(-risk) / _RATE_PER_DAY)
    censoring = rng.uniform(0, _LONGEST_DAYS, subjects)
    subject, day = np.divmod(np.arange(subjects * rows_each), rows_each)
    labels = pl.DataFrame(
        {
            "subject_id": subject,
            "prediction_time": np.datetime64(datetime.date(2000, 1, 1)) + day,
            "days": np.minimum(event, censoring)[subject] + rows_each - 1 - day,
            "observed": (event < censoring)[subject],
        }
    )
    starts = np.linspace(0, _LONGEST_DAYS, pieces, endpoint=False)
    predictions = {}
    for number, noise in enumerate(noises):
        seen = (risk[:, None] + noise * rng.normal(size=(subjects, pieces))) / (1 + noise**2)
        predictions[f"method {number}"] = predictions_table(
            labels.select(KEYS), Curves(starts, _RATE_PER_DAY * np.exp(seen[subject]))
        )
    return labels, predictions
