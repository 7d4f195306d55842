"""Other ways to write down the same simulated care. Neither touches an outcome, so the true hazards still hold."""

import datetime

import numpy as np
import polars as pl

from motor_jax.simulation.simulator import DIAGNOSES, DRUGS, TESTS

_DRIFT_STARTS = datetime.datetime(2012, 1, 1)
_DRIFT_DAYS = 8 * 365
_EARLY_SHARE_OF_TESTS = 0.6
_CREEP = 0.15
_OTHER_ASSAY = 0.1
MISSING_SHARE = 0.55

_CODE = pl.col("code")
_VALUE = pl.col("numeric_value")


def with_drift(events: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    """From 2012 to 2020 a new edition of diagnoses takes over, and lab tests become commoner and read higher."""
    progress = ((pl.col("time") - _DRIFT_STARTS).dt.total_days() / _DRIFT_DAYS).clip(0, 1)
    draw = pl.lit(pl.Series(rng.random(len(events))))
    revised = _CODE.is_in(DIAGNOSES) & (draw < progress)
    unrecorded = _CODE.is_in(TESTS) & (draw > _EARLY_SHARE_OF_TESTS + (1 - _EARLY_SHARE_OF_TESTS) * progress)
    return events.with_columns(
        code=pl.when(revised).then(_CODE + "-new").otherwise(_CODE),
        numeric_value=(_VALUE * (1 + _CREEP * progress)).round(1).cast(pl.Float32),
    ).filter(~unrecorded)


def at_other_site(events: pl.DataFrame) -> pl.DataFrame:
    """Some diagnoses become one local code for their category, and some drugs and tests go unrecorded.

    Which ones is fixed: 55% of each kind. The other tests read higher.
    """
    rng = np.random.default_rng(0)
    diagnoses, *others = (
        rng.permutation(kind)[: round(MISSING_SHARE * len(kind))].tolist()
        for kind in (DIAGNOSES, DRUGS, TESTS)
    )
    is_local = _CODE.str.strip_suffix("-new").is_in(diagnoses)
    return events.filter(~_CODE.is_in([code for kind in others for code in kind])).with_columns(
        code=pl.when(is_local).then(_CODE.str.replace(r"[^.]+$", "local")).otherwise(_CODE),
        numeric_value=(_VALUE * (1 + _OTHER_ASSAY)).round(1),
    )
