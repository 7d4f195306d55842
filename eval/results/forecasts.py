"""Forecasts, which use no labels, beside a probe that uses them all. Nothing is withheld from these runs."""

from pathlib import Path

from scipy import stats

import motor_jax
from eval.results import intervals
from eval.results.benchmark import mean_over_tasks
from eval.results.split import PREDICTIONS, Fit
from eval.results.study import Study
from motor_jax.io import tables
from motor_jax.io.pages.grids import Cell
from motor_jax.labels.file import Labels, read_labels
from motor_jax.predictions.curves import KEYS, Curves
from motor_jax.predictions.file import read_predictions

_CODES = {"admission": "HOSPITAL_ADMISSION", "emergency_visit": "VISIT/emergency", "diabetes": "ICD9CM/250"}


def _labelled(labels: tables.TableLike, predictions: tables.TableLike) -> tuple[Labels, Curves]:
    keys, curves = read_predictions(tables.source_of(predictions, "predictions"))
    assert isinstance(curves, Curves)
    return read_labels(keys.join(read_labels(labels).table, KEYS, maintain_order="left")), curves


def expected_over_observed(labels: tables.TableLike, predictions: tables.TableLike) -> float:
    """The hazard summed over everyone's time at risk, over the number of events."""
    rows, curves = _labelled(labels, predictions)
    return rows.weight @ curves.cumulative_hazard(rows.days) / (rows.weight @ rows.observed)


def write(study: Study) -> None:
    split = study.split("meps")
    run = split.run(corpus=split.corpus(withholds=False))
    probe = Fit("probe", run)
    rows = {}
    for task, code in _CODES.items():
        labels = split.labels()[task]
        split.make([probe], [labels])
        if not (forecast := study.folder("forecasts") / f"{task}.parquet").exists():
            motor_jax.forecast(run, split.data, labels, forecast, code=code, split="held_out")
        with_labels, without = (
            mean_over_tasks({task: labels}, [{task: file}])
            for file in (split.folder(probe, labels) / PREDICTIONS, forecast)
        )
        scores = [
            *map(intervals.mean_score, (with_labels, without)),
            intervals.difference(without - with_labels),
        ]
        rows[task] = [*scores, _calibration(labels, forecast)]
    study.table(
        "forecasts", ["C-index on MEPS", "probe", "Forecast", "Difference", "Expected / observed"], rows
    )


def _calibration(labels: Path, forecast: Path) -> Cell:
    """With Poisson's interval, as these labels have no weights."""
    events = _labelled(labels, forecast)[0].cases
    ratio = expected_over_observed(labels, forecast)
    low, high = ratio * events / stats.gamma.ppf([0.975, 0.025], [events + 1, events])
    return Cell(f"{ratio:.2f}", f"({low:.2f}, {high:.2f})")
