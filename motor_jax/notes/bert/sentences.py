"""A frozen BERT that reads one sentence at a time, as sentence encoders do (Reimers and Gurevych, 2019)."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, pairwise
from typing import Any

import jax
import numpy as np
from flax import nnx

from motor_jax.io.outputs import PathLike
from motor_jax.kernels.compute import Compute
from motor_jax.kernels.products import exactly
from motor_jax.messages import quietly, show_progress
from motor_jax.notes.bert.folder import StoredBert
from motor_jax.notes.bert.network import Bert, BertConfig, Text
from motor_jax.ragged import Ragged
from motor_jax.training.step import Parameters, abstract_model, with_parameters

_DESCRIPTION_LENGTHS = (16, 64)
_CPU_BATCH_TOKENS = 1_024  # whose states stay in the cache
_ACCELERATOR_BATCH_TOKENS = 16_384
_NO_BATCH: Any = None


class _Body(nnx.Module):
    def __init__(self, shape: BertConfig) -> None:
        self.bert = Bert(shape, nnx.Rngs(0))


class FrozenBert:
    """`lengths` are those of a batch's rows, with [CLS] and [SEP]. Each is compiled once."""

    def __init__(self, stored: StoredBert, lengths: Sequence[int]) -> None:
        self.stored = stored
        self._lengths = np.unique(np.minimum(lengths, stored.shape.max_position_embeddings))
        self.capacity = int(self._lengths[-1]) - 2
        build = partial(_Body, stored.shape)
        width = stored.shape.hidden_size
        unused = {
            "bert.pooler.weight": np.zeros((width, width), np.float32),
            "bert.pooler.bias": np.zeros(width, np.float32),
        }
        with quietly():
            self.weights = stored.weights_for(build)
        self._placed = jax.device_put(unused | self.weights)
        body = abstract_model(build)

        @exactly
        def states(weights: Parameters, text: Text) -> jax.Array:
            return with_parameters(body, weights).bert(text, Compute(jax.default_backend()))

        self._states: Callable[[Parameters, Text], jax.Array] = jax.jit(states)

    def __call__(self, sentences: Ragged) -> Iterator[tuple[int, np.ndarray]]:
        """Each sentence's number and last states from [CLS] to [SEP], short ones first. It is cut at `capacity`."""
        sent = ((batch, text, self._states(self._placed, text)) for batch, text in self._batches(sentences))
        # Each batch is sent before the one before it is read, so that the device never waits.
        for (batch, text, states), _ in pairwise(chain(sent, [_NO_BATCH])):
            for number, length, row in zip(batch, text.length, np.asarray(states), strict=False):
                yield number, row[:length]

    def _batches(self, sentences: Ragged) -> Iterator[tuple[np.ndarray, Text]]:
        words = self.stored.wordpiece
        tokens = _CPU_BATCH_TOKENS if jax.default_backend() == "cpu" else _ACCELERATOR_BATCH_TOKENS
        lengths = np.minimum(sentences.lengths, self.capacity) + 2
        row_lengths = self._lengths[np.searchsorted(self._lengths, lengths)]
        for columns in np.unique(row_lengths).tolist():
            rows = max(tokens // columns, 1)
            alike = np.flatnonzero(row_lengths == columns)
            for batch in np.split(alike, range(rows, len(alike), rows)):
                ids = np.full((rows, columns), words.pad, np.int32)
                for row, number in zip(ids, batch, strict=False):
                    row[: lengths[number]] = words.first, *sentences[number][: self.capacity], words.separator
                yield batch, Text(ids, np.full(rows, columns), np.pad(lengths[batch], (0, rows - len(batch))))

    def means(self, texts: Sequence[str]) -> np.ndarray:
        """[texts, width], each of length 1."""
        vectors = np.empty((len(texts), self.stored.shape.hidden_size), np.float32)
        for done, (number, states) in enumerate(self(self.stored.wordpiece(texts)), 1):
            vectors[number] = states.mean(axis=0)
            show_progress("Encoding descriptions", done, len(texts))
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def encode_sentences(source: PathLike, texts: Sequence[str]) -> np.ndarray:
    return FrozenBert(StoredBert.open(source), _DESCRIPTION_LENGTHS).means(texts)
