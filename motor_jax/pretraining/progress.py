"""What pretraining reports as it goes: its log, and the page that says whether the run is learning."""

import datetime
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import jax
import polars as pl

from motor_jax.config.schema import Config
from motor_jax.corpus.folder import Corpus, RunManifest
from motor_jax.io.outputs import new_file, read_manifest
from motor_jax.io.pages.html import write_page
from motor_jax.pretraining.task_scores import Gains, gains_of
from motor_jax.records.guard import Guard
from motor_jax.runs.run import Run, new_model
from motor_jax.training.loop import OnStep
from motor_jax.training.mesh import local_copy
from motor_jax.training.metrics_log import METRICS_FILE
from motor_jax.training.step import Parameters, Trainer, abstract_model, with_parameters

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
        from motor_jax.pretraining import progress_plots  # Matplotlib takes a second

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
                "pretraining/progress.html.jinja",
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


class Watcher:
    """Keeps the run's page up to date, and calls the user's `on_step`."""

    def __init__(
        self,
        path: Path,
        config: Config,
        source: Corpus,
        trainer: Trainer,
        trivial_loss: float | None,
        on_step: OnStep | None,
    ) -> None:
        self._page = ProgressPage(path, config.train.steps, trivial_loss)
        self._source = source
        self._mesh = trainer.mesh
        self._on_step = on_step
        network = abstract_model(partial(new_model, config, source.catalogue))
        manifest = cast(RunManifest, read_manifest(path, "run"))
        self._run = Run(path, 0, config, source.catalogue, network, manifest, Guard())
        self._scored: Parameters | None = None
        self._has_trained = False

    def score(self, loss: Callable[[Parameters], float], parameters: Parameters) -> float:
        self._scored = local_copy(parameters, self._mesh) if self._run.gives_curves else None
        return loss(parameters)

    def after_step(self, record: dict[str, Any]) -> None:
        scored, self._scored = self._scored, None
        self._has_trained = True
        if not record["last"]:
            if scored is not None:
                network = with_parameters(self._run.network, scored)
                run = replace(self._run, step=record["step"], network=network)
                self._page.after_score(partial(gains_of, run, self._source.tuning))
            self._page.after_step()
        if self._on_step is not None:
            self._on_step(record)

    def end(self, status: str, best: Run | None = None) -> None:
        if jax.process_index() or not (self._has_trained or best):
            return
        if best is not None and best.gives_curves:
            self._page.show(gains_of(best, self._source.tuning))
        self._page.write(status)
