"""What pretraining does after each step and score, apart from training."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import jax

from motor_jax.config.schema import Config
from motor_jax.corpus.folder import Corpus
from motor_jax.corpus.manifest import RunManifest
from motor_jax.io.outputs import read_manifest
from motor_jax.records.guard import Guard
from motor_jax.runs.gains import gains_of
from motor_jax.runs.progress import ProgressPage
from motor_jax.runs.run import Run, new_model
from motor_jax.training.loop import OnStep
from motor_jax.training.mesh import local_copy
from motor_jax.training.step import Parameters, Stepper, abstract_model, with_parameters


class Watcher:
    """Keeps the run's page up to date, and calls the user's `on_step`."""

    def __init__(
        self,
        path: Path,
        config: Config,
        source: Corpus,
        stepper: Stepper,
        trivial_loss: float | None,
        on_step: OnStep | None,
    ) -> None:
        self._page = ProgressPage(path, config.train.steps, trivial_loss)
        self._source = source
        self._mesh = stepper.mesh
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
