"""Orbax checkpoints: `checkpoints/latest/STEP` to resume from, and `checkpoints/best/STEP` to use.

This is the only module that knows Orbax. A checkpoint is renamed into place once it is whole and has a
checksum of each file, as the storage format alone would let a flipped bit through.
"""

import json
import os
import re
import shutil
import zlib
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Literal

import jax
import orbax.checkpoint as ocp

from motor_jax.messages import SaveFailed, reading

_CHECKSUMS = "checksums.json"
_COMMITTED = "commit_success.txt"

Kind = Literal["latest", "best"]


def saved_steps(run: Path, kind: Kind) -> list[int]:
    """The steps that have a whole checkpoint, newest first."""
    return sorted(
        (int(path.name) for path in folder_of(run, kind).glob("*") if path.name.isdigit()), reverse=True
    )


def folder_of(run: Path, kind: Kind) -> Path:
    return run / "checkpoints" / kind


def restore(run: Path, kind: Kind, step: int, abstract: Any, remedy: str) -> tuple[Any, dict[str, Any]]:
    """The arrays, laid out as `abstract` says, and the metadata saved with them."""
    path = folder_of(run, kind) / str(step)
    with reading(path, remedy):
        for name, checksum in json.loads((path / _CHECKSUMS).read_text("utf-8")).items():
            if not (path / name).is_file() or _checksum(path / name) != checksum:
                raise ValueError(f"{name} is missing or has changed")
        with ocp.StandardCheckpointer() as checkpointer:
            return checkpointer.restore(path.resolve(), abstract), checkpointer.metadata(
                path.resolve()
            ).custom_metadata


def metadata_of(run: Path, kind: Kind, step: int, remedy: str) -> dict[str, Any]:
    """What was saved beside the arrays, without reading those."""
    path = folder_of(run, kind) / str(step)
    with reading(path, remedy), ocp.StandardCheckpointer() as checkpointer:
        return checkpointer.metadata(path.resolve()).custom_metadata


def remove_all_but(run: Path, kind: Kind, steps: set[int]) -> None:
    """Also removes what an interrupted save or removal left."""
    for path in sorted(folder_of(run, kind).glob("*"), reverse=True):  # "5.removed" before "5"
        if path.name not in map(str, steps):
            shutil.rmtree(path.rename(f"{path}.removed") if path.name.isdigit() else path, ignore_errors=True)


class Saver:
    """Writes one checkpoint at a time, in the background."""

    def __init__(self, run: Path) -> None:
        self._run = run
        self._checkpointer = ocp.StandardCheckpointer()
        self._background = ThreadPoolExecutor(1)
        self._sealing: Future[None] | None = None

    def save(self, kind: Kind, step: int, arrays: Any, metadata: dict[str, Any]) -> None:
        """Returns once the arrays are copied off the devices."""
        self.wait()
        path = folder_of(self._run, kind).resolve() / f"{step}.saving"
        with self._writing():
            self._checkpointer.save(path, arrays, custom_metadata=metadata)
        self._sealing = self._background.submit(self._seal, path)

    def wait(self) -> None:
        if self._sealing is not None:
            with self._writing():
                self._sealing.result()

    def _seal(self, path: Path) -> None:
        self._checkpointer.wait_until_finished()
        if jax.process_index() == 0:
            if (path / _COMMITTED).exists():  # it names the full path, which can name a person or a host
                (path / _COMMITTED).write_text("Checkpoint commit was successful\n", "utf-8")
            files = sorted(file for file in path.rglob("*") if file.is_file())
            checksums = {file.relative_to(path).as_posix(): _checksum(file) for file in files}
            with (path / _CHECKSUMS).open("w", encoding="utf-8") as file:
                json.dump(checksums, file, indent=2)
                file.flush()
                os.fsync(file.fileno())
            path.rename(path.with_suffix(""))

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError
            cause = getattr(error, "strerror", None) or str(error).splitlines()[0][:160]
            if reported := re.search(r"os_error_code=\W*(\d+)", str(error)):
                cause = os.strerror(int(reported[1]))
            raise SaveFailed(
                f"{self._run}: a checkpoint could not be written ({cause}). Make room, then run the same "
                "command to resume from the last whole one."
            ) from error


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        for block in iter(partial(file.read, 2**24), b""):
            checksum = zlib.crc32(block, checksum)
    return checksum
