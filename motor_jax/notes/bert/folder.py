"""A BERT as files, in the layout of the Hugging Face hub and `transformers`."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, Self

import huggingface_hub
import numpy as np
from flax import nnx, serialization, traverse_util
from safetensors import numpy as safetensors

from motor_jax.io.outputs import PathLike, new_file
from motor_jax.messages import MotorError, log, reading
from motor_jax.notes.bert import wordpiece
from motor_jax.notes.bert.network import BertConfig
from motor_jax.notes.bert.wordpiece import WordPiece
from motor_jax.training.step import parameters_of

DEFAULT_START = "microsoft/BiomedNLP-BiomedBERT-base-uncased-abstract-fulltext"
SENTENCE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
WEIGHTS = "model.safetensors"

_CONFIG = "config.json"
_FLAX_WEIGHTS = "flax_model.msgpack"  # the PyTorch file is a pickle, and is never read
_ONLY = {
    "model_type": "bert",
    "hidden_act": "gelu",
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "tie_word_embeddings": True,
}
_THEIR_NAMES = {
    r"^bert\.words": "bert.embeddings.word_embeddings.weight",
    r"^bert\.positions": "bert.embeddings.position_embeddings.weight",
    r"^bert\.sentences": "bert.embeddings.token_type_embeddings.weight",
    r"^bert\.norm": "bert.embeddings.LayerNorm",
    r"^bert\.pooler": "bert.pooler.dense",
    r"^bert\.layers": "bert.encoder.layer",
    r"\.(query|key|value)\.": r".attention.self.\1.",
    r"\.mix\.": ".attention.output.dense.",
    r"\.attention_norm\.": ".attention.output.LayerNorm.",
    r"\.expand\.": ".intermediate.dense.",
    r"\.contract\.": ".output.dense.",
    r"\.mlp_norm\.": ".output.LayerNorm.",
    r"^transform\.": "cls.predictions.transform.dense.",
    r"^transform_norm": "cls.predictions.transform.LayerNorm",
    r"^word_bias": "cls.predictions.bias",
    r"^next_sentence": "cls.seq_relationship",
}


def their_name(name: str) -> str:
    for ours, theirs in _THEIR_NAMES.items():
        name = re.sub(ours, theirs, name)
    return name


@dataclass(frozen=True)
class StoredBert:
    name: str  # as the user gave it
    folder: Path
    shape: BertConfig
    wordpiece: WordPiece

    @classmethod
    def open(cls, source: PathLike) -> Self:
        """From a folder, or the hub's `owner/name`."""
        folder = Path(source) if Path(source).is_dir() else _download(source)
        if not (folder / WEIGHTS).exists() and not (folder / _FLAX_WEIGHTS).exists():
            remedy = (
                "Its pretraining has not finished: run `motor notes pretrain` again."
                if (folder / "bert.json").exists()
                else "Give a BERT. If it has only PyTorch's file, load it and save it again with `transformers`."
            )
            raise MotorError(f"{source}: has no {WEIGHTS}. {remedy}")
        with reading(source, "It must be a whole BERT, with its config.json and WordPiece vocabulary."):
            config = json.loads((folder / _CONFIG).read_bytes())
            for key, only in _ONLY.items():
                if config.get(key, only) != only:
                    raise MotorError(f"{source}: has {key} {config[key]}. Give a BERT, with {key} {only}.")
            shape = BertConfig(
                **{key.name: config[key.name] for key in fields(BertConfig) if key.name in config}
            )
            stored = cls(str(source), folder, shape, WordPiece.load(folder))
        if len(stored.wordpiece.words) > shape.vocab_size:
            raise MotorError(
                f"{source}: has more words than embeddings. Give the vocabulary that it came with."
            )
        return stored

    def require_capacity(self, tokens: int) -> None:
        if tokens > (most := self.shape.max_position_embeddings):
            raise MotorError(f"{self.name}: reads {most} tokens at most. Lower notes.chunk_tokens to that.")

    def weights_for(self, build: Callable[[], Any], new: Sequence[str] = ()) -> dict[str, Any]:
        """What is stored of the model that `build` makes, but for the parts in `new`. Only heads may be missing."""
        with reading(self.name, "Copy or download it again."):
            stored = _read_weights(self.folder)
        found = {}
        missing = []
        for name, wanted in parameters_of(nnx.eval_shape(build)).items():
            if name.split(".")[0] in new:
                continue
            weights = stored.get(their_name(name).removeprefix("bert."))
            if weights is None and not re.match(r"bert\.(?!pooler)|classifier", name):
                missing.append(name.removeprefix("bert.").split(".")[0])
            elif weights is None or weights.shape != wanted.shape:
                raise MotorError(
                    f"{self.name}: has no {their_name(name)} of shape {wanted.shape}, as its {_CONFIG} implies. "
                    "Copy or download it again."
                )
            else:
                found[name] = weights.astype(np.float32)
        if missing:
            log.info(f"{self.name} lacks these, which start at random: {', '.join(dict.fromkeys(missing))}")
        return found

    def export(self, parameters: Mapping[str, Any], folder: Path, labels: Sequence[str] = ()) -> None:
        """Writes this BERT with other weights: a classifier if there are `labels`. The weights come last."""
        config = _ONLY | asdict(self.shape) | {"pad_token_id": self.wordpiece.pad}
        config["architectures"] = ["BertForSequenceClassification" if labels else "BertForPreTraining"]
        if labels:
            config["problem_type"] = "multi_label_classification"
            config["id2label"] = dict(enumerate(labels))
            config["label2id"] = {label: number for number, label in enumerate(labels)}
        (folder / _CONFIG).write_text(json.dumps(config, indent=2) + "\n", "utf-8")
        self.wordpiece.save(folder, self.shape.max_position_embeddings)
        tensors = {their_name(name): np.ascontiguousarray(p) for name, p in parameters.items()}
        with new_file(folder / WEIGHTS, True) as scratch:
            scratch.write_bytes(safetensors.save(tensors, {"format": "pt"}))


