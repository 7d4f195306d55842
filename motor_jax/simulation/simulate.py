"""A simulated MEDS folder, with labels for the six tasks and the true hazards beside them."""

import datetime
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from motor_jax.config.arguments import public
from motor_jax.config.schema import Config
from motor_jax.io import layouts
from motor_jax.io.outputs import PathLike, new_folder
from motor_jax.io.tables import write_table
from motor_jax.labels.scan import one_outcome, scan
from motor_jax.labels.task import read_task
from motor_jax.messages import MotorError, log
from motor_jax.predictions.curves import KEYS
from motor_jax.predictions.file import predictions_table
from motor_jax.records import meds
from motor_jax.records.dataset import Dataset
from motor_jax.records.splits import SPLITS, hash_splits
from motor_jax.simulation.simulator import DIAGNOSES, DRUGS, OUTCOMES, TESTS, Population, code_table

TRUTH_FOLDER = "simulation"
_SUBJECTS_PER_SHARD = 10_000
# Other ways to write down the same care. Neither touches an outcome, so the true hazards still hold.
_DRIFT_STARTS = datetime.datetime(2012, 1, 1)
_DRIFT_DAYS = 8 * 365
_EARLY_SHARE_OF_TESTS = 0.6
_CREEP = 0.15
_OTHER_ASSAY = 0.1
_MISSING_SHARE = 0.55

_CODE = pl.col("code")
_VALUE = pl.col("numeric_value")


@public
def simulate(
    data: PathLike,
    *,
    subjects: int = 20_000,
    more_held_out: int = 0,
    seed: int = 0,
    drift: bool = False,
    other_site: bool = False,
    overwrite: bool = False,
) -> None:
    """Writes simulated records as MEDS.

    simulation/TASK/ gets labels.parquet and, for its held-out rows, true_hazard.parquet, which no model can
    expect to beat.

    Parameters
    ----------
    data
        The MEDS folder to write.
    subjects
        How many.
    more_held_out
        Further subjects, all held out.
    seed
        Of every draw.
    drift
        Whether the way that care is written down changes over the years.
    other_site
        Whether it is that of a second site.
    overwrite
        Whether to replace an earlier output.

    Examples
    --------
    >>> motor_jax.simulate("DATA", subjects=2_000)
    """
    if subjects < 1 or min(more_held_out, seed) < 0:
        raise MotorError("--subjects must be at least 1, and --more-held-out and --seed at least 0.")
    is_more = pl.col("subject_id") >= subjects
    subjects = subjects + more_held_out
    splits = hash_splits(range(subjects)).with_columns(
        split=pl.when(is_more).then(pl.lit("held_out")).otherwise("split")
    )
    with new_folder(data, overwrite, layouts.SIMULATED) as folder:
        events = 0
        codes = set[str]()
        for shard, (cohort, rng) in enumerate(_cohorts(subjects, seed)):
            table = cohort.events(rng)
            table = _with_drift(table, rng) if drift else table
            table = _at_other_site(table) if other_site else table
            meds.write_events(folder, shard, table)
            events += len(table)
            codes.update(table["code"].unique())
        meds.write_metadata(folder, "motor-jax simulation", code_table(codes), splits)
        _write_truth(folder, subjects, seed)
    log.info(f"Simulated {events:,} events of {subjects:,} subjects")


def _cohorts(subjects: int, seed: int) -> Iterator[tuple[Population, np.random.Generator]]:
    for first in range(0, subjects, _SUBJECTS_PER_SHARD):
        rng = np.random.default_rng([seed, first])
        yield Population.draw(np.arange(first, min(first + _SUBJECTS_PER_SHARD, subjects)), rng), rng


def _write_truth(data: Path, subjects: int, seed: int) -> None:
    dataset = Dataset(data, Config().records)
    held_out = dataset.subject_ids[dataset.split == SPLITS.index("held_out")]
    for task, outcome in OUTCOMES.items():
        folder = data / TRUTH_FOLDER / task
        folder.mkdir(parents=True)
        covered = pl.Series([f"ICD10CM/{code}" for code in outcome.codes])
        of_code = one_outcome(dataset.ontology.codes.is_in(covered.implode()).to_numpy())
        table, metadata = scan(dataset, *read_task(task, Config()), of_code).labels()
        table = table.drop("split")
        write_table(table, folder / "labels.parquet", metadata)
        parts = []
        for cohort, _ in _cohorts(subjects, seed):
            rows = table.filter(pl.col("subject_id").is_in(np.intersect1d(held_out, cohort.subject_ids)))
            times = rows["prediction_time"].cast(pl.Int64).to_numpy()
            curves = cohort.true_curves(outcome, rows["subject_id"].to_numpy(), times)
            parts.append(predictions_table(rows.select(KEYS), curves))
        write_table(pl.concat(parts), folder / "true_hazard.parquet")


def _with_drift(events: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    """From 2012 to 2020 a new edition of diagnoses takes over, and lab tests become commoner and read higher."""
    progress = ((pl.col("time") - _DRIFT_STARTS).dt.total_days() / _DRIFT_DAYS).clip(0, 1)
    draw = pl.lit(pl.Series(rng.random(len(events))))
    revised = _CODE.is_in(DIAGNOSES) & (draw < progress)
    unrecorded = _CODE.is_in(TESTS) & (draw > _EARLY_SHARE_OF_TESTS + (1 - _EARLY_SHARE_OF_TESTS) * progress)
    return events.with_columns(
        code=pl.when(revised).then(_CODE + "-new").otherwise(_CODE),
        numeric_value=(_VALUE * (1 + _CREEP * progress)).round(1).cast(pl.Float32),
    ).filter(~unrecorded)


def _at_other_site(events: pl.DataFrame) -> pl.DataFrame:
    """Some diagnoses become one local code for their category, and some drugs and tests go unrecorded.

    Which ones is fixed: 55% of each kind. The other tests read higher.
    """
    rng = np.random.default_rng(0)
    diagnoses, drugs, tests = (
        rng.permutation(kind)[: round(_MISSING_SHARE * len(kind))].tolist()
        for kind in (DIAGNOSES, DRUGS, TESTS)
    )
    is_local = _CODE.str.strip_suffix("-new").is_in(diagnoses)
    return events.filter(~_CODE.is_in(drugs + tests)).with_columns(
        code=pl.when(is_local).then(_CODE.str.replace(r"[^.]+$", "local")).otherwise(_CODE),
        numeric_value=(_VALUE * (1 + _OTHER_ASSAY)).round(1),
    )
