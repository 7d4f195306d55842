"""Labels for the time to a code's first occurrence, or to the first value that meets a rule."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from motor_jax.config.arguments import public
from motor_jax.config.loading import SHIPPED, load_config, read_named_yaml, shipped_names
from motor_jax.config.schema import Config, LabelsConfig, Overrides, flatten
from motor_jax.io.migrations import format_version
from motor_jax.io.outputs import PathLike, new_file
from motor_jax.io.tables import as_arrow
from motor_jax.labels.file import write_labels
from motor_jax.labels.outcomes import Outcome, follow
from motor_jax.labels.times import prediction_times
from motor_jax.messages import MotorError, log, log_counts
from motor_jax.parallel.journal import Parts
from motor_jax.predictions.curves import KEYS
from motor_jax.ragged import keyed_uniform
from motor_jax.records.corrections import is_death
from motor_jax.records.cutoff import DateLike, as_date
from motor_jax.records.dataset import Dataset, working_on
from motor_jax.records.numbers import odd_texts, require_few_odd
from motor_jax.records.patterns import in_one_unit, require_each_matches
from motor_jax.records.shard import Shard
from motor_jax.records.splits import SPLITS
from motor_jax.records.stays import Stays
from motor_jax.records.values import RuleFinder, ValueRule, count_numbers, settle

TASKS = SHIPPED / "tasks"


class Task(NamedTuple):
    name: str
    codes: list[str]
    mapped: bool = False
    values: Sequence[ValueRule] = ()


@public
def label(
    data: PathLike,
    labels: PathLike,
    *,
    task: PathLike | None = None,
    codes: Sequence[str] = (),
    values: Sequence[str] = (),
    mapped: bool = False,
    until: DateLike | None = None,
    config: PathLike | None = None,
    overrides: Overrides | None = None,
    overwrite: bool = False,
    scheduler: str | None = None,
) -> pa.Table:
    """Writes the days from each prediction time to an outcome, or to the end of follow-up.

    Parameters
    ----------
    data
        A MEDS folder.
    labels
        The Parquet or CSV file to write.
    task
        A shipped task's name, or a task file. Or else give `codes` or `values`.
    codes
        Patterns whose first match, or descendant, is the outcome.
    values
        Rules that count as the outcome too, such as `LAB/creatinine >= 2`.
    mapped
        Whether the concepts that the codes map to count as well.
    until
        Nothing after this day is seen.
    config
        A preset's name, or a YAML file of settings.
    overrides
        Single settings, such as `{"train.steps": 500}`.
    overwrite
        Whether to replace an earlier output.
    scheduler
        The address of a Dask cluster to do the work on.

    Returns
    -------
    pyarrow.Table
        The labels.

    Examples
    --------
    >>> motor_jax.label("DATA", "labels.parquet", task="stroke")
    """
    codes = [codes] if isinstance(codes, str) else list(codes)
    rules = [ValueRule.parse(text) for text in ([values] if isinstance(values, str) else values)]
    if (task is None) == (not codes and not rules):
        raise MotorError(
            "Give the outcome either as --task NAME|FILE or as --code PATTERN or --value RULE, and not as both."
        )
    outcome = Task(Path(labels).stem, codes, values=rules)
    settings = load_config(config)
    if task is not None:
        outcome, settings = read_task(task, settings)
    outcome = outcome._replace(mapped=outcome.mapped or mapped)
    settings = settings.updated(overrides or {})

    date = as_date(until)
    with (
        new_file(labels, overwrite, [data, task, config]) as scratch,
        working_on(data, labels, scheduler, (outcome, settings.records, settings.labels, date)) as work,
    ):
        dataset = Dataset(data, settings.records, work=work).until(date)
        for pattern in codes:
            dataset.matching([pattern], mapped)
        if task is not None and task not in shipped_names(
            TASKS
        ):  # ours name codes that a small cohort may lack
            require_each_matches(dataset, outcome.codes, task)
        require_each_matches(dataset, settings.labels.at_codes, "labels.at_codes")
        covered = dataset.ontology.codes.clear()
        if outcome.codes:
            covered = dataset.ontology.codes.filter(dataset.matching(outcome.codes, outcome.mapped))
            more = ", ..." if len(covered) > 8 else ""
            log.info(f"The outcome covers {len(covered):,} codes: {', '.join(covered[:8])}{more}")
        if outcome.values:
            outcome = outcome._replace(values=_settled(dataset, outcome.values))
            log.info(f"The outcome is met by {' or '.join(map(str, outcome.values))}")
        table, facts = label_dataset(dataset, outcome, settings, covered)
        facts["until"] = date and date.isoformat()
        if table.is_empty():
            reasons = "; ".join(
                f"{count:,} {reason}" for reason, count in facts["attrition"].items() if count
            )
            raise MotorError(f"{data}: no label is left ({reasons}). See the labels settings.")
        write_labels(table, scratch, facts)
    log_counts("Subjects whose follow-up ends", facts["follow_up"])
    log_counts("Cohort", facts["attrition"])
    split = dataset.split[dataset.find(table["subject_id"].to_numpy(), labels)]
    for number, part in enumerate(SPLITS):
        observed = table["observed"].to_numpy()[split == number]
        log.info(f"{len(observed):>14,}  in {part}, {observed.sum():,} with the outcome")
    return as_arrow(table, facts)


def read_task(task: PathLike, settings: Config) -> tuple[Task, Config]:
    """The task, and `settings` with the task's own laid over them."""
    path, content = read_named_yaml(task, TASKS, "task")
    codes, values = (
        [own] if isinstance(own := content.pop(key, []), str) else own for key in ("codes", "values")
    )
    mapped = content.pop("mapped", False)
    are_texts = all(
        isinstance(own, list) and all(isinstance(text, str) for text in own) for own in (codes, values)
    )
    if not are_texts or not codes + values:
        raise MotorError(
            f"{path}: needs `codes`, a list of code patterns, or `values`, a list of rules. "
            "Quote any that look like numbers."
        )
    if not isinstance(mapped, bool):
        raise MotorError(f"{path}: mapped must be true or false, not {mapped!r}.")
    if others := sorted(map(str, set(content) - {"labels"})):
        raise MotorError(
            f"{path}: unknown key {others[0]}. A task holds codes or values, and optionally mapped and labels."
        )
    rules = [ValueRule.parse(text) for text in values]
    return Task(path.stem, codes, mapped, rules), settings.updated(flatten(content), path)


