"""What some rows' subjects are like, so that those of another site or day can be set beside them."""

from typing import Any

import numpy as np
import polars as pl

from motor_jax.labels.eligibility import completed_years
from motor_jax.records.clock import ALWAYS, NEVER
from motor_jax.records.shard import Events, Shard
from motor_jax.records.values import count_numbers

TRAITS = {"age_years": "Age in years", "events": "Events in the record"}
_LEAST_FOR_QUARTILES = 20


def traits(shard: Shard, subject: np.ndarray, time: np.ndarray) -> pl.DataFrame:
    """Each row's TRAITS."""
    birth = shard.birth[subject]
    times = shard.history.times(len(shard))
    years = np.where(birth == NEVER, np.nan, completed_years(np.minimum(birth, time), time))
    return pl.DataFrame({"age_years": years, "events": times.count_until(subject, time)}, nan_to_null=True)


def case_mix(rows: pl.DataFrame) -> dict[str, Any]:
    """The quartiles of each trait, or None if too few subjects have it."""
    quartiles = dict.fromkeys(TRAITS)
    for name in TRAITS:
        known = rows.drop_nulls(name)
        if known["subject"].n_unique() >= _LEAST_FOR_QUARTILES:
            quartiles[name] = np.quantile(known[name].to_numpy(), [0.25, 0.5, 0.75]).tolist()
    return quartiles


def known_by(shard: Shard, subject: np.ndarray, time: np.ndarray) -> tuple[Events, np.ndarray]:
    """The events of the rows' subjects up to the last of their rows, and the time of that row for each event."""
    latest = np.full(len(shard), ALWAYS - 1)
    np.maximum.at(latest, subject, time)
    events = shard.history.where(shard.history.time <= latest[shard.history.subject])
    return events, latest[events.subject]


def latest_numbers(events: Events) -> pl.DataFrame:
    """Counts each subject's latest number of each code, as `count_numbers` does."""
    measured = events.where(np.flatnonzero(~np.isnan(events.number))[::-1])
    _, latest = np.unique(measured.subject.astype(np.int64) << 32 | measured.code, return_index=True)
    return count_numbers(measured.where(latest))
