"""Whether the README's commands give the right risks on an arbitrary day, on simulated records.

Each cohort is pretrained, labelled, fitted with `auto` and scored on its last day, all with the defaults. The truth is
from 200,000 further subjects.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import polars as pl

import motor_jax
from eval.care import Simulated, episodes, flares
from eval.results.study import Study
from motor_jax.io.pages.grids import Cell
from motor_jax.studies.resuming import made_once

COHORTS: dict[str, Callable[..., Simulated]] = {
    "flares": flares,
    "episodes": partial(episodes, leaving_a_year=0.15),
}
HORIZONS = (30, 365)
_SUBJECTS = 10_000
_SUBJECTS_FOR_TRUTH = 200_000


def write(study: Study) -> None:
    rows = {}
    for name in COHORTS:
        folder = study.folder(f"any_day/{name}")
        found = pl.read_parquet(made_once(folder / "found.parquet", partial(_measure, name, folder)))
        for days, *risks, drifted in found.rows():
            rows[f"{name}, {days} days"] = [*(Cell(f"{risk:.2%}") for risk in risks), Cell(drifted)]
    study.table("any-day", ["Mean risk", "The truth", "score", "forecast", "Checks that drifted"], rows)


def _measure(name: str, folder: Path, path: Path) -> None:
    events = COHORTS[name](_SUBJECTS).events
    truth = COHORTS[name](_SUBJECTS_FOR_TRUTH, seed=1)
    if not (folder / "corpus").exists():
        motor_jax.prepare(events, folder / "corpus")
    motor_jax.pretrain(folder / "corpus", folder / "run")
    model = motor_jax.fit("auto", events, motor_jax.label(events, codes="OUTCOME"), run=folder / "run")
    checks = pl.DataFrame(
        motor_jax.score(model, events, folder / "risks.csv", horizons=HORIZONS, overwrite=True)
    )
    scored = pl.read_csv(folder / "risks.csv")
    keys = scored.select("subject_id", "prediction_time")
    forecast = pl.DataFrame(
        motor_jax.forecast(folder / "run", events, keys, code="OUTCOME", horizons=HORIZONS)
    )
    pl.DataFrame(
        {
            "days": days,
            "truth": truth.risk_after_export(days),
            "score": scored[f"risk_{days}d"].mean(),
            "forecast": forecast[f"risk_{days}d"].mean(),
            "drifted": f"{checks['has_drifted'].sum()} of {len(checks)}",
        }
        for days in HORIZONS
    ).write_parquet(path)
