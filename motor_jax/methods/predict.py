"""`predict`, the same for every method."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from motor_jax.config import Overrides
from motor_jax.labels.file import Labels, read_labels
from motor_jax.labels.splits import rows_to_predict
from motor_jax.messages import MotorError
from motor_jax.methods.features import Features
from motor_jax.methods.model import (
    Model,
    as_model,
    open_for,
    predictions_of,
    predictor_for,
    provenance,
    read_features,
)
from motor_jax.outputs import PathLike, optional_file
from motor_jax.predictions import checked_horizons
from motor_jax.public import public
from motor_jax.records.dataset import working_on
from motor_jax.tables import TableLike
from motor_jax.tables.form import TableFormat


@public
def predict(
    model: Model | PathLike,
    data: TableLike,
    labels: TableLike,
    predictions: PathLike | None = None,
    *,
    split: str | None = None,
    horizons: float | Sequence[float] = (),
    overrides: Overrides | None = None,
    table_format: TableFormat | None = None,
    overwrite: bool = False,
    scheduler: str | None = None,
) -> pa.Table:
    """A hazard curve for each row of `labels` in `split` with the risk by each horizon, or the chance of a yes.

    `split` is held_out if the labels have outcomes, else all. The table is also written to `predictions`, where
    a name ending in .csv gets the risks alone.
    """
    fitted = as_model(model, overrides)
    horizons = checked_horizons(None if fitted._facts["yes_no"] else predictions, horizons)
    if fitted._facts["yes_no"] and horizons:
        raise MotorError(
            "The model was fitted to yes/no labels, which have no horizon. Leave out --horizons."
        )
    with (
        optional_file(predictions, overwrite, [model, data, labels]) as scratch,
        working_on(data, predictions, scheduler, (split, table_format, overrides), [model, labels]) as work,
    ):
        rows = read_labels(labels, need_outcomes=False, form=table_format)
        dataset = open_for(fitted, data, work)
        return predict_rows(fitted, Features(dataset), rows, split, horizons, scratch)


def predict_rows(
    model: Model,
    features: Features,
    labels: Labels,
    split: str | None,
    horizons: Sequence[float],
    path: Path | None,
) -> pa.Table:
    asked = rows_to_predict(features.dataset, labels, split, predictor_for(model, features.dataset))
    predicted = predictions_of(model, read_features(model._source, features, asked.labels))
    return asked.write(predicted, horizons, path, provenance(model))
