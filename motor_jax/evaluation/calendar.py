"""Rows that the data ends too soon to follow to a horizon.

Among them only the cases have a known outcome. Weights for censoring cannot make up for that, as they take no account
of the date: anything that tells the date would seem to predict the outcome.
"""

import datetime
from dataclasses import replace

import numpy as np

from motor_jax.io.disclosure import FEWEST_SUBJECTS
from motor_jax.labels.file import Labels
from motor_jax.records.clock import DAY, date_of, end_of_date

_LAST_SHARE = 0.99  # of the ends of follow-up, by the day of the export
_LATE_SHARE = 0.3  # of the prediction times
_SHARED_END_SHARE = 0.25  # of those of them that are censored


def with_data_end(labels: Labels) -> Labels:
    """For labels that do not state it, the data's last day is a late one on which many subjects are censored.

    Where each is censored at the last contact instead, it is the day to which nine in ten late rows are followed.
    """
    if labels.is_binary or "data_end" in labels.facts:
        return labels
    day = (labels.times + np.round(labels.days * DAY).astype(np.int64)) // DAY
    last = int(np.quantile(day, _LAST_SHARE, method="higher"))
    censored = ~labels.observed
    late = censored & (labels.times > np.quantile(labels.times, 1 - _LATE_SHARE))
    if _are_cut_short(labels, late, censored & ~late) and np.mean(day[late] >= last) < _SHARED_END_SHARE:
        last = int(np.quantile(day[late], 0.1))
    elif labels.subjects_among((day == last) & censored) < FEWEST_SUBJECTS:
        return labels
    return replace(labels, facts=labels.facts | {"data_end": date_of(last * DAY).isoformat()})


def _are_cut_short(labels: Labels, late: np.ndarray, others: np.ndarray) -> bool:
    if min(labels.subjects_among(late), labels.subjects_among(others)) < FEWEST_SUBJECTS:
        return False
    return bool(np.median(labels.days[late]) < np.median(labels.days[others]) / 2)


def can_be_followed(labels: Labels, horizon_days: float) -> np.ndarray:
    """Marks the rows whose horizon is within the data. If none is, all are marked, and no metric is defined."""
    if labels.is_binary or labels.facts.get("data_end") is None:
        return np.ones(len(labels), bool)
    last_day = end_of_date(datetime.date.fromisoformat(labels.facts["data_end"])) // DAY
    is_within = (labels.times + round(horizon_days * DAY)) // DAY <= last_day
    return is_within if is_within.any() else ~is_within


def cases_by(labels: Labels, horizon_days: float) -> int:
    """The subjects who have the outcome by then, among the rows that can be followed so long."""
    if labels.is_binary:
        return labels.cases
    return labels.subjects_among(
        can_be_followed(labels, horizon_days) & labels.observed & (labels.days <= horizon_days)
    )
