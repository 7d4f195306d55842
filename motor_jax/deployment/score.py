"""`score`: the risk of everyone whom a model applies to on one day, or at one moment."""

import datetime
from collections import Counter
from collections.abc import Iterator, Sequence

import jax
import numpy as np
import polars as pl
import pyarrow as pa

from motor_jax.config.arguments import public
from motor_jax.config.durations import Duration, Horizon, spell_duration
from motor_jax.config.schema import Overrides
from motor_jax.deployment.cohort_risks import (
    MOST_STALE_DAYS,
    SCORED,
    SUBJECTS,
    ShardScorer,
    cohort_of,
    kind_to_score,
    scored_shards,
    with_source_ids,
)
from motor_jax.deployment.drift import DriftWatch
from motor_jax.io.outputs import PathLike, new_file
from motor_jax.io.pages.grids import Cell, as_text
from motor_jax.io.tables import TableLike
from motor_jax.io.tables.form import TableFormat
from motor_jax.io.tables.write import write_parts
from motor_jax.labels.file import one_moment, read_labels
from motor_jax.labels.membership import DEAD, UNOBSERVED
from motor_jax.labels.moments import ANY_DAY, REFIT
from motor_jax.messages import MotorError, log, log_counts
from motor_jax.methods.fitted import Model
from motor_jax.methods.folder import as_model
from motor_jax.methods.profile import LEAST_SUBJECTS
from motor_jax.parallel.journal import temporary
from motor_jax.predictions.file import checked_horizons
from motor_jax.records.clock import DAY, HOUR, end_of_date
from motor_jax.records.cutoff import DateLike, as_date
from motor_jax.records.dataset import Dataset
from motor_jax.records.maps import read_map

_MOST_UNOBSERVED_SHARE = 0.9


