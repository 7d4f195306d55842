"""What a current risk comes with: its change over the last hours, whether it would alert, and its main reasons."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from motor_jax.config.durations import Horizon
from motor_jax.methods.fitted import Model
from motor_jax.methods.reasons.leanings import reasoner_of
from motor_jax.methods.reasons.reasoner import LEAST_SHARE, in_words
from motor_jax.predictions.curves import Predicted
from motor_jax.predictions.risks import risk_by
from motor_jax.records.clock import ALWAYS, DAY
from motor_jax.records.dataset import Dataset
from motor_jax.records.shard import Shard
from motor_jax.report.words import code_names

_LOOK_BACK = Horizon(6, "h")
_REASONS = 3
_MOST_TRIED = 6  # codes of each subject, for a model that knows what it leans on
_MOST_TRIED_BLINDLY = 40


class Bedside:
    """The change and the reasons are of the risk by the first horizon."""

    look_back = round(_LOOK_BACK * DAY)

    def __init__(self, model: Model, dataset: Dataset, horizons: Sequence[float]) -> None:
        self._days = horizons[0] if horizons else model.horizon_days
        self._alerts = model.facts["alerts"]
        self._reasoner = reasoner_of(model, dataset, self._days)
        self._most_tried = _MOST_TRIED if model.facts["leanings"] else _MOST_TRIED_BLINDLY
        self._names = code_names(dataset)

    def columns(
        self,
        shard: Shard,
        subject: np.ndarray,
        time: np.ndarray,
        predicted: Predicted,
        then: Predicted,
        had_risk: np.ndarray,
    ) -> list[pl.Series]:
        """For one row of each subject. `then` is from `look_back` earlier, and counts where they `had_risk`."""
        risk = np.array(risk_by(predicted, self._days), float)
        change = np.where(had_risk, risk - np.array(risk_by(then, self._days)), np.nan)
        columns = [pl.Series(f"change_{_LOOK_BACK.name}", change, nan_to_null=True)]
        if self._alerts:
            at_horizon = np.array(risk_by(predicted, self._alerts["horizon_days"]))
            columns.append(pl.Series("above_threshold", at_horizon >= self._alerts["threshold"]))
        last = shard.history.dated().times(len(shard)).last_until(subject, time, ALWAYS)
        columns.append(pl.Series("last_event_time", last).replace(ALWAYS, None).cast(pl.Datetime("us")))
        return [*columns, self._main_reasons(shard, subject, time, risk)]

    def _main_reasons(
        self, shard: Shard, subject: np.ndarray, time: np.ndarray, risk: np.ndarray
    ) -> pl.Series:
        time_of, risk_of = np.full(len(shard), ALWAYS), np.zeros(len(shard))
        time_of[subject], risk_of[subject] = time, risk
        found = self._reasoner.of_codes(shard, time_of, risk_of, self._most_tried)
        found = found.filter(found["effect"].to_numpy() > LEAST_SHARE * risk_of[found["subject"].to_numpy()])
        words: dict[int, list[str]] = {}
        for reason in found.group_by("subject", maintain_order=True).head(_REASONS).to_dicts():
            words.setdefault(reason["subject"], []).append(in_words(self._names[reason["code"]], reason))
        return pl.Series(
            "main_reasons", ["; ".join(words.get(each, [])) or None for each in subject.tolist()], pl.String
        )
