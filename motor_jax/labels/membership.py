"""Whether a subject is, at some moment, one of those that a model was fitted for."""

import datetime
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import polars as pl

from motor_jax.config.schema import LabelsConfig, stored_config
from motor_jax.labels import moments
from motor_jax.labels.competing import DISCHARGE, require_named_discharges
from motor_jax.labels.eligibility import NO_FOLLOW_UP, Rules, eligibility_rules, inclusion_rules
from motor_jax.labels.file import Labels
from motor_jax.labels.moments import Moments
from motor_jax.labels.outcomes import OutcomeFinder, Timeline
from motor_jax.labels.scan import one_outcome
from motor_jax.labels.task import Task
from motor_jax.labels.times import Cohort
from motor_jax.parallel.journal import Parts
from motor_jax.records.clock import ALWAYS, DAY, HOUR, date_of, end_of_date, end_of_day
from motor_jax.records.dataset import Dataset
from motor_jax.records.maps import Renaming
from motor_jax.records.shard import Shard

DEAD = "who have died"
UNOBSERVED = "not under observation"
OTHER_MOMENT = "the model was fitted at "  # how such a reason begins
_LEAST_PRESENCE = 0.1  # to count as a current patient. To miss one is worse than to score one too many
_LONGEST_UNCHARTED = 12 * HOUR  # of a patient in a bed


@dataclass(frozen=True)
class Membership:
    """It reads shards in the data's own codes. A task's patterns may be in those, or in what they are mapped to."""

    cohort: Cohort
    outcomes: OutcomeFinder
    renaming: Renaming

    @classmethod
    def of(cls, dataset: Dataset, task: Task, config: LabelsConfig) -> Self:
        if DISCHARGE in (task.competing or ()):
            require_named_discharges(dataset)
        outcomes = OutcomeFinder.of(dataset, task, one_outcome(dataset.covered_by(task.codes, task.mapped)))
        return cls(Cohort.of(dataset, task, config, must_match=False), outcomes, dataset.renaming)

    @classmethod
    def of_definition(cls, dataset: Dataset, definition: Mapping[str, Any]) -> Self:
        return cls.of(dataset, Task.from_metadata(definition), labels_config_of(definition))

    def reasons(self, kind: str, shard: Shard, subject: np.ndarray, time: np.ndarray) -> Parts:
        """For each row, why the risk of a model that was fitted at that kind of moment would not apply, or null."""
        shard = self.renaming.beside(shard)
        rules = self._at_risk(shard, subject, time) | self.cohort.competing.rules(shard, subject, time)
        rules |= inclusion_rules(shard, subject, time, self.cohort.config, self.cohort.criteria)
        rules = {f"the model is not for subjects {who}": passes for who, passes in rules.items()}
        rules |= self._at_occasion(
            OTHER_MOMENT + "{}, and this is another moment", kind, shard, subject, time
        )
        return {"rows": first_failed(rules, len(time)).to_frame()}

    def on_day(self, kind: str, shard: Shard, date: datetime.date) -> tuple[np.ndarray, np.ndarray]:
        """The subject and time of that day's moments: its end, or else its visits or events."""
        night = end_of_date(date)
        if kind == moments.ANY_DAY:
            return np.arange(len(shard)), np.full(len(shard), night)
        shard = self.renaming.beside(shard)
        subject, time = self.cohort.visits(shard) if kind == moments.VISITS else self.cohort.events(shard)
        is_that_day = time // DAY == night // DAY
        return subject[is_that_day], time[is_that_day]

    def rules(
        self, kind: str, shard: Shard, subject: np.ndarray, time: np.ndarray, is_observed: np.ndarray
    ) -> Rules:
        """Who is alive, under observation and in the cohort at each moment."""
        shard = self.renaming.beside(shard)
        rules = {
            DEAD: shard.death[subject] > (end_of_day(time) if self.cohort.config.at == "discharge" else time),
            **self.cohort.competing.rules(shard, subject, time),
            UNOBSERVED: is_observed,
        }
        config = replace(self.cohort.config, after_date=None)
        rules |= eligibility_rules(shard, subject, time, config, self.cohort.criteria)
        del rules[NO_FOLLOW_UP]
        rules |= self._at_risk(shard, subject, time)
        return rules | self._at_occasion("at another moment than {}", kind, shard, subject, time)

    def _at_occasion(
        self, words: str, kind: str, shard: Shard, subject: np.ndarray, time: np.ndarray
    ) -> Rules:
        """If prediction times are at visits or events, the rule that says so. Their name is put into `words`."""
        cohort = self.cohort
        if kind == moments.VISITS:
            return {words.format("visits"): moments.is_at_visit(shard, cohort.stays_of_visits, subject, time)}
        if kind == moments.EVENTS:
            name = "discharges" if cohort.config.at == "discharge" else " or ".join(cohort.config.at_codes)
            return {words.format(name): moments.is_at(shard, *cohort.events(shard), subject, time)}
        return {}

    def _at_risk(self, shard: Shard, subject: np.ndarray, time: np.ndarray) -> Rules:
        timeline = Timeline.of(self.outcomes(shard), shard.subject_ids)
        exclusions = timeline.exclusions(subject, time, self.outcomes.task, self.cohort.config)
        return {words.of_subjects: ~excludes for words, excludes in exclusions}


