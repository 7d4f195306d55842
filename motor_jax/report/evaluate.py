"""From labels and predictions to a report."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from motor_jax.config.arguments import public
from motor_jax.config.durations import Duration, checked_duration
from motor_jax.evaluation.measures import DEFAULT_THRESHOLDS, Decisions
from motor_jax.evaluation.pairing import pair
from motor_jax.evaluation.score_table import Resampling
from motor_jax.evaluation.scoring import score_task
from motor_jax.io import layouts, tables
from motor_jax.io.outputs import PathLike, optional_folder
from motor_jax.io.tables import TableLike
from motor_jax.io.tables.form import TableFormat
from motor_jax.labels.file import read_labels, records_config_of
from motor_jax.limits import MOST_BOOTSTRAPS, MOST_THRESHOLDS
from motor_jax.messages import MotorError
from motor_jax.parallel.journal import temporary
from motor_jax.predictions.file import checked_horizons
from motor_jax.records.dataset import Dataset
from motor_jax.report.characteristics import characteristics, require_described
from motor_jax.report.tasks import publish


@public
def evaluate(
    labels: TableLike,
    predictions: TableLike | Sequence[TableLike] | Mapping[str, TableLike],
    out: PathLike | None = None,
    *,
    split: str | None = None,
    horizons: Duration | Sequence[Duration] = (),
    thresholds: float | Sequence[float] = DEFAULT_THRESHOLDS,
    alerts: bool = False,
    silence: Duration | None = None,
    bootstraps: int = 1_000,
    reference: str | None = None,
    data: TableLike | None = None,
    by: Sequence[str] = (),
    describe: Sequence[str] = (),
    table_format: TableFormat | None = None,
    overwrite: bool = False,
) -> pa.Table:
    """Scores predictions against labels, with paired intervals.

    Parameters
    ----------
    labels
        A labels file, or a table.
    predictions
        One file or table for each method. Its name is its key in a mapping, or else its file's stem.
    out
        The report's folder.
    split
        Whose rows to score. By default `held_out`, or the one that `predict` was asked for.
    horizons
        Days, or durations such as `6h`, by which to score risks too.
    thresholds
        Risks from which a prediction counts as positive.
    alerts
        Whether to count the alerts that each threshold would raise, and the cases that they would catch.
    silence
        How long after an alert a subject can have no other. By default the horizon.
    bootstraps
        Resamples of subjects for the intervals.
    reference
        The method that differences are taken from. By default the first.
    data
        The records, for the table of participants and for subgroups.
    by
        Subgroups: columns of the labels, `sex`, `age`, `visits`, or patterns of static codes.
    describe
        Code patterns, each a row of the table of participants. By default the commonest codes.
    table_format
        How to read a CSV or Excel file that is ambiguous.
    overwrite
        Whether to replace an earlier output.

    Returns
    -------
    pyarrow.Table
        The rows of metrics.csv.

    Examples
    --------
    >>> motor_jax.evaluate("labels.parquet", ["cox.parquet", "probe.parquet"], "report")
    """
    sources = named_sources(predictions)
    by, describe = ([given] if isinstance(given, str) else given for given in (by, describe))
    reference = checked_reference(list(sources), reference, bootstraps)
    resampling = Resampling(bootstraps, checked_decisions(horizons, thresholds, alerts, silence))
    with (
        optional_folder(out, overwrite, layouts.REPORT, [labels, data, *sources.values()]) as folder,
        temporary(None) as work,
    ):
        rows = read_labels(labels, form=table_format, groups=by)
        dataset = None
        if data is not None:
            dataset = Dataset(data, records_config_of(rows), work=work, follows_up=False)
            rows = rows.with_groups_of(dataset)
            require_described(dataset, describe)
        elif describe:
            raise MotorError("--describe reads the records, so it needs --data.")
        task = score_task(pair(rows, sources, split, table_format), reference, resampling, by, dataset)
        if dataset is not None and folder is not None:
            task = replace(task, characteristics=characteristics(dataset, rows, describe))
        return publish([task], folder, bootstraps)


def checked_decisions(
    horizons: Duration | Sequence[Duration],
    thresholds: float | Sequence[float],
    alerts: bool,
    silence: Duration | None,
) -> Decisions:
    if silence is not None and not alerts:
        raise MotorError("--silence is the time after an alert, so it needs --alerts.")
    listed = np.ravel(thresholds).tolist()
    if not all(isinstance(risk, float) and 0 < risk < 1 for risk in listed):
        raise MotorError("--thresholds must be risks between 0 and 1, such as 0.05,0.2.")
    if len(listed) > MOST_THRESHOLDS:
        raise MotorError(
            f"--thresholds: has {len(listed):,} risks, and the limit is {MOST_THRESHOLDS:,}. Give fewer."
        )
    silence_days = None if silence is None else checked_duration(silence, "--silence")
    return Decisions(
        sorted(set(map(float, checked_horizons(None, horizons)))), sorted(set(listed)), alerts, silence_days
    )


def checked_reference(methods: Sequence[str], reference: str | None, bootstraps: int) -> str:
    if not methods:
        raise MotorError("Give at least one method.")
    if reference is not None and reference not in methods:
        raise MotorError(f"The reference {reference!r} is none of the methods: {', '.join(methods)}.")
    if not 0 <= bootstraps <= MOST_BOOTSTRAPS:
        raise MotorError(f"--bootstraps must be 0 or more, and the limit is {MOST_BOOTSTRAPS:,}.")
    return reference or methods[0]


def named_sources(predictions: TableLike) -> dict[str, tables.Source]:
    if isinstance(predictions, Mapping):
        return {str(name): tables.source_of(table, str(name)) for name, table in predictions.items()}
    listed = predictions if isinstance(predictions, list | tuple) else [predictions]
    sources = [tables.source_of(table, "predictions") for table in listed]
    names = [
        Path(source).stem
        if isinstance(source, os.PathLike)
        else tables.stored_facts(source).get("method", source.stem)
        for source in sources
    ]
    if len(set(names)) < len(names):
        raise MotorError(f"Give predictions with different names, as these name the methods: {names}.")
    return dict(zip(names, sources, strict=True))
