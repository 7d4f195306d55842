"""`fit` and `predict`, the same for every method."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from motor_jax import tables
from motor_jax.config import Config, Overrides, load_config, stored_config
from motor_jax.curves import predictions_table
from motor_jax.labels.file import Labels, read_labels
from motor_jax.messages import MotorError, log, reading
from motor_jax.methods.cox import Cox
from motor_jax.methods.probe import Probe
from motor_jax.outputs import PathLike, new_file, new_folder, read_manifest, remedy_for, write_manifest
from motor_jax.pretrained.run import Run, as_run, open_data, require_same_held_out
from motor_jax.records.dataset import Dataset, working_on
from motor_jax.records.splits import SPLITS
from motor_jax.tables.form import TableFormat

METHODS: dict[str, type[Probe] | type[Cox]] = {"probe": Probe, "cox": Cox}


def fit(
    method: str,
    data: PathLike,
    labels: PathLike,
    model: PathLike,
    *,
    run: Run | PathLike | None = None,
    config: PathLike | None = None,
    overrides: Overrides | None = None,
    table_format: TableFormat | None = None,
    overwrite: bool = False,
    scheduler: str | None = None,
) -> None:
    """Fits a task on the labels of train subjects, choosing its settings on those of tuning subjects.

    Settings default to those of `run`, which `probe` needs.
    """
    if method not in METHODS:
        raise MotorError(f"There is no method {method!r}. The methods are {', '.join(METHODS)}.")
    if method == "probe" and run is None:
        raise MotorError("A probe needs a pretrained run. Give one with --run.")
    inputs = [data, labels] + ([] if run is None else [run.path if isinstance(run, Run) else run])
    rows = read_labels(labels, form=table_format)
    run = None if run is None else as_run(run)
    settings = load_config(config, overrides, None if run is None else run.config)
    with (
        new_folder(model, overwrite, "model.json", inputs) as folder,
        working_on(data, model, scheduler, (method, settings, table_format), inputs[1:]) as work,
    ):
        fitted: Probe | Cox
        if method == "probe" and run is not None:
            settings = _with_settings_of(run, settings, overrides or {})
            dataset = open_data(run, data, work)
            fitted, tried = Probe.fit(dataset, *_train_and_tuning(dataset, rows), settings, run)
        else:
            dataset = Dataset(data, settings.records, work=work)
            fitted, tried = Cox.fit(dataset, *_train_and_tuning(dataset, rows), settings)
        fitted.save(folder)
        chosen = min(tried, key=lambda trial: trial["tuning_loss"])
        facts = {"method": method, "task": rows.task, "chosen": chosen, "tried": tried}
        write_manifest(
            folder, "model", facts | {"fingerprint": dataset.fingerprint, "config": settings.as_json()}
        )
    spelt = ", ".join(
        f"{name} {value:.4g}" if isinstance(value, float) else f"{name} {value}"
        for name, value in chosen.items()
    )
    log.info(f"Best of {len(tried)} fits on tuning: {spelt}")


def predict(
    model: PathLike,
    data: PathLike,
    labels: PathLike,
    predictions: PathLike,
    *,
    split: str | None = None,
    horizons: Sequence[float] = (),
    table_format: TableFormat | None = None,
    overwrite: bool = False,
    scheduler: str | None = None,
) -> pa.Table:
    """Writes, and returns, a hazard curve for each row of `labels` in `split`, with the risk by each horizon.

    `split` is held_out if the labels have outcomes, else all. A name ending in .csv gets the risks alone.
    """
    if not all(0 < days < math.inf for days in horizons):
        raise MotorError("--horizons must be numbers of days above 0, such as 30,365.")
    if not len(horizons):
        tables.require_parquet_name(predictions, "CSV holds only risks by a day, so it needs --horizons")
    with (
        new_file(predictions, overwrite, [labels]) as scratch,
        working_on(data, predictions, scheduler, (split, table_format), [model, labels]) as work,
    ):
        rows = read_labels(labels, need_outcomes=False, form=table_format)
        split = split or ("held_out" if rows.has_outcomes else "all")
        if split not in (*SPLITS, "all"):
            raise MotorError(f"There is no split {split!r}. Choose one of {', '.join(SPLITS)} or all.")
        fitted, manifest = _load(Path(model))
        dataset = fitted.open_data(data, work)
        require_same_held_out(manifest["fingerprint"], dataset, Path(model))
        if split != "all":
            rows = rows[_in_split(dataset, rows, split)]
        table = predictions_table(rows.keys, fitted.predict(dataset, rows), horizons)
        if tables.is_text_name(scratch):
            table = table.drop("piece_starts_days", "hazards_per_day")
        tables.write_table(table, scratch)
    log.info(f"Predicted {len(table):,} rows ({split})")
    return table.to_arrow()


def _with_settings_of(run: Run, settings: Config, overrides: Overrides) -> Config:
    """A method on a run reads records and builds the network as the run did, whatever the preset says."""
    fixed = run.config.differences(settings, "records", "corpus", "model")
    if asked := sorted(fixed.keys() & overrides.keys()):
        raise MotorError(
            f"{run.path}: was pretrained with {asked[0]}={fixed[asked[0]][0]}, which a probe keeps."
        )
    return settings.updated({name: values[0] for name, values in fixed.items()})


def _load(folder: Path) -> tuple[Probe | Cox, dict[str, Any]]:
    manifest = read_manifest(folder, "model")
    with reading(folder, remedy_for("model")):
        return METHODS[manifest["method"]].load(folder, stored_config(manifest["config"], folder)), manifest


def _in_split(dataset: Dataset, labels: Labels, split: str) -> np.ndarray:
    inside = dataset.split[dataset.find(labels.subject_ids, labels.path)] == SPLITS.index(split)
    if not inside.any():
        raise MotorError(
            f"{labels.path}: none of its {len(labels):,} rows is of a subject in the {split} split of "
            f"{dataset.path}. Label more subjects, or change the splits."
        )
    return inside


def _train_and_tuning(dataset: Dataset, labels: Labels) -> tuple[Labels, np.ndarray]:
    """The labels that a method may see, in an order of their own, and which are for training."""
    labels = labels[np.lexsort((labels.times, labels.subject_ids))]
    train, tuning = (_in_split(dataset, labels, split) for split in ("train", "tuning"))
    for split, inside in [("train", train), ("tuning", tuning)]:
        events = labels.observed[inside].sum()
        if not events:
            raise MotorError(
                f"{labels.path}: none of the {inside.sum():,} labels in the {split} split has the outcome. "
                "Choose a commoner outcome, or give more subjects."
            )
        log.info(f"{inside.sum():>14,}  labels in {split}, {events:,} with the outcome")
    return labels[train | tuning], train[train | tuning]
