"""Whether a subject is, at some moment, one of those that a model was fitted for."""

import datetime
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import polars as pl

from motor_jax.config.schema import LabelsConfig, stored_config
from motor_jax.labels.eligibility import NO_FOLLOW_UP, CriterionFinder, eligibility_rules, inclusion_rules
from motor_jax.labels.file import Labels
from motor_jax.labels.outcomes import Outcomes
from motor_jax.labels.scan import one_outcome
from motor_jax.labels.task import Task
from motor_jax.labels.times import Cohort
from motor_jax.parallel.journal import Parts
from motor_jax.ragged import Ragged
from motor_jax.records.clock import DAY, end_of_date
from motor_jax.records.dataset import Dataset
from motor_jax.records.maps import Renaming
from motor_jax.records.shard import Shard
from motor_jax.records.values import RuleFinder

DEAD = "who have died"
UNOBSERVED = "not under observation"
_HAD_OUTCOME = "who have already had the outcome"
_AT_AN_EVENT = ("code", "every_code", "discharge")


@dataclass(frozen=True)
class Membership:
    """It reads shards in the data's own codes. A task's patterns may be in those, or in what they are mapped to."""

    cohort: Cohort
    outcomes: Outcomes
    renaming: Renaming

    @classmethod
    def of(cls, dataset: Dataset, task: Task, config: LabelsConfig) -> Self:
        """A pattern need not match: the data may be of a few subjects."""
        covered = partial(dataset.covered_by, mapped=task.mapped)
        finder = partial(RuleFinder, ontology=dataset.ontology)
        criteria = [CriterionFinder(own, covered(own.codes), finder(own.values)) for own in task.criteria]
        at_codes = covered(dataset.config.discharge_codes if config.at == "discharge" else config.at_codes)
        return cls(
            Cohort(config, dataset.corrector.stays, at_codes, criteria),
            Outcomes(
                one_outcome(covered(task.codes)), finder(task.values), task.recurs, task.confirm_within_days
            ),
            dataset.renaming,
        )

    @classmethod
    def of_definition(cls, dataset: Dataset, definition: Mapping[str, Any]) -> Self:
        config = stored_config({"labels": definition["labels"]}, "The model").labels
        return cls.of(dataset, Task.of_facts(definition), config)

    def reasons(self, shard: Shard, subject: np.ndarray, time: np.ndarray) -> Parts:
        """For each row, why the model's risk would not apply to it, or null."""
        shard = self.renaming.beside(shard)
        rules = self._at_risk(shard, subject, time)
        rules |= inclusion_rules(shard, subject, time, self.cohort.config, self.cohort.criteria)
        words = [
            pl.when(~pl.Series(passes)).then(pl.lit(f"the model is not for subjects {who}"))
            for who, passes in rules.items()
        ]
        return {"rows": pl.select(reason=pl.coalesce(pl.repeat(None, len(time), dtype=pl.String), *words))}

    def on_day(
        self, shard: Shard, date: datetime.date, observed_on: datetime.date
    ) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        """The subject and time of that day's moments, and which pass each rule, by the words for those that do not.

        The moment is the end of the day, unless the model predicts at an event, such as a discharge.
        """
        shard = self.renaming.beside(shard)
        config = self.cohort.config
        night = end_of_date(date)
        subject, time = np.arange(len(shard)), np.full(len(shard), night)
        if config.at in _AT_AN_EVENT:
            subject, time, _ = self.cohort.candidates(shard)
            is_that_day = time // DAY == night // DAY
            subject, time = subject[is_that_day], time[is_that_day]
        # An export may end every period at the hour that it was made, so the start of the day will do too.
        latest = np.minimum(time, end_of_date(observed_on))
        rules = {
            DEAD: shard.death[subject] > night,
            UNOBSERVED: shard.is_observed(subject, latest)
            | shard.is_observed(subject, latest // DAY * DAY + 1),
        }
        rules |= eligibility_rules(
            shard, subject, time, replace(config, after_date=None), self.cohort.criteria
        )
        del rules[NO_FOLLOW_UP]
        return subject, time, rules | self._at_risk(shard, subject, time)

    def _at_risk(self, shard: Shard, subject: np.ndarray, time: np.ndarray) -> dict[str, np.ndarray]:
        found = self.outcomes(shard)
        owner = np.searchsorted(shard.subject_ids, found["subject_id"].to_numpy())
        times = Ragged.from_owners(owner, len(shard), found["time"].to_numpy())
        so_far = times.count_until(subject, time)
        if not self.outcomes.recur:
            return {_HAD_OUTCOME: so_far == 0}
        if days := self.cohort.config.washout_days:
            return {
                f"with the outcome in the last {days:,} days": so_far
                == times.count_until(subject, time - days * DAY)
            }
        return {}


def outside_cohort(dataset: Dataset, labels: Labels, definition: Mapping[str, Any]) -> pl.Series:
    """For each row, why a model with that definition has no risk for it, or null."""
    if not definition or labels.definition == definition:  # `label` has applied the same rules
        return pl.Series("reason", [], pl.String).clear(len(labels))
    job = Membership.of_definition(dataset, definition).reasons
    subjects = dataset.find(labels.subject_ids, labels.path)
    found = dataset.in_own_codes().map_rows("Checking the cohort", job, subjects, labels.times)
    places, parts = zip(*found, strict=True)
    return pl.concat(own["rows"] for own in parts)["reason"].gather(np.argsort(np.concatenate(places)))
