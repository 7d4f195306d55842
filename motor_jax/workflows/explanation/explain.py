"""Which events raised or lowered one prediction, by leaving them out."""

import datetime
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from motor_jax.config import Overrides
from motor_jax.corpus.tokenizer import Tokenizer
from motor_jax.curves import Chances, Predicted
from motor_jax.labels.file import one_moment
from motor_jax.labels.splits import Predictor, rows_to_predict
from motor_jax.messages import MotorError, log, quietly
from motor_jax.methods.counts import Matrix, feature_counter
from motor_jax.methods.model import Model, as_model, open_for, predictions_of, predictor_for
from motor_jax.methods.summaries import summariser, with_summaries
from motor_jax.outputs import PathLike, optional_file
from motor_jax.pages.html import write_page
from motor_jax.predictions import checked_horizons
from motor_jax.pretrained.embed import encode
from motor_jax.pretrained.forecast import TaskHead
from motor_jax.pretrained.run import Run, as_run, open_data, predictor_of
from motor_jax.public import public
from motor_jax.records.clock import ALWAYS
from motor_jax.records.dataset import Dataset
from motor_jax.records.shard import Shard
from motor_jax.tables import TableLike
from motor_jax.work.journal import Work, temporary
from motor_jax.workflows.explanation.occlusion import latest_groups, occluded
from motor_jax.workflows.inspection.timeline import events_table

MOST_LEFT_OUT = 500  # events, and codes
_DEFAULT_HORIZON_DAYS = 365
_SHOWN = 10

Predict = Callable[[Shard, np.ndarray, np.ndarray], Predicted]


class _Explained(NamedTuple):
    task: str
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
    overrides: Overrides | None = None,
    overwrite: bool = False,
) -> pa.Table:
    """Each event by `time`, with what it adds to the risk within `horizon` days (by default 365).

    `effect` is the risk less the risk without that event, and `code_effect` the same without all the events of
    its code. `model` is a fitted one, or a run with the `code` of a task. The page `out` draws them.
    """
    moment, days = one_moment(subject, time), _DEFAULT_HORIZON_DAYS if horizon is None else horizon
    checked_horizons(None, [days])
    with optional_file(out, overwrite, [model, data]) as page, temporary(None) as work:
        task, dataset, predict, predictor = _open(model, data, code, overrides, work)
        with quietly():
            asked = rows_to_predict(dataset, moment, "all", predictor)
        asked.require_all()
        moment = asked.labels
        (record,), now = dataset.shards(dataset.find(moment.subject_ids, moment.path)), int(moment.times[0])
        record = replace(record, history=record.history.where(record.history.time <= now))
        whole, events = predict(record, np.zeros(1, int), moment.times), record.history
        if isinstance(whole, Chances) and horizon is not None:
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
        heading, codes = _heading(task, whole, days), _by_code(table)
        lines = [f"{100 * row['code_effect']:>+9.2f}  {row['code']}" for row in codes.head(_SHOWN).to_dicts()]
        log.info("\n".join([heading, "Percentage points that each code adds:", *lines]))
        if page is not None:
            _write(page, heading, table, codes, whole, days, subject, np.datetime64(now, "us").item())
    return table.to_arrow()


def risk_by(predicted: Predicted, days: float) -> np.ndarray:
    if isinstance(predicted, Chances):
        return predicted.probability
    return (
        predicted.risk(days) if predicted.competing_hazards_per_day is None else predicted.absolute_risk(days)
    )


def _open(
    model: Model | Run | PathLike, data: TableLike, code: str | None, overrides: Overrides | None, work: Work
) -> _Explained:
    is_run = isinstance(model, Run) or (not isinstance(model, Model) and (Path(model) / "run.json").exists())
    if is_run != (code is not None):
        raise MotorError("Give either a fitted model, or a run with the --code of one of its tasks.")
    given: Any = model
    if code is not None:
        run = as_run(given, overrides)
        head, dataset = TaskHead.of(run, code), open_data(run, data, work)
        read = _states_reader(run, dataset)
        return _Explained(
            f"the next {code}", dataset, lambda *asked: head(read(*asked)), predictor_of(run, dataset)
        )
    fitted = as_model(given, overrides)
    dataset = open_for(fitted, data, work)
    read = _reader(fitted, dataset)
    return _Explained(
        fitted._facts["task"],
        dataset,
        lambda *asked: predictions_of(fitted, read(*asked)),
        predictor_for(fitted, dataset),
    )


def _states_reader(run: Run, dataset: Dataset) -> Callable[..., Any]:
    tokenizer, drop_repeats = (
        Tokenizer(run._catalogue.vocabulary, dataset.ontology),
        run.config.corpus.drop_repeats,
    )
    return lambda shard, subject, time: encode(run, tokenizer.timelines(shard, drop_repeats), subject, time)


def _reader(model: Model, dataset: Dataset) -> Callable[..., Any]:
    source = model._source
    if isinstance(source, Run):
        return _states_reader(source, dataset)
    count, summarise = feature_counter(source, dataset.ontology), summariser(source, dataset.ontology)

    def read(*asked: Any) -> Matrix:
        matrix = Matrix(count(*asked), len(source.vocabulary))
        return with_summaries(matrix, summarise(*asked)) if source.summaries else matrix

    return read


def _heading(task: str, whole: Predicted, days: float) -> str:
    risk = f"{risk_by(whole, days)[0]:.1%}"
    if isinstance(whole, Chances):
        return f"The chance of {task} is {risk}."
    kind = "with no competing death" if whole.competing_hazards_per_day is None else "with death competing"
    return f"The risk of {task} within {days:,g} days is {risk}, {kind}."


def _by_code(table: pl.DataFrame) -> pl.DataFrame:
    codes = (
        table.drop_nulls("code_effect").group_by("code", "description", "code_effect").agg(events=pl.len())
    )
    return codes.filter(pl.col("code_effect") != 0).sort(-pl.col("code_effect").abs(), "code")


def _write(
    page: Path,
    heading: str,
    table: pl.DataFrame,
    codes: pl.DataFrame,
    whole: Predicted,
    days: float,
    subject: object,
    now: datetime.datetime,
) -> None:
    from motor_jax.workflows.explanation.plot import explanation_plot  # Matplotlib takes a second

    ahead = np.linspace(0, days, 50)
    curve = (
        None if isinstance(whole, Chances) else (ahead, np.array([risk_by(whole, day)[0] for day in ahead]))
    )
    strongest = table.filter(pl.col("effect") != 0).sort(-pl.col("effect").abs(), maintain_order=True)
    write_page(
        page,
        "workflows/explanation/page.html.jinja",
        subject=subject,
        now=now,
        heading=heading,
        plot=explanation_plot(table, codes.head(_SHOWN + 2), now, curve),
        codes=codes.head(2 * _SHOWN).to_dicts(),
        events=strongest.head(2 * _SHOWN).to_dicts(),
        untried=table["effect"].null_count(),
    )
