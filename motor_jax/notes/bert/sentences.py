"""A BERT as a sentence encoder: the mean of its last states (Reimers and Gurevych, 2019)."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from motor_jax.io.outputs import PathLike
from motor_jax.kernels.compute import Compute
from motor_jax.messages import quietly, show_progress
from motor_jax.notes.bert.folder import StoredBert
from motor_jax.notes.bert.network import Bert, Shape, Text
from motor_jax.training.step import abstract_model, with_parameters

_LENGTHS = (16, 64)  # of a batch's rows. What is longer is cut
_BATCH_TOKENS = 2_048


class _Encoder(nnx.Module):
    def __init__(self, shape: Shape) -> None:
        self.bert = Bert(shape, nnx.Rngs(0))


@nnx.jit
def _mean_states(encoder: _Encoder, text: Text) -> jax.Array:
    is_token = jnp.arange(text.ids.shape[1]) < text.length[:, None]
    return (encoder.bert(text, Compute(jax.default_backend())) * is_token[..., None]).sum(axis=1)


def encode_sentences(source: PathLike, texts: Sequence[str]) -> np.ndarray:
    """[texts, width], each of length 1."""
    stored = StoredBert.open(source)
    build = partial(_Encoder, stored.shape)
    unused = {
        "bert.pooler.weight": np.zeros((stored.shape.hidden_size,) * 2),
        "bert.pooler.bias": np.zeros(stored.shape.hidden_size),
    }
    with quietly():
        weights = jax.device_put(unused | stored.weights_for(build))
    encoder = with_parameters(abstract_model(build), weights)
    words = stored.wordpiece
    tokens = words(texts)
    most = min(_LENGTHS[-1], stored.shape.max_position_embeddings)
    lengths = np.minimum(tokens.lengths + 2, most)
    rooms = np.minimum(np.take(_LENGTHS, np.searchsorted(_LENGTHS, lengths)), most)
    vectors = np.empty((len(texts), stored.shape.hidden_size), np.float32)
    done = 0
    for room in np.unique(rooms).tolist():
        rows = _BATCH_TOKENS // room
        for batch in np.split(own := np.flatnonzero(rooms == room), range(rows, len(own), rows)):
            ids = np.full((rows, room), words.pad, np.int32)
            for row, text in zip(ids, batch, strict=False):
                row[: lengths[text]] = words.first, *tokens[text][: lengths[text] - 2], words.separator
            length = np.pad(lengths[batch], (0, rows - len(batch)))
            vectors[batch] = np.asarray(_mean_states(encoder, Text(ids, np.full(rows, room), length)))[
                : len(batch)
            ]
            done += len(batch)
            show_progress("Encoding descriptions", done, len(texts))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
