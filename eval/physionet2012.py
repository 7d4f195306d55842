"""Death in hospital from the first 48 hours in intensive care: trained and tuned on set a, scored on set b.

    python -m data_prep.physionet2012 SOURCE DATA
    python -m eval.physionet2012 DATA OUT

OUT gets report/. Run it again to resume.
"""

from pathlib import Path

import motor_jax
from eval import script


def study(data: Path, out: Path, config: str = "icu", split: str = "held_out") -> None:
    motor_jax.compare(
        data,
        data / "labels/death_in_hospital.parquet",
        out / "report",
        run=script.pretrained(data, out, config),
        methods=["trees", "probe", "finetune"],
        split=split,
        overwrite=True,
    )


if __name__ == "__main__":
    script.main(study, __doc__, "icu")
