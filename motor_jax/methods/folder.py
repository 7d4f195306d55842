"""A fitted model's files."""

from collections.abc import Sequence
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
from motor_jax.methods.fitted import Model, ModelFacts
from motor_jax.methods.method import Member
from motor_jax.records.guard import Guard
from motor_jax.records.maps import NO_MAP

_READERS: dict[str, type[Reader]] = {States.kind: States, Columns.kind: Columns}
_NESTED = "weights"  # a head's field that holds arrays by name


def save_model(model: Model, folder: Path) -> None:
    readers = model.readers
    assert len({reader.kind for reader in readers}) == len(readers), "two of a kind would share their files"
    manifest = {
        **model.facts,
        "method": model.method,
        "config": model.config.as_json(),
        "readers": [{"kind": reader.kind, **reader.save(folder)} for reader in readers],
        "outcome": _save_members(model.outcome, readers, folder, "weights"),
        "death": _save_members(model.competing, readers, folder, "competing_weights"),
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
        readers = [_READERS[stored["kind"]].load(folder, stored) for stored in manifest["readers"]]
        return Model(
            method=manifest["method"],
            config=stored_config(manifest["config"], folder),
            outcome=[_load_member(folder, stored, readers) for stored in manifest["outcome"]],
            competing=[_load_member(folder, stored, readers) for stored in manifest["death"]],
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
        model = model.with_readers(reader.through(code_map) for reader in model.readers)
    return replace(model, config=at_site(model.config, overrides))


def _save_members(
    members: Sequence[Member], readers: list[Reader], folder: Path, stem: str
) -> list[dict[str, Any]]:
    stored = []
    for index, (method, reader, head, weight) in enumerate(members):
        file = f"{stem}_{index}.npz" if index else f"{stem}.npz"
        arrays = {field.name: getattr(head, field.name) for field in fields(method_named(method).head)}
        nested = {f"{_NESTED}.{name}": array for name, array in arrays.pop(_NESTED, {}).items()}
        np.savez_compressed(folder / file, allow_pickle=False, **arrays, **nested)
        stored.append({"method": method, "reader": readers.index(reader), "weight": weight, "file": file})
    return stored


def _load_member(folder: Path, stored: dict[str, Any], readers: list[Reader]) -> Member:
    arrays: dict[str, Any] = {}
    for name, array in read_archive(folder / Path(stored["file"]).name).items():
        field, _, key = name.partition(".")
        if key:
            arrays.setdefault(field, {})[key] = array
        else:
            arrays[field] = array
    head = method_named(stored["method"]).head(**arrays)
    return Member(stored["method"], readers[stored["reader"]], head, stored["weight"])
