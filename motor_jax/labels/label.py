"""`label`: from a task to its labels file."""

from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from motor_jax.config.arguments import public
from motor_jax.config.loading import load_config, shipped_names
from motor_jax.config.origin import Origin
from motor_jax.config.schema import Config, Overrides
from motor_jax.io import layouts, tables
from motor_jax.io.outputs import PathLike, as_file_name, new_folder, optional_file
from motor_jax.io.tables import TableLike, as_arrow
from motor_jax.io.tables.form import TableFormat
from motor_jax.labels.competing import DISCHARGE, patterns_of
from motor_jax.labels.file import BOOLEAN, read_labels, write_labels
from motor_jax.labels.scan import Scan, one_outcome, scan, with_settled_rules
from motor_jax.labels.splits import splits_of
from motor_jax.labels.task import TASKS, Task, read_task
from motor_jax.limits import MOST_OUTCOMES
from motor_jax.messages import MotorError, log, log_counts, show_progress
from motor_jax.records import meds
from motor_jax.records.cutoff import DateLike, as_date
from motor_jax.records.dataset import Dataset, working_on
from motor_jax.records.patterns import require_each_matches, require_markers_match
from motor_jax.records.splits import SPLITS
from motor_jax.records.values import ValueRule

LIST_FILE = "outcomes.csv"

_MOST_CODES_NAMED = 50


@public
def label(
    data: TableLike,
    labels: PathLike | None = None,
    *,
    task: PathLike | None = None,
    codes: Sequence[str] = (),
    values: Sequence[str] = (),
    each: str | None = None,
    min_events: int = 50,
    index: TableLike | None = None,
    mapped: bool = False,
    until: DateLike | None = None,
    config: PathLike | None = None,
    overrides: Overrides | None = None,
    table_format: TableFormat | None = None,
    overwrite: bool = False,
    scheduler: str | None = None,
) -> pa.Table:
    """Writes the days from each prediction time to an outcome, or to the end of follow-up.

    Parameters
    ----------
    data
        A MEDS folder, or a table of events.
    labels
        The Parquet or CSV file to write, or with `each`, the folder.
    task
        A shipped task's name, or a task file. Or else give `codes` or `values`.
    codes
        Patterns whose first match, or descendant, is the outcome.
    values
        Rules that count as the outcome too, such as `LAB/creatinine >= 2`.
    each
        A pattern. Every code that it matches is an outcome of its own, and `task` gives only the cohort.
    min_events
        With `each`, how many training subjects must have an outcome.
    index
        A file or table with `subject_id` and `prediction_time`, to predict at in place of `labels.at`.
    mapped
        Whether the concepts that the codes map to count as well.
    until
        Nothing after this day is seen.
    config
        A preset's name, or a YAML file of settings.
    overrides
        Single settings, such as `{"train.steps": 500}`.
    table_format
        How to read `index`, if it is a CSV or Excel file that is ambiguous.
    overwrite
        Whether to replace an earlier output.
    scheduler
        The address of a Dask cluster to do the work on.

    Returns
    -------
    pyarrow.Table
        The labels, or with `each`, the list of outcomes.

    Examples
    --------
    >>> motor_jax.label("DATA", "labels.parquet", task="stroke")
    """
    codes = [codes] if isinstance(codes, str) else list(codes)
    rules = [ValueRule.parse(text) for text in ([values] if isinstance(values, str) else values)]
    settings = load_config(config)
    if index is not None and "labels.min_history_days" not in Origin().then(config, None, settings).changes:
        settings = settings.updated({"labels.min_history_days": 0})
    outcome = Task("labels" if labels is None else Path(labels).stem, codes, values=rules)
    if task is not None:
        outcome, settings = read_task(task, settings, needs_outcome=each is None)
    if sum(map(bool, (task and (outcome.codes or outcome.values), codes or rules, each))) != 1:
        raise MotorError(
            "Give the outcome either as --task NAME|FILE or as --code PATTERN or --value RULE, and not as both. "
            "With --each PATTERN, a task may give the cohort alone."
        )
    if each is not None and (labels is None or mapped or outcome.mapped):
        raise MotorError("--each needs a folder to write, and takes the data's own codes, so no --mapped.")
    outcome = outcome._replace(mapped=outcome.mapped or mapped)
    if index is not None:
        settings = settings.updated(
            {"labels.at": "every_visit", "labels.every": None, "labels.at_date": None, "labels.at_codes": []}
        )
    settings = settings.updated(overrides or {})

    date = as_date(until)
    inputs = [data, task, config, index]
    asked = (outcome, each, settings.records, settings.labels, date, table_format)
    output: AbstractContextManager[Path | None]
    if each is None or labels is None:
        output = optional_file(labels, overwrite, inputs)
    else:
        output = new_folder(labels, overwrite, layouts.EACH_LABELS, inputs)
    with output as scratch, working_on(data, labels, scheduler, asked, [index]) as work:
        dataset = Dataset(data, settings.records, work=work).view(until=date)
        _require_patterns(dataset, outcome, task, settings)
        outcome = with_settled_rules(dataset, outcome)
        moments = None if index is None else _index_dates(dataset, index, table_format)
        more = {"until": date and date.isoformat()}
        if each is not None and scratch is not None:
            dataset.matching([each])
            named = np.flatnonzero(dataset.ontology.named([each]))
            found = scan(dataset, outcome, settings, dataset.ontology.lineage_among(named), moments)
            log_counts("Cohort", found.attrition)
            outcome_codes = dataset.ontology.codes.gather(named)
            return _write_each(dataset, found, outcome_codes, min_events, scratch, more).to_arrow()
        covered = _covered(dataset, outcome)
        table, metadata = scan(dataset, outcome, settings, one_outcome(covered), moments).labels()
        metadata |= more | _names(dataset, covered)
        if table.is_empty():
            attrition = metadata["attrition"]
            reasons = "; ".join(f"{count:,} {reason}" for reason, count in attrition.items() if count)
            raise MotorError(f"{dataset.name}: no label is left ({reasons}). See the labels settings.")
        if scratch is not None:
            write_labels(table.drop("split"), scratch, metadata)
    log_counts("Subjects whose follow-up ends", metadata["follow_up"])
    log_counts("Cohort", metadata["attrition"])
    for number, part in enumerate(SPLITS):
        rows = table.filter(split=number)
        subjects = rows["subject_id"].n_unique()
        log.info(f"{len(rows):>14,}  in {part}, of {subjects:,} subjects, {_cases(rows):,} with the outcome")
    return as_arrow(table.drop("split"), metadata)


