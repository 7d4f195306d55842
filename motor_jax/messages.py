"""What the library tells its user: errors, and counts of what it did."""

import difflib
import heapq
import logging
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path

log = logging.getLogger("motor_jax")
progress = logging.getLogger("motor_jax.progress")


class MotorError(Exception):
    """A problem that the user can fix. The message names the file, the cause and the remedy."""


class Diverged(MotorError):
    """A loss or gradient stopped being finite."""


class TooLarge(MotorError):
    """The work would not fit in memory."""


class Interrupted(MotorError):
    """Work ended for a reason outside its input, so what it has done is still good."""


class Stopped(Interrupted):
    """Training was asked to stop, and saved a checkpoint first."""


class SaveFailed(Interrupted):
    """A checkpoint could not be written. Some of its writers may still be running."""


@contextmanager
def reading(path: object, remedy: str) -> Iterator[None]:
    """Turns any failure to read `path` into one message.

    Arrow, Polars, NumPy and Orbax each raise several unrelated types for a damaged file.
    """
    try:
        yield
    except (MotorError, MemoryError):
        raise
    except Exception as error:
        if _is_of_a_full_disk(
            error
        ):  # of what is being written meanwhile, which `reporting_a_full_disk` knows
            raise
        raise MotorError(f"{path}: cannot be read ({first_line(error)}). {remedy}") from error


def first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:160]


def _is_of_a_full_disk(error: Exception) -> bool:
    """Each library has its own type for it, and all quote the system's words."""
    return any(words in str(error) for words in ("No space left on device", "Disk quota exceeded"))


_being_written: list[Path] = []


@contextmanager
def reporting_a_full_disk(path: Path) -> Iterator[None]:
    """A command writes in several places at once, and the error seldom says in which. So it names the fullest."""
    _being_written.append(path)
    try:
        yield
    except MotorError:
        raise
    except Exception as error:
        if not _is_of_a_full_disk(error):
            raise
        folders = [next(filter(Path.is_dir, place.resolve().parents)) for place in _being_written]
        fullest = min(folders, key=lambda folder: shutil.disk_usage(folder).free)
        raise Interrupted(
            f"The disk is full, or its quota is used up, so the work has stopped. Make room in {fullest}, which "
            "has the least of the folders being written to, and run the command again. TMPDIR moves temporary files."
        ) from error
    finally:
        _being_written.remove(path)


@contextmanager
def quietly(warnings: bool = True) -> Iterator[None]:
    """Lets only warnings through, if those, for a step that is a small part of a larger job."""
    level = log.level
    log.setLevel(max(level, logging.WARNING if warnings else logging.ERROR))
    try:
        yield
    finally:
        log.setLevel(level)


def nearest(word: str, choices: Iterable[str]) -> str:
    """The few choices that look most like `word`, as text for a message."""
    pairs = {word[at : at + 2] for at in range(len(word))}
    likely = heapq.nlargest(500, choices, key=lambda choice: sum(pair in choice for pair in pairs))
    return ", ".join(difflib.get_close_matches(word, likely, n=3, cutoff=0)) or "none"


def spell_settings(settings: Mapping[str, object]) -> str:
    return ", ".join(
        f"{name} {v:.4g}" if isinstance(v, float) else f"{name} {v}" for name, v in settings.items()
    )


def spell_days(days: float) -> str:
    """Four figures, or the whole days if those are more, and never an exponent."""
    return f"{days:.0f}" if days >= 1_000 else f"{Decimal(f'{days:.4g}'):f}"


def show_progress(title: str, done: int, total: int | None) -> None:
    progress.debug("%s: %d of %s", title, done, total)


def log_counts(title: str, counts: Mapping[str, int]) -> None:
    """Logs the counts that are not zero, as a block under `title`."""
    lines = [f"{count:>14,}  {reason}" for reason, count in counts.items() if count]
    if lines:
        log.info("\n".join([title, *lines]))
