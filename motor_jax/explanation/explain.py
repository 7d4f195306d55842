"""`explain`: what raises and lowers one subject's risk, and how it came to be what it is."""

import datetime
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from motor_jax.config.arguments import public
from motor_jax.config.durations import Duration, spell_duration, spell_period
from motor_jax.config.schema import Overrides
from motor_jax.explanation.context import Context
from motor_jax.explanation.course import Course
from motor_jax.explanation.page import Explanation, spell_risk
from motor_jax.inference.forecast import TaskHead
from motor_jax.inference.forecaster import as_predictor
from motor_jax.inspection.timeline import events_table, record_of
from motor_jax.io.outputs import PathLike, optional_file
from motor_jax.io.pages.grids import Cell, as_text
from motor_jax.io.tables import TableLike
from motor_jax.labels.file import one_moment
from motor_jax.labels.splits import Predictor, rows_to_predict
from motor_jax.messages import MotorError, log, quietly
from motor_jax.methods.fitted import USUAL_HORIZON_DAYS, Model
from motor_jax.methods.folder import as_model
from motor_jax.methods.reasons.reasoner import Reasoner
from motor_jax.methods.reasons.usual import usual_values
from motor_jax.methods.reasons.what_if import Predict, risks_by
from motor_jax.parallel.journal import Work, temporary
from motor_jax.predictions.curves import BinaryPredictions, Predicted
from motor_jax.predictions.file import checked_horizons
from motor_jax.predictions.risks import risk_by
from motor_jax.records.dataset import Dataset
from motor_jax.records.maps import read_map
from motor_jax.report.words import code_names
from motor_jax.runs.run import Run, as_run

MOST_TRIED = 500  # events, and codes


class _Explained(NamedTuple):
    context: Context
    dataset: Dataset
    predict: Predict
    predictor: Predictor
    usual: pl.DataFrame
    days: float
    threshold: float | None = None  # for an alert, by that horizon


@public
def explain(
    model: Model | Run | PathLike,
    data: TableLike,
    out: PathLike | None = None,
    *,
    subject: int | str,
    time: datetime.date | str,
    code: str | None = None,
    horizon: Duration | None = None,
    code_map: TableLike | None = None,
    overrides: Overrides | None = None,
    overwrite: bool = False,
) -> pa.Table:
    """Finds what raises and lowers one subject's risk, and what changed since it was last low.

    A value is set against its variable's usual one, and any other event against its absence.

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
        Days, or a duration such as `6h`. By default the model's own, or else 365.
    code_map
        A file or table of `code` and `to_code`, as `map` writes, to read the data through.
    overrides
        Records settings for another site's export.
    overwrite
        Whether to replace an earlier output.

    Returns
    -------
    pyarrow.Table
        Each event by `time`. `effect` is the risk minus the risk without that event, or with `usual_value` in place of
        an unusual value. `code_effect` is the same for all the events of its code, or all its recent values.

    Examples
    --------
    >>> motor_jax.explain("probe", "DATA", "why.html", subject=4410, time="2020-03-15")
    """
    moment = one_moment(subject, time)
    asked_days = None if horizon is None else checked_horizons(None, [horizon])[0]
    with optional_file(out, overwrite, [model, data, code_map]) as page, temporary(None) as work:
        explained = _open(model, data, code, asked_days, overrides, read_map(code_map), work)
        context, dataset, predict, predictor, usual, days, threshold = explained
        record = record_of(dataset, str(subject))
        with quietly():
            asked = rows_to_predict(dataset, moment, "all", predictor)
        asked.require_all()
        moment = asked.labels
        record = replace(record, history=record.history.where(record.history.time <= moment.times[0]))
        whole = predict(record, np.zeros(1, int), moment.times)
        asked.require_followed([days], whole)
        if isinstance(whole, BinaryPredictions) and horizon is not None:
            raise MotorError(
                "The model was fitted to yes/no labels, which have no horizon. Leave out --horizon."
            )
        risk = np.array(risk_by(whole, days), float)
        reasoner = Reasoner(partial(risks_by, predict, days), usual, predictor.known_codes, days)
        reasons = reasoner.of_codes(record, moment.times, risk, MOST_TRIED)
        table = events_table(dataset, record)
        words, codes = code_names(dataset), dataset.ontology.codes
        names = {
            number: Cell(words[number], "" if words[number] == codes[number] else codes[number])
            for number in np.unique(record.history.code).tolist()
        }
        explanation = Explanation(reasoner, record, moment.times, risk, reasons, names)
        heading = _heading(explained, whole)
        details = context.rows(record, int(moment.times[0]), predictor.known_codes)
        about = [f"{name}: {text}" for name, text in details.items()]
        log.info("\n".join([heading, *about, as_text(explanation.grid(1))]))
        if page is not None:
            course = Course.of(reasoner.risk_of, predictor, dataset, record, moment)
            title = (
                "Chance" if isinstance(whole, BinaryPredictions) else f"Risk within {spell_duration(days)}"
            )
            explanation.write(page, course, title, threshold, subject=subject, heading=heading, facts=details)
        return table.hstack(_effects(explanation)).to_arrow()


