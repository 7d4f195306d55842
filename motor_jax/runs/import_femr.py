"""From a checkpoint of FEMR 0.1, such as the released MOTOR, to a run."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from motor_jax.config.arguments import public
from motor_jax.config.loading import load_config
from motor_jax.config.origin import Origin
from motor_jax.config.schema import Config
from motor_jax.corpus.catalogue import UNNAMED, Catalogue
from motor_jax.corpus.femr import FemrVocabulary
from motor_jax.corpus.folder import RunManifest
from motor_jax.corpus.vocabulary import RESERVED_TOKENS
from motor_jax.io import layouts
from motor_jax.io.outputs import PathLike, local_path, new_folder, write_manifest
from motor_jax.labels.screening import TrainingCoverage
from motor_jax.messages import MotorError, log, reading
from motor_jax.model.femr import AGE_DEVIATION_DAYS, AGE_MEAN_DAYS
from motor_jax.predictions.curves import list_column
from motor_jax.records.clock import MINUTES_PER_DAY
from motor_jax.records.dataset import CodeMetadata
from motor_jax.runs import femr_files
from motor_jax.runs.femr_files import BIN, CODE, TEXT, UNUSED, Dictionary
from motor_jax.runs.run import EMBEDDINGS
from motor_jax.training import checkpoints

_SOURCE = "FEMR 0.1"
_PRESET = "base"  # for all that the checkpoint does not say
_TRANSFORMER = "EHRTransformer/~/TransformerFeaturizer/~/Transformer/~/"
_TASK = "EHRTransformer/~/SurvivalCLMBRTask/"
AS_FEMR = {
    "corpus.variables": 0,
    "corpus.wait_share": 0,
    "model.block": "femr",
    "model.ancestors": 0,
    "model.value_slopes": False,
    "model.latest_values": False,
    "model.whole_history": False,
    "model.demographics": False,
    "model.record_knots_days": [],
    "model.count_windows_days": [],
    "model.readout": 0,
    "model.fastest_radians_per_day": 1,
    "model.slowest_radians_per_day": 1e-8,
    # Further pretraining starts from good weights, so it takes small steps.
    "train.optimiser": "adamw",
    "train.learning_rate": 1e-4,
    "train.pack_tokens": 4_096,
    "train.rematerialise": True,
}


@public
def import_femr(folder: PathLike, run: PathLike, *, overwrite: bool = False) -> None:
    """Turns a checkpoint of FEMR 0.1, such as the released MOTOR, into a run.

    Nothing in its files is run. Its licence binds the run, and all that is made from that.

    Parameters
    ----------
    folder
        The checkpoint, with dictionary, model/config.msgpack and model/best.
    run
        The folder to write.
    overwrite
        Whether to replace an earlier output.

    Examples
    --------
    >>> motor_jax.import_femr("motor-t-base", "imported")
    """
    source = local_path(folder)
    femr_files.require_checkpoint(source)
    transformer, task = femr_files.read_settings(source)
    with new_folder(run, overwrite, layouts.RUN, [folder]) as scratch:
        dictionary = femr_files.read_dictionary(source, transformer["vocab_size"])
        with reading(source / femr_files.SETTINGS, "Download or copy it again."):
            changes = AS_FEMR | _sizes(transformer, task)
            starts = np.array(task["time_bins"][: task["num_time_bins"]], float).round().astype(np.int64)
            tasks = int(task["num_codes"])
        config = load_config(_PRESET).updated(changes, source / femr_files.SETTINGS)
        weights = _Weights(source / femr_files.WEIGHTS, femr_files.read_weights(source))
        parameters = _encoder(weights, config, transformer, dictionary)
        parameters |= _head(weights, config, len(starts), tasks)
        weights.require_all_taken()
        vocabulary = _vocabulary(dictionary, transformer["vocab_size"])
        _catalogue(vocabulary, starts, parameters["head.biases"]).save(scratch)
        write_manifest(scratch, "run", _manifest(config, Origin(_PRESET, changes)))
        saver = checkpoints.Saver(scratch)
        saver.save("best", 0, parameters, {})
        saver.wait()
    size = sum(array.size for array in parameters.values())
    log.info(
        f"{size:,} parameters, in {config.model.layers} layers of width {config.model.width}, "
        f"over {transformer['vocab_size']:,} entries.\n"
        "The checkpoint's licence binds this run, and every model, embedding and export that is made from it.\n"
        f"To see how much of your data it knows: motor inspect DATA --run {run}"
    )


def _sizes(transformer: dict[str, Any], task: dict[str, Any]) -> dict[str, Any]:
    return {
        "model.width": transformer["hidden_size"],
        "model.mlp_width": transformer["intermediate_size"],
        "model.heads": transformer["n_heads"],
        "model.layers": transformer["n_layers"],
        "model.window": transformer["attention_width"] + 1,  # ours counts the token itself
        "model.piece_width": task["dim"] - 1,  # FEMR's counts the bias
    }


class _Weights:
    """Each is taken once, in the shape that the settings call for."""

    def __init__(self, path: Path, arrays: dict[str, np.ndarray]) -> None:
        self._path = path
        self._arrays = arrays

    def take(self, name: str, *shape: int) -> np.ndarray:
        array = self._arrays.pop(name, None)
        if array is None or array.shape != shape:
            found = "no" if array is None else f"the shape {array.shape} for"
            raise MotorError(
                f"{self._path}: has {found} {name}, where config.msgpack calls for {shape}. "
                "Give the files of one and the same checkpoint."
            )
        if not np.isfinite(array).all():
            raise MotorError(f"{self._path}: {name} has values that are not finite. Give another checkpoint.")
        return array

    def require_all_taken(self) -> None:
        if self._arrays:
            raise MotorError(f"{self._path}: has {min(self._arrays)}, a part that is not supported.")


def _encoder(
    weights: _Weights, config: Config, transformer: dict[str, Any], dictionary: Dictionary
) -> dict[str, np.ndarray]:
    model = config.model
    width, hidden = model.width, model.width + model.mlp_width
    table = weights.take(f"{_TRANSFORMER}embed/embeddings", transformer["vocab_size"], width)
    parameters = {
        EMBEDDINGS: np.pad(table, [(RESERVED_TOKENS, 0), (0, 0)]),
        "encoder.embedding.norm.scale": weights.take(f"{_TRANSFORMER}rms_norm/scale", width),
        "encoder.norm.scale": weights.take(f"{_TRANSFORMER}rms_norm_1/scale", width),
    }
    # FEMR pairs neighbouring channels of a query or key, and we pair a head's two halves.
    paired = np.arange(2 * width).reshape(2 * model.heads, -1, 2).swapaxes(1, 2).ravel()
    columns = np.append(paired, np.arange(2 * width, 2 * width + hidden))
    # Its age is slope * ours + shift. These rows spell 1, that and its square in powers of ours.
    slope = AGE_DEVIATION_DAYS / dictionary.age_deviation
    shift = (AGE_MEAN_DAYS - dictionary.age_mean) / dictionary.age_deviation
    powers = np.array([[1, 0, 0], [shift, slope, 0], [shift**2, 2 * shift * slope, slope**2]])
    ages = 2 if transformer.get("with_age_beta") else 0
    for layer in range(model.layers):
        theirs = f"{_TRANSFORMER}loop_{layer}/TransformerBlock/~/"
        inward = weights.take(f"{theirs}linear/w", width + ages, len(columns)).take(columns, axis=1)
        bias = weights.take(f"{theirs}linear/b", len(columns))[columns]
        by_power = (powers[: 1 + ages].T @ np.vstack([bias, inward[width:]])).astype(np.float32)
        block = {
            "norm.scale": weights.take(f"{theirs}rms_norm/scale", width),
            "inward": inward[:width],
            "inward_bias": by_power[0],
            "age": by_power[1:],
            "outward": weights.take(f"{theirs}linear_1/w", hidden, width),
            "outward_bias": weights.take(f"{theirs}linear_1/b", width),
        }
        parameters |= {f"encoder.blocks.{layer}.{name}": array for name, array in block.items()}
    return parameters


def _head(weights: _Weights, config: Config, pieces: int, tasks: int) -> dict[str, np.ndarray]:
    """FEMR's gives log2 of events a minute. A probe reads the state through it, as in the paper."""
    width, rank = config.model.width, config.model.piece_width
    maps = weights.take(f"{_TASK}~/linear/w", width, pieces * rank).reshape(width, pieces, rank)
    offsets = weights.take(f"{_TASK}~/linear/b", pieces * rank).reshape(pieces, rank)
    vectors = math.log(2) * weights.take(f"{_TASK}code_weight", tasks, rank)
    biases = math.log(2) * weights.take(f"{_TASK}code_weight_bias", tasks, 1).T
    shared = maps.mean(axis=1)
    return {
        "head.shared": shared,
        "head.pieces": (maps - shared[:, None]) / config.model.piece_drift,
        "head.tasks": vectors,
        "head.biases": offsets @ vectors.T + biases + math.log(MINUTES_PER_DAY),
    }


