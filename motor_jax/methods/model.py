"""A fitted task, and its folder."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from motor_jax.arrays import read_archive
from motor_jax.config import Config, Overrides, at_site, stored_config
from motor_jax.corpus.tokenizer import Tokenizer
from motor_jax.corpus.vocabulary import Vocabulary
from motor_jax.curves import Predicted
from motor_jax.labels.file import Labels
from motor_jax.labels.screening import Familiar
from motor_jax.labels.splits import Predictor
from motor_jax.messages import MotorError, reading
from motor_jax.methods.columns import Columns
from motor_jax.methods.cox import ProportionalHazards, fit_cox
from motor_jax.methods.features import Features
from motor_jax.methods.finetune import finetune, from_scratch
from motor_jax.methods.forest import Forest, fit_forest
from motor_jax.methods.networks import Network, fit_deephit, fit_deepsurv, fit_dsm
from motor_jax.methods.probe import LinearHead, fit_probe
from motor_jax.methods.problem import Head, Problem, Search
from motor_jax.methods.trees import BoostedTrees, fit_trees
from motor_jax.outputs import PathLike, read_manifest, remedy_for, write_manifest
from motor_jax.pretrained.run import Run, copy_run, load_run
from motor_jax.public import public
from motor_jax.records.dataset import Dataset
from motor_jax.records.guard import Guard
from motor_jax.tables import TableLike
from motor_jax.work.journal import Work


class Method(NamedTuple):
    reads: Literal["states", "counts", "counts and values"]
    fit_head: Callable[[Any, Problem], Search]
    head: type
    sections: tuple[str, ...]  # of the settings, beside `fit`
    times: bool = True  # whether it takes time-to-event labels
    yes_no: bool = False
    adapt: Callable[[Features, Problem, Path], Search] | None = (
        None  # trains the encoder with the outcome's head
    )


METHODS = {
    "probe": Method("states", fit_probe, LinearHead, ("probe",), yes_no=True),
    "finetune": Method("states", fit_probe, LinearHead, ("probe", "finetune"), yes_no=True, adapt=finetune),
    "scratch": Method(
        "states", fit_probe, LinearHead, ("probe", "finetune"), yes_no=True, adapt=from_scratch
    ),
    "cox": Method("counts", fit_cox, ProportionalHazards, ("counts", "cox")),
    "rsf": Method("counts", fit_forest, Forest, ("counts", "rsf")),
    "deepsurv": Method("counts", fit_deepsurv, Network, ("counts", "networks")),
    "deephit": Method("counts", fit_deephit, Network, ("counts", "networks")),
    "dsm": Method("counts", fit_dsm, Network, ("counts", "networks")),
    "trees": Method(
        "counts and values", fit_trees, BoostedTrees, ("counts", "trees"), times=False, yes_no=True
    ),
}
_KEPT_IN_FINE_TUNING = (
    "optimiser",
    "pack_tokens",
    "packs_per_step",
    "warmup_share",
    "weight_decay",
    "clip_norm",
    "precision",
)
_WEIGHTS_FILES = ("weights.npz", "competing_weights.npz")

# The arrays in those files. These names are part of the format: to change one, add a step to migrations.py.
_STORED_ARRAYS: dict[type, tuple[str, ...]] = {
    LinearHead: ("piece_starts_days", "coefficients", "intercepts"),
    ProportionalHazards: ("log_counts", "coefficients", "intercept", "piece_starts_days", "baseline_per_day"),
    Forest: (
        "roots",
        "column",
        "threshold",
        "children",
        "totals",
        "prior",
        "fine_starts_days",
        "piece_starts_days",
        "pooling",
    ),
    Network: ("kind", "columns", "scales", "weights", "edges_days", "baseline_per_day"),
    BoostedTrees: ("columns", "model_text"),
}


def method_named(name: str) -> Method:
    if name not in METHODS:
        raise MotorError(f"There is no method {name!r}. The methods are {', '.join(METHODS)}.")
    return METHODS[name]


def methods_for(labels: Labels) -> list[str]:
    return [name for name, method in METHODS.items() if (method.yes_no if labels.is_binary else method.times)]


def read_features(source: Run | Columns, features: Features, labels: Labels) -> Any:
    return features.states(source, labels) if isinstance(source, Run) else features.counts(source, labels)


@dataclass(frozen=True, repr=False, eq=False)
class Model:
    """A fitted task. `method`, `config`, `chosen` and `tried` are public."""

    method: str
    config: Config
    _source: Run | Columns  # what turns a record into features
    _heads: list[Head]  # of the outcome, and maybe of a competing death
    _facts: dict[str, Any]
    _guard: Guard  # of the labels' subjects. A run has its own

    def __repr__(self) -> str:
        return f"Model({self.method!r}, task {self._facts['task']!r}, chosen {self.chosen})"

    @property
    def chosen(self) -> dict[str, Any]:
        """The settings that were best on tuning, with their `tuning_loss`."""
        return self._facts["chosen"]

    @property
    def tried(self) -> list[dict[str, Any]]:
        return self._facts["tried"]


def vocabulary_of(source: Run | Columns) -> Vocabulary:
    return (source._catalogue if isinstance(source, Run) else source).vocabulary


def open_for(model: Model, data: TableLike, work: Work) -> Dataset:
    return Dataset(data, model.config.records, vocabulary_of(model._source).learnt, work, follows_up=False)


def predictor_for(model: Model, dataset: Dataset) -> Predictor:
    guard = model._guard.or_by_fingerprint(model._facts["fingerprint"])
    if isinstance(model._source, Run):
        guard |= model._source._guard
    known_codes = Tokenizer(vocabulary_of(model._source), dataset.ontology).known_codes
    return Predictor("The model", guard, Familiar(**model._facts["familiar"]), known_codes)


def predictions_of(model: Model, features: Any) -> Predicted:
    """From what `read_features` gave."""
    causes: list[Any] = [head(features) for head in model._heads]
    return causes[0] if len(causes) == 1 else causes[0].with_competing(causes[1])


def provenance(model: Model) -> dict[str, Any]:
    """What a predictions file says of how it was made."""
    method, own = METHODS[model.method], model.config.as_json()
    settings = {name: own[name] for name in ("fit", *method.sections)}
    if isinstance(model._source, Run):
        pretraining = ("corpus", "model", *["train"] * (model.method != "scratch"))
        settings |= {name: model._source.config.as_json()[name] for name in pretraining}
    if method.adapt:
        settings["train, in fine-tuning"] = {key: own["train"][key] for key in _KEPT_IN_FINE_TUNING}
    facts = {"method": model.method, "chosen": model.chosen, "fits": len(model.tried), "settings": settings}
    is_unfinished = (
        isinstance(model._source, Run) and model.method != "scratch" and not model._source.is_finished
    )
    return facts | {"unfinished_run": is_unfinished}


def save_model(model: Model, folder: Path) -> None:
    facts = model._facts | {"method": model.method, "config": model.config.as_json()}
    if isinstance(model._source, Run):
        copy_run(model._source, folder / "run")
        model._source._guard.save(folder / "run")
    else:
        facts["columns"] = model._source.save(folder)
    for name, head in zip(_WEIGHTS_FILES, model._heads, strict=False):
        arrays = {key: getattr(head, key) for key in _STORED_ARRAYS[type(head)]}
        named = {f"weights.{key}": value for key, value in arrays.pop("weights", {}).items()}
        np.savez_compressed(folder / name, allow_pickle=False, **arrays, **named)
    model._guard.save(folder)
    write_manifest(folder, "model", facts)


@public
def load_model(model: PathLike) -> Model:
    """Opens what `fit` wrote. It needs nothing outside its folder."""
    folder = Path(model)
    facts = read_manifest(folder, "model")
    with reading(folder, remedy_for("model")):
        method = METHODS[facts["method"]]
        source = (
            load_run(folder / "run") if method.reads == "states" else Columns.load(folder, facts["columns"])
        )
        heads = [
            _load_head(method.head, folder / name) for name in _WEIGHTS_FILES[: 1 + ("competing" in facts)]
        ]
        return Model(
            facts["method"], stored_config(facts["config"], folder), source, heads, facts, Guard.load(folder)
        )


def as_model(model: Model | PathLike, overrides: Overrides | None = None) -> Model:
    """`overrides` are the records settings of another site."""
    model = model if isinstance(model, Model) else load_model(model)
    return replace(model, config=at_site(model.config, overrides))


def _load_head(kind: type, path: Path) -> Head:
    arrays = read_archive(path)
    named = {
        key.removeprefix("weights."): arrays.pop(key) for key in list(arrays) if key.startswith("weights.")
    }
    return kind(**arrays, **({"weights": named} if named else {}))