@public
def score(
    model: Model | PathLike,
    data: TableLike,
    risks: PathLike,
    *,
    on: DateLike | None = None,
    horizons: Duration | Sequence[Duration] = (),
    task: PathLike | None = None,
    visits: bool = False,
    index: TableLike | None = None,
    code_map: TableLike | None = None,
    overrides: Overrides | None = None,
    table_format: TableFormat | None = None,
    overwrite: bool = False,
    scheduler: str | None = None,
) -> pa.Table:
    """Writes the risks of everyone who is alive, under observation and in the model's cohort on one day.

    At a time of day, each risk also has its change over the last six hours, and its main reasons.
    A model that was fitted at visits, at an event or at your own index scores only such moments.

    Parameters
    ----------
    model
        A fitted model, or its folder.
    data
        A MEDS folder, or a table of events.
    risks
        The Parquet or CSV file to write.
    on
        The day, or a moment such as `2026-03-01 14:00`. Nothing after it is seen. By default the data's last day, or
        for a model that was fitted at steps of under a day, its last moment.
    horizons
        Days, or durations such as `6h`, by which to give the risk. By default the task's own, or else 365.
    task
        A shipped task's name, or a task file, in place of the one that the model's labels were made with.
    visits
        Whether to score that day's visits alone, as a model that was fitted at visits needs.
    index
        A file or table with the `subject_id` and `prediction_time` to score, as a model that was labelled at your own
        needs. With `on`, only its rows of that day are scored.
    code_map
        A file or table of `code` and `to_code`, as `map` writes, to read the data through.
    overrides
        Records settings for another site's export.
    table_format
        How to read a CSV or Excel file that is ambiguous.
    overwrite
        Whether to replace an earlier output.
    scheduler
        The address of a Dask cluster to do the work on.

    Returns
    -------
    pyarrow.Table
        The checks of drift. Each `has_drifted` if its `shift`, from `usual` to `now`, is over its `limit`.

    Examples
    --------
    >>> motor_jax.score("probe", "DATA", "risks.csv", on="2026-03-01")["has_drifted"]
    """
    mapped = read_map(code_map, table_format)
    fitted = as_model(model, overrides, mapped)
    horizons_days = checked_horizons(None, horizons)
    fitted.require_horizons_apply(horizons_days)
    if task is None and not fitted.facts["definition"]:
        raise MotorError(
            "The model does not know its task, as `motor label` did not make its labels or they were kept as CSV. So "
            "it cannot tell who has already had the outcome. Give the task with --task."
        )
    if gap_days := fitted.moments.gap_days:
        raise MotorError(
            f"The model was fitted with labels.gap_days={gap_days:g}, so it knows nothing of the first days, and its "
            "risks are lower than today's. Label with labels.gap_days=0, and fit again. `motor predict` gives the "
            "risk of those who get through the gap."
        )
    has_time = ":" in str(on)
    asked_day = None if has_time else as_date(on, "--on")
    with (
        new_file(risks, overwrite, [model, data, task, index, code_map]) as scratch,
        temporary(scheduler, jax.default_backend() == "cpu") as work,
    ):
        dataset = fitted.open_data(data, work).checked_against(mapped)
        if has_time or (fitted.scores_moments and index is None and not visits):
            date: datetime.date = _checked_moment(dataset, on, horizons_days or [fitted.horizon_days])
        else:
            date = _checked_day(dataset, asked_day)
        dataset = dataset.view(until=date, as_exported=True)
        membership, kind = cohort_of(fitted, dataset, task)
        kind = kind_to_score(kind, visits, index is not None)
        if has_time and (kind != ANY_DAY or index is not None):
            raise MotorError(
                f"--on {on}: a time of day scores everyone at that moment, so it takes no --visits or --index, and "
                f"needs a model for any moment. Give the day alone. {REFIT}"
            )
        rows = None
        if index is not None:
            rows = read_labels(index, need_outcomes=False, form=table_format).on_clock_of(dataset)
            rows = rows if asked_day is None else rows[rows.times // DAY == end_of_date(date) // DAY]
        if not horizons_days and not fitted.facts["yes_no"]:
            of_task = membership.cohort.config.horizon_days if task else None
            horizons_days = [Horizon.in_usual_unit(of_task or fitted.horizon_days)]
        watch = DriftWatch(fitted.profile, dataset, fitted.predictor(dataset).known_codes, fitted.guard)
        scorer = ShardScorer(fitted, dataset, membership, kind, date, horizons_days, watch.counter)
        counts = Counter() if rows is None else Counter({"moments in the index": len(rows)})

        def tables() -> Iterator[pl.DataFrame]:
            for parts in scored_shards(scorer, dataset, rows):
                watch.add(parts)
                counts.update(parts["counts"])
                yield with_source_ids(parts["table"], dataset)

        write_parts(tables(), scratch, fitted.provenance(dataset) | {"on": date.isoformat()})
        fitted.coverage.require_known(watch.known_share, "The model", dataset.name)
    log_counts(f"On {date}" if index is None else f"By {date}", counts)
    living = counts[SUBJECTS] - counts[DEAD]
    if index is None and counts[UNOBSERVED] > _MOST_UNOBSERVED_SHARE * living:
        log.warning(
            f"Nearly nobody is under observation on {date}. If the export ends each period at the subject's last "
            "event, end those of current patients on the day of the export."
        )
    if not counts[SCORED]:
        log.warning("Nobody was scored.")
    checks = watch.checks()
    if not watch.has_enough:
        log.info(
            f"Under {LEAST_SUBJECTS} subjects were scored, so their codes, values and risks are not checked."
        )
    _log_drift(checks)
    return checks.to_arrow()


def _checked_day(dataset: Dataset, date: datetime.date | None) -> datetime.date:
    last = dataset.last_day
    if later := dataset.events_after_last_day:
        log.info(f"The data ends on {last}. {later:,} events are dated later, as booked visits are.")
    if date is not None and (date - last).days > MOST_STALE_DAYS:
        raise MotorError(
            f"{dataset.name}: ends on {last}, so it cannot say who is a patient on {date}, or what has happened to "
            "them since. Export it again, or give an earlier day."
        )
    if date is not None and date > last:
        log.warning(
            f"{dataset.name}: ends on {last}. The risks on {date} assume that nothing has happened since."
        )
    return date or last


def _checked_moment(dataset: Dataset, on: DateLike | None, horizons: Sequence[float]) -> datetime.datetime:
    """A day alone is its end, or as much of it as the data has."""
    last = dataset.last_moment
    moment = last
    if on is not None:
        moment = int(one_moment(0, on, "--on").on_clock_of(dataset).times[0])
    if on is not None and ":" not in str(on):
        day_end = end_of_date(_checked_day(dataset, as_date(on, "--on")))
        moment = last if day_end // DAY == last // DAY else day_end
    ends = f"{dataset.name}: ends at {_as_moment(last):%Y-%m-%d %H:%M}, {spell_duration((moment - last) / DAY)} earlier"
    if moment - last > min(max(horizons), MOST_STALE_DAYS) * DAY:
        raise MotorError(f"{ends}, so it cannot say who is a patient, or how they are. Export it again.")
    if moment - last > HOUR:
        log.warning(f"{ends}. The risks assume that nothing has happened since.")
    return _as_moment(moment)


def _as_moment(time: int) -> datetime.datetime:
    return np.datetime64(time, "us").item()


def _spelt(number: float | None) -> str:
    if number is None:
        return "none"
    return f"{number:,.0f}" if abs(number) >= 1_000 else f"{number:.3g}"


def _log_drift(checks: pl.DataFrame) -> None:
    drifted = checks.filter("has_drifted")
    if checks.is_empty():
        log.info("Drift was not checked.")
    elif drifted.is_empty():
        log.info(f"No drift in {len(checks)} checks.")
    else:
        numbers = ["usual", "now", "shift", "limit"]
        rows = [["", *numbers, ""]]
        for check in drifted.to_dicts():
            rows.append([check["check"], *(_spelt(check[name]) for name in numbers), check["codes"] or ""])
        table = as_text([list(map(Cell, row)) for row in rows])
        log.warning(f"The data has drifted in {len(drifted)} of {len(checks)} checks:\n{table}")
