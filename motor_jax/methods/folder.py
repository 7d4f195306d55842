"""A fitted model's files."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import polars as pl

from motor_jax.config.arguments import public
from motor_jax.config.schema import Overrides, at_site, stored_config
from motor_jax.io.arrays import read_archive
from motor_jax.io.outputs import PathLike, read_manifest, remedy_for, write_manifest
from motor_jax.messages import reading
from motor_jax.methods import method_named
from motor_jax.methods.features.columns import Columns
from motor_jax.methods.features.reader import Reader
from motor_jax.methods.features.states import States
from motor_jax.methods.fitted import Member, Model, ModelFacts
from motor_jax.records.guard import Guard
from motor_jax.records.maps import NO_MAP

_READERS: dict[str, type[Reader]] = {
    States.kind: States,
    Columns.kind: Columns,
}  # a model has at most one of each
_NESTED = "weights"  # a head's field that holds arrays by name


def save_model(model: Model, folder: Path) -> None:
    manifest = {
        **model.facts,
        "method": model.method,
        "config": model.config.as_json(),
        "readers": [{"kind": reader.kind, **reader.save(folder)} for reader in model.readers],
        "outcome": [_save_member(own, folder, "weights", place) for place, own in enumerate(model.outcome)],
        "death": [
            _save_member(own, folder, "competing_weights", place) for place, own in enumerate(model.death)
        ],
    }
    model.guard.save(folder)
    write_manifest(folder, "model", manifest)


@public
def load_model(model: PathLike) -> Model:
    """Opens what `fit` wrote.

    Parameters
    ----------
    model
        Its folder. Nothing outside it is needed.

    Returns
    -------
    Model
        The fitted model.

    Examples
    --------
    >>> motor_jax.load_model("probe").task
    """
    folder = Path(model)
    manifest = read_manifest(folder, "model")
    with reading(folder, remedy_for("model")):
        return Model(
            method=manifest["method"],
            config=stored_config(manifest["config"], folder),
            readers=[_READERS[stored["kind"]].load(folder, stored) for stored in manifest["readers"]],
            outcome=[_load_member(folder, stored) for stored in manifest["outcome"]],
            death=[_load_member(folder, stored) for stored in manifest["death"]],
            facts=cast(ModelFacts, {key: manifest.get(key) for key in ModelFacts.__annotations__}),
            guard=Guard.load(folder),
        )


def as_model(
    model: Model | PathLike, overrides: Overrides | None = None, code_map: pl.DataFrame = NO_MAP
) -> Model:
    """`overrides` are the records settings of another site, and `code_map` is of its codes."""
    model = model if isinstance(model, Model) else load_model(model)
    if len(code_map):
        if model.run is not None:  # a baseline lacks many of the codes that a map for a run has
            model.run.vocabulary.warn_of_unknown_targets(code_map)
        model = replace(model, readers=[reader.through(code_map) for reader in model.readers])
    return replace(model, config=at_site(model.config, overrides))


def _save_member(member: Member, folder: Path, stem: str, place: int) -> dict[str, Any]:
    file = f"{stem}_{place}.npz" if place else f"{stem}.npz"
    arrays = {
        field.name: getattr(member.head, field.name) for field in fields(method_named(member.method).head)
    }
    nested = {f"{_NESTED}.{name}": array for name, array in arrays.pop(_NESTED, {}).items()}
    np.savez_compressed(folder / file, allow_pickle=False, **arrays, **nested)
    return {"method": member.method, "reader": member.reader, "weight": member.weight, "file": file}


def _load_member(folder: Path, stored: dict[str, Any]) -> Member:
    arrays: dict[str, Any] = {}
    for name, array in read_archive(folder / Path(stored["file"]).name).items():
        field, _, key = name.partition(".")
        if key:
            arrays.setdefault(field, {})[key] = array
        else:
            arrays[field] = array
    head = method_named(stored["method"]).head(**arrays)
    return Member(stored["method"], stored["reader"], head, stored["weight"])
