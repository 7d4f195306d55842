"""Outputs that appear whole or not at all, and the manifests of stored folders."""

import glob
import json
import os
import re
import secrets
import shutil
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from motor_jax import __version__
from motor_jax.io.layouts import INPUTS, LIST_FILE, Layout, add_to_list
from motor_jax.io.locks import sole_writer
from motor_jax.io.migrations import Kind, format_version, migrate
from motor_jax.messages import MotorError, log, reading, reporting_a_full_disk

PathLike = str | Path

# Not every folder has these, so only its manifest can show that one was lost.
_OPTIONAL_FILES = ("map.parquet", "units.parquet", "timed_codes.parquet", "subjects_seen.npy")
_MADE_BY: dict[Kind, str] = {
    "corpus": "motor prepare",
    "run": "motor pretrain",
    "model": "motor fit",
    "bert": "motor notes pretrain",
    "classifier": "motor notes fit",
}


def local_path(path: PathLike) -> Path:
    """Refuses a URL, which would else be taken for a folder such as `gs:`."""
    path = Path(path)
    if len(path.parts) > 1 and re.fullmatch(r"[A-Za-z][A-Za-z0-9+.-]+:", path.parts[0]):
        raise MotorError(
            f"{path.parts[0]}//{'/'.join(path.parts[1:])}: is a URL, and only files and folders can be used. Give a "
            "path on this machine or on a shared file system, such as NFS or Filestore."
        )
    return path


@contextmanager
def new_file(path: PathLike, overwrite: bool, inputs: Iterable[object] = ()) -> Iterator[Path]:
    """Yields a scratch path, which becomes `path` if the block succeeds."""
    path = local_path(path)
    if path.is_dir():
        raise MotorError(f"{path}: is a folder. Give the name of a file to write.")
    _check_free(path, path.exists(), overwrite, inputs)
    with scratch_beside(path) as scratch:
        yield scratch / path.name
        _check_free(path, path.exists(), overwrite, ())  # another job may have finished first
        (scratch / path.name).replace(path.resolve())


def optional_file(
    path: PathLike | None, overwrite: bool, inputs: Iterable[object] = ()
) -> AbstractContextManager[Path | None]:
    return nullcontext() if path is None else new_file(path, overwrite, inputs)


def optional_folder(
    path: PathLike | None, overwrite: bool, layout: Layout, inputs: Iterable[object] = ()
) -> AbstractContextManager[Path | None]:
    return nullcontext() if path is None else new_folder(path, overwrite, layout, inputs)


@contextmanager
def new_folder(
    path: PathLike, overwrite: bool, layout: Layout, inputs: Iterable[object] = ()
) -> Iterator[Path]:
    """Yields a scratch folder, which becomes `path` if the block succeeds.

    Only an earlier output of this kind is ever replaced, and whatever the user put inside it stays.
    """
    path = local_path(path)
    taken = path.exists() and (not path.is_dir() or any(path.iterdir()))
    if taken and not layout.describes(path):
        raise MotorError(
            f"{path}: exists and is not an earlier output of this command, so it will not be replaced. "
            "Choose another folder."
        )
    target = path.resolve()
    if Path.cwd().is_relative_to(target):
        raise MotorError(f"{path}: the output would replace the working folder. Name a folder inside it.")
    _check_free(path, taken, overwrite, inputs)
    if taken and layout.is_read_back:
        _require_out_of_the_way(path, layout.parted(target)[1])  # before the work, and not after it
    with scratch_beside(path) as scratch:
        (new := scratch / "new").mkdir()
        yield new
        written, unlisted = layout.matched(new)
        assert not unlisted, f"the layout lacks {unlisted}"
        add_to_list(new, [file for file in written if not re.fullmatch(layout.later, file.as_posix())])
        written.append(Path(LIST_FILE))
        if not taken:  # another job may have finished first
            _check_free(path, path.exists() and any(path.iterdir()), False, ())
        earlier, alike, others = layout.parted(target) if taken else ([], [], [])
        if kept := alike + others:
            _require_out_of_the_way(path, set(written) & set(kept))
            _exchange(target, earlier, new, written, Path(layout.marker))
            log.info(f"{path}: {len(kept):,} files that were added to it or edited are left as they were.")
            return
        if taken:
            target.rename(scratch / "old")
        new.replace(target)


def _require_out_of_the_way(folder: Path, files: Collection[Path]) -> None:
    if files:
        raise MotorError(
            f"{folder / min(files)}: was added or edited since the earlier output, and is in the way. Move it."
        )


def _exchange(folder: Path, earlier: list[Path], new: Path, written: list[Path], marker: Path) -> None:
    """File by file, so that no other is ever moved. Until all is in place, the folder has no marker."""
    for file in sorted(earlier, key=lambda file: file != marker):
        (folder / file).unlink()
        with suppress(OSError):  # it stops at the first that is not empty
            for parent in file.parents[:-1]:
                (folder / parent).rmdir()
    for file in sorted(written, key=lambda file: file == marker):
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (new / file).replace(folder / file)


