"""Every method on the NAFLD cohort: death, heart failure and diabetes from the end of the index day.

    python -m data_prep.nafld SOURCE DATA
    python -m eval.nafld DATA OUT

The three outcomes are withheld from the run that the methods use. A second run has them as tasks, for forecasts.
OUT gets report/ and forecasts.md. Run it again to resume.
"""

from pathlib import Path

import motor_jax
from eval import forecasts, script

OUTCOMES = {
    "death": "MEDS_DEATH",
    "heart_failure": "DIAGNOSIS/heart_failure",
    "diabetes": "DIAGNOSIS/diabetes",
}
AT_INDEX = {"labels.at": "code", "labels.at_codes": ["OBSERVATION_START"], "labels.min_history_days": 0}


def study(data: Path, out: Path, config: str = "small", split: str = "held_out") -> None:
    labels = {code: out / f"{task}.parquet" for task, code in OUTCOMES.items()}
    for code, path in labels.items():
        if not path.exists():
            motor_jax.label(data, path, codes=[code], overrides=AT_INDEX)
    run = script.pretrained(data, out / "withheld", config, list(labels))
    motor_jax.compare(
        data,
        list(labels.values()),
        out / "report",
        run=run,
        split=split,
        reference="cox",
        by=["sex", "age"],
        overwrite=True,
    )
    table = forecasts.study(data, script.pretrained(data, out / "whole", config), labels, split)
    (out / "forecasts.md").write_text(table, "utf-8")
    print(table)


if __name__ == "__main__":
    script.main(study, __doc__, "small")
