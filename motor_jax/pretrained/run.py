"""A run on disk, and loading its best checkpoint."""

import datetime
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax
from flax import nnx

from motor_jax.config import Config, Overrides, at_site, stored_config
from motor_jax.corpus.catalogue import Catalogue
from motor_jax.labels.file import Labels
from motor_jax.messages import MotorError, reading
from motor_jax.model.motor import Motor
from motor_jax.origin import Origin
from motor_jax.outputs import PathLike, read_manifest, remedy_for, write_manifest
from motor_jax.records.cutoff import as_date
from motor_jax.records.dataset import Dataset
from motor_jax.tables import TableLike
from motor_jax.training import checkpoints
from motor_jax.training.ledger import best_parameters
from motor_jax.training.step import abstract_model, parameters_of, with_parameters
from motor_jax.work.journal import Work

TASK_SCORES = "task_scores.parquet"


def new_model(config: Config, catalogue: Catalogue) -> Motor:
    blends = catalogue.vocabulary.blends(config.model)
    return Motor(config, blends, catalogue.log_rates, nnx.Rngs(config.train.seed))


@dataclass(frozen=True, repr=False, eq=False)
class Run:
    """A pretrained MOTOR. `path`, `step`, `config`, `parameters`, `tasks` and `is_adapted` are public."""

    path: Path
    step: int
    config: Config
    _catalogue: Catalogue
    _model: Motor
    _manifest: dict[str, Any]

    def __repr__(self) -> str:
        size = sum(array.size for array in self.parameters.values())
        return f"Run({str(self.path)!r}, step {self.step:,}, {size:,} parameters, {len(self.tasks):,} tasks)"

    @property
    def parameters(self) -> dict[str, jax.Array]:
        """The weights, by dotted name."""
        return parameters_of(self._model)

    @property
    def is_adapted(self) -> bool:
        """Whether it is a fine-tuned model's copy, whose encoder no longer fits the pretraining head."""
        return self._manifest.get("adapted", False)

    @property
    def tasks(self) -> list[str]:
        """The codes that it was pretrained to predict, in the order of the head's weights."""
        return self._catalogue.tasks["code"].to_list()


def load_run(run: PathLike) -> Run:
    """Opens a run at the checkpoint with the best tuning loss. It needs nothing outside its folder."""
    path = Path(run)
    manifest = read_manifest(path, "run")
    with reading(path, remedy_for("run")):
        config, catalogue = stored_config(manifest["config"], path), Catalogue.load(path)
    model = abstract_model(lambda: new_model(config, catalogue))
    step, parameters = best_parameters(path, parameters_of(model))
    return Run(path, step, config, catalogue, with_parameters(model, parameters), manifest)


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
    """Copies what `load_run` reads, and not the optimiser's state."""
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
    return Dataset(data, run.config.records, run._catalogue.vocabulary.links, work)


def require_same_held_out(manifest: dict[str, Any], dataset: Dataset, source: object) -> None:
    """Refuses the very data that a run or model learnt from, if other subjects are now held out."""
    for own in (*manifest.get("earlier", ()), manifest):
        require_held_out_as(own["fingerprint"], dataset.fingerprint, source, dataset.name)


def require_same_cutoff(run: Run, dataset: Dataset, labels: Labels) -> None:
    """Refuses a run that saw more of this very data than labels with a cut-off did."""
    for own in (*run._manifest["earlier"], run._manifest):
        saw_later = labels.until is not None and (as_date(own["until"]) or datetime.date.max) > labels.until
        if saw_later and own["fingerprint"]["data"] == dataset.fingerprint["data"]:
            raise MotorError(
                f"{run.path}: was pretrained on records after {labels.until}, which {labels.path} hides, so a "
                f"test on later dates would be unfair. Prepare its corpus with --until {labels.until} too."
            )


def require_held_out_as(then: dict[str, str], now: dict[str, str], source: object, data: object) -> None:
    if now["data"] == then["data"] and now["held_out"] != then["held_out"]:
        raise MotorError(
            f"{source}: was trained on {data} under another split, so it may have seen subjects "
            "that are now held out. Restore that split, or train again with this one."
        )
