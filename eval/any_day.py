"""Whether the README's commands give the right risks on an arbitrary day, on simulated records.

    python -m eval.any_day OUT

Each cohort is pretrained, labelled, fitted with `auto` and scored on its last day, all with the defaults. The truth is
from 200,000 further subjects. Run it again to resume.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import polars as pl

import motor_jax
from eval.care import Simulated, episodes, flares
from motor_jax.io.pages.grids import Cell, as_markdown
from motor_jax.messages import quietly

COHORTS: dict[str, Callable[..., Simulated]] = {
    "flares": flares,
    "episodes": partial(episodes, leaving_a_year=0.15),
}
HORIZONS = (30, 365)


def study(name: str, subjects: int, folder: Path) -> Iterator[list[str]]:
    events = COHORTS[name](subjects).events
    truth = COHORTS[name](200_000, seed=1)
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
    for days in HORIZONS:
        risks = [
            truth.risk_after_export(days),
            *(table[f"risk_{days}d"].to_numpy().mean() for table in (scored, forecast)),
        ]
        yield [
            f"{name}, {days} days",
            *(f"{risk:.2%}" for risk in risks),
            f"{checks['has_drifted'].sum()} of {len(checks)}",
        ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("out", type=Path)
    parser.add_argument("--subjects", type=int, default=10_000)
    options = parser.parse_args()
    with quietly():
        rows = [row for name in COHORTS for row in study(name, options.subjects, options.out / name)]
    heading = ["Mean risk", "The truth", "score", "forecast", "Checks that drifted"]
    print(as_markdown([list(map(Cell, row)) for row in [heading, *rows]]))


if __name__ == "__main__":
    main()
