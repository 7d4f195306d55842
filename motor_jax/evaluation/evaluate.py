"""From labels and predictions to a report."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa

from motor_jax.curves import KEYS, Curves, read_predictions
from motor_jax.evaluation.bootstrap import score_table
from motor_jax.evaluation.outcomes import Outcomes
from motor_jax.evaluation.report import REPORT_PAGE, ScoredTask, write_report
from motor_jax.labels.file import Labels, read_labels
from motor_jax.messages import MotorError
from motor_jax.outputs import PathLike, new_folder
from motor_jax.tables.form import TableFormat


def evaluate(
    labels: PathLike,
    predictions: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    bootstraps: int = 1_000,
    reference: str | None = None,
    table_format: TableFormat | None = None,
    overwrite: bool = False,
) -> pa.Table:
    """Scores the rows that were predicted, writes the report into `out`, and returns its metrics.csv.

    A method's name is its file's stem. Differences are from `reference`, by default the first method.
    """
    paths = [Path(path) for path in ([predictions] if isinstance(predictions, str | Path) else predictions)]
    methods = [path.stem for path in paths]
    if not methods or len(set(methods)) < len(methods):
        raise MotorError(
            f"Give predictions files with different names, as these name the methods: {methods}."
        )
    if reference is not None and reference not in methods:
        raise MotorError(f"The reference {reference!r} is none of the methods: {', '.join(methods)}.")
    if bootstraps < 0:
        raise MotorError("--bootstraps must be 0 or more.")
    with new_folder(out, overwrite, REPORT_PAGE, [labels, *paths]) as folder:
        task = score_task(read_labels(labels, form=table_format), paths, reference or methods[0], bootstraps)
        return write_report(folder, [task], bootstraps).to_arrow()


def score_task(labels: Labels, paths: Sequence[Path], reference: str, bootstraps: int) -> ScoredTask:
    rows, curves = _paired(labels, paths)
    if not rows.observed.any():
        raise MotorError(
            f"{labels.path}: none of the {len(rows):,} predicted rows has the outcome, so no metric is defined. "
            "Choose a commoner outcome, or predict more subjects."
        )
    outcomes = Outcomes(*rows.outcomes)
    curves = {method: own[outcomes.order] for method, own in curves.items()}
    scores = score_table(outcomes, rows.subject_ids[outcomes.order], curves, reference, bootstraps)
    scores = scores.select(
        pl.lit(rows.task).alias("task"),
        pl.lit("all").alias("subgroup"),
        *scores.columns[:5],
        pl.lit(len(rows), pl.Int64).alias("rows"),
        pl.lit(len(outcomes.events), pl.Int64).alias("events"),
        *scores.columns[5:],
    )
    return ScoredTask(rows, outcomes, curves, scores)


def _paired(labels: Labels, paths: Sequence[Path]) -> tuple[Labels, dict[str, Curves]]:
    """The labels that every file predicts, and each file's curves in their order."""
    numbered = labels.table.select(KEYS).with_row_index("label")
    curves, shared = {}, None
    for path in paths:
        keys, own = read_predictions(path)
        found = keys.join(numbered, on=KEYS, how="left", maintain_order="left")
        if len(strays := found.filter(pl.col("label").is_null())):
            raise MotorError(
                f"{path}: {len(strays):,} rows are not in {labels.path} (first: subject {strays['subject_id'][0]} "
                f"at {strays['prediction_time'][0]}). Give the labels that were predicted."
            )
        rows = found["label"].to_numpy()
        curves[path.stem] = own[np.argsort(rows)]
        shared = np.sort(rows) if shared is None else shared
        if different := len(np.setxor1d(rows, shared)):
            raise MotorError(
                f"{path} and {paths[0]} cover different rows ({different:,} are in only one). A paired "
                "comparison needs the same rows: predict both with the same --split."
            )
    assert shared is not None
    return labels[shared], curves
