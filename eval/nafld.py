"""A probe beside Cox on the NAFLD cohort: death, heart failure and diabetes from the end of the index day.

    python -m data_prep.nafld SOURCE DATA
    python eval/nafld.py DATA OUT

The two diagnoses are withheld from pretraining, and death is never a pretraining task. OUT gets a report
for each outcome, and results.md with all three tables.
"""

import argparse
import logging
from pathlib import Path

import motor_jax

OUTCOMES = {
    "death": "MEDS_DEATH",
    "heart_failure": "DIAGNOSIS/heart_failure",
    "diabetes": "DIAGNOSIS/diabetes",
}
AT_INDEX = {"labels.at": "code", "labels.at_codes": ["OBSERVATION_START"], "labels.min_history_days": 0}


def study(data: Path, out: Path, config: str = "small", bootstraps: int = 1_000) -> None:
    motor_jax.prepare(data, out / "corpus", withhold=list(OUTCOMES.values())[1:], config=config)
    motor_jax.pretrain(out / "corpus", out / "run")
    run, tables = motor_jax.load_run(out / "run"), []
    for task, code in OUTCOMES.items():
        folder = out / task
        labels = folder / f"{task}.parquet"
        motor_jax.label(data, labels, codes=[code], overrides=AT_INDEX)
        predictions = [folder / "cox.parquet", folder / "probe.parquet"]
        for path in predictions:
            motor_jax.fit(path.stem, data, labels, folder / path.stem, run=run)
            motor_jax.predict(folder / path.stem, data, labels, path)
        first = motor_jax.evaluate(labels, predictions, folder / "report", bootstraps=bootstraps).to_pylist()[
            0
        ]
        heading = f"{first['rows']:,} subjects, {first['events']:,} events\n\n"
        tables.append(heading + (folder / "report/metrics.md").read_text("utf-8"))
    (out / "results.md").write_text("\n".join(tables), "utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--config", default="small")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("motor_jax").setLevel(logging.INFO)
    study(**vars(parser.parse_args()))
