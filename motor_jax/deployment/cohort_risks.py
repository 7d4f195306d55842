"""The work of `score`: which moments a model may be asked for, and their risks, a shard at a time."""

import datetime
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from motor_jax.deployment.bedside import Bedside
from motor_jax.deployment.drift import DriftCounter
from motor_jax.io.outputs import PathLike
from motor_jax.labels import moments
from motor_jax.labels.file import SOURCE_ID, Labels
from motor_jax.labels.membership import (
    Membership,
    Rules,
    first_failed,
    is_followed,
    is_there_at,
    labels_config_of,
    may_be_there,
)
from motor_jax.labels.scan import with_settled_rules
from motor_jax.labels.task import names_moments, read_task
from motor_jax.messages import MotorError
from motor_jax.methods.fitted import Model
from motor_jax.parallel.journal import Parts
from motor_jax.predictions.curves import KEYS, Curves
from motor_jax.predictions.file import REASON, predictions_table
from motor_jax.ragged import firsts
from motor_jax.records import meds
from motor_jax.records.clock import DAY, NEVER, end_of_date
from motor_jax.records.cutoff import day_of, first_hidden
from motor_jax.records.dataset import Dataset
from motor_jax.records.shard import Shard

MOST_STALE_DAYS = 31
SUBJECTS = "subjects in the data"
SCORED = "scored"


def cohort_of(model: Model, dataset: Dataset, task: PathLike | None) -> tuple[Membership, str]:
    """Whom the model is for, and the kind of moment. A task can name that, but cannot widen what the model knows."""
    fitted_at = model.moments
    definition = model.facts["definition"]
    if task is None:
        return Membership.of_definition(dataset, definition), fitted_at.kind
    unnamed: dict[str, object] = {
        "labels.at": "regular",
        "labels.every": None,
        "labels.at_date": None,
        "labels.at_codes": [],
    }
    outcome, settings = read_task(task, model.config.updated(unnamed))
    kind = fitted_at.kind
    if names_moments(task):
        named = moments.kind_of(settings.labels.at)
        if named == moments.VISITS and kind in (moments.EVENTS, moments.INDEX):
            raise MotorError(
                f"The task names visits, but the model was fitted at other moments. {moments.REFIT}"
            )
        if named != moments.ANY_DAY or (kind == moments.UNKNOWN and not fitted_at.after_events):
            kind = named
    elif kind in (moments.VISITS, moments.EVENTS):
        then = labels_config_of(definition)
        settings = settings.updated(
            {f"labels.{key}": getattr(then, key) for key in ("at", "at_codes", "visit")}
        )
    if outcome.codes:
        dataset.matching(outcome.codes, outcome.mapped)
    if outcome.competing is None:
        outcome = outcome._replace(competing=definition.get("competing", []))
    return Membership.of(dataset, with_settled_rules(dataset, outcome), settings.labels), kind


def kind_to_score(kind: str, visits: bool, has_index: bool) -> str:
    """A nightly job must not shrink in silence, so the moments of a model for visits have to be asked for."""
    if visits and has_index:
        raise MotorError("Give --visits or --index, and not both.")
    if visits and kind in (moments.EVENTS, moments.INDEX):
        raise MotorError("The model was fitted at other moments than visits. Leave out --visits.")
    if visits:
        return moments.VISITS
    if has_index or kind in (moments.ANY_DAY, moments.EVENTS):
        return kind
    cause = {
        moments.VISITS: "was fitted at visits, when people are more often ill, so on another day its risks are too "
        "high. To score that day's visits, pass --visits.",
        moments.INDEX: "was fitted at your own index dates, so its risks hold only at such moments. Give those to "
        "score with --index FILE.",
        moments.UNKNOWN: "does not know at what moments it was fitted, and its risks hold only at such moments. Pass "
        "--visits for that day's visits, --index FILE for your own moments, or a --task that names labels.at.",
    }
    raise MotorError(f"The model {cause[kind]} {moments.REFIT}")


