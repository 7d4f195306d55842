"""What raises or lowers a risk. A value is set against its usual one, and any other event against its absence."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from motor_jax.config.durations import spell_duration
from motor_jax.methods.reasons.what_if import RiskFunction, effects
from motor_jax.records.clock import ALWAYS, DAY, MINUTE
from motor_jax.records.shard import Shard

LEAST_SHARE = 0.03  # of the risk, for an effect to be worth a reader's time

_OF_A_CODE = ["subject", "code"]
_LEAST_RECENT_DAYS = 1
_NO_LEANINGS = pl.DataFrame(schema={"code": pl.Int32, "is_high": pl.Boolean, "leaning": pl.Float64})
_MOST_DISTANCE = 3  # from the usual value, in widths of the usual range
_ROUNDING = 5e-4  # of the stored percentiles
_IS_VARIABLE = pl.col("usual").is_not_null()
IS_UNUSUAL = (pl.col("number") < pl.col("low") - _ROUNDING * pl.col("low").abs()) | (
    pl.col("number") > pl.col("high") + _ROUNDING * pl.col("high").abs()
)
_IS_EDITED = ~_IS_VARIABLE | IS_UNUSUAL


@dataclass(frozen=True)
class Reasoner:
    """Its methods take the time and the risk of each subject of a shard. One with the time ALWAYS is passed over."""

    risk_of: RiskFunction
    usual: pl.DataFrame  # as `usual_values` gives them
    known_codes: np.ndarray
    horizon_days: float
    leanings: pl.DataFrame = field(default_factory=_NO_LEANINGS.clear)

    @property
    def recent_days(self) -> float:
        """Within which a value can be a reason. A variable's latest always can."""
        return max(self.horizon_days, _LEAST_RECENT_DAYS)

    def of_codes(self, shard: Shard, time: np.ndarray, risk: np.ndarray, most: int) -> pl.DataFrame:
        """The `effect` of each subject's codes, strongest first, with the `time` and `number` that best show it.

        Only so many are tried: those that the model leans on, that are far from usual, or else that came last.
        """
        events = self.events(shard, time)
        is_latest = pl.col("time") == pl.col("time").filter(pl.col("number").is_not_null()).max().over(
            _OF_A_CODE
        )
        is_recent = pl.col("ago") <= round(self.recent_days * DAY)
        edits = events.with_columns(is_latest=is_latest).filter(
            _IS_EDITED, ~_IS_VARIABLE | is_recent | pl.col("is_latest")
        )
        spread = (pl.col("high") - pl.col("low")).clip(1e-9)
        distance = ((pl.col("number") - pl.col("usual")) / spread).abs()
        edits = edits.with_columns(
            distance=distance, is_high=(pl.col("number") > pl.col("usual")).fill_null(True)
        )
        shown = (
            edits.sort("is_latest", "distance", "time", "number", descending=True)
            .unique(_OF_A_CODE, keep="first")
            .join(self.leanings, ["code", "is_high"], "left")
            .with_columns(pl.col("distance").fill_null(1).clip(0, _MOST_DISTANCE))
            .sort(
                pl.col("leaning").fill_null(LEAST_SHARE) * pl.col("distance"), "time", "code", descending=True
            )
            .filter(pl.int_range(pl.len()).over("subject") < most)
        )
        found = effects(self.risk_of, shard, time, risk, edits.join(shown, _OF_A_CODE, "semi"), _OF_A_CODE)
        return shown.join(found, _OF_A_CODE).sort("subject", -pl.col("effect"), "code")

    def of_events(self, shard: Shard, time: np.ndarray, risk: np.ndarray, most: int) -> pl.DataFrame:
        """The `effect` of each `event` of one subject's static facts and latest events. A usual value has none."""
        events = self.events(shard, time)
        is_tried = (pl.col("time") == ALWAYS) | (pl.int_range(pl.len()).reverse() < most)
        found = effects(
            self.risk_of, shard, time, risk, events.filter(_IS_EDITED).filter(is_tried), ["subject", "event"]
        )
        usual = events.filter(~_IS_EDITED.fill_null(False)).select("subject", "event", effect=0.0)
        return pl.concat([found, usual])

    def with_all_usual(self, shard: Shard, time: np.ndarray, risk: np.ndarray) -> float | None:
        """One subject's risk if every value had been usual. None if every one is."""
        found = effects(
            self.risk_of, shard, time, risk, self.events(shard, time).filter(IS_UNUSUAL), ["subject"]
        )
        return float(risk[0] - found["effect"][0]) if len(found) else None

    def since(self, shard: Shard, time: np.ndarray, risk: np.ndarray, then: int, most: int) -> pl.DataFrame:
        """For one subject, the `effect` of each code's events after `then`, with the last `number` before and since."""
        edits = self._held_since(shard, time, then)
        shown = edits.unique("code", keep="last", maintain_order=True).tail(most)
        found = effects(self.risk_of, shard, time, risk, edits.join(shown, "code", "semi"), _OF_A_CODE)
        return shown.join(found, _OF_A_CODE).sort(-pl.col("effect"), "code")

    def with_no_change(self, shard: Shard, time: np.ndarray, risk: np.ndarray, then: int) -> float:
        """One subject's risk if nothing but the time had changed since `then`."""
        found = effects(self.risk_of, shard, time, risk, self._held_since(shard, time, then), ["subject"])
        return float(risk[0] - found["effect"].sum())

    def _held_since(self, shard: Shard, time: np.ndarray, then: int) -> pl.DataFrame:
        """Edits that hold a variable at its value then, or at its usual one if it had none, and leave out the rest."""
        events = self.events(shard, time).filter(~_IS_VARIABLE | pl.col("number").is_not_null())
        before = events.filter(pl.col("time") <= then).group_by("code").agg(before=pl.col("number").last())
        edits = events.filter(pl.col("time") > then).join(before, "code", "left", maintain_order="left")
        return edits.with_columns(instead=pl.when(_IS_VARIABLE).then(pl.coalesce("before", "usual")))

    def events(self, shard: Shard, time: np.ndarray) -> pl.DataFrame:
        """Those that the model reads by each subject's time, each with what to put `instead` of it."""
        history = shard.history
        now = time[history.subject]
        event = np.flatnonzero((history.time <= now) & (now != ALWAYS) & self.known_codes[history.code])
        known = history.where(event)
        columns = {
            "subject": known.subject,
            "event": event,
            "code": known.code.astype(np.int32),
            "time": known.time,
            "ago": now[event] - known.time,
            "number": known.number,
        }
        events = pl.DataFrame(columns, nan_to_null=True).join(
            self.usual, "code", "left", maintain_order="left"
        )
        return events.with_columns(instead="usual")


def spell_number(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 100 else f"{number:.3g}"


def spell_ago(reason: dict[str, Any]) -> str:
    """Empty for a static fact."""
    if reason["time"] == ALWAYS:
        return ""
    days = reason["ago"] / DAY
    if reason["ago"] < MINUTE:
        return "now"
    per_day = 1_440 if days < 1 / 12 else 24 if days < 2 else 1
    return f"{spell_duration(round(days * per_day) / per_day)} ago"


def in_words(name: str, reason: dict[str, Any]) -> str:
    """Such as "Temp 39.1 (3 hours ago, usual 37)"."""
    has_value = reason["usual"] is not None
    notes = [spell_ago(reason), f"usual {spell_number(reason['usual'])}" if has_value else ""]
    words = f"{name} {spell_number(reason['number'])}" if has_value else name
    return f"{words} ({', '.join(filter(None, notes))})" if any(notes) else words
