"""Who is eligible at a moment. Nothing that happens after it has any part."""

import numpy as np

from motor_jax.config.schema import LabelsConfig
from motor_jax.records.clock import ALWAYS, DAY, NEVER
from motor_jax.records.cutoff import next_midnight
from motor_jax.records.shard import Shard


def eligibility_rules(
    shard: Shard, subject: np.ndarray, time: np.ndarray, config: LabelsConfig
) -> dict[str, np.ndarray]:
    """Which moments pass each rule, by the words for the subjects who never do. They apply in this order."""
    first_event = shard.history.where(shard.history.time != ALWAYS).first_time(len(shard))
    known_since = np.minimum(first_event, np.where(shard.entry == ALWAYS, NEVER, shard.entry))
    history = f"{config.min_history_days:,} days of history" if config.min_history_days else "a record begun"
    rules = {
        f"subjects with no {'such code' if config.at == 'code' else 'visit'}": time != NEVER,
        "subjects with no prediction time after entry": time >= shard.entry[subject],
        f"subjects without {history} by then": time >= known_since[subject] + config.min_history_days * DAY,
        "subjects with no follow-up after it": shard.observed_until(subject, time) != ALWAYS,
    }
    if config.after_date is not None:
        rules[f"subjects with no prediction time after {config.after_date}"] = time >= next_midnight(
            config.after_date
        )
    return rules
