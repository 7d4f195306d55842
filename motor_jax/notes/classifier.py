"""A stored classifier of any method, applied to some notes."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from flax import nnx

from motor_jax.config.schema import Config
from motor_jax.notes.bert import network
from motor_jax.notes.bert.chunks import Chunks
from motor_jax.notes.bert.folder import StoredBert
from motor_jax.notes.bert.sentences import FrozenBert
from motor_jax.notes.bert.steps import NoteClassifier
from motor_jax.notes.ensemble.spans import read_spans, row_lengths, sentences_of
from motor_jax.notes.ensemble.stack import Stack
from motor_jax.ragged import offsets_of

_SHOWN_CHARACTERS = 500


class Classified(NamedTuple):
    probabilities: np.ndarray  # [notes, labels]
    cut_short: int = 0
    sentences: list[str] | None = None  # for each note and label in turn


class Stacked:
    def __init__(self, folder: Path, settings: Config) -> None:
        self._stack = Stack.load(folder)
        self._bert = None
        if len(self._stack.queries):
            self._bert = FrozenBert(StoredBert.open(folder), row_lengths(settings.notes.chunk_tokens))

    def __call__(self, texts: Sequence[str], with_sentences: bool) -> Classified:
        """The sentence behind a label is the one that would score highest as a note by itself."""
        by_note, by_sentence = (None, None) if self._bert is None else read_spans(self._bert, texts)
        probabilities = self._stack.probabilities(texts, by_note)
        if not with_sentences:
            return Classified(probabilities)
        split = [sentences_of(text) for text in texts]
        logits = self._stack.logits([sentence for note in split for sentence in note], by_sentence)
        each = np.split(logits, offsets_of(np.fromiter(map(len, split), int))[1:-1])
        best = [note[at] for note, scores in zip(split, each, strict=True) for at in scores.argmax(axis=0)]
        return Classified(probabilities, 0, [" ".join(text[:_SHOWN_CHARACTERS].split()) for text in best])


class FineTuned:
    def __init__(self, folder: Path, settings: Config, labels: int) -> None:
        self._stored = StoredBert.open(folder)
        self._settings = settings

        def build() -> network.Classifier:
            return network.Classifier(self._stored.shape, labels, nnx.Rngs(0))

        self._predict = NoteClassifier(build, settings)
        self._weights = jax.device_put(self._stored.weights_for(build))

    def __call__(self, texts: Sequence[str], _: bool) -> Classified:
        sizes = self._settings.notes.chunk_tokens, self._settings.notes_fit.chunks
        chunks = Chunks(texts, self._stored.wordpiece, *sizes)
        return Classified(self._predict(self._weights, chunks), chunks.cut_short)
