"""A study keeps its work by name. It uses that work again only while the inputs stay as they were."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from motor_jax.io.outputs import new_file
from motor_jax.messages import MotorError
from motor_jax.parallel.journal import identity

_STAMP_FILE = "inputs.json"


@dataclass(frozen=True)
class Stamp:
    """What the work in a folder is made from."""

    folder: Path
    inputs: object  # anything that JSON can hold

    @property
    def is_current(self) -> bool:
        path = self.folder / _STAMP_FILE
        return path.exists() and path.read_text("utf-8") == json.dumps(self.inputs, indent=2)

    def refuse_other_inputs(self, message: str) -> None:
        if (self.folder / _STAMP_FILE).exists() and not self.is_current:
            raise MotorError(message)

    def write(self) -> None:
        with new_file(self.folder / _STAMP_FILE, True) as scratch:
            scratch.write_text(json.dumps(self.inputs, indent=2), "utf-8")


def work_folder(out: Path, settings: object, files: Iterable[Path]) -> Path:
    stamp = Stamp(out / "work", identity(settings, files))
    stamp.refuse_other_inputs(f"{out}: was begun with other data, tasks or settings. Give a new folder.")
    if not stamp.is_current:
        stamp.write()
    return stamp.folder


def made_once(path: Path, write: Callable[[Path], object]) -> Path:
    """For a file in a stamped folder. It is whole or absent, however the study was stopped."""
    if not path.exists():
        with new_file(path, False) as scratch:
            write(scratch)
    return path
