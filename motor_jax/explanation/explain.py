"""Which events raised or lowered one prediction, by leaving them out."""

import datetime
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
from motor_jax.explanation.occlusion import latest_groups, occluded
from motor_jax.inference.forecast import TaskHead
from motor_jax.inference.forecaster import as_predictor
from motor_jax.inspection.timeline import events_table
from motor_jax.io.outputs import PathLike, optional_file
from motor_jax.io.pages.html import write_page
from motor_jax.io.tables import TableLike
from motor_jax.labels.file import one_moment
from motor_jax.labels.splits import Predictor, rows_to_predict
from motor_jax.messages import MotorError, log, quietly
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
        context, dataset, predict, predictor = _open(
            model, data, code, days, overrides, read_map(code_map), work
        )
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
            without = [risk_by(part, days) for part in occluded(record, now, group, predict)]
            return pl.Series(
                risk_by(whole, days) - np.concatenate([*without, [np.nan]])[group], nan_to_null=True
            )

        table = events_table(dataset, record).with_columns(
            effect=effects(np.arange(len(events.code))), code_effect=effects(events.code)
        )
        heading = _heading(context, whole, days)
        facts = context.rows(record, now, predictor.known_codes)
        if gap_days := predictor.moments.gap_days:
            heading += f" That is if the subject gets through the first {gap_days:g} days without it."
        codes = _by_code(table)
        lines = [f"{100 * row['code_effect']:>+9.2f}  {row['code']}" for row in codes.head(_SHOWN).to_dicts()]
        log.info(
            "\n".join(
                [
                    heading,
                    *(f"{name}: {text}" for name, text in facts.items()),
                    "Percentage points that each code adds:",
                    *lines,
                ]
            )
        )
        if page is not None:
            _write(page, heading, facts, table, codes, whole, days, subject, np.datetime64(now, "us").item())
    return table.to_arrow()


def risk_by(predicted: Predicted, days: float) -> np.ndarray:
    if isinstance(predicted, BinaryPredictions):
        return predicted.probability
    return (
        predicted.risk(days) if predicted.competing_hazards_per_day is None else predicted.absolute_risk(days)
    )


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
        return _Explained(
            Context.of_task(head, days),
            dataset,
            lambda *rows: head.curves(read(*rows)),
            as_predictor(run, dataset),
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
    kind = (
        ", if nobody died first"
        if whole.competing_hazards_per_day is None
        else ", allowing for a death before it"
    )
    return f"The risk of {task} within {days:,g} days is {risk}{kind * (not context.includes_death)}."


def _by_code(table: pl.DataFrame) -> pl.DataFrame:
    codes = (
        table.drop_nulls("code_effect").group_by("code", "description", "code_effect").agg(events=pl.len())
    )
    return codes.filter(pl.col("code_effect") != 0).sort(-pl.col("code_effect").abs(), "code")


def _write(
    page: Path,
    heading: str,
    facts: dict[str, str],
    table: pl.DataFrame,
    codes: pl.DataFrame,
    whole: Predicted,
    days: float,
    subject: object,
    now: datetime.datetime,
) -> None:
    from motor_jax.explanation.plot import explanation_plot  # Matplotlib takes a second

    ahead = np.linspace(0, days, 50)
    curve = (
        None
        if isinstance(whole, BinaryPredictions)
        else (ahead, np.array([risk_by(whole, day)[0] for day in ahead]))
    )
    strongest = table.filter(pl.col("effect") != 0).sort(-pl.col("effect").abs(), maintain_order=True)
    write_page(
        page,
        "explanation/page.html.jinja",
        subject=subject,
        now=now,
        heading=heading,
        facts=facts,
        plot=explanation_plot(table, codes.head(_SHOWN + 2), now, curve),
        codes=codes.head(2 * _SHOWN).to_dicts(),
        events=strongest.head(2 * _SHOWN).to_dicts(),
        untried=table["effect"].null_count(),
    )
