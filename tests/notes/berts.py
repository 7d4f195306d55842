"""A tiny BERT with seeded weights, and notes for it to read."""

import json

import numpy as np
import polars as pl
from safetensors.numpy import save_file

from motor_jax.notes.reading.table import read_notes

SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
FILLER = [f"w{number}" for number in range(20)]
WORDS = [*SPECIAL, ".", "[", "]", "sep", "cough", "##ing", "rash", *FILLER]
SHAPE = {
    "vocab_size": len(WORDS),
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 24,
    "max_position_embeddings": 32,
}
SETTINGS = {"notes.chunk_tokens": 16, "notes.chunks_at_once": 8}
PRETRAIN = SETTINGS | {
    "notes_pretrain.epochs": 6,
    "notes_pretrain.batch_size": 60,
    "notes_pretrain.learning_rate": 1e-2,
}
FIT = SETTINGS | {
    "notes_fit.method": "finetune",
    "notes_fit.epochs": [1, 40],
    "notes_fit.learning_rate": 1.5e-3,
    "notes_fit.chunks": 3,
}


def weights(spread=0.1):
    """Under the names that `transformers` gives them."""
    width = SHAPE["hidden_size"]
    inner = SHAPE["intermediate_size"]
    rng = np.random.RandomState(0)
    dense = {"bert.pooler.dense": (width, width), "cls.predictions.transform.dense": (width, width)}
    dense["cls.seq_relationship"] = (2, width)
    norms = ["bert.embeddings.LayerNorm", "cls.predictions.transform.LayerNorm"]
    for layer in ("bert.encoder.layer.0", "bert.encoder.layer.1"):
        for part in ("self.query", "self.key", "self.value", "output.dense"):
            dense[f"{layer}.attention.{part}"] = (width, width)
        dense |= {f"{layer}.intermediate.dense": (inner, width), f"{layer}.output.dense": (width, inner)}
        norms += [f"{layer}.attention.output.LayerNorm", f"{layer}.output.LayerNorm"]
    shapes = {"cls.predictions.bias": len(WORDS)}
    for name, rows in (("word", len(WORDS)), ("position", 32), ("token_type", 2)):
        shapes[f"bert.embeddings.{name}_embeddings.weight"] = (rows, width)
    for name, shape in (dense | dict.fromkeys(norms, (width,))).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[0]}
    made = {
        name: rng.normal(name.endswith("LayerNorm.weight"), spread, shape) for name, shape in shapes.items()
    }
    return {name: values.astype(np.float32) for name, values in made.items()}


def write_bert(folder, tensors=None, **config):
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps({"model_type": "bert"} | SHAPE | config))
    (folder / "vocab.txt").write_text("\n".join(WORDS) + "\n")
    save_file(weights() if tensors is None else tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def made_up_notes(count=300, seed=0):
    """Each note repeats two filler words of its own, and names its labels in each sentence."""
    rng = np.random.default_rng(seed)
    rows = []
    for number in range(count):
        labels = [name for name, share in (("cough", 0.4), ("rash", 0.25)) if rng.random() < share]
        own = rng.choice(FILLER, 2)
        sentences = [[*labels, *rng.choice(own, rng.integers(2, 4))] for _ in range(rng.integers(2, 4))]
        text = " ".join(" ".join(words) + "." for words in sentences)
        rows.append((f"n{number}", 1_000 * seed + number // 2, text, ";".join(labels)))
    return pl.DataFrame(rows, ["note_id", "subject_id", "text", "labels"], orient="row")


def as_read(*given, **options):
    """The notes' rows with their splits, and their texts back in place."""
    notes = read_notes(*given, **options)
    return notes.store.with_text(notes.table).drop("same", "characters")
