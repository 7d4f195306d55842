"""Reading the three files of a FEMR 0.1 checkpoint, and refusing what we could not run exactly."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import msgpack
import numpy as np
import polars as pl

from motor_jax.messages import MotorError, reading

DICTIONARY = "dictionary"
SETTINGS = "model/config.msgpack"
WEIGHTS = "model/best"

CODE, BIN, TEXT, UNUSED = range(4)  # the types of entry

_AGAIN = "Download or copy it again."
_LFS_POINTER = b"version https://git-lfs"
_ENTRY = pl.Schema(
    {
        "type": pl.Int64,
        "code_string": pl.String,
        "text_string": pl.String,
        "val_start": pl.Float64,
        "val_end": pl.Float64,
    }
)
# Each option's one value that we can run, and what any other means.
_SUPPORTED = {
    "is_hierarchical": (True, "a flat vocabulary"),
    "rotary": ("per_head", "other rotary embeddings than per_head"),
    "note_embedding_data": (None, "embeddings of notes"),
}
_SIZES = ("vocab_size", "hidden_size", "intermediate_size", "n_heads", "n_layers", "attention_width")


class Dictionary(NamedTuple):
    entries: pl.DataFrame  # those that own a row of the embeddings
    parents: pl.DataFrame  # each `code`, and as `parents` itself and all its ancestors
    age_mean: float
    age_deviation: float


def require_checkpoint(folder: Path) -> None:
    if not folder.is_dir():
        raise MotorError(f"{folder}: is not a folder. Give the one that has {DICTIONARY} and model/.")
    if not (folder / SETTINGS).exists() and (folder / "config.json").exists():
        raise MotorError(
            f"{folder}: has config.json, as a checkpoint of FEMR 0.2 does. That is another network, in PyTorch. "
            f"Only those of FEMR 0.1 can be imported, which have {SETTINGS}."
        )
    for path in (folder / name for name in (DICTIONARY, SETTINGS, WEIGHTS)):
        if not path.is_file():
            raise MotorError(
                f"{path}: is missing. A checkpoint of FEMR 0.1 has {DICTIONARY}, {SETTINGS} and {WEIGHTS}."
            )
        with _opened(path) as file:
            if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise MotorError(
                    f"{path}: is a Git LFS pointer, and not the file itself. Run `git lfs pull` in {folder}."
                )


def read_settings(folder: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those of the Transformer, and of its task."""
    path = folder / SETTINGS
    with _opened(path) as file:
        settings = msgpack.unpack(file)
        transformer, task = settings["transformer"], settings["task"]
        for name, (supported, other) in _SUPPORTED.items():
            if (transformer.get(name) or None) != supported:
                raise MotorError(
                    f"{path}: has {other} ({name} is {transformer.get(name)!r}), which is not supported."
                )
        if task["type"] != "survival_clmbr":
            raise MotorError(
                f"{path}: has the task {task['type']!r}, which is not supported. MOTOR's is 'survival_clmbr'."
            )
        return transformer | {name: int(transformer[name]) for name in _SIZES}, task


def read_dictionary(folder: Path, size: int) -> Dictionary:
    """Item by item, as most of a real one is not needed."""
    path = folder / DICTIONARY
    found: dict[str, Any] = {}
    with _opened(path) as file:
        items = msgpack.Unpacker(file, unicode_errors="replace", max_buffer_size=0)
        for _ in range(items.read_map_header()):
            name = items.unpack()
            if name == "ontology_rollup":
                entries = (items.unpack() for _ in range(items.read_array_header()))
                kept = [entry for place, entry in enumerate(entries) if place < size]
                found[name] = pl.DataFrame(kept, _ENTRY)
            elif name == "all_parents":
                pairs = [(items.unpack(), items.unpack()) for _ in range(items.read_map_header())]
                schema = {"code": pl.String(), "parents": pl.List(pl.String)}
                found[name] = pl.DataFrame(pairs, schema, orient="row")
            elif name == "age_stats":
                found[name] = items.unpack()
            else:
                items.skip()
        if missing := sorted({"ontology_rollup", "all_parents", "age_stats"} - found.keys()):
            raise MotorError(
                f"{path}: has no {missing[0]}. Give the dictionary that the model was trained with."
            )
        ages = found["age_stats"]
        dictionary = Dictionary(found["ontology_rollup"], found["all_parents"], ages["mean"], ages["std"])
        if not dictionary.age_deviation > 0:
            raise ValueError("its ages have no deviation")
    return dictionary


def read_weights(folder: Path) -> dict[str, np.ndarray]:
    """By the module's path and the array's name, as in `…/embed/embeddings`."""
    with _opened(folder / WEIGHTS) as file:
        modules = _WeightsUnpickler(file).load()
        return {
            f"{module}/{name}": array.values
            for module, arrays in modules.items()
            for name, array in arrays.items()
        }


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    with reading(path, _AGAIN), path.open("rb") as file:
        yield file


class _Dtype:
    """What a pickle may make in place of NumPy's, which could hold objects."""

    def __init__(self, name: str, *_: object) -> None:
        if name not in ("f2", "f4", "f8"):
            raise ValueError(f"it has an array of the type {name!r}, and weights are floats")
        self.name = name

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.name = {"<": "<", ">": ">"}[state[1]] + self.name


class _Array:
    """Likewise in place of NumPy's array."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, is_fortran, content = state
        values = np.frombuffer(content, dtype.name).reshape(shape, order="F" if is_fortran else "C")
        self.values = values.astype(np.float32, copy=False)


def _jax_array(_function: object, _arguments: object, state: tuple[Any, ...], _: object) -> _Array:
    array = _Array()
    array.__setstate__(state)
    return array


_GLOBALS = {
    "numpy.dtype": _Dtype,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy._core.multiarray._reconstruct": _Array,
    "jax._src.array._reconstruct_array": _jax_array,
    "jax._src.device_array.reconstruct_device_array": _jax_array,
}


class _WeightsUnpickler(pickle.Unpickler):
    """Imports nothing. Each name that weights need stands for an inert object of ours."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file)
        self._path = file.name

    def find_class(self, module: str, name: str) -> Any:
        if (wanted := f"{module}.{name}") not in _GLOBALS:
            raise MotorError(
                f"{self._path}: asks for {wanted!r}, which no file of weights needs. It was not run. "
                "Check where the file came from."
            )
        return _GLOBALS[wanted]