def _download(name: PathLike) -> Path:
    is_hub_name = isinstance(name, str) and re.fullmatch(r"\w[\w.-]*/[\w.-]+", name)
    if not is_hub_name or Path(name).parent.is_dir():
        raise MotorError(f"{name}: no such folder. Give a BERT's folder, or its owner/name on the model hub.")
    try:
        for weights in (WEIGHTS, _FLAX_WEIGHTS):
            wanted = [_CONFIG, *wordpiece.FILES, weights]
            folder = Path(huggingface_hub.snapshot_download(str(name), allow_patterns=wanted))
            if (folder / weights).exists():
                break
    except Exception as error:  # of the hub's library, of its HTTP client, or of the system
        cause = (str(error).strip() or type(error).__name__).splitlines()[0][:120]
        raise MotorError(
            f"{name}: is no folder, and could not be downloaded ({cause}). Check the name. With no internet, "
            "download the model elsewhere and give its folder in place of the name."
        ) from error
    return folder


def _read_weights(folder: Path) -> dict[str, np.ndarray]:
    """Under today's names, without the prefix that only a model with a head has."""
    if (folder / WEIGHTS).exists():
        stored = safetensors.load_file(folder / WEIGHTS)
    else:
        tree = serialization.msgpack_restore((folder / _FLAX_WEIGHTS).read_bytes())
        flat = traverse_util.flatten_dict(tree, sep=".")
        stored = {name: p.T if name.endswith(".kernel") else p for name, p in flat.items()}
    return {_current_name(name): weights for name, weights in stored.items()}


def _current_name(name: str) -> str:
    name = re.sub(r"\.beta$", ".bias", name)
    name = re.sub(r"\.(gamma|kernel|scale|embedding)$", ".weight", name)
    return name.removeprefix("bert.")
