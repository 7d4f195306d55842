"""One subject's risk of every task of a run."""

import datetime
from typing import Literal

import numpy as np
import polars as pl
import pyarrow as pa

from motor_jax.config.arguments import public
from motor_jax.config.durations import Duration
from motor_jax.config.schema import Overrides
from motor_jax.inference.forecast import require_forecasts
from motor_jax.inference.forecaster import Forecaster, as_predictor, is_learnt, is_listed, risks_of
from motor_jax.io.outputs import PathLike
from motor_jax.io.tables import TableLike
from motor_jax.labels.file import one_moment
from motor_jax.labels.splits import rows_to_predict
from motor_jax.messages import MotorError, quietly
from motor_jax.parallel.journal import temporary
from motor_jax.predictions.file import checked_horizons
from motor_jax.records.maps import read_map
from motor_jax.runs.run import Run, as_run


@public
def rank_risks(
    run: Run | PathLike,
    data: TableLike,
    subject: int | str,
    time: datetime.date | str,
    *,
    horizon: Duration = 365,
    by: Literal["risk", "ratio"] = "risk",
    code_map: TableLike | None = None,
    overrides: Overrides | None = None,
) -> pa.Table:
    """Ranks one subject's risks of each task's next occurrence.

    Parameters
    ----------
    run
        A run, or its folder.
    data
        A MEDS folder, or a table of events.
    subject
        As in `data`.
    time
        The prediction time. A date alone is the end of that day.
    horizon
        Days, or a duration such as `6h`.
    by
        `risk` for the highest first, or `ratio` for the most raised.
    code_map
        A file or table of `code` and `to_code`, as `map` writes, to read the data through.
    overrides
        Records settings for another site's export.

    Returns
    -------
    pyarrow.Table
        `risk`, the `usual_risk` of an average moment in pretraining, and their `ratio`. If death is a task,
        both risks are cumulative incidences.

    Examples
    --------
    >>> motor_jax.rank_risks("run", "DATA", 4410, "2020-03-15", by="ratio")
    """
    if by not in ("risk", "ratio"):
        raise MotorError(f"by must be risk or ratio, not {by!r}.")
    (days,) = checked_horizons(None, [horizon])
    mapped = read_map(code_map)
    run = as_run(run, overrides, mapped)
    moment = one_moment(subject, time)
    require_forecasts(run)
    with temporary(None) as work:
        dataset = run.open_data(data, work).checked_against(mapped)
        with quietly():
            asked = rows_to_predict(dataset, moment, "all", as_predictor(run, dataset))
        asked.require_all()
        asked.predictor.coverage.require_followed([days], run.catalogue.piece_starts_days, run.path)
        hazards = Forecaster(run, dataset, np.arange(len(run.tasks))).of_labels(asked.labels)[0]
    risk, usual = risks_of(
        run, np.stack([hazards, np.exp(run.catalogue.log_rates.T)]), np.arange(len(hazards)), days
    )
    table = run.catalogue.tasks.select("code", "description", risk=risk, usual_risk=usual, ratio=risk / usual)
    return (
        table.filter(is_learnt(run) & is_listed(run))
        .sort(pl.col(by), descending=True, maintain_order=True)
        .to_arrow()
    )
