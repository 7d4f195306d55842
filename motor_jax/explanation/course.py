"""One subject's risk over the stay, or over the record, and when it was last low."""

from typing import NamedTuple

import numpy as np
import polars as pl

from motor_jax.labels.file import Labels
from motor_jax.labels.membership import labels_config_of
from motor_jax.labels.splits import Predictor, rows_to_predict
from motor_jax.messages import quietly
from motor_jax.methods.reasons.what_if import RiskFunction
from motor_jax.records.clock import DAY, NEVER
from motor_jax.records.dataset import Dataset
from motor_jax.records.shard import Shard
from motor_jax.records.stays import stay_at

_MOST_MOMENTS = 120
_LOW_SHARE = 0.5  # of the risk now


class Course(NamedTuple):
    start: int
    times: np.ndarray  # the last is now
    risks: np.ndarray

    @classmethod
    def of(
        cls, risk_of: RiskFunction, predictor: Predictor, dataset: Dataset, record: Shard, moment: Labels
    ) -> "Course":
        """At the moments of the record's events, if the model gives a risk at such moments."""
        now = int(moment.times[0])
        start = min(int(record.follow_up_start[0]), now)
        stay = stay_at(record.stays, np.zeros(1, int), moment.times)[0]
        if predictor.definition and predictor.definition.get("competing") and stay["end"] != NEVER:
            start = int(stay["start"])
        history_days = labels_config_of(predictor.definition).min_history_days if predictor.definition else 0
        first = max(start, int(record.record_start(record.history)[0]) + round(history_days * DAY))
        times = np.unique(record.history.time[(record.history.time >= first) & (record.history.time < now)])
        times = np.append(times[::-1][:: -(-len(times) // _MOST_MOMENTS) or 1][::-1], now)
        keys = pl.DataFrame({"prediction_time": times.astype("datetime64[us]")}).with_columns(
            subject_id=moment.subject_ids[0]
        )
        with quietly(warnings=False):
            asked = rows_to_predict(dataset, Labels(moment.path, keys, {}), "all", predictor)
        times = times[asked.reason.is_null().to_numpy()]
        return cls(start, times, risk_of(record, np.zeros(len(times), int), times))

    def last_low(self, threshold: float | None) -> int | None:
        """The index of the last moment with at most half the risk now, and under any threshold for alerts."""
        is_low = (self.risks <= _LOW_SHARE * self.risks[-1]) & (self.risks < (threshold or np.inf))
        return int(np.flatnonzero(is_low)[-1]) if is_low[:-1].any() else None
