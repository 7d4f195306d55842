"""`predict`, the same for every method."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from motor_jax.config.arguments import public
from motor_jax.config.schema import Overrides
from motor_jax.io.outputs import PathLike, optional_file
from motor_jax.io.tables import TableLike
from motor_jax.io.tables.form import TableFormat
from motor_jax.labels.file import Labels, read_labels
from motor_jax.labels.splits import rows_to_predict
from motor_jax.methods.features.reader import Features
from motor_jax.methods.fitted import Model
from motor_jax.methods.folder import as_model
from motor_jax.predictions.file import checked_horizons
from motor_jax.records.dataset import working_on
from motor_jax.records.maps import read_map


@public
def predict(
    model: Model | PathLike,
    data: TableLike,
    labels: TableLike,
    predictions: PathLike | None = None,
    *,
    split: str | None = None,
    horizons: float | Sequence[float] = (),
    code_map: TableLike | None = None,
    overrides: Overrides | None = None,
    table_format: TableFormat | None = None,
    overwrite: bool = False,
    scheduler: str | None = None,
) -> pa.Table:
    """Predicts a hazard curve, or the probability of a yes, for each row.

    Parameters
    ----------
    model
        A fitted model, or its folder.
    data
        A MEDS folder, or a table of events.
    labels
        A file or table with `subject_id` and `prediction_time`.
    predictions
        The file to write: Parquet, or CSV for the risks alone.
    split
        `held_out`, `tuning`, `train` or `all`. By default `held_out` if the labels have outcomes, and else
        `all`.
    horizons
        Days by which to add the risk as a column.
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
        The predictions, with the columns that docs/files.md lists.

    Examples
    --------
    >>> motor_jax.predict("probe", "DATA", "today.csv", horizons=[30, 365])
    """
    mapped = read_map(code_map, table_format)
    fitted = as_model(model, overrides, mapped)
    horizons = checked_horizons(None if fitted.facts["yes_no"] else predictions, horizons)
    fitted.require_horizons_apply(horizons)
    with (
        optional_file(predictions, overwrite, [model, data, labels, code_map]) as scratch,
        working_on(
            data, predictions, scheduler, (split, table_format, overrides), [model, labels, code_map]
        ) as work,
    ):
        rows = read_labels(labels, need_outcomes=False, form=table_format)
        dataset = fitted.open_data(data, work).checked_against(mapped)
        return predict_rows(fitted, Features(dataset), rows, split, horizons, scratch)


def predict_rows(
    model: Model,
    features: Features,
    labels: Labels,
    split: str | None,
    horizons: Sequence[float],
    path: Path | None,
) -> pa.Table:
    asked = rows_to_predict(
        features.dataset, labels, split, model.predictor(features.dataset), features.screen
    )
    predicted = model.predict(features, asked.labels)
    return asked.write(predicted, horizons, path, model.provenance(features.dataset))
