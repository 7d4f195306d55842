"""What happens after each prediction time: the outcome, a competing event before it, or the end of follow-up."""

import numpy as np
import polars as pl

from motor_jax.config.durations import spell_duration
from motor_jax.config.schema import LabelsConfig
from motor_jax.labels.file import BOOLEAN
from motor_jax.labels.outcomes import Timeline
from motor_jax.labels.task import Task
from motor_jax.metrics.nonparametric import censoring_survival, risk_sets
from motor_jax.predictions.curves import KEYS
from motor_jax.ragged import keyed_uniform
from motor_jax.records.clock import DAY, NEVER, end_of_day


def follow(
    moments: pl.DataFrame, occurrences: pl.DataFrame, task: Task, config: LabelsConfig, data_end: int
) -> tuple[pl.DataFrame, dict[str, int]]:
    """The labels, and how many prediction times each rule removed.

    `moments` has `subject_id`, `time`, `weight`, `split`, the `end` of observation, and the time of the next
    `competing` event. Both tables are in the order of subject and time. Nobody is followed past `data_end`.
    """
    ids, time, end, competing = (
        moments[name].to_numpy() for name in ("subject_id", "time", "end", "competing")
    )
    subject_ids, subject = np.unique(ids, return_inverse=True)
    timeline = Timeline.of(occurrences, subject_ids)
    following = timeline.following(subject, time)
    # An outcome with a date alone, on the day of a competing event, is not known to have come after it.
    is_that_day = (following == end_of_day(competing)) | (
        following == moments["death_at_discharge"].to_numpy()
    )
    following = np.where(is_that_day & (following != NEVER) & (competing <= end), competing, following)
    end = np.minimum(end, competing)
    removed = {
        f"prediction times {words.of_times}": excludes
        for words, excludes in timeline.exclusions(subject, time, task, config)
    }
    if config.horizon_days is not None:
        horizon = time + round(config.horizon_days * DAY)
        end = np.minimum(end, horizon)
        # Only the cases among these could have an answer, and no weight could make up for that.
        if config.yes_no:
            removed["prediction times whose horizon is past the end of the data"] = horizon > data_end
    if config.gap_days:
        starts = time + round(config.gap_days * DAY)
        gap = f"in the gap of {spell_duration(config.gap_days)}"
        removed[f"prediction times with the outcome {gap}"] = following <= np.minimum(starts, end)
        removed[f"prediction times whose follow-up ends {gap}"] = end <= starts
    kept = np.ones(len(time), bool)
    attrition = {"prediction times": len(time)}
    for reason, fails in removed.items():
        attrition[reason] = int((kept & fails).sum())
        kept &= ~fails

    table = moments.select(
        "subject_id",
        prediction_time=pl.col("time").cast(pl.Datetime("us")),
        days=(np.minimum(following, end) - time) / DAY,
        observed=following <= end,
        competing=(following > end) & (competing == end),
        weight="weight",
        split="split",
    ).filter(kept)
    before = len(table)
    if config.drop_censored:
        table = _thinned(table, config)
        attrition["censored labels dropped at random"] = before - len(table)
    if config.yes_no and before:
        table = pl.concat(_yes_no(of_split, config) for of_split in table.partition_by("split")).sort(KEYS)
        attrition["prediction times not followed to the horizon"] = before - len(table)
    is_weighted = config.at in ("regular", "random_visit") or config.drop_censored or len(table) < before
    if not (config.weighted and is_weighted):
        table = table.drop("weight")
    return table, attrition | {"labels": len(table)}


def _thinned(table: pl.DataFrame, config: LabelsConfig) -> pl.DataFrame:
    keys = (table[name].to_physical().to_numpy() for name in KEYS)
    kept = table["observed"] | pl.Series(keyed_uniform(config.seed, *keys) >= config.drop_censored)
    weight = pl.col("weight")
    return table.filter(kept).with_columns(
        pl.when("observed").then(weight).otherwise(weight / (1 - config.drop_censored))
    )


def _yes_no(table: pl.DataFrame, config: LabelsConfig) -> pl.DataFrame:
    """A competing event is a no. Those who left early have no answer, so others weigh 1 over the share that stay."""
    assert config.horizon_days is not None
    days = table["days"].to_numpy()
    weight = table["weight"].to_numpy()
    has_ended = (table["observed"] | table["competing"]).to_numpy()
    has_left = ~has_ended & (days < round(config.horizon_days * DAY) / DAY)
    _, time = np.unique(days, return_inverse=True)
    censored = np.bincount(time, weight * has_left)
    events = np.bincount(time, weight * has_ended)
    uncensored = censoring_survival(censored, events, risk_sets(np.bincount(time, weight)))[time]
    answers = table.select(*KEYS, pl.col("observed").alias(BOOLEAN), "weight", "split")
    return answers.filter(~has_left).with_columns(weight=weight[~has_left] / uncensored[~has_left])
