"""Forecasts, which use no labels, beside a probe that uses them all.

    python -m eval.forecasts DATA RUN CODE=LABELS...

RUN must have each CODE as a task. LABELS are the times to its next occurrence. The interval of expected over observed
is Poisson's, for labels with no weights.
"""

import argparse
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import polars as pl
from scipy import stats

import motor_jax
from motor_jax.io import tables
from motor_jax.io.pages.grids import Cell, as_markdown
from motor_jax.labels.file import read_labels
from motor_jax.predictions.curves import KEYS, Curves
from motor_jax.predictions.file import read_predictions


def expected_over_observed(labels: tables.TableLike, predictions: tables.TableLike) -> float:
    """The hazard summed over everyone's time at risk, over the number of events."""
    keys, curves = read_predictions(tables.source_of(predictions, "predictions"))
    assert isinstance(curves, Curves)
    rows = read_labels(keys.join(read_labels(labels).table, KEYS, maintain_order="left"))
    return np.average(curves.cumulative_hazard(rows.days), weights=rows.weight) / np.average(
        rows.observed, weights=rows.weight
    )


def study(
    data: Path, run: Path, tasks: Mapping[str, Path], split: str = "held_out", bootstraps: int = 1_000
) -> str:
    rows = [
        [
            "Task",
            "Events",
            "Probe's C",
            "Forecast's C",
            "Difference",
            "Expected / observed",
            "The same in train",
        ]
    ]
    for code, labels in tasks.items():
        probe = motor_jax.predict(motor_jax.fit("probe", data, labels, run=run), data, labels, split=split)
        forecast = motor_jax.forecast(run, data, labels, code=code, split=split)
        scores = pl.DataFrame(motor_jax.evaluate(labels, [probe, forecast], bootstraps=bootstraps))
        theirs, ours = scores.filter(metric="time_dependent_c").to_dicts()
        difference = "{difference:+.3f} ({difference_low:+.3f}, {difference_high:+.3f})".format(**ours)
        ratio = expected_over_observed(labels, forecast)
        low, high = (
            ratio * ours["events"] / stats.gamma.ppf([0.975, 0.025], [ours["events"] + 1, ours["events"]])
        )
        in_train = expected_over_observed(
            labels, motor_jax.forecast(run, data, labels, code=code, split="train")
        )
        rows.append(
            [
                code,
                str(ours["events"]),
                f"{theirs['value']:.3f}",
                f"{ours['value']:.3f}",
                difference,
                f"{ratio:.2f} ({low:.2f}, {high:.2f})",
                f"{in_train:.2f}",
            ]
        )
    return as_markdown([list(map(Cell, row)) for row in rows])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("run", type=Path)
    parser.add_argument("tasks", nargs="+", metavar="CODE=LABELS")
    parser.add_argument("--split", default="held_out")
    options = parser.parse_args()
    named = {code: Path(labels) for code, labels in (task.rsplit("=", 1) for task in options.tasks)}
    print(study(options.data, options.run, named, options.split))
