"""One pass over the records, which finds a cohort's prediction times and every outcome's occurrences."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from motor_jax.config.durations import spell_period
from motor_jax.config.schema import Config
from motor_jax.io.migrations import format_version
from motor_jax.labels.competing import with_default_competing
from motor_jax.labels.follow import follow
from motor_jax.labels.outcomes import OutcomeFinder
from motor_jax.labels.spacing import default_spacing_days
from motor_jax.labels.task import Task
from motor_jax.labels.times import Cohort
from motor_jax.messages import MotorError, log, log_counts
from motor_jax.parallel.journal import Parts
from motor_jax.ragged import Ragged
from motor_jax.records.clock import DAY, date_of, end_of_date
from motor_jax.records.corrections import BOOKED, is_death
from motor_jax.records.dataset import Dataset
from motor_jax.records.groups import GROUP
from motor_jax.records.missing import SENTINELS, require_no_sentinel
from motor_jax.records.numbers import WITH_A_NUMBER, odd_texts, require_few_odd
from motor_jax.records.patterns import in_one_unit
from motor_jax.records.shard import Shard
from motor_jax.records.stays import MERGED, SWAPPED
from motor_jax.records.values import ValueRule, count_numbers, rounded_down, settle

_ROUNDED_SENTINELS = rounded_down(np.array(SENTINELS, np.float32)).tolist()


@dataclass(frozen=True)
class Scan:
    task: Task
    config: Config
    moments: pl.DataFrame
    occurrences: pl.DataFrame  # by outcome, subject and time
    of_death: set[int]  # the outcomes that a death counts for
    attrition: dict[str, int]
    follow_up: dict[str, int]
    has_index: bool
    data_end: int  # past which nobody is followed
    groups: pl.DataFrame | None  # of the subjects, if the data has any

    def labels(self, outcome: int = 0) -> tuple[pl.DataFrame, dict[str, Any]]:
        """With each row's `split` as a number, and the metadata to store with them."""
        first, stop = self.occurrences["outcome"].search_sorted(
            pl.Series([outcome, outcome + 1], dtype=pl.Int32)
        )
        occurrences = self.occurrences[first:stop]
        table, attrition = follow(self.moments, occurrences, self.task, self.config.labels, self.data_end)
        if self.groups is not None:
            table = table.join(self.groups, "subject_id", maintain_order="left")
        return table, {
            "format_version": format_version("labels"),
            **self.task.metadata(),
            "includes_death": outcome in self.of_death,
            "own_index": self.has_index,
            "data_end": date_of(self.data_end).isoformat() if len(self.moments) else None,
            "attrition": self.attrition | attrition,
            "follow_up": self.follow_up,
            "config": {section: self.config.as_json()[section] for section in ("records", "labels")},
        }


def scan(
    dataset: Dataset, task: Task, config: Config, of_code: Ragged, index: pl.DataFrame | None = None
) -> Scan:
    """`of_code` has the outcomes that each code counts for."""
    of_death = set(of_code.take(np.flatnonzero(is_death(dataset.ontology, dataset.config))).items.tolist())
    if dataset.corrector.follow_up.dropout.late_deaths and of_death:
        raise MotorError(
            f"{dataset.name}: many deaths come long after the last visit, and the data does not say how long the "
            "living were followed. Set records.follow_up_days_after_last_event to how long deaths are known, such as "
            "365 for MIMIC-IV. If all are known up to a date, set it to 36500, and records.follow_up_end_date."
        )
    task = with_default_competing(dataset, task, config.labels, index is not None)
    if task.competing:
        log.info(
            f"Beside death, these end the risk and compete with the outcome: {', '.join(task.competing)}"
        )
    cohort = replace(Cohort.of(dataset, task, config.labels, must_match=True), index=index)
    outcomes = OutcomeFinder.of(dataset, task, of_code)
    if config.labels.at == "regular" and config.labels.every is None:
        days = default_spacing_days(dataset, cohort, None if of_code.items.any() else outcomes)
        config = config.updated({"labels.every": days})
        cohort = replace(cohort, config=config.labels)
        log.info(
            f"Each subject gets a prediction time every {spell_period(days)}. labels.every changes that."
        )
    shards = list(dataset.map("Labelling", partial(_scan_shard, cohort, outcomes)))
    attrition = Counter({"subjects in the data": len(dataset.subject_ids)})
    follow_up: Counter[str] = Counter()
    noted: Counter[str] = Counter()
    for parts in shards:
        attrition.update(parts["attrition"])
        follow_up.update(parts["follow_up"])
        noted.update(parts["noted"])
    log_counts("Events", noted)
    if undecided := sum(parts["undecided"] for parts in shards):
        log.warning(
            f"{undecided:,} values are bounds, such as <0.04, that leave a rule undecided. They do not meet it."
        )
    moments = pl.concat(parts["moments"] for parts in shards).sort("subject_id", "time")
    if (config.labels.every or 1) < 1 or cohort.competing.has_discharge:
        moments = _until_the_export(moments, dataset)
    split = dataset.split[dataset.find(moments["subject_id"].to_numpy(), dataset.name)]
    occurrences = pl.concat(parts["occurrences"] for parts in shards).sort(pl.all())
    groups = None
    if dataset.group_ids is not None:
        groups = pl.DataFrame({"subject_id": dataset.subject_ids, GROUP: dataset.group_ids})
    return Scan(
        task,
        config,
        moments.with_columns(split=split),
        occurrences,
        of_death,
        dict(attrition),
        follow_up,
        index is not None,
        dataset.corrector.follow_up.last_followed,
        groups,
    )


