"""`predict`, the same for every method."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa

from motor_jax.config.arguments import public
from motor_jax.config.durations import Duration
from motor_jax.config.schema import Config, Overrides, at_site
from motor_jax.io.outputs import PathLike, optional_file
from motor_jax.io.tables import TableLike
from motor_jax.io.tables.form import TableFormat
from motor_jax.labels.file import Labels, read_labels, records_config_of
from motor_jax.labels.splits import rows_in, rows_to_predict, splits_of
from motor_jax.messages import MotorError, log
from motor_jax.methods.features.reader import Features
from motor_jax.methods.fitted import Model
from motor_jax.methods.folder import as_model
from motor_jax.methods.points import PointsScore, read_points
from motor_jax.parallel.journal import temporary
from motor_jax.predictions.file import SPLIT, checked_horizons, write_predictions
from motor_jax.records.dataset import CodeMetadata, Dataset, working_on
from motor_jax.records.maps import overlaid, read_map
from motor_jax.records.splits import SPLITS


@public
def predict(
    model: Model | PathLike,
    data: TableLike,
    labels: TableLike,
    predictions: PathLike | None = None,
    *,
    split: str | None = None,
    horizons: Duration | Sequence[Duration] = (),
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
        A fitted model, or its folder. Or a clinical score: `sirs`, or a YAML file of points.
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
        Days, or durations such as `6h`, by which to add the risk as a column.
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
    if (score := read_points(model)) is not None:
        if np.size(horizons):
            raise MotorError(f"{score.path.stem} gives points, and no risk by a day. Leave out --horizons.")
        with (
            optional_file(predictions, overwrite, [model, data, labels, code_map]) as scratch,
            temporary(scheduler) as work,
        ):
            rows = read_labels(labels, need_outcomes=False, form=table_format)
            records = at_site(Config(records=records_config_of(rows)), overrides).records
            dataset = Dataset(data, records, CodeMetadata(code_map=overlaid(mapped)), work, follows_up=False)
            return _predict_points(score, dataset.checked_against(mapped), rows, split, scratch)
    fitted = as_model(model, overrides, mapped)
    horizons_days = checked_horizons(None if fitted.facts["yes_no"] else predictions, horizons)
    fitted.require_horizons_apply(horizons_days)
    with (
        optional_file(predictions, overwrite, [model, data, labels, code_map]) as scratch,
        working_on(
            data, predictions, scheduler, (split, table_format, overrides), [model, labels, code_map]
        ) as work,
    ):
        rows = read_labels(labels, need_outcomes=False, form=table_format)
        dataset = fitted.open_data(data, work).checked_against(mapped)
        return predict_rows(fitted, Features(dataset), rows, split, horizons_days, scratch)


def _predict_points(
    score: PointsScore, dataset: Dataset, labels: Labels, split: str | None, path: Path | None
) -> pa.Table:
    """It has learnt from nobody, so a split only chooses the rows."""
    split = split or ("held_out" if labels.has_outcomes else "all")
    rows = rows_in(dataset, labels, split)
    log.info(f"Scoring {len(rows):,} rows ({split})")
    splits = pl.Series(SPLIT, [*SPLITS, "none"]).gather(splits_of(dataset, rows).astype(int))
    table = rows.keys.with_columns(splits, score.of_labels(dataset, rows))
    return write_predictions(table, path, {"method": score.path.stem, "split": split, **score.facts})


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
