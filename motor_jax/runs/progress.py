"""The page that says whether a run is learning."""

import datetime
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import polars as pl

from motor_jax.io.outputs import new_file
from motor_jax.io.pages.html import write_page
from motor_jax.runs.gains import Gains
from motor_jax.training.watch import METRICS_FILE

PROGRESS_PAGE = "progress.html"
_LEAST_SECONDS = 30  # between two writings
_MOST_SHARE = 0.02  # of the time, for writing the page, and as much again for the gains
_RECENT_STEPS = 200
_COLUMNS = ("step", "time", "loss", "tuning_loss", "gradient_norm", "tokens_per_second")


class _Throttle:
    def __init__(self) -> None:
        self._due = time.monotonic() + _LEAST_SECONDS

    def __call__(self, work: Callable[[], object]) -> None:
        if (started := time.monotonic()) >= self._due:
            work()
            self._due = started + max(_LEAST_SECONDS, (time.monotonic() - started) / _MOST_SHARE)


class ProgressPage:
    """Only the first process has one."""

    def __init__(self, run: Path, steps: int, event_rates_loss: float | None) -> None:
        self._run = run
        self._steps = steps
        self._event_rates_loss = event_rates_loss
        self._gains: Gains | None = None
        self._scoring = _Throttle()
        self._writing = _Throttle()

    def after_score(self, gains: Callable[[], Gains]) -> None:
        self._scoring(lambda: self.show(gains()))

    def after_step(self) -> None:
        self._writing(lambda: self.write("Training"))

    def show(self, gains: Gains) -> None:
        self._gains = gains

    def write(self, status: str) -> None:
        from motor_jax.runs import progress_plots  # Matplotlib takes a second

        if not (self._run / METRICS_FILE).exists():
            return
        schema = dict.fromkeys(_COLUMNS, pl.Float64)
        lines = (self._run / METRICS_FILE).read_bytes()
        metrics = pl.read_ndjson(lines, schema=schema).filter(pl.col("step") > 0) if lines else pl.DataFrame()
        if metrics.is_empty():
            return
        with new_file(self._run / PROGRESS_PAGE, True) as scratch:
            write_page(
                scratch,
                "runs/progress.html.jinja",
                name=self._run.resolve().name,
                status=status,
                facts=self._facts(metrics, status == "Training"),
                curves=progress_plots.curves(metrics, self._steps, self._event_rates_loss),
                gains=progress_plots.gains(self._gains) if self._gains else "",
                gains_step=self._gains and self._gains.step,
                refresh_seconds=_LEAST_SECONDS,
            )

    def _facts(self, metrics: pl.DataFrame, is_training: bool) -> dict[str, Any]:
        step = int(metrics["step"][-1])
        facts = {"Step": f"{step:,} of {self._steps:,}"}
        if len(scores := metrics.drop_nulls("tuning_loss")):
            best = scores.sort("tuning_loss", "step").row(0, named=True)
            facts["Best tuning loss"] = f"{best['tuning_loss']:.5g}, at step {best['step']:,.0f}"
        if self._event_rates_loss is not None:
            facts["That of the event rates alone"] = f"{self._event_rates_loss:.5g}"
        recent = metrics.tail(_RECENT_STEPS)
        speed, seconds = recent.select(pl.median("tokens_per_second"), pl.col("time").diff().median()).row(0)
        facts["Speed"] = f"{speed:,.0f} tokens a second"
        if is_training and seconds is not None:
            left = datetime.timedelta(seconds=round(seconds * (self._steps - step)))
            facts["Time left"] = f"{left} at that speed, unless it stops early"
        return facts | {"Written": f"{datetime.datetime.now().astimezone():%Y-%m-%d %H:%M:%S %Z}"}
