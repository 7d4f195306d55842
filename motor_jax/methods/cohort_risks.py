"""The work of `score`: which moments a model may be asked for, and their risks, a shard at a time."""

import datetime
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from motor_jax.io.outputs import PathLike
from motor_jax.labels import moments
from motor_jax.labels.file import SOURCE_ID, Labels
from motor_jax.labels.membership import Membership, Rules, first_failed, is_followed, labels_config_of
from motor_jax.labels.scan import with_settled_rules
from motor_jax.labels.task import names_moments, read_task
from motor_jax.messages import MotorError
from motor_jax.methods.drift import DriftWatch
from motor_jax.methods.fitted import Model
from motor_jax.predictions.curves import KEYS, Curves
from motor_jax.predictions.file import REASON, predictions_table
from motor_jax.ragged import firsts
from motor_jax.records import meds
from motor_jax.records.clock import DAY, NEVER, end_of_date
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


@dataclass(frozen=True)
class CohortRisks:
    """Of the moments of that `kind` on the `date`, or else of the `index`. Each of those has a risk or a reason."""

    model: Model
    dataset: Dataset
    membership: Membership
    kind: str
    date: datetime.date
    index: Labels | None
    watch: DriftWatch
    counts: Counter[str] = field(default_factory=Counter)

    def parts(self, horizons: Sequence[float]) -> Iterator[pl.DataFrame]:
        """At least one, so that a day with nobody still has its columns."""
        dataset = self.dataset
        predict = self.model.shard_predictor(dataset)
        is_first = True
        for shard, subject, time in self._moments():
            self.watch.recognise(shard)
            reason = self._reasons(self._rules(shard, subject, time))
            kept = reason.is_null().to_numpy()
            if not (kept.any() or is_first or self.index is not None):
                continue
            is_first = False
            shard = dataset.renaming(shard)
            asked = (subject[kept], time[kept]) if kept.any() else (np.zeros(1, int), np.zeros(1, int))
            predicted = predict(shard, *asked)[np.arange(kept.sum())]
            if isinstance(predicted, Curves):
                self.model.coverage.require_followed(horizons, predicted.piece_starts_days, "The model")
            # Labels leave out those who may have gone, in the same proportion as this does.
            there = is_followed(shard, subject[kept], time[kept], self._last_day)
            if there.any():
                self.watch.add(shard, subject[kept][there], time[kept][there], predicted[there])
            keys = pl.DataFrame(
                {"subject_id": shard.subject_ids[subject], "prediction_time": time.astype("datetime64[us]")}
            )
            table = predictions_table(keys.filter(kept), predicted, horizons).drop(pl.selectors.list())
            if self.index is not None:
                keys = keys.with_columns(("the model is not for subjects " + reason).alias(REASON))
                table = keys.join(table, KEYS, "left", maintain_order="left")
            yield self._with_source_ids(table)

    def _moments(self) -> Iterator[tuple[Shard, np.ndarray, np.ndarray]]:
        dataset = self.dataset
        if self.index is None:
            for shard in dataset.shards(title="Scoring", renamed=False):
                subject, time = self.membership.on_day(self.kind, shard, self.date)
                self.counts[SUBJECTS] += len(shard)
                self.counts["with no prediction time that day"] += len(shard) - int(firsts(subject).sum())
                yield shard, subject, time
            return
        index = self.index[np.lexsort((self.index.times, self.index.subject_ids))]
        subjects = dataset.find(index.subject_ids, index.path)
        self.counts["moments in the index"] = len(index)
        at_least_one = subjects if len(subjects) else np.zeros(1, int)
        for shard in dataset.shards(at_least_one, "Scoring", renamed=False):
            rows, subject = shard.holds(subjects)
            yield shard, subject, index.times[rows]

    @property
    def _last_day(self) -> datetime.date:
        return min(self.date, self.dataset.last_day)

    def _rules(self, shard: Shard, subject: np.ndarray, time: np.ndarray) -> Rules:
        last_day = self._last_day
        rules = {"long after the end of the data": time <= end_of_date(last_day) + MOST_STALE_DAYS * DAY}
        rules |= self.membership.rules(self.kind, shard, subject, time, last_day)
        return rules | {
            "with no birth": (shard.birth[subject] != NEVER) | (not self.model.coverage.needs_age)
        }

    def _reasons(self, rules: Rules) -> pl.Series:
        reason = first_failed(rules, len(next(iter(rules.values()))))
        counts = Counter(dict(reason.value_counts().rows()))
        self.counts.update({who: counts[who] for who in rules} | {SCORED: counts[None]})
        return reason

    def _with_source_ids(self, table: pl.DataFrame) -> pl.DataFrame:
        """The ids as the hospital spells them, if they were texts."""
        if not (path := self.dataset.path / meds.SOURCE_IDS_FILE).exists():
            return table
        named = table.lazy().join(
            pl.scan_parquet(path, glob=False), on="subject_id", how="left", maintain_order="left"
        )
        return named.with_columns(pl.coalesce(SOURCE_ID, pl.col("subject_id").cast(pl.String))).collect()
