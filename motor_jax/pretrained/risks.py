"""One subject's risk of every task of a run."""

import datetime
from typing import Literal

import numpy as np
import polars as pl
import pyarrow as pa

from motor_jax.config import Overrides
from motor_jax.curves import Curves
from motor_jax.labels.file import one_moment
from motor_jax.labels.splits import rows_to_predict
from motor_jax.messages import MotorError, quietly
from motor_jax.outputs import PathLike
from motor_jax.predictions import checked_horizons
from motor_jax.pretrained.embed import states_at
from motor_jax.pretrained.forecast import death_task, is_learnt, require_forecasts
from motor_jax.pretrained.run import Run, as_run, open_data, predictor_of
from motor_jax.public import public
from motor_jax.tables import TableLike
from motor_jax.work.journal import temporary


@public
def rank_risks(
    run: Run | PathLike,
    data: TableLike,
    subject: int | str,
    time: datetime.date | str,
    *,
    horizon: float = 365,
    by: Literal["risk", "ratio"] = "risk",
    overrides: Overrides | None = None,
) -> pa.Table:
    """The chance of each task's next occurrence within `horizon` days, the highest or the most raised first.

    `usual_risk` is that of an average moment in pretraining, and `ratio` is `risk` over it. If death is a task,
    both are cumulative incidences.
    """
    if by not in ("risk", "ratio"):
        raise MotorError(f"by must be risk or ratio, not {by!r}.")
    checked_horizons(None, [horizon])
    run, moment = as_run(run, overrides), one_moment(subject, time)
    require_forecasts(run)
    with temporary(None) as work:
        dataset = open_data(run, data, work)
        with quietly():
            asked = rows_to_predict(dataset, moment, "all", predictor_of(run, dataset))
        asked.require_all()
        state = states_at(run, dataset, asked.labels)
    own = run._model.head.hazards_per_day(state, np.arange(len(run.tasks)))[0]
    risk, usual = (_risks(run, hazards, horizon) for hazards in (own, np.exp(run._catalogue.log_rates.T)))
    table = run._catalogue.tasks.select(
        "code", "description", risk=risk, usual_risk=usual, ratio=risk / usual
    )
    return table.filter(is_learnt(run)).sort(pl.col(by), descending=True, maintain_order=True).to_arrow()


def _risks(run: Run, hazards: np.ndarray, days: float) -> np.ndarray:
    competing = np.zeros_like(hazards)
    for death in death_task(run):
        competing[np.arange(len(hazards)) != death] = hazards[death]
    return Curves(run._catalogue.piece_starts_days, hazards, competing).absolute_risk(days)
