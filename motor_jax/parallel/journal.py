"""A command's steps. What each shard gave is kept beside the output until the command ends."""

import hashlib
import json
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from loky.backend import resource_tracker

from motor_jax.io.arrays import read_array
from motor_jax.io.locks import sole_writer
from motor_jax.io.outputs import PathLike, local_path, scratch_beside, whole_folder
from motor_jax.messages import Interrupted, MotorError, log, reporting_a_full_disk, show_progress
from motor_jax.parallel.executors import Dask, Executor, Local

# What one shard gives, by name: tables, arrays, or anything that JSON holds. So nothing is pickled to disk.
Parts = Mapping[str, Any]


class Work:
    """Steps are told apart by their order, so a command must take the same ones each time it is run."""

    def __init__(
        self, folder: Path | None = None, executor: Executor | None = None, resumes: bool = False
    ) -> None:
        self._resumes = resumes
        if folder is None:
            held = ExitStack()
            folder = held.enter_context(_temporary_folder())
            weakref.finalize(self, held.close)
        self._folder = folder
        self._executor = executor or Local()
        self._steps = 0

    def scratch(self) -> Path:
        """A folder for what later steps write. A resumed command gets the same one."""
        self._steps += 1
        folder = self._folder / str(self._steps)
        folder.mkdir(exist_ok=True)
        return folder

    def map(self, title: str, job: Callable[[Any], Parts], items: Sequence[Any]) -> Iterator[Parts]:
        """`job(item)` for each item in order, through the executor, unless an earlier attempt finished it."""
        return self._journalled(title, self.scratch(), items, lambda left: self._executor.map(job, left))

    def map_here(self, title: str, job: Callable[[Any], Parts], items: Sequence[Any]) -> Iterator[Parts]:
        """The same in this process, for a job that has threads of its own or holds a connection."""
        return self._journalled(title, self.scratch(), items, lambda left: (job(item) for item in left))

    def once(self, title: str, job: Callable[[], Parts]) -> Parts:
        (parts,) = self.map_here(title, lambda _: job(), [None])
        return parts

    def _journalled(
        self, title: str, folder: Path, items: Sequence[Any], run: Callable[[list[Any]], Any]
    ) -> Iterator[Parts]:
        paths = [folder / f"{number}-of-{len(items)}" for number in range(len(items))]
        finished = [path.exists() for path in paths]
        with closing(run([item for item, done in zip(items, finished, strict=True) if not done])) as results:
            for number, (path, done) in enumerate(zip(paths, finished, strict=True)):
                show_progress(title, number, len(items))
                if not done and self._resumes:
                    _save(next(results), path)
                yield _load(path) if self._resumes else next(results)
            next(results, None)  # lets the executor end in good order
        show_progress(title, len(items), len(items))


def _save(parts: Parts, path: Path) -> None:
    with whole_folder(path) as folder:
        for name, part in parts.items():
            if isinstance(part, pl.DataFrame):
                part.write_ipc(folder / f"{name}.arrow")
            elif isinstance(part, np.ndarray):
                np.save(folder / f"{name}.npy", part)
            else:
                (folder / f"{name}.json").write_text(json.dumps(part), "utf-8")


def _load(folder: Path) -> Parts:
    return {path.stem: _read(path) for path in folder.iterdir()}


def _read(path: Path) -> Any:
    if path.suffix == ".npy":
        return read_array(path)
    with path.open("rb") as file:
        return pl.read_ipc(file) if path.suffix == ".arrow" else json.load(file)


@contextmanager
def temporary(scheduler: str | None, has_processes: bool = True) -> Iterator[Work]:
    """Work that has no output to be kept beside. A cluster must be able to see TMPDIR."""
    with (
        closing(Dask(scheduler) if scheduler else Local(has_processes)) as executor,
        _temporary_folder() as folder,
    ):
        yield Work(folder, executor)


@contextmanager
def _temporary_folder() -> Iterator[Path]:
    """It holds patient data. If this process is killed, a watcher removes it, and failing that the next command."""
    with scratch_beside(Path(tempfile.gettempdir(), f"motor-jax-{os.getuid()}")) as folder:
        resource_tracker.register(str(folder), "folder")
        try:
            yield folder
        finally:
            resource_tracker.unregister(str(folder), "folder")


@contextmanager
def resumable(
    output: PathLike, scheduler: str | None, arguments: object, inputs: Iterable[PathLike]
) -> Iterator[Work]:
    """Work toward `output`. It takes up an earlier attempt if `arguments` and the files in `inputs` are the same."""
    output = local_path(output).resolve()
    home = output.with_name(f".{output.name}.work")
    with closing(Dask(scheduler) if scheduler else Local()) as executor:
        home.mkdir(mode=0o700, exist_ok=True)
        busy = f"{output}: another job is writing it. Wait for that one, or stop it."
        with sole_writer(home / "lock", busy):
            folder = home / identity((source_checksum(), arguments), inputs)  # new code may take other steps
            if folder.exists():
                log.info("Resuming an earlier attempt")
            for other in home.glob("*/"):
                if other != folder:
                    shutil.rmtree(other)
            folder.mkdir(exist_ok=True)
            try:
                with reporting_a_full_disk(output):
                    yield Work(folder, executor, resumes=True)
            except BaseException as error:
                if isinstance(error, MotorError) and not isinstance(error, Interrupted):
                    shutil.rmtree(home, ignore_errors=True)
                else:
                    log.warning(f"Run the same command to resume, or delete {home}: it holds patient data.")
                raise
            shutil.rmtree(home, ignore_errors=True)


@cache
def source_checksum() -> str:
    """Of the package's own code."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]


def identity(arguments: object, inputs: Iterable[PathLike]) -> str:
    """A hash of `arguments`, and of the names, sizes and times of the files in `inputs`."""
    files = []
    for path in (Path(path).resolve() for path in inputs):
        inside = (file for file in path.rglob("*") if "/." not in f"/{file.relative_to(path)}")
        files += [file for file in [path, *sorted(inside)] if file.is_file()]
    stamps = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return hashlib.sha256(repr((arguments, stamps)).encode()).hexdigest()[:16]
