"""What happens after a prediction time: the outcome, a death before it, or the end of follow-up."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from motor_jax.records.clock import DAY
from motor_jax.records.shard import Shard
from motor_jax.records.values import RuleFinder


@dataclass(frozen=True)
class Outcome:
    codes: np.ndarray  # marks those that count
    rules: RuleFinder

    def first_time(self, shard: Shard) -> np.ndarray:
        """When each subject first had it, or NEVER."""
        found = [
            events.where(self.codes[events.code]) for events in (shard.history, shard.held, shard.markers)
        ]
        found.append(self.rules(shard.history))
        return np.min([events.first_time(len(shard)) for events in found], axis=0)


def follow(shard: Shard, subject: np.ndarray, time: np.ndarray, outcome_time: np.ndarray) -> pl.DataFrame:
    """`days`, `observed` and `competing`, for moments before their `outcome_time`."""
    end = shard.observed_until(subject, time)
    observed = outcome_time <= end
    return pl.DataFrame(
        {
            "days": (np.minimum(outcome_time, end) - time) / DAY,
            "observed": observed,
            "competing": ~observed & (shard.death[subject] == end),
        }
    )