def _cases(rows: pl.DataFrame) -> int:
    return rows.filter(BOOLEAN if BOOLEAN in rows else "observed")["subject_id"].n_unique()


def _require_patterns(dataset: Dataset, outcome: Task, task: PathLike | None, settings: Config) -> None:
    require_markers_match(dataset)
    if task is None:
        for pattern in outcome.codes:
            dataset.matching([pattern], outcome.mapped)
    elif task not in shipped_names(TASKS):  # ours name codes that a small cohort may lack
        for patterns in (outcome.codes, *(criterion.codes for criterion in outcome.criteria)):
            require_each_matches(dataset, patterns, task)
    if competing := patterns_of(outcome.competing):
        require_each_matches(dataset, competing, task)
        dataset.matching(competing, outcome.mapped)
    if DISCHARGE in (outcome.competing or ()) and not dataset.corrector.stay_codes.have_ends:
        raise MotorError(
            f"{task}: a discharge competes, but {dataset.name} records none. Name their codes with --set "
            "records.discharge_codes, or convert with --last-row discharge."
        )
    require_each_matches(dataset, settings.labels.at_codes, "labels.at_codes")


def _covered(dataset: Dataset, outcome: Task) -> np.ndarray:
    covered = np.zeros(len(dataset.ontology), bool)
    if outcome.codes:
        covered = dataset.matching(outcome.codes, outcome.mapped)
        codes = dataset.ontology.codes.filter(covered)
        shown = [*codes[:8], "..."] if len(codes) > 8 else codes
        log.info(f"The outcome covers {len(codes):,} codes: {', '.join(shown)}")
    if outcome.values:
        log.info(f"The outcome is met by {' or '.join(map(str, outcome.values))}")
    return covered


def _names(dataset: Dataset, covered: np.ndarray) -> dict[str, object]:
    """What a report needs to say which codes those are."""
    codes = dataset.ontology.codes.filter(covered).sort()
    first = codes.head(_MOST_CODES_NAMED).to_frame("code")
    described = first.join(meds.read_descriptions(dataset.path), "code", "left", maintain_order="left")
    return {"covers": len(codes), "covered": dict(described.select("code", "description").rows())}


def _index_dates(dataset: Dataset, index: TableLike, form: TableFormat | None) -> pl.DataFrame:
    given = read_labels(index, need_outcomes=False, form=form).on_clock_of(dataset)
    splits_of(dataset, given)
    return pl.DataFrame({"subject_id": given.subject_ids, "time": given.times}).sort(pl.all())


def _write_each(
    dataset: Dataset, found: Scan, codes: pl.Series, min_events: int, folder: Path, more: dict[str, Any]
) -> pl.DataFrame:
    """A file for each of `codes` that enough training subjects have. Returns the list of them."""
    descriptions = dict(meds.read_descriptions(dataset.path).select("code", "description").rows())
    possible = np.bincount(found.occurrences["outcome"].to_numpy(), minlength=len(codes)) >= min_events
    if (count := int(possible.sum())) > MOST_OUTCOMES:
        raise MotorError(
            f"{dataset.name}: {count:,} codes could be outcomes, and the limit is {MOST_OUTCOMES:,}. Raise "
            "--min-events, or narrow the pattern."
        )
    stems: Counter[str] = Counter()
    listed = []
    for done, outcome in enumerate(np.flatnonzero(possible).tolist(), 1):
        show_progress("Writing labels", done, int(possible.sum()))
        table, metadata = found.labels(outcome)
        train = _cases(table.filter(split=SPLITS.index("train")))
        tuning = _cases(table.filter(split=SPLITS.index("tuning")))
        if train < min_events or not tuning:
            continue
        code = codes[outcome]
        stem = as_file_name(code)
        stems[stem.lower()] += 1
        file = f"{stem}.parquet" if stems[stem.lower()] == 1 else f"{stem}.{stems[stem.lower()]}.parquet"
        description = descriptions.get(code)
        metadata |= {"task": code, "codes": [code], "description": description}
        write_labels(table.drop("split"), folder / file, metadata | more)
        listed.append({"code": code, "description": description, "file": file, "cases_in_train": train})
    if not listed:
        raise MotorError(
            f"{dataset.name}: none of the {len(codes):,} codes is the outcome of {min_events:,} training subjects and "
            "of one in tuning. Lower --min-events, or see the labels settings."
        )
    log.info(
        f"{len(listed):,} of the {len(codes):,} codes are the outcome of {min_events:,} training subjects or more."
    )
    outcomes = pl.DataFrame(listed, schema_overrides={"description": pl.String})
    tables.write_csv(outcomes, folder / LIST_FILE)
    return outcomes
