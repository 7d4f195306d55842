"""The default time between regular prediction times, from the training subjects' time at risk and their outcomes.

More rows catch more of the cases, and show more of them shortly before the outcome. But a fit takes longer with each.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from motor_jax.labels.outcomes import OutcomeFinder, Timeline
from motor_jax.labels.times import Cohort
from motor_jax.parallel.journal import Parts
from motor_jax.records.clock import DAY
from motor_jax.records.dataset import Dataset, sample_of
from motor_jax.records.shard import Shard
from motor_jax.records.splits import SPLITS

_ROUND_DAYS = np.concatenate(
    [
        np.array([1, 2, 3, 4, 6, 8, 12]) / 24,
        [1, 2, 3, 5, 7, 10, 14, 21, 30, 45, 60, 90, 120, 150, 180, 210, 240, 270, 300, 365],
        np.array([14, 16, 18, 21, 24, 27, 30, 36, 42, 48, 60, 72, 96, 120]) * 365 // 12,
    ]
)
_SUBJECTS = 2_048
_PROBES = 32  # moments of each subject, at which to ask whether they are at risk
_WANTED_CASE_ROWS = 4_000
_FEWEST_ROWS_EACH = 2
_MOST_ROWS_EACH = 12
_AFFORDABLE_ROWS_EACH = 2.25
_AFFORDABLE_WITH_A_HORIZON = 8  # as a case is then lost unless a row lies within the horizon before it
_CHEAP_ROWS = 3_000  # in all, which any method fits in seconds
_STAY_DAYS = 30  # of follow-up, under which the subjects are stays
_LONGEST_IN_A_STAY = 0.5  # of a day. Whole days would never show a model the hours after an admission


def default_spacing_days(dataset: Dataset, cohort: Cohort, outcomes: OutcomeFinder | None) -> float:
    """`outcomes` is None where many are labelled at once, and they are then taken to be rare."""
    subjects = np.flatnonzero(dataset.split == SPLITS.index("train"))
    if not len(subjects):
        subjects = np.arange(len(dataset.split))
        outcomes = None
    sample = sample_of(subjects, _SUBJECTS)
    found = dataset.map("Choosing the spacing", partial(_days_at_risk, cohort, outcomes), sample)
    table = pl.concat(parts["subjects"] for parts in found).filter(pl.col("eligible") > 0).sort(pl.all())
    eligible, at_risk, of_cases = (column.to_numpy() for column in table)
    if not at_risk.any():
        return 30.0
    scale = len(subjects) / len(sample)
    affordable = _AFFORDABLE_ROWS_EACH if cohort.config.horizon_days is None else _AFFORDABLE_WITH_A_HORIZON
    most_each = min(max(affordable, _CHEAP_ROWS / (scale * len(table))), _MOST_ROWS_EACH)
    shortest = eligible.mean() / most_each
    longest = at_risk[at_risk > 0].mean() / _FEWEST_ROWS_EACH
    spacing = min(max(scale * of_cases.sum() / _WANTED_CASE_ROWS, shortest), longest)
    spacing = float(_ROUND_DAYS.take(np.searchsorted(_ROUND_DAYS, spacing), mode="clip"))
    if dataset.has_times_of_day and eligible.mean() < _STAY_DAYS:
        return min(spacing, _LONGEST_IN_A_STAY, cohort.config.horizon_days or np.inf)
    return spacing


def _days_at_risk(cohort: Cohort, outcomes: OutcomeFinder | None, shard: Shard) -> Parts:
    """Each subject's eligible days, those of them at risk, and those at which a label would have the outcome."""
    followed = np.flatnonzero(shard.follow_up_start < shard.follow_up_end)
    subject = np.repeat(followed, _PROBES)
    step = (shard.follow_up_end - shard.follow_up_start)[subject] / _PROBES
    midpoints = np.tile(np.arange(_PROBES) + 0.5, len(followed))
    time = shard.follow_up_start[subject] + (step * midpoints).astype(np.int64)
    config = replace(cohort.config, after_date=None)
    rules = replace(cohort, config=config).rules(shard, subject, time)
    is_eligible = np.all(list(rules.values()), axis=0)
    is_at_risk = is_eligible.copy()
    is_case = np.zeros(len(time), bool)
    if outcomes is not None:
        timeline = Timeline.of(outcomes(shard), shard.subject_ids)
        for _, excludes in timeline.exclusions(subject, time, outcomes.task, config):
            is_at_risk &= ~excludes
        following = timeline.following(subject, time)
        end = np.minimum(
            shard.observed_until(subject, time), cohort.competing.following(shard, subject, time)
        )
        is_case = is_at_risk & (following <= end)
    masks = {"eligible": is_eligible, "at_risk": is_at_risk, "of_cases": is_case}
    days = {name: np.bincount(subject, step * rows, len(shard)) / DAY for name, rows in masks.items()}
    return {"subjects": pl.DataFrame(days).with_columns(pl.col("of_cases").clip(None, config.horizon_days))}