def _until_the_export(moments: pl.DataFrame, dataset: Dataset) -> pl.DataFrame:
    """Current patients are followed through the data's last day. Where hours matter, the rest of it was not seen."""
    last, night = dataset.last_moment, end_of_date(dataset.last_day)
    if last % DAY == 0 or last // DAY != night // DAY:  # a midnight may be a date alone
        return moments
    is_current = (pl.col("end") == night) & (pl.col("competing") > night)
    moments = moments.with_columns(end=pl.when(is_current).then(last).otherwise("end"))
    return moments.filter(pl.col("time") < pl.col("end"))


def _scan_shard(cohort: Cohort, outcomes: OutcomeFinder, shard: Shard) -> Parts:
    moments, attrition = cohort(shard)
    rules = [outcomes.rules, *(criterion.rules for criterion in cohort.criteria)]
    return {
        "moments": moments,
        "occurrences": outcomes(shard).join(moments, "subject_id", "semi"),
        "attrition": attrition,
        "follow_up": shard.follow_up_counts,
        "noted": {name.strip("()"): shard.counts[name] for name in (BOOKED, MERGED, SWAPPED)},
        "undecided": sum(finder.undecided(shard.history) for finder in rules),
    }


def one_outcome(covered: np.ndarray) -> Ragged:
    """From a mask of the codes."""
    return Ragged.from_owners(np.flatnonzero(covered), len(covered), np.zeros(covered.sum(), np.int32))


def with_settled_rules(dataset: Dataset, task: Task) -> Task:
    criteria = [criterion._replace(values=_settled(dataset, criterion.values)) for criterion in task.criteria]
    return task._replace(values=_settled(dataset, task.values), criteria=criteria)


def _settled(dataset: Dataset, rules: Sequence[ValueRule]) -> list[ValueRule]:
    """Percentiles are those of the training subjects' values."""
    if not rules:
        return []
    rules, covered = zip(*(in_one_unit(dataset, rule) for rule in rules), strict=True)
    job = partial(_count_numbers, np.any(covered, axis=0))
    shards = list(dataset.map("Counting values", job, dataset.subjects_in("train")))
    numbers, odd = (pl.concat(parts[name] for parts in shards) for name in ("numbers", "odd"))
    odd = odd.with_columns(code=dataset.ontology.codes.gather(odd["code"]))
    require_few_odd(dataset.name, odd, int(numbers["count"].sum()))
    sentinels = pl.concat(parts["sentinels"] for parts in shards)
    ordinary = numbers.filter(~pl.col("number").is_in(_ROUNDED_SENTINELS))
    exact = pl.concat([ordinary, sentinels], how="vertical_relaxed")
    exact = exact.with_columns(code=dataset.ontology.codes.gather(exact["code"]))
    option = "--set 'records.missing_values=[\"{}\"]'".format
    require_no_sentinel(dataset.name, exact.lazy(), dataset.config.missing_values, option)
    return settle(rules, numbers, covered)


def _count_numbers(codes: np.ndarray, shard: Shard) -> Parts:
    events = shard.history.where(codes[shard.history.code])
    suspects = events.where(np.isin(events.number, SENTINELS))
    return {
        "numbers": count_numbers(events.where(~np.isnan(events.number))),
        "sentinels": pl.DataFrame(
            {"code": suspects.code, "number": suspects.number, "count": np.ones(len(suspects.code), np.int64)}
        ),
        "odd": odd_texts(events, shard.texts, WITH_A_NUMBER),
    }
