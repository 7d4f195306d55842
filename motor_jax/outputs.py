"""Outputs that appear whole or not at all, and the manifests of stored folders."""

import fcntl
import glob
import json
import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

from motor_jax.messages import MotorError, reading

PathLike = str | Path
Kind = Literal["corpus", "run", "model", "bert", "classifier"]

FORMAT_VERSIONS: dict[Kind, int] = {"corpus": 1, "run": 1, "model": 1, "bert": 1, "classifier": 1}
_MADE_BY: dict[Kind, str] = {
    "corpus": "motor prepare",
    "run": "motor pretrain",
    "model": "motor fit",
    "bert": "motor notes pretrain",
    "classifier": "motor notes fit",
}


@contextmanager
def new_file(path: PathLike, overwrite: bool, inputs: Iterable[object] = ()) -> Iterator[Path]:
    """Yields a scratch path, which becomes `path` if the block succeeds."""
    path = Path(path)
    if path.is_dir():
        raise MotorError(f"{path}: is a folder. Give the name of a file to write.")
    _check_free(path, path.exists(), overwrite, inputs)
    with _scratch_beside(path) as scratch:
        yield scratch / path.name
        (scratch / path.name).replace(path.resolve())


def optional_file(
    path: PathLike | None, overwrite: bool, inputs: Iterable[object] = ()
) -> AbstractContextManager[Path | None]:
    return nullcontext() if path is None else new_file(path, overwrite, inputs)


def optional_folder(
    path: PathLike | None, overwrite: bool, marker: str, inputs: Iterable[object] = ()
) -> AbstractContextManager[Path | None]:
    return nullcontext() if path is None else new_folder(path, overwrite, marker, inputs)


@contextmanager
def new_folder(path: PathLike, overwrite: bool, marker: str, inputs: Iterable[object] = ()) -> Iterator[Path]:
    """Yields a scratch folder, which becomes `path` if the block succeeds.

    Only a folder that holds `marker`, and so is an earlier output of this kind, is ever replaced.
    """
    path = Path(path)
    taken = path.exists() and (not path.is_dir() or any(path.iterdir()))
    if taken and not (path / marker).exists():
        raise MotorError(
            f"{path}: exists and is not an earlier output of this command (it has no {marker}), "
            "so it will not be replaced. Choose another folder."
        )
    target = path.resolve()
    if Path.cwd().is_relative_to(target):
        raise MotorError(f"{path}: the output would replace the working folder. Name a folder inside it.")
    _check_free(path, taken, overwrite, inputs)
    with _scratch_beside(path) as scratch:
        (scratch / "new").mkdir()
        yield scratch / "new"
        if taken:
            target.rename(scratch / "old")
        (scratch / "new").replace(target)


def _check_free(path: Path, taken: bool, overwrite: bool, inputs: Iterable[object]) -> None:
    for source in inputs:
        if (
            taken
            and isinstance(source, str | os.PathLike)
            and Path(source).resolve().is_relative_to(path.resolve())
        ):
            raise MotorError(f"{path}: writing it would destroy the input {source}. Choose another name.")
    if taken and not overwrite:
        raise MotorError(f"{path}: already exists. Choose another name, or pass --overwrite to replace it.")


@contextmanager
def _scratch_beside(path: Path) -> Iterator[Path]:
    """A hidden folder on the same file system as `path`, so that renaming is atomic."""
    path = path.resolve()
    created = [parent for parent in path.parents if not parent.exists()]
    scratch = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        scratch.mkdir(parents=True)
    except OSError as error:
        raise MotorError(f"{path}: cannot be written ({error.strerror}). Choose another place.") from error
    try:
        with sole_writer(scratch, ""):
            _remove_abandoned(path, scratch)
            yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        with suppress(OSError):  # a folder that received the output is not empty, and stays
            for parent in created:
                parent.rmdir()


def _remove_abandoned(path: Path, own: Path) -> None:
    """A job that was killed leaves its scratch folder, which nobody then holds a lock on."""
    for other in path.parent.glob(f".{glob.escape(path.name)}.{'?' * 8}.partial"):
        with suppress(MotorError, OSError), sole_writer(other, "") as locked:
            if locked and other != own:
                shutil.rmtree(other)


@contextmanager
def sole_writer(path: Path, refusal: str) -> Iterator[bool]:
    """Holds a lock on a file or folder, which dies with its process. Yields whether the system has locks."""
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            locked = True
        except BlockingIOError as error:
            raise MotorError(refusal) from error
        except OSError:  # some cluster file systems have none
            locked = False
        yield locked
    finally:
        os.close(descriptor)


@contextmanager
def whole_folder(path: Path) -> Iterator[Path]:
    """Yields a scratch folder that becomes `path`, unless another attempt at the same shard got there first."""
    scratch = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        scratch.mkdir()
        yield scratch
        try:
            scratch.rename(path)
        except OSError:
            if not path.is_dir():
                raise
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def as_file_name(name: str) -> str:
    return re.sub(r"[^\w-]+", "_", name)[:60]


def write_manifest(folder: Path, kind: Kind, facts: Mapping[str, Any]) -> None:
    header = {"format_version": FORMAT_VERSIONS[kind], "motor_jax_version": version("motor-jax")}
    (folder / f"{kind}.json").write_text(json.dumps(header | dict(facts) | header, indent=2) + "\n", "utf-8")


def read_manifest(folder: Path, kind: Kind) -> dict[str, Any]:
    path = folder / f"{kind}.json"
    if not path.is_file():
        cause = f"is not a {kind} (it has no {path.name})" if folder.exists() else "no such folder"
        raise MotorError(f"{folder}: {cause}. Give a folder that `{_MADE_BY[kind]}` wrote.")
    with reading(path, remedy_for(kind)):
        manifest: dict[str, Any] = json.loads(path.read_text("utf-8"))
        if manifest["format_version"] > FORMAT_VERSIONS[kind]:
            raise MotorError(
                f"{path}: has format version {manifest['format_version']}, and this motor-jax reads up to "
                f"{FORMAT_VERSIONS[kind]}. Upgrade motor-jax."
            )
    return manifest


def remedy_for(kind: Kind) -> str:
    return f"The {kind} is damaged: copy it again, or remake it with `{_MADE_BY[kind]} --overwrite`."