def _vocabulary(dictionary: Dictionary, size: int) -> FemrVocabulary:
    entries = pl.concat([dictionary.entries, dictionary.entries.clear(size - len(dictionary.entries))])
    kind = pl.col("type")
    edges = {
        ours: pl.when(kind == BIN).then(_as_float32_edges(entries[theirs].to_numpy()))
        for ours, theirs in {"at_least": "val_start", "below": "val_end"}.items()
    }
    table = entries.select(
        code=pl.when(kind != UNUSED).then(pl.col("code_string").str.normalize("NFC")),
        **edges,
        text=pl.when(kind == TEXT).then(pl.col("text_string").str.strip_chars().str.normalize("NFC")),
        subjects=pl.lit(None, pl.Int64),
    )
    of_codes = entries.with_row_index("entry", RESERVED_TOKENS).filter(kind == CODE)
    of_codes = of_codes.unique("code_string", keep="last")
    entry = pl.element().replace_strict(
        *of_codes["code_string", "entry"], default=None, return_dtype=pl.Int32
    )
    sets = dictionary.parents.select(
        pl.col("code").str.normalize("NFC"), entries=pl.col("parents").list.eval(entry).list.drop_nulls()
    )
    table = pl.concat([table.clear(RESERVED_TOKENS), table])
    return FemrVocabulary(table, *CodeMetadata(), sets=sets.unique("code", maintain_order=True))


