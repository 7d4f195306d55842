"""A run on disk, and loading its best checkpoint."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax
from flax import nnx

from motor_jax.config import Config, Overrides, at_site, stored_config
from motor_jax.corpus.catalogue import Catalogue
from motor_jax.corpus.tokenizer import Tokenizer
from motor_jax.labels.screening import Familiar
from motor_jax.labels.splits import Predictor
from motor_jax.messages import MotorError, log, reading
from motor_jax.model.motor import Motor
from motor_jax.origin import Origin
from motor_jax.outputs import PathLike, read_manifest, remedy_for, write_manifest
from motor_jax.public import public
from motor_jax.records.cutoff import as_date
from motor_jax.records.dataset import Dataset
from motor_jax.records.guard import Guard
from motor_jax.tables import TableLike
from motor_jax.training import checkpoints
from motor_jax.training.ledger import best_parameters, has_failed, last_position
from motor_jax.training.step import abstract_model, parameters_of, with_parameters
from motor_jax.work.journal import Work

TASK_SCORES = "task_scores.parquet"


def new_model(config: Config, catalogue: Catalogue) -> Motor:
    blends = catalogue.vocabulary.blends(config.model)
    return Motor(config, blends, catalogue.log_rates, nnx.Rngs(config.train.seed))


@dataclass(frozen=True, repr=False, eq=False)
class Run:
    """A pretrained MOTOR.

    `path`, `step`, `config`, `parameters`, `tasks`, `is_finished` and `is_adapted` are public.
    """

    path: Path
    step: int
    config: Config
    _catalogue: Catalogue
    _model: Motor
    _manifest: dict[str, Any]
    _guard: Guard

    def __repr__(self) -> str:
        size = sum(array.size for array in self.parameters.values())
        return f"Run({str(self.path)!r}, step {self.step:,}, {size:,} parameters, {len(self.tasks):,} tasks)"

    @property
    def parameters(self) -> dict[str, jax.Array]:
        """The weights, by dotted name."""
        return parameters_of(self._model)

    @property
    def is_finished(self) -> bool:
        """Whether its pretraining had ended, and beaten the event rates, when it was opened or copied."""
        return not self._manifest.get("unfinished", False)

    @property
    def is_adapted(self) -> bool:
        """Whether it is a fine-tuned model's copy, whose encoder no longer fits the pretraining head."""
        return self._manifest.get("adapted", False)

    @property
    def tasks(self) -> list[str]:
        """The codes that it was pretrained to predict, in the order of the head's weights."""
        return self._catalogue.tasks["code"].to_list()


@public
def load_run(run: PathLike) -> Run:
    """Opens a run at the checkpoint with the best tuning loss. It needs nothing outside its folder."""
    path = Path(run)
    manifest = read_manifest(path, "run")
    with reading(path, remedy_for("run")):
        config, catalogue = stored_config(manifest["config"], path), Catalogue.load(path)
    model = abstract_model(lambda: new_model(config, catalogue))
    step, parameters = best_parameters(path, parameters_of(model))
    score = checkpoints.facts_of(path, "best", step, remedy_for("run")).get("score")
    if score is not None:  # a copy has none, and keeps what was found when it was made
        manifest["unfinished"] = _why_unfinished(path, score, manifest["event_rates_loss"], config)
    if why := manifest.get("unfinished"):
        log.warning(f"{path}: {why}. These are the weights of step {step:,}.")
    guard = Guard.load(path)
    unmarked = [own for own in manifest["earlier"] if not own.get("marked")]
    stages = unmarked if len(guard.marks) else [*manifest["earlier"], manifest]
    guard = replace(guard, stages=[(own["fingerprint"], as_date(own["until"])) for own in stages])
    return Run(path, step, config, catalogue, with_parameters(model, parameters), manifest, guard)


def _why_unfinished(path: Path, score: float, trivial_loss: float | None, config: Config) -> str | None:
    if has_failed(score, trivial_loss, config.train):
        raise MotorError(
            f"{path}: has learnt nothing. Its best tuning loss, {score:.5g}, is no better than that of the event "
            f"rates alone, {trivial_loss:.5g}. Run `motor pretrain` again: it resumes, or says what to change."
        )
    if trivial_loss is not None and score >= trivial_loss:
        return "it was only a trial, too short to beat the event rates"
    if (path / TASK_SCORES).exists():
        return None
    position = last_position(path)
    return None if position and position.is_finished(config.train) else "its pretraining has not finished"


def adapted(run: Run, model: Motor) -> Run:
    return replace(run, _model=model, _manifest=run._manifest | {"adapted": True})


def as_run(run: Run | PathLike, overrides: Overrides | None = None) -> Run:
    """`overrides` are the records settings of another site."""
    run = run if isinstance(run, Run) else load_run(run)
    return replace(run, config=at_site(run.config, overrides)) if overrides else run


def fitting_defaults(run: Run) -> Config:
    """What `fit` starts from."""
    return Origin(**run._manifest["origin"]).with_current_grids(run.config)


def copy_run(run: Run, folder: Path) -> None:
    """Copies the weights and what they mean: not the optimiser's state, nor the marks of its subjects."""
    folder.mkdir(exist_ok=True)
    write_manifest(folder, "run", run._manifest)
    run._catalogue.save(folder)
    if (run.path / TASK_SCORES).exists() and not run.is_adapted:
        shutil.copyfile(run.path / TASK_SCORES, folder / TASK_SCORES)
    saver = checkpoints.Saver(folder)
    saver.save("best", run.step, run.parameters, {})
    saver.wait()


def open_data(run: Run, data: TableLike, work: Work | None = None) -> Dataset:
    """The data as the run reads it: with its corrections, and its ontology added to the data's own."""
    return Dataset(data, run.config.records, run._catalogue.vocabulary.learnt, work, follows_up=False)


def predictor_of(run: Run, dataset: Dataset) -> Predictor:
    known_codes = Tokenizer(run._catalogue.vocabulary, dataset.ontology).known_codes
    return Predictor(run.path, run._guard, Familiar(**run._manifest["familiar"]), known_codes)