def _settled(dataset: Dataset, rules: Sequence[ValueRule]) -> list[ValueRule]:
    """Percentiles are those of the training subjects' values."""
    rules, covered = zip(*(in_one_unit(dataset, rule) for rule in rules), strict=True)
    job = partial(_count_numbers, np.any(covered, axis=0))
    shards = list(dataset.map("Counting values", job, dataset.subjects_in("train")))
    numbers, odd = (pl.concat(parts[name] for parts in shards) for name in ("numbers", "odd"))
    odd = odd.with_columns(code=dataset.ontology.codes.gather(odd["code"]))
    require_few_odd(dataset.name, odd, int(numbers["count"].sum()))
    return settle(rules, numbers, covered)


def _count_numbers(codes: np.ndarray, shard: Shard) -> Parts:
    events = shard.history.where(codes[shard.history.code])
    return {
        "numbers": count_numbers(events.where(~np.isnan(events.number))),
        "odd": odd_texts(events, shard.texts),
    }


def label_dataset(
    dataset: Dataset, task: Task, config: Config, covered: pl.Series
) -> tuple[pl.DataFrame, dict[str, Any]]:
    """The labels for the first of the `covered` codes, and the facts to store with them."""
    outcome_codes = dataset.ontology.codes.is_in(covered.implode()).to_numpy()
    at_codes = np.zeros(len(dataset.ontology), bool)
    if config.labels.at_codes:
        at_codes = dataset.matching(config.labels.at_codes, task.mapped)
    if (
        dataset.corrector.follow_up.leaving.late_deaths
        and (outcome_codes & is_death(dataset.ontology, dataset.config)).any()
    ):
        raise MotorError(
            f"{dataset.name}: many deaths come long after the last visit, and the data does not say how long the "
            "living were followed. Set records.follow_up_days_after_last_event to how long deaths are known, such as "
            "365 for MIMIC-IV. If all are known up to a date, set it to 36500, and records.follow_up_end_date."
        )
    tables = []
    attrition = Counter({"subjects in the data": len(dataset.subject_ids)})
    follow_up: Counter[str] = Counter()
    undecided = 0
    job = partial(
        _label_shard,
        config.labels,
        dataset.corrector.stays,
        at_codes,
        Outcome(outcome_codes, RuleFinder(task.values, dataset.ontology)),
    )
    for parts in dataset.map("Labelling", job):
        tables.append(parts["labels"])
        attrition.update(parts["attrition"])
        follow_up.update(parts["follow_up"])
        undecided += parts["undecided"]
    if undecided:
        log.warning(
            f"{undecided:,} values are bounds, such as <0.04, that leave a rule undecided. They do not meet it."
        )
    facts = {
        "format_version": format_version("labels"),
        "task": task.name,
        "codes": task.codes,
        "values": list(map(str, task.values)),
        "mapped": task.mapped,
    }
    sections = {section: config.as_json()[section] for section in ("records", "labels")}
    return pl.concat(tables).sort(KEYS), facts | {
        "attrition": attrition,
        "follow_up": follow_up,
        "config": sections,
    }


def _label_shard(
    config: LabelsConfig,
    stays: Stays,
    at_codes: np.ndarray,
    outcome: Outcome,
    shard: Shard,
) -> Parts:
    subject, time, drawn_from, attrition = prediction_times(shard, config, stays, at_codes)
    outcome_time = outcome.first_time(shard)[subject]
    prevalent = outcome_time <= time
    keyed = pl.DataFrame(
        {"subject_id": shard.subject_ids[subject], "prediction_time": time.astype("datetime64[us]")}
    )
    table = (
        keyed.hstack(follow(shard, subject, time, outcome_time))
        .with_columns(weight=drawn_from)
        .filter(~prevalent)
    )
    attrition["prediction times"] = len(time)
    attrition["prediction times at or after the outcome"] = int(prevalent.sum())
    if config.drop_censored:
        keys = (table[name].to_physical().to_numpy() for name in KEYS)
        kept = table["observed"] | pl.Series(keyed_uniform(config.seed, *keys) >= config.drop_censored)
        attrition["censored labels dropped at random"] = int((~kept).sum())
        table = table.filter(kept)
        weight = pl.col("weight")
        table = table.with_columns(
            pl.when("observed").then(weight).otherwise(weight / (1 - config.drop_censored))
        )
    if not (config.weighted and (config.at == "random_visit" or config.drop_censored)):
        table = table.drop("weight")
    attrition["labels"] = len(table)
    return {
        "labels": table,
        "attrition": attrition,
        "follow_up": shard.follow_up_counts,
        "undecided": outcome.rules.undecided(shard.history),
    }