class ShardScorer:
    """The risks of one shard's moments of that `kind` on a day, or else of given ones. It can go to a worker.

    If `on` has a time, everyone is scored at that moment.
    """

    def __init__(
        self,
        model: Model,
        dataset: Dataset,
        membership: Membership,
        kind: str,
        on: datetime.date,
        horizons: Sequence[float],
        drift: DriftCounter,
    ) -> None:
        self._predict = model.shard_predictor(dataset)
        self._coverage = model.coverage
        self._membership = membership
        self._kind = kind
        self._on = on
        self._last_day = min(day_of(on) or on, dataset.last_day)
        self._last_moment = dataset.last_moment
        self._bedside = Bedside(model, dataset, horizons) if isinstance(on, datetime.datetime) else None
        self._horizons = horizons
        self._drift = drift

    def everyone(self, first: int, shard: Shard) -> Parts:
        if self._bedside is None:
            subject, time = self._membership.on_day(self._kind, shard, self._on)
        else:
            subject, time = np.arange(len(shard)), np.full(len(shard), first_hidden(self._on) - 1)
        parts = self.at(first, shard, subject, time)
        idle = len(shard) - int(firsts(subject).sum())
        counts = {SUBJECTS: len(shard), "with no prediction time that day": idle} | parts["counts"]
        return {
            **parts,
            "table": parts["table"].filter(pl.col(REASON).is_null()).drop(REASON),
            "counts": counts,
        }

    def at(self, first: int, shard: Shard, subject: np.ndarray, time: np.ndarray) -> Parts:
        """Each moment has a risk or a reason. The shard with the `first` subject is compared with the model's data."""
        rules = self._rules(shard, subject, time)
        reason = first_failed(rules, len(time))
        failed = Counter(dict(reason.value_counts().rows()))
        parts: dict[str, Any] = {
            "counts": {who: failed[who] for who in rules} | {SCORED: failed[None]},
            "is_recognised": first in shard.subjects and self._drift.recognises(shard),
        }
        keys = pl.DataFrame(
            {"subject_id": shard.subject_ids[subject], "prediction_time": time.astype("datetime64[us]")}
        ).with_columns(("the model is not for subjects " + reason).alias(REASON))
        kept = reason.is_null().to_numpy()
        subject, time = subject[kept], time[kept]
        asked = subject, time
        if self._bedside is not None:  # each subject's two moments share one pass of the network
            earlier = time - self._bedside.look_back
            had_risk = np.all(list(self._rules(shard, subject, earlier).values()), axis=0)
            asked = np.repeat(subject, 2), np.column_stack([earlier, time]).ravel()
        shard = self._membership.renaming(shard)
        for_columns = np.zeros(1, int), np.zeros(1, int)
        predicted = self._predict(shard, *(asked if kept.any() else for_columns))[np.arange(len(asked[0]))]
        if self._bedside is not None:
            then, predicted = (predicted[np.arange(first_row, 2 * len(time), 2)] for first_row in (0, 1))
        if isinstance(predicted, Curves):
            self._coverage.require_followed(self._horizons, predicted.piece_starts_days, "The model")
        # Labels leave out those who may have gone, in the same proportion as this does.
        if (there := is_followed(shard, subject, time, self._last_day)).any():
            parts |= self._drift(shard, subject[there], time[there], predicted[there])
        risks = predictions_table(keys.filter(kept).select(KEYS), predicted, self._horizons)
        if self._bedside is not None:
            risks = risks.with_columns(self._bedside.columns(shard, subject, time, predicted, then, had_risk))
        table = keys.join(risks.drop(pl.selectors.list()), KEYS, "left", maintain_order="left")
        return parts | {"table": table}

    def _rules(self, shard: Shard, subject: np.ndarray, time: np.ndarray) -> Rules:
        rules = {
            "long after the end of the data": time <= end_of_date(self._last_day) + MOST_STALE_DAYS * DAY
        }
        if self._bedside is None:
            is_observed = may_be_there(shard, subject, time, self._last_day)
        else:
            has_discharges = self._membership.cohort.competing.has_discharge
            is_observed = is_there_at(shard, subject, time, self._last_moment, has_discharges)
        rules |= self._membership.rules(self._kind, shard, subject, time, is_observed)
        return rules | {"with no birth": (shard.birth[subject] != NEVER) | (not self._coverage.needs_age)}


def scored_shards(scorer: ShardScorer, dataset: Dataset, index: Labels | None) -> Iterator[Parts]:
    """At least one, so that a day with nobody still has its columns."""
    if index is None:
        return dataset.map("Scoring", partial(scorer.everyone, 0), renamed=False)
    if not len(index):
        nobody = np.zeros(0, int)
        return (
            scorer.at(0, shard, nobody, nobody) for shard in dataset.shards(np.zeros(1, int), renamed=False)
        )
    subjects = dataset.find(index.subject_ids, index.path)
    found = dataset.map_rows("Scoring", partial(scorer.at, subjects[0]), subjects, index.times, renamed=False)
    return (parts for _, parts in found)


def with_source_ids(table: pl.DataFrame, dataset: Dataset) -> pl.DataFrame:
    """The ids as the hospital spells them, if they were texts."""
    if not (path := dataset.path / meds.SOURCE_IDS_FILE).exists():
        return table
    named = table.lazy().join(
        pl.scan_parquet(path, glob=False), on="subject_id", how="left", maintain_order="left"
    )
    return named.with_columns(pl.coalesce(SOURCE_ID, pl.col("subject_id").cast(pl.String))).collect()