def is_followed(shard: Shard, subject: np.ndarray, time: np.ndarray, last_day: datetime.date) -> np.ndarray:
    """Whether follow-up lasts to each time's day. An export may end every period at the hour that it was made."""
    latest = np.minimum(time, end_of_date(last_day))
    morning = np.maximum(latest // DAY * DAY, np.minimum(shard.entry[subject], latest)) + 1
    return shard.is_observed(subject, latest) | shard.is_observed(subject, morning)


def may_be_there(shard: Shard, subject: np.ndarray, time: np.ndarray, last_day: datetime.date) -> np.ndarray:
    """An inferred end is a draw, which is right on average. Who is scored today should not be left to it."""
    presence = shard.presence[subject]
    is_unlikely = (presence < _LEAST_PRESENCE) & (time // DAY >= end_of_date(last_day) // DAY)
    return (presence >= _LEAST_PRESENCE) | (is_followed(shard, subject, time, last_day) & ~is_unlikely)


def is_there_at(
    shard: Shard, subject: np.ndarray, time: np.ndarray, last_moment: int, has_discharges: bool
) -> np.ndarray:
    """To the minute, where ends are stated. The records end at `last_moment`.

    A live export may end each period at the subject's last row. If whoever leaves is discharged, the rest are there.
    """
    latest = np.minimum(time, last_moment)
    is_there = shard.is_observed(subject, latest) | (shard.observed_until(subject, latest) != ALWAYS)
    if has_discharges:
        is_there |= (time >= last_moment) & (shard.follow_up_end[subject] >= last_moment - _LONGEST_UNCHARTED)
    is_inferred = ~np.isnan(shard.presence[subject])
    return np.where(
        is_inferred, may_be_there(shard, subject, time, date_of(int(latest.max(initial=0)))), is_there
    )


def labels_config_of(definition: Mapping[str, Any]) -> LabelsConfig:
    return stored_config({"labels": definition["labels"]}, "The model").labels


def first_failed(rules: Rules, rows: int) -> pl.Series:
    """The words of the first rule that each row fails, or null."""
    words = [pl.when(~pl.Series(passes)).then(pl.lit(reason)) for reason, passes in rules.items()]
    return pl.select(reason=pl.coalesce(pl.repeat(None, rows, dtype=pl.String), *words)).to_series()


def _likeness(dataset: Dataset, labels: Labels, fitted_at: Moments, is_after_event: np.ndarray) -> Rules:
    """Where no setting names a model's moments, rows must be like them. Such rows with outcomes put it to the test."""
    is_known = fitted_at.kind == moments.INDEX or bool(fitted_at.codes)
    are_others = is_known and moments.stated_kind(labels) in (moments.ANY_DAY, moments.VISITS)
    is_unnamed = fitted_at.kind in (moments.INDEX, moments.UNKNOWN)
    if not is_unnamed or fitted_at.after_events is False or (labels.has_outcomes and not are_others):
        return {}
    rules = {f"{OTHER_MOMENT}days with events, and this is another": is_after_event}
    if fitted_at.codes:
        words = f"{OTHER_MOMENT}days with {', '.join(fitted_at.codes[:3])}, and this is another"
        rules[words] = fitted_at.follow_codes(dataset, labels)
    return rules


def outside_cohort(
    dataset: Dataset,
    labels: Labels,
    definition: Mapping[str, Any],
    fitted_at: Moments,
    is_after_event: np.ndarray,
) -> pl.Series:
    """For each row, why a model with that definition and those moments has no risk for it, or null."""
    unlike = first_failed(_likeness(dataset, labels, fitted_at, is_after_event), len(labels))
    if not definition or labels.definition == definition:  # `label` has applied the same rules
        return unlike
    kind = moments.ANY_DAY if moments.stated_kind(labels) == fitted_at.kind else fitted_at.kind
    job = partial(Membership.of_definition(dataset, definition).reasons, kind)
    subjects = dataset.find(labels.subject_ids, labels.path)
    found = dataset.map_rows("Checking the cohort", job, subjects, labels.times, renamed=False)
    indices, shards = zip(*found, strict=True)
    reasons = pl.concat(parts["rows"] for parts in shards)["reason"]
    return reasons.gather(np.argsort(np.concatenate(indices))).fill_null(unlike)
