"""A study keeps its work by name, so it resumes only on the inputs that it began with."""

import json
from collections.abc import Iterable
from pathlib import Path

from motor_jax import MotorError
from motor_jax.io.outputs import new_file
from motor_jax.parallel.journal import identity


def work_folder(out: Path, facts: object, files: Iterable[Path]) -> Path:
    stamp = out / "work/inputs.json"
    now = json.dumps(identity(facts, files))
    if not stamp.exists():
        with new_file(stamp, False) as scratch:
            scratch.write_text(now, "utf-8")
    if stamp.read_text("utf-8") != now:
        raise MotorError(f"{out}: was begun with other data, tasks or settings. Give a new folder.")
    return stamp.parent
