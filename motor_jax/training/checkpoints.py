"""Orbax checkpoints: `checkpoints/latest/STEP` to resume from, and `checkpoints/best/STEP` to use.

This is the only module that knows Orbax. A checkpoint is renamed into place once whole, and carries a
checksum of each array, which the storage format does not.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import jax
import jax.numpy as jnp
import orbax.checkpoint as ocp

from motor_jax.messages import MotorError, reading

Shelf = Literal["latest", "best"]


def saved_steps(run: Path, shelf: Shelf) -> list[int]:
    """The steps that have a whole checkpoint, newest first."""
    return sorted(
        (int(path.name) for path in shelf_path(run, shelf).glob("*") if path.name.isdigit()), reverse=True
    )


def shelf_path(run: Path, shelf: Shelf) -> Path:
    return run / "checkpoints" / shelf


def restore(run: Path, shelf: Shelf, step: int, abstract: Any, remedy: str) -> tuple[Any, dict[str, Any]]:
    """The arrays, laid out as `abstract` says, and the facts saved with them."""
    path = shelf_path(run, shelf) / str(step)
    with reading(path, remedy), ocp.StandardCheckpointer() as checkpointer:
        facts = dict(checkpointer.metadata(path.resolve()).custom_metadata)
        arrays = checkpointer.restore(path.resolve(), abstract)
        if facts.pop("checksums") != _checksums(arrays):
            raise ValueError("its arrays do not match their checksums")
    return arrays, facts


def remove_all_but(run: Path, shelf: Shelf, steps: set[int]) -> None:
    """Also removes what an interrupted save or removal left."""
    for path in sorted(shelf_path(run, shelf).glob("*"), reverse=True):  # "5.removed" before "5"
        if path.name not in map(str, steps):
            shutil.rmtree(path.rename(f"{path}.removed") if path.name.isdigit() else path, ignore_errors=True)


class Saver:
    """Writes one checkpoint at a time, in the background."""

    def __init__(self, run: Path) -> None:
        self._run = run
        self._checkpointer = ocp.StandardCheckpointer()

    def save(self, shelf: Shelf, step: int, arrays: Any, facts: dict[str, Any]) -> None:
        """Returns once the arrays are copied off the devices."""
        path = shelf_path(self._run, shelf).resolve() / str(step)
        with self._writing():
            self._checkpointer.save(path, arrays, custom_metadata=facts | {"checksums": _checksums(arrays)})

    def wait(self) -> None:
        with self._writing():
            self._checkpointer.wait_until_finished()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError
            cause = (
                "no space left on device"
                if "No space left" in str(error)
                else str(error).splitlines()[0][:160]
            )
            raise MotorError(
                f"{self._run}: a checkpoint could not be written ({cause}). Make room, then run the same "
                "command to resume from the last whole one."
            ) from error


def _checksums(arrays: Any) -> dict[str, int]:
    sums = jax.tree.leaves_with_path(jax.device_get(_sum_bits(arrays)))
    return {jax.tree_util.keystr(path, simple=True, separator="/"): int(total) for path, total in sums}


@jax.jit
def _sum_bits(arrays: Any) -> Any:
    """Sums that wrap around, and so are exact however the arrays are sharded."""
    return jax.tree.map(lambda array: jax.lax.bitcast_convert_type(array, jnp.uint32).sum(), arrays)
