"""Which events raised or lowered one prediction, by leaving them out."""

import datetime
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from motor_jax.config.arguments import public
from motor_jax.config.schema import Overrides
from motor_jax.explanation.context import Context
from motor_jax.inference.forecast import TaskHead
from motor_jax.inference.forecaster import as_predictor
from motor_jax.inspection.timeline import events_table
from motor_jax.io.outputs import PathLike, optional_file
from motor_jax.io.pages.html import write_page
from motor_jax.io.tables import TableLike
from motor_jax.labels.file import one_moment
from motor_jax.labels.splits import Predictor, rows_to_predict
from motor_jax.messages import MotorError, log, quietly, show_progress
from motor_jax.methods.fitted import Model
from motor_jax.methods.folder import as_model
from motor_jax.parallel.journal import Work, temporary
from motor_jax.predictions.curves import BinaryPredictions, Predicted
from motor_jax.predictions.file import checked_horizons
from motor_jax.records.clock import ALWAYS
from motor_jax.records.dataset import Dataset
from motor_jax.records.maps import read_map
from motor_jax.records.shard import Shard
from motor_jax.runs.run import Run, as_run

MOST_LEFT_OUT = 500  # events, and codes
_DEFAULT_HORIZON_DAYS = 365
_SHOWN = 10
_EVENTS_AT_ONCE = 2**21

Predict = Callable[[Shard, np.ndarray, np.ndarray], Predicted]


class _Explained(NamedTuple):
    context: Context
    dataset: Dataset
    predict: Predict
    predictor: Predictor


@public
def explain(
    model: Model | Run | PathLike,
    data: TableLike,
    out: PathLike | None = None,
    *,
    subject: int | str,
    time: datetime.date | str,
    code: str | None = None,
    horizon: float | None = None,
    code_map: TableLike | None = None,
    overrides: Overrides | None = None,
    overwrite: bool = False,
) -> pa.Table:
    """Finds what each event adds to one subject's risk, by leaving it out.

    Parameters
    ----------
    model
        A fitted model, or a run with `code`, or the folder of either.
    data
        A MEDS folder, or a table of events.
    out
        The page to write.
    subject
        As in `data`.
    time
        The prediction time. A date alone is the end of that day.
    code
        One of the run's tasks.
    horizon
        In days. By default 365.
    code_map
        A file or table of `code` and `to_code`, as `map` writes, to read the data through.
    overrides
        Records settings for another site's export.
    overwrite
        Whether to replace an earlier output.

    Returns
    -------
    pyarrow.Table
        Each event by `time`. `effect` is the risk minus the risk without that event, and `code_effect` the same
        without all the events of its code.

    Examples
    --------
    >>> motor_jax.explain("probe", "DATA", "why.html", subject=4410, time="2020-03-15")
    """
    moment = one_moment(subject, time)
    days = _DEFAULT_HORIZON_DAYS if horizon is None else horizon
    checked_horizons(None, [days])
    with optional_file(out, overwrite, [model, data, code_map]) as page, temporary(None) as work:
        mapping = read_map(code_map)
        context, dataset, predict, predictor = _open(model, data, code, days, overrides, mapping, work)
        with quietly():
            asked = rows_to_predict(dataset, moment, "all", predictor)
        asked.require_all()
        moment = asked.labels
        (record,) = dataset.shards(dataset.find(moment.subject_ids, moment.path))
        now = int(moment.times[0])
        record = replace(record, history=record.history.where(record.history.time <= now))
        whole = predict(record, np.zeros(1, int), moment.times)
        asked.require_followed([days], whole)
        events = record.history
        if isinstance(whole, BinaryPredictions) and horizon is not None:
            raise MotorError(
                "The model was fitted to yes/no labels, which have no horizon. Leave out --horizon."
            )

        def effects(key: np.ndarray) -> pl.Series:
            group = latest_groups(key, events.time == ALWAYS, MOST_LEFT_OUT)
            without = [risk_by(part, days) for part in _occluded(record, now, group, predict)]
            risk_without = np.concatenate([*without, [np.nan]])[group]
            return pl.Series(risk_by(whole, days) - risk_without, nan_to_null=True)

        table = events_table(dataset, record).with_columns(
            effect=effects(np.arange(len(events.code))), code_effect=effects(events.code)
        )
        heading = _heading(context, whole, days)
        details = context.rows(record, now, predictor.known_codes)
        if gap_days := predictor.moments.gap_days:
            heading += f" That is if the subject gets through the first {gap_days:g} days without it."
        codes = _by_code(table)
        lines = [f"{100 * row['code_effect']:>+9.2f}  {row['code']}" for row in codes.head(_SHOWN).to_dicts()]
        about = [f"{name}: {text}" for name, text in details.items()]
        log.info("\n".join([heading, *about, "Percentage points that each code adds:", *lines]))
        if page is not None:
            _write(
                page, heading, details, table, codes, whole, days, subject, np.datetime64(now, "us").item()
            )
    return table.to_arrow()


