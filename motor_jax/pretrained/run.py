"""A run on disk, and loading its best checkpoint."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
from flax import nnx

from motor_jax.config import Config, stored_config
from motor_jax.corpus.catalogue import Catalogue
from motor_jax.messages import MotorError, reading
from motor_jax.model.motor import Motor
from motor_jax.outputs import PathLike, read_manifest, remedy_for
from motor_jax.records.dataset import Dataset
from motor_jax.training import checkpoints
from motor_jax.training.step import abstract_model, parameters_of, with_parameters
from motor_jax.work.journal import Work


def new_model(config: Config, catalogue: Catalogue) -> Motor:
    blends = catalogue.vocabulary.blends(config.model.ancestors, config.model.value_slopes)
    return Motor(config, blends, catalogue.log_rates, nnx.Rngs(config.train.seed))


@dataclass(frozen=True, repr=False, eq=False)
class Run:
    """A pretrained MOTOR. `path`, `step`, `config`, `parameters` and `tasks` are public."""

    path: Path
    step: int
    config: Config
    _catalogue: Catalogue
    _model: Motor
    _fingerprint: dict[str, str]

    def __repr__(self) -> str:
        size = sum(array.size for array in self.parameters.values())
        return f"Run({str(self.path)!r}, step {self.step:,}, {size:,} parameters, {len(self.tasks):,} tasks)"

    @property
    def parameters(self) -> dict[str, jax.Array]:
        """The weights, by dotted name."""
        return parameters_of(self._model)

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
        fingerprint = manifest["fingerprint"]
    steps = checkpoints.saved_steps(path, "best")
    if not steps:
        raise MotorError(f"{path}: has no best checkpoint. Run `motor pretrain` again to train it further.")
    model = abstract_model(lambda: new_model(config, catalogue))
    here = jax.sharding.SingleDeviceSharding(jax.local_devices()[0])
    shapes = {
        name: jax.ShapeDtypeStruct(p.shape, p.dtype, sharding=here)
        for name, p in parameters_of(model).items()
    }
    remedy = "The checkpoint is damaged: copy the folder again from where it was made, or pretrain anew."
    parameters, _ = checkpoints.restore(path, "best", steps[0], shapes, remedy)
    return Run(path, steps[0], config, catalogue, with_parameters(model, parameters), fingerprint)


def as_run(run: Run | PathLike) -> Run:
    return run if isinstance(run, Run) else load_run(run)


def copy_run(run: Run, folder: Path) -> None:
    """Copies what `load_run` reads, and not the optimiser's state."""
    folder.mkdir()
    shutil.copyfile(run.path / "run.json", folder / "run.json")
    run._catalogue.save(folder)
    saver = checkpoints.Saver(folder)
    saver.save("best", run.step, run.parameters, {})
    saver.wait()


def open_data(run: Run, data: PathLike, work: Work | None = None) -> Dataset:
    """The data as the run reads it: with its corrections, and its ontology added to the data's own."""
    return Dataset(data, run.config.records, run._catalogue.vocabulary.links, work)


def require_same_held_out(fingerprint: dict[str, Any], dataset: Dataset, source: Path) -> None:
    """Refuses the very data that `source` learnt from, if other subjects are now held out."""
    now = dataset.fingerprint
    if now["data"] == fingerprint["data"] and now["held_out"] != fingerprint["held_out"]:
        raise MotorError(
            f"{source}: was trained on {dataset.path} under another split, so it may have seen subjects "
            "that are now held out. Restore that split, or train again with this one."
        )