def _as_float32_edges(edges: np.ndarray) -> pl.Series:
    """Rounded up, so that each float32 value falls in the same bin. The open ends become infinite."""
    with np.errstate(over="ignore"):
        rounded = edges.astype(np.float32)
    is_below = np.isfinite(rounded) & (rounded < edges)
    return pl.Series(np.where(is_below, np.nextafter(rounded, np.float32(np.inf)), rounded))


def _catalogue(vocabulary: FemrVocabulary, starts: np.ndarray, log_rates: np.ndarray) -> Catalogue:
    numbers = pl.DataFrame({"number": np.arange(log_rates.shape[1])})
    tasks = numbers.select(
        list_column("log_rates", log_rates.T),
        code=pl.format("unnamed task {}", "number"),
        kind=pl.lit(UNNAMED),
        description=pl.lit(None, pl.String),
        subjects=0,
    )
    return Catalogue(vocabulary, tasks, starts, tasks.select("code", "description").clear())


def _manifest(config: Config, origin: Origin) -> RunManifest:
    """Nothing is known of the data that it learnt from."""
    return RunManifest(
        withhold=[],
        until=None,
        fingerprint=dict.fromkeys(["data", "train", "tuning", "held_out"], "unknown"),
        counts={},
        familiar=TrainingCoverage(None, 0.0, None)._asdict(),  # FEMR's subjects all have a birth
        config=config.as_json(),
        origin=asdict(origin),
        event_rates_loss=None,
        earlier=[],
        corpus_hash="unknown",
        imported_from=_SOURCE,
    )