def risk_by(predicted: Predicted, days: float) -> np.ndarray:
    if isinstance(predicted, BinaryPredictions):
        return predicted.probability
    if predicted.competing_hazards_per_day is None:
        return predicted.risk(days)
    return predicted.absolute_risk(days)


def _open(
    model: Model | Run | PathLike,
    data: TableLike,
    code: str | None,
    days: float,
    overrides: Overrides | None,
    code_map: pl.DataFrame,
    work: Work,
) -> _Explained:
    is_run = isinstance(model, Run) or (not isinstance(model, Model) and (Path(model) / "run.json").exists())
    if is_run != (code is not None):
        raise MotorError("Give either a fitted model, or a run with the --code of one of its tasks.")
    given: Any = model
    if code is not None:
        run = as_run(given, overrides, code_map)
        head = TaskHead.of(run, code)
        dataset = run.open_data(data, work).checked_against(code_map)
        read = head.forecaster(dataset)
        context = Context.of_task(head, days)
        return _Explained(
            context, dataset, lambda *rows: head.curves(read(*rows)), as_predictor(run, dataset)
        )
    fitted = as_model(given, overrides, code_map)
    dataset = fitted.open_data(data, work).checked_against(code_map)
    readers = [reader.shard_reader(dataset) for reader in fitted.readers]

    def predict(shard: Shard, subject: np.ndarray, time: np.ndarray) -> Predicted:
        return fitted.predict_from([read(shard, subject, time) for read in readers])

    return _Explained(Context.of_model(fitted, days), dataset, predict, fitted.predictor(dataset))


def _heading(context: Context, whole: Predicted, days: float) -> str:
    task = context.outcome
    risk = f"{risk_by(whole, days)[0]:.1%}"
    if isinstance(whole, BinaryPredictions):
        return f"The chance of {task} is {risk}."
    heading = f"The risk of {task} within {days:,g} days is {risk}"
    if context.includes_death:
        return f"{heading}."
    if whole.competing_hazards_per_day is None:
        return f"{heading}, if nobody died first."
    return f"{heading}, allowing for a death before it."


def _by_code(table: pl.DataFrame) -> pl.DataFrame:
    tried = table.drop_nulls("code_effect")
    codes = tried.group_by("code", "description", "code_effect").agg(events=pl.len())
    return codes.filter(pl.col("code_effect") != 0).sort(-pl.col("code_effect").abs(), "code")


def _write(
    page: Path,
    heading: str,
    details: dict[str, str],
    table: pl.DataFrame,
    codes: pl.DataFrame,
    whole: Predicted,
    days: float,
    subject: object,
    now: datetime.datetime,
) -> None:
    from motor_jax.explanation.plot import explanation_plot  # Matplotlib takes a second

    curve = None
    if not isinstance(whole, BinaryPredictions):
        ahead = np.linspace(0, days, 50)
        curve = (ahead, np.array([risk_by(whole, day)[0] for day in ahead]))
    strongest = table.filter(pl.col("effect") != 0).sort(-pl.col("effect").abs(), maintain_order=True)
    write_page(
        page,
        "explanation/page.html.jinja",
        subject=subject,
        now=now,
        heading=heading,
        facts=details,
        plot=explanation_plot(table, codes.head(_SHOWN + 2), now, curve),
        codes=codes.head(2 * _SHOWN).to_dicts(),
        events=strongest.head(2 * _SHOWN).to_dicts(),
        untried=table["effect"].null_count(),
    )


def _occluded(record: Shard, time: int, group: np.ndarray, predict: Predict) -> list[Predicted]:
    """Predictions, in parts, for copies of the record without each of its groups of events.

    `group` numbers each event's group from 0. An event of group -1 is never left out.
    """
    groups = int(group.max(initial=-1)) + 1
    parts = []
    step = max(_EVENTS_AT_ONCE // max(len(group), 1), 1)
    for first in range(0, groups, step):
        left_out = np.arange(first, min(first + step, groups))
        copy, event = np.nonzero(group != left_out[:, None])
        dates: dict[str, Any] = {
            name: np.repeat(getattr(record, name), len(left_out))
            for name in ("subjects", "subject_ids", "birth", "death", "entry", "follow_up_end")
        }
        history = record.history.where(event)._replace(subject=copy)
        tied = np.flatnonzero(record.history.time == record.birth[0])[: record.before_birth[0]]
        before_birth = (group[tied] != left_out[:, None]).sum(axis=1)
        copies = replace(record, history=history, before_birth=before_birth, counts=Counter(), **dates)
        parts.append(predict(copies, np.arange(len(left_out)), np.full(len(left_out), time)))
        show_progress("Leaving events out", first + len(left_out), groups)
    return parts


def latest_groups(key: np.ndarray, always: np.ndarray, most: int) -> np.ndarray:
    """Numbers the events by `key`, for the groups marked `always` and the `most` that occur last."""
    _, from_end, inverse = np.unique(key[::-1], return_index=True, return_inverse=True)
    group = inverse[::-1]
    chosen = np.zeros(len(from_end), bool)
    chosen[np.argsort(from_end)[:most]] = True
    chosen[group[always]] = True
    return np.where(chosen, np.cumsum(chosen) - 1, -1)[group]
