"""What a command shows while it works."""

import io
import logging
import sys
from typing import Any, Self

from tqdm import tqdm

from motor_jax.messages import log, progress


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno > logging.INFO:
            tqdm.write(f"warning: {record.getMessage()}", file=sys.stderr)
        else:
            tqdm.write(record.getMessage(), file=sys.stdout)
            sys.stdout.flush()


class _WorkBar(logging.Handler):
    """A bar for each step that lasts. In a log file, it draws a line every half minute."""

    def __init__(self) -> None:
        super().__init__()
        self._bar: Any = None

    def emit(self, record: logging.LogRecord) -> None:
        arguments: Any = record.args
        title, done, total = arguments
        if self._bar is None or self._bar.desc != title:
            self.clear()
            wait = 0.2 if sys.stderr.isatty() else 30
            form = "{desc} {n:,}/{total:,} |{bar}| {remaining} left" if total else "{desc} {n:,}"
            self._bar = tqdm(
                desc=title,
                total=total,
                leave=False,
                delay=0 if sys.stderr.isatty() else wait,
                mininterval=wait,
                maxinterval=60,
                bar_format="{desc}..." if total == 1 else form,
            )
        self._bar.update(done - self._bar.n)
        if done == total:
            self.clear()

    def clear(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None


_work_bar = _WorkBar()


def clear_progress() -> None:
    _work_bar.clear()


def show_messages() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a code or a path may be in any script
        sys.stdout.reconfigure(errors="backslashreplace")
    progress.handlers = [_work_bar]
    progress.propagate = False
    progress.setLevel(logging.DEBUG)
    log.handlers = [_AboveTheBar()]
    log.propagate = False
    log.setLevel(logging.INFO)


class TrainingBar:
    """Loss, tokens a second and time left. In a log file, it draws a line every half minute."""

    def __init__(self) -> None:
        self._bar: Any = None
        self._tuning = ""
        self._loss = self._speed = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def __call__(self, record: dict[str, Any]) -> None:
        if self._bar is None:  # only now, so that compiling does not count toward the time left
            self._bar = tqdm(
                initial=record["step"] - 1,
                total=record["steps"],
                mininterval=0.2 if sys.stderr.isatty() else 30,
                maxinterval=60,
                dynamic_ncols=sys.stderr.isatty(),
                smoothing=0.05,
                bar_format="{n:,}/{total:,} |{bar}| {remaining} left{postfix}",
            )
            self._loss = record["loss"]
        if record["loss"] < float("inf"):
            self._loss += 0.05 * (record["loss"] - self._loss)
        self._speed += 0.2 * (record["tokens_per_second"] - self._speed)
        if "tuning_loss" in record:
            self._tuning = f", tuning {record['tuning_loss']:.4f}"
        self._bar.set_postfix_str(
            f"loss {self._loss:.4f}{self._tuning}, {self._speed:,.0f} tokens/s", refresh=False
        )
        self._bar.update()
        if record["last"]:  # a study trains several models in turn
            self._bar.close()
            self._bar = None
            self._tuning = ""
