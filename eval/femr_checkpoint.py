"""Writes a checkpoint in the format of FEMR 0.1, with random weights."""

import pickle
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import msgpack
import numpy as np

TRANSFORMER = "EHRTransformer/~/TransformerFeaturizer/~/Transformer/~/"
TASK = "EHRTransformer/~/SurvivalCLMBRTask"


class Sizes(NamedTuple):
    """By default the release's, as others report them."""

    vocab_size: int = 65_536
    hidden_size: int = 768
    intermediate_size: int = 3_072
    n_heads: int = 12
    n_layers: int = 12
    attention_width: int = 496
    with_age_beta: bool = True
    pieces: int = 8
    tasks: int = 8_192
    task_width: int = 512


def entry(kind: int, code: str, text: str = "", start: float = 0.0, end: float = 0.0) -> dict[str, Any]:
    return {
        "type": kind,
        "code_string": code,
        "text_string": text,
        "val_start": start,
        "val_end": end,
        "weight": 0.0,
    }


def random_weights(sizes: Sizes) -> dict[str, dict[str, np.ndarray]]:
    """No bias is 0 and no scale is 1, so a reader that skips one is found out."""
    rng = np.random.default_rng(0)
    width, hidden = sizes.hidden_size, sizes.hidden_size + sizes.intermediate_size
    rank = sizes.task_width - 1

    def normal(scale: float, *shape: int) -> np.ndarray:
        return scale * rng.standard_normal(shape, np.float32)

    def linear(inputs: int, outputs: int) -> dict[str, np.ndarray]:
        return {"w": normal(inputs**-0.5, inputs, outputs), "b": normal(0.1, outputs)}

    norms = ["rms_norm", "rms_norm_1"]
    weights = {f"{TRANSFORMER}embed": {"embeddings": normal(0.01, sizes.vocab_size, width)}}
    for layer in range(sizes.n_layers):
        block = f"loop_{layer}/TransformerBlock/~/"
        norms.append(f"{block}rms_norm")
        weights[f"{TRANSFORMER}{block}linear"] = linear(width + 2 * sizes.with_age_beta, 2 * width + hidden)
        weights[f"{TRANSFORMER}{block}linear_1"] = linear(hidden, width)
    return weights | {
        **{TRANSFORMER + name: {"scale": 1 + normal(0.1, width)} for name in norms},
        f"{TASK}/~/linear": linear(width, sizes.pieces * rank),
        TASK: {
            "code_weight": normal(rank**-0.5, sizes.tasks, rank),
            "code_weight_bias": normal(1, sizes.tasks, 1) - 20,
        },
    }


def write_checkpoint(
    folder: Path, sizes: Sizes, entries: Sequence[Mapping[str, Any]], all_parents: Mapping[str, Sequence[str]]
) -> None:
    (folder / "model").mkdir(parents=True)
    dictionary = {
        "age_stats": {"mean": 15_000.0, "std": 9_000.0},
        "all_parents": all_parents,
        "ontology_rollup": entries,
        "regular": entries,
    }
    (folder / "dictionary").write_bytes(msgpack.packb(dictionary))
    transformer = sizes._asdict()
    task = {
        "type": "survival_clmbr",
        "num_time_bins": transformer.pop("pieces"),
        "num_codes": transformer.pop("tasks"),
        "dim": transformer.pop("task_width"),
        "time_bins": [0, *(1_440 * 3**piece for piece in range(1, sizes.pieces))],
    }
    transformer |= {
        "rotary": "per_head",
        "is_hierarchical": True,
        "internal_dropout": 0,
        "note_embedding_data": None,
    }
    settings = {"seed": 0, "task": task, "transformer": transformer}
    (folder / "model/config.msgpack").write_bytes(msgpack.packb(settings))
    weights = {
        module: {name: jnp.asarray(array) for name, array in arrays.items()}
        for module, arrays in random_weights(sizes).items()
    }
    # Protocol 3 spells its globals as lines of text, so they can be given the names that they had under NumPy 1.
    content = pickle.dumps(weights, 3).replace(b"cnumpy._core.multiarray\n", b"cnumpy.core.multiarray\n", 1)
    (folder / "model/best").write_bytes(content)