def _effects(explanation: Explanation) -> pl.DataFrame:
    """Of each event of the record. What the model does not read has none, and what was not tried has null."""
    reasoner, record = explanation.reasoner, explanation.record
    of_events = reasoner.of_events(record, explanation.time, explanation.risk, MOST_TRIED)
    of_codes = explanation.reasons.select("code", code_effect="effect")
    code = record.history.code.astype(np.int32)
    events = pl.DataFrame(
        {"event": np.arange(len(code)), "code": code, "is_read": reasoner.known_codes[code]}
    )
    for found, key in [(of_events, "event"), (of_codes, "code"), (reasoner.usual, "code")]:
        events = events.join(found, key, "left", maintain_order="left")
    is_untried = pl.col("is_read") & pl.lit(len(of_codes) >= MOST_TRIED)
    return events.select(
        pl.when("is_read").then("effect").otherwise(0.0),
        pl.coalesce("code_effect", pl.when(~is_untried).then(0.0)),
        usual_value="usual",
    )


def _open(
    model: Model | Run | PathLike,
    data: TableLike,
    code: str | None,
    days: float | None,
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
        days = days or USUAL_HORIZON_DAYS
        return _Explained(
            Context.of_task(head, days),
            dataset,
            lambda *rows: head.curves(read(*rows)),
            as_predictor(run, dataset),
            usual_values(run.vocabulary, {}, dataset.ontology),
            days,
        )
    fitted = as_model(given, overrides, code_map)
    dataset = fitted.open_data(data, work).checked_against(code_map)
    days = days or fitted.horizon_days
    alerts = fitted.facts["alerts"]
    return _Explained(
        Context.of_model(fitted, days),
        dataset,
        fitted.shard_predictor(dataset),
        fitted.predictor(dataset),
        usual_values(fitted.readers[0].vocabulary, fitted.profile, dataset.ontology),
        days,
        alerts["threshold"] if alerts and alerts["horizon_days"] == days else None,
    )


def _heading(explained: _Explained, whole: Predicted) -> str:
    context, days = explained.context, explained.days
    risk = np.array(risk_by(whole, days)).item()
    if isinstance(whole, BinaryPredictions):
        of_labels = (explained.predictor.definition or {}).get("labels", {}).get("horizon_days")
        within = f" within {spell_duration(of_labels)}" if of_labels else ""
        heading = f"The chance of {context.outcome}{within} is {spell_risk(risk)}."
    else:
        heading = f"The risk of {context.outcome} within {spell_duration(days)} is {spell_risk(risk)}"
        if whole.competing_hazards_per_day is not None:
            heading += f", allowing for {context.competing} before it."
        else:
            heading += "." if context.includes_death else ", if nobody died first."
    if gap_days := explained.predictor.moments.gap_days:
        heading += f" That is if the subject gets through the first {spell_period(gap_days)} without it."
    if (threshold := explained.threshold) is not None:
        side = "at or above" if risk >= threshold else "under"
        heading += f" That is {side} the threshold for an alert, {100 * threshold:g}%."
    return heading
