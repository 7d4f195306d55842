"""Whether an admission, a discharge or a limit of observation at midnight is a real time, by the events around it.

In intensive care all stays may start at 00:00 of a made-up day, so the code's own hours show nothing.
"""

from collections.abc import Iterable

import numpy as np

from motor_jax.ragged import Ragged
from motor_jax.records.clock import ALWAYS, DAY, HOUR
from motor_jax.records.shard import Shard

_NEAR = 4 * HOUR
_LEAST_SHARE = 0.8


def real_midnights(shards: Iterable[Shard], opens: np.ndarray, closes: np.ndarray) -> np.ndarray:
    """Marks those of these codes at whose midnights the timed events nearly always start, or stop."""
    midnights, real = np.zeros((2, len(opens)), int)
    for shard in shards:
        assert shard.stored is not None
        events = shard.stored.where(shard.stored.time != ALWAYS)
        is_bound = (opens | closes)[events.code]
        timed = events.where(~is_bound & (events.time % DAY != 0)).in_order()
        times = Ragged.from_owners(timed.subject, len(shard), timed.time)
        bounds = events.where(is_bound & (events.time % DAY == 0))
        before, by_then, soon, that_day = (
            times.count_until(bounds.subject, bounds.time + span) for span in (-_NEAR - 1, 0, _NEAR, DAY)
        )
        is_real = np.where(opens[bounds.code], soon > by_then, (by_then > before) & (that_day == by_then))
        midnights += np.bincount(bounds.code, minlength=len(opens))
        real += np.bincount(bounds.code[is_real], minlength=len(opens))
    return (real > 0) & (real >= _LEAST_SHARE * midnights)