def _check_free(path: Path, taken: bool, overwrite: bool, inputs: Iterable[object]) -> None:
    for given in inputs:
        source = getattr(given, "path", given)  # of a run or model that is open
        if isinstance(source, str | os.PathLike) and _would_harm(
            path.resolve(), taken, Path(source).resolve()
        ):
            raise MotorError(
                f"{path}: writing it would destroy the input {source}, or change it. Choose another name."
            )
    if taken and not overwrite:
        raise MotorError(f"{path}: already exists. Choose another name, or pass --overwrite to replace it.")


def _would_harm(target: Path, taken: bool, source: Path) -> bool:
    """Users keep labels and the like inside a MEDS folder or a run, beside the files that make it up."""
    if not target.is_relative_to(source) or target == source:
        return taken and source.is_relative_to(target)
    within = target.relative_to(source)
    is_meds = (source / "data").is_dir()
    if is_meds and within.parts[0] in ("data", "metadata"):
        return True
    if layout := next((known for known in INPUTS if known.describes(source)), None):
        return any(file.is_relative_to(within) for file in layout.matched(source)[0])
    return taken and not is_meds and target.is_file()


@contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """A private folder on the same file system as `path`, so that renaming is atomic."""
    path = path.resolve()
    created = [parent for parent in path.parents if not parent.exists()]
    scratch = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with ExitStack() as held:
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                held.enter_context(_owning(scratch))  # first, so that nobody can take it for abandoned
                scratch.mkdir(mode=0o700)
            except OSError as error:
                raise MotorError(
                    f"{path}: cannot be written ({error.strerror}). Choose another place."
                ) from error
            held.callback(shutil.rmtree, scratch, ignore_errors=True)
            _remove_abandoned(path, scratch)
            with reporting_a_full_disk(path):
                yield scratch
    finally:
        with suppress(OSError):  # a folder that received the output is not empty, and stays
            for parent in created:
                parent.rmdir()


@contextmanager
def _owning(scratch: Path) -> Iterator[bool]:
    lock_file = scratch.with_suffix(".lock")
    with (
        ExitStack() as afterwards,
        sole_writer(lock_file, f"{scratch}: another job is writing it.") as locked,
    ):
        afterwards.callback(lock_file.unlink, missing_ok=True)
        yield locked


def _remove_abandoned(path: Path, in_use: Path) -> None:
    """A job that was killed leaves its scratch folder, which nobody then holds the lock of."""
    for other in set(path.parent.glob(f".{glob.escape(path.name)}.{'?' * 8}.partial")) - {in_use}:
        with suppress(MotorError, OSError), _owning(other) as locked:
            if locked:
                shutil.rmtree(other)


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
    """A long name is cut, and ends in a checksum so that it stays its own."""
    plain = re.sub(r"[^\w-]+", "_", name)
    return plain if len(plain) <= 60 else f"{plain[:51]}-{zlib.crc32(name.encode()):08x}"


def write_manifest(folder: Path, kind: Kind, facts: Mapping[str, Any]) -> None:
    header: dict[str, Any] = {"format_version": format_version(kind), "motor_jax_version": __version__}
    header |= {"optional_files": [name for name in _OPTIONAL_FILES if (folder / name).is_file()]}
    with new_file(folder / f"{kind}.json", True) as scratch:
        scratch.write_text(json.dumps(header | dict(facts) | header, indent=2) + "\n", "utf-8")


def read_manifest(folder: Path, kind: Kind) -> dict[str, Any]:
    path = local_path(folder) / f"{kind}.json"
    if not path.is_file():
        cause = f"is not a {kind} (it has no {path.name})" if folder.exists() else "no such folder"
        raise MotorError(f"{folder}: {cause}. Give a folder that `{_MADE_BY[kind]}` wrote.")
    with reading(path, remedy_for(kind)):
        manifest: dict[str, Any] = json.loads(path.read_text("utf-8"))
        if manifest["format_version"] > format_version(kind):
            raise MotorError(
                f"{path}: has format version {manifest['format_version']}, and this motor-jax reads up to "
                f"{format_version(kind)}. Upgrade motor-jax."
            )
        migrate(kind, manifest)
    if lost := [name for name in manifest.pop("optional_files", []) if not (folder / name).is_file()]:
        raise MotorError(f"{folder}: lacks {', '.join(lost)}. {remedy_for(kind)}")
    return manifest


def remedy_for(kind: Kind) -> str:
    return f"The {kind} is damaged: copy it again, or remake it with `{_MADE_BY[kind]} --overwrite`."
