"""DuckDB, for the sorts and joins that may not fit in memory."""

import glob
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from types import FrameType

import duckdb
import loky
import polars as pl
import psutil

from motor_jax.messages import Interrupted, reporting_a_full_disk

Database = duckdb.DuckDBPyConnection

_BYTES_PER_THREAD = 500 * 10**6
_SORTED_FILE_BYTES = 64 * 10**6


@contextmanager
def connect(scratch: Path, threads: int | None = None) -> Iterator[Database]:
    """A database in bounded memory that spills into `scratch`, and never downloads an extension."""
    affordable = max(psutil.virtual_memory().total // 2 // _BYTES_PER_THREAD, 1)
    threads = threads or min(loky.cpu_count(), affordable)
    with tempfile.TemporaryDirectory(prefix=".", dir=scratch) as spill:
        settings = {
            "threads": str(threads),
            "memory_limit": f"{max(threads, 2) * _BYTES_PER_THREAD}B",
            "temp_directory": spill,
            "autoinstall_known_extensions": "false",
            "autoload_known_extensions": "false",
        }
        with duckdb.connect(config=dict(settings)) as database:
            database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
            database.execute("SET enable_external_file_cache = false")
            try:
                with reporting_a_full_disk(scratch), _interruptible(database):
                    yield database
            except (RuntimeError, duckdb.InterruptException) as error:
                if "interrupted" not in str(error).lower():
                    raise
                # DuckDB wraps what the signal's handler raised.
                raise error.__cause__ or error.__context__ or KeyboardInterrupt from None
            except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
                cause = str(error).splitlines()[0]
                raise Interrupted(
                    f"{cause}. Put that right, and run the command again: it resumes."
                ) from error


@contextmanager
def _interruptible(database: Database) -> Iterator[None]:
    """After a signal, DuckDB waits for the parts of a query that other threads have taken, unless told to stop."""

    def stop(
        handler: Callable[[int, FrameType | None], object], number: int, frame: FrameType | None
    ) -> None:
        try:
            handler(number, frame)
        except BaseException:
            database.interrupt()
            raise

    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM):
            handler = signal.getsignal(number)
            if threading.current_thread() is threading.main_thread() and callable(handler):
                stack.callback(signal.signal, number, signal.signal(number, partial(stop, handler)))
        yield


def text(value: object) -> str:
    """For where DuckDB takes no bound parameter: in a view, a script of several statements, or ATTACH."""
    return "'" + str(value).replace("'", "''") + "'"


def name(value: str) -> str:
    return '"' + value.replace('"', '""') + '"'


def paths(files: Iterable[Path | str]) -> str:
    return "[" + ", ".join(text(glob.escape(str(Path(file).absolute()))) for file in files) + "]"


def parquet(files: Iterable[Path | str]) -> str:
    return f"read_parquet({paths(files)}, hive_partitioning = false)"


def table(database: Database, query: str, *parameters: object) -> pl.DataFrame:
    return pl.DataFrame(database.sql(query, params=parameters or None).to_arrow_table())


def write(database: Database, query: str, path: Path, options: str = "") -> None:
    database.execute(f"COPY ({query}) TO ? (FORMAT parquet{options})", [str(path.absolute())])


def write_by_subject(database: Database, query: str, folder: Path, then_by: Sequence[str] = ()) -> list[Path]:
    """The query's rows, in the order of subject_id over files of a bounded size."""
    shutil.rmtree(folder, ignore_errors=True)
    options = f", FILE_SIZE_BYTES {_SORTED_FILE_BYTES}, PRESERVE_ORDER true, FILENAME_PATTERN '{{i}}'"
    write(
        database, f"SELECT * FROM ({query}) ORDER BY {', '.join(['subject_id', *then_by])}", folder, options
    )
    return sorted(folder.glob("*.parquet"), key=lambda file: int(file.stem))
